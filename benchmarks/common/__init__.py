"""Code that benchmarks of several groups share."""
