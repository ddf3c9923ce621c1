"""What all benchmarks share: their command line, and how they measure time and memory."""
