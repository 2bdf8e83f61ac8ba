"""Rig calibration from images of printed boards: the camera intrinsics directly, the LEDs and screen in a mirror."""
