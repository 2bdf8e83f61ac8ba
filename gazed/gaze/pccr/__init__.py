"""Gaze estimation from the pupil centre and corneal reflections (PCCR) with a 3D eye model."""
