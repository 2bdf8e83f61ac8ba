"""Frame sources (V4L2 cameras, video files and image directories) and the exposure control interface."""
