"""Stored items, and the exact search of their embeddings."""
