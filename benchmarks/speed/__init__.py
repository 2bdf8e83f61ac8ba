"""Benchmarks of CPU time, latency and memory."""
