"""Benchmarks of the core product and of the layers that are built on it."""
