"""Train the appearance-based gaze model on simulated subjects."""
