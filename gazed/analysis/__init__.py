"""Offline processing, validation, reports and diagnostics."""
