"""Publishes alerts, trip summaries and health to an MQTT broker."""
