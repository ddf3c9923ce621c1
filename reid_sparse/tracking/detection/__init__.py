"""Runs a detector over footage: it schedules spans for the workers, and collects their samples in order."""
