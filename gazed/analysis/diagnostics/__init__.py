"""The checks of `gazed doctor`, which test each component of a rig and suggest a fix for each failure."""
