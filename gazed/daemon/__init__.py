"""The daemon: runs the pipeline on a live source, publishes its output, and serves the control methods."""
