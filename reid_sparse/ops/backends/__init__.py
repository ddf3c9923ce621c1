"""The implementations of the jobs. `registry` says which can run what."""
