"""What runs in a worker that is another process."""

import logging
import os
import pickle
import signal
import threading
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any

import psutil
import torch

LogLine = tuple[str, int, str]  # the logger's name, the level and the message

_MAX_LOG_LINES = 10_000  # of one call

_states: dict[str, Any] = {}  # by name; a cluster may serve several commands at once


def install_state(name: str, pickled_state: bytes) -> None:
    _states[name] = pickle.loads(pickled_state)


def remove_state(name: str) -> None:
    _states.pop(name, None)


def _exit_after(parent: psutil.Process) -> None:
    parent.wait()
    os._exit(1)


def start_local_worker(parent_pid: int, state_name: str, pickled_state: bytes) -> None:
    """Prepares a new process. Its parent stops it, and it ends by itself if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=[psutil.Process(parent_pid)], daemon=True).start()
    install_state(state_name, pickled_state)


def run_call(state_name: str, call: Callable[[Any], Any]) -> tuple[Any, list[LogLine]]:
    """Makes a call on one thread. Returns its result, and what it has logged."""
    torch.set_num_threads(1)
    thread = threading.get_ident()
    handler = BufferingHandler(_MAX_LOG_LINES)
    handler.addFilter(lambda record: record.thread == thread)
    logger = logging.getLogger("reid_sparse")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        result = call(_states[state_name])
    finally:
        logger.removeHandler(handler)
    return result, [(record.name, record.levelno, record.getMessage()) for record in handler.buffer]
