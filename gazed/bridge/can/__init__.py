"""Reads vehicle signals from a CAN bus, and optionally transmits the driver state."""
