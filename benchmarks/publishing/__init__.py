"""From the stored figures in benchmarks/results to the tables of docs/results.md."""
