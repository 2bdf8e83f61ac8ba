"""The per-frame pipeline, which converts a frame and commands to a sample and events."""
