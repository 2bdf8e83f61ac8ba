"""Integrity monitoring: tests of the input against the rig, the profile and itself."""
