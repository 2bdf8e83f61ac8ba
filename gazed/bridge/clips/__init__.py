"""Saves a short video around each alert."""
