"""Image patches, interpolation and overlays."""
