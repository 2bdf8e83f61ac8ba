"""Benchmarks that compare estimates with ground truth."""
