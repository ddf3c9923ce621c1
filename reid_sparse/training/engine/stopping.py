"""Ctrl-C and SIGTERM as a request to stop after the step, so that the run can be saved first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reid_sparse.errors import Stopped


@contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the signal that came, or 0. A second Ctrl-C stops at once."""
    came: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in came:
            raise Stopped(number)
        came.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda: came[0] if came else 0
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
