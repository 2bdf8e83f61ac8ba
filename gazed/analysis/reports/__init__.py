"""HTML reports. Each is one self-contained file, without scripts or external resources."""
