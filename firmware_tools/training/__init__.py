"""Train the models of gazed on simulated subjects."""
