"""The models of peers.py. A model's file imports its package, so it is imported only when that model is asked for."""
