"""Extraction of the pupil, the glints and the eyelid state from an eye region."""
