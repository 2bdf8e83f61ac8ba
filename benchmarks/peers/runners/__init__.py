"""Scripts that run in the virtual environment of a peer. They must import neither gazed nor `benchmarks`."""
