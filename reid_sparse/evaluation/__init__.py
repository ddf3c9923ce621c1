"""Scores a model on a test set."""
