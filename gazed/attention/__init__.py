"""Event detection on gaze samples: eye movements, blinks, glances, areas of interest and driver monitoring."""
