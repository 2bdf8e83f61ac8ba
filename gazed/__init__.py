"""An infrared eye tracker that publishes 3D gaze over ZeroMQ."""

__version__ = "0.3.0"
