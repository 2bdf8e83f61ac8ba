"""Face detection, face tracking and head pose estimation."""
