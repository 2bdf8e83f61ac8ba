"""Train the coarse and fine eye networks on synthetic eye images."""
