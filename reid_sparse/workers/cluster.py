"""A Dask cluster that is already running. This file needs the extra `cluster`."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin

from reid_sparse.errors import InputError
from reid_sparse.workers import remote

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_MIN_THREADS = 4  # that are reckoned with, since a cluster may grow


class _StatePlugin(WorkerPlugin):
    """Gives a state to each worker, also to those that join later."""

    def __init__(self, name: str, pickled_state: bytes) -> None:
        self.name = name
        self._pickled_state = pickled_state

    def setup(self, worker: Any) -> None:
        remote.install_state(self.name, self._pickled_state)

    def teardown(self, worker: Any) -> None:
        remote.remove_state(self.name)


class Cluster:
    """A connection to the scheduler at `address`."""

    lost_error = KilledWorker  # of a call that the scheduler has given up, since it keeps killing workers

    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        self._address = address
        self._state_name: str | None = None
        threads = sum(self._client.nthreads().values())
        if not threads:
            log.warning("The cluster at %s has no workers yet. The work waits for them.", address)
        self.threads = max(threads, _MIN_THREADS)

    def start(self, state_name: str, pickled_state: bytes, check: Callable[[Any], None] | None) -> Executor:
        """Gives the workers a state, and has each of them `check` it. Returns an executor."""
        self._state_name = state_name
        try:
            self._client.register_plugin(_StatePlugin(state_name, pickled_state))
            if check:
                self._client.run(remote.run_call, state_name, check)
        except Exception as error:  # it may be any error of another machine
            raise InputError(
                f"a worker of {self._address} cannot do the work: {error}. Each needs this version of "
                "reid_sparse[video], the same kind of device, and the footage under the same paths"
            ) from error
        return self._client.get_executor(pure=False)

    def close(self) -> None:
        if self._state_name and self._client.status == "running":
            with suppress(OSError, ValueError):
                self._client.unregister_worker_plugin(self._state_name)
        self._client.close()
