"""Takes a job to a backend: the registered operators, the choice of a backend, and the cache of plans."""
