"""Hands calls to a `concurrent.futures` executor, and gives their results back in order.

Each call takes one argument, the workers' state: what is too large to send with every call, such as networks. A call
runs on one thread wherever it runs, so that its result does not depend on the number of workers.
"""

import logging
import multiprocessing
import os
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import psutil
import torch

from reid_sparse.errors import InputError, SetupError
from reid_sparse.extras import require
from reid_sparse.workers import remote

if TYPE_CHECKING:
    from reid_sparse.workers.cluster import Cluster

log = logging.getLogger(__name__)

MAX_WORKERS = 256

_WORKER_BYTES = 2_000_000_000  # of memory
_MAX_WORKERS_ON_A_GPU = 4
_CALLS_AHEAD = 3  # for each worker, so that none waits while a slow call holds up the results
_MAX_ITEMS_AHEAD = 150  # each may keep a file open
_MAX_ATTEMPTS = 3  # at a call whose worker dies

Item = TypeVar("Item")
Result = TypeVar("Result")


class WorkerLostError(InputError):
    """A call has killed its worker again and again."""


def _check_choice(count: int | None, cluster: str | None) -> None:
    """Raises InputError unless this is a number of workers, the address of a cluster, or neither."""
    if count is not None and cluster is not None:
        raise InputError("give a number of workers or a cluster, not both")
    if count is not None and not (1 <= count <= MAX_WORKERS and count % 1 == 0):
        raise InputError(f"workers must be a whole number from 1 to {MAX_WORKERS}; got {count}")
    if count is not None and count > 1 and multiprocessing.current_process().daemon:
        raise InputError("a daemon process, such as a Pool's worker, cannot start workers; give workers=1")
    if cluster is not None and not cluster.strip():
        raise InputError("the cluster's address is empty; it is that of a Dask scheduler, such as tcp://host:8786")


def _default_count(device: torch.device) -> int:
    """Returns one worker for each core, as far as the memory allows."""
    if multiprocessing.current_process().daemon:
        return 1
    count = min(require("loky").cpu_count(), psutil.virtual_memory().available // _WORKER_BYTES, MAX_WORKERS)
    return max(1, min(count, _MAX_WORKERS_ON_A_GPU) if device.type == "cuda" else count)


class WorkerTask(Generic[Result]):
    """A call that was handed to the workers. If this process is the only one, it is made when its result is needed."""

    def __init__(self, workers: "Workers", call: Callable[[Any], Result]) -> None:
        self._workers = workers
        self._call = call
        self._future = workers.send(call)

    @property
    def is_pending(self) -> bool:
        """Whether another process has yet to finish it."""
        return self._future is not None and not self._future.done()

    def result(self) -> Result:
        """Waits for the result, or raises the call's error. If a worker has died, the call is made again."""
        for attempt in range(_MAX_ATTEMPTS):
            future = self._workers.send(self._call) if attempt else self._future
            if future is None:
                return self._call(self._workers.state)
            try:
                result, lines = future.result()
            except BrokenExecutor:
                continue
            except self._workers.lost_errors:
                break
            except CancelledError as error:
                raise SetupError(f"the cluster has dropped the work ({error}); the same command goes on") from error
            for name, level, message in lines:
                logging.getLogger(name).log(level, "%s", message)
            return result
        raise WorkerLostError("each worker that was given it has died, perhaps for lack of memory")


class Workers:
    """`count` local processes, or those of the Dask cluster at an address. One worker is this process itself.

    With neither, there is a process for each core. Calls can be made while they are `running`.
    """

    def __init__(self, count: int | None = None, cluster: str | None = None) -> None:
        _check_choice(count, cluster)
        self._cluster: Cluster | None = None
        self.lost_errors: tuple[type[Exception], ...] = ()
        if cluster is not None:
            self._cluster = require("reid_sparse.workers.cluster", extra="cluster").Cluster(cluster)
            self.lost_errors = (self._cluster.lost_error,)
            count = self._cluster.threads
        self._wanted_count = count
        self.count = 1
        self._state_name = f"reid-sparse-{secrets.token_hex(8)}"
        self._executor: Executor | None = None

    def close(self) -> None:
        """Leaves the cluster."""
        if self._cluster:
            self._cluster.close()

    @contextmanager
    def running(
        self,
        make_state: Callable[[], Any],
        device: torch.device,
        max_useful: int = MAX_WORKERS,
        make_check: Callable[[], Callable[[Any], None]] | None = None,
    ) -> Iterator[None]:
        """Lets calls be made with a state. Processes are started at the first, and by default `max_useful` at most.

        Each worker of a cluster first runs the call from `make_check`. Meanwhile this process keeps to one thread too.
        """
        self.count = int(self._wanted_count or (min(_default_count(device), max_useful) if max_useful > 1 else 1))
        self._make_state = cache(make_state)
        self._make_check = make_check
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            if self._executor and not self._cluster:
                self._executor.shutdown(kill_workers=True)  # type: ignore[call-arg]
            self._executor = None

    @property
    def state(self) -> Any:
        return self._make_state()

    def _start(self) -> Executor:
        pickled_state = require("cloudpickle").dumps(self.state)  # a backbone may be defined in the user's script
        if self._cluster:
            return self._cluster.start(
                self._state_name, pickled_state, self._make_check() if self._make_check else None
            )
        # Unlike Python's own processes, loky's do not run the user's script again.
        return require("loky").ProcessPoolExecutor(
            self.count,
            initializer=remote.start_local_worker,
            initargs=(os.getpid(), self._state_name, pickled_state),
            env={"OMP_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": str(_WORKER_BYTES)},
        )

    def send(self, call: Callable[[Any], Any]) -> Future | None:
        """Gives a call to the executor, or returns None if this process is the only worker."""
        if self.count == 1:
            return None
        self._executor = self._executor or self._start()
        try:
            return self._executor.submit(remote.run_call, self._state_name, call)
        except BrokenExecutor:
            log.warning("A worker has died. New ones do its work again.")
            self._executor = self._start()
            return self._executor.submit(remote.run_call, self._state_name, call)

    def submit(self, call: Callable[[Any], Result]) -> WorkerTask[Result]:
        return WorkerTask(self, call)

    def in_order(
        self, work: Iterable[tuple[Item, Callable[[Any], Result] | None]]
    ) -> Iterator[tuple[Item, WorkerTask[Result] | None]]:
        """Yields each item with the task of its call, if it has one. The calls of later items are submitted ahead."""
        queue: deque[tuple[Item, WorkerTask[Result] | None]] = deque()

        def is_due() -> bool:
            tasks = [task for _, task in queue if task]
            first = queue[0][1]
            is_full = len(tasks) >= _CALLS_AHEAD * self.count or len(queue) >= _MAX_ITEMS_AHEAD
            return is_full or first is None or not first.is_pending

        for item, call in work:
            queue.append((item, self.submit(call) if call else None))
            while queue and is_due():
                yield queue.popleft()
        while queue:
            yield queue.popleft()
