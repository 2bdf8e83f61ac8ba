"""Gaze estimation without glints: from the appearance of the eye, or from the pupil position alone."""
