"""Clients that translate the daemon's stream to other protocols, with one module or package per protocol."""
