"""Benchmarks of the daemon under overload, after crashes, and in long-duration runs."""
