"""Sounds a buzzer or a loudspeaker on an alert, and when driver monitoring is unavailable."""
