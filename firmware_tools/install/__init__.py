"""Install the systemd service, manage its CURVE keys, and verify the strobe timing."""
