"""Atomic writes, and the readers of configuration files and CSV tables."""
