"""Ctrl-C and SIGTERM as a request to stop after the step, so that the run can be saved first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reid_sparse.errors import Stopped


@contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the signal that came, or 0. A second Ctrl-C stops at once."""
    received: list[int] = []

    def record(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise Stopped(number)
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    old_handlers = {number: signal.signal(number, record) for number in numbers}
    try:
        yield lambda: received[0] if received else 0
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
