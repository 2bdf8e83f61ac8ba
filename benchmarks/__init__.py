"""Benchmarks of gazed. `python -m benchmarks` lists them."""
