"""Benchmarks that run gazed and third-party implementations on the same input."""
