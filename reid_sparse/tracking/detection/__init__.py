"""Searches footage with a detector: it plans spans, has workers search them, and gathers their looks in order."""
