"""Synthetic eye regions, rendered in batches with PyTorch, and the eye region network that is trained on them."""
