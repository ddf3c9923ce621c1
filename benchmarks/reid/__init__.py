"""Benchmarks of the re-identification toolkit: training, scoring, search and video."""
