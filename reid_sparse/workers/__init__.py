"""Runs calls in this process, in local processes or on a Dask cluster, with the same results."""

from reid_sparse.workers.pool import MAX_WORKERS, WorkerLostError, Workers, WorkerTask
