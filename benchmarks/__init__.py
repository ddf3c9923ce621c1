"""The benchmarks. Run one from the project's root, as in `python -m benchmarks.op.sweep`."""
