"""Control of the infrared LEDs and the camera exposure, within an eye-safety budget."""
