"""Render simulated subjects as a rig's camera and LEDs would image them, with the ground truth of each frame."""
