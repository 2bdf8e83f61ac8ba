"""V4L2 capture, controls and media controller configuration."""
