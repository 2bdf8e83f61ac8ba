"""Commands, events and endpoints that the daemon and its clients share."""
