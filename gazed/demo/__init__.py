"""The demo: a client that starts a daemon on the simulator and compares its output with the ground truth."""
