"""Subpixel fit of a blurred pupil ellipse and Gaussian glints to unscaled pixels, initialized from a detection."""
