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

_MOST_LOG_LINES = 10_000  # of one call

_kits: dict[str, Any] = {}  # by name; a cluster may serve several commands at once


def install_kit(name: str, pickled_kit: bytes) -> None:
    _kits[name] = pickle.loads(pickled_kit)


def remove_kit(name: str) -> None:
    _kits.pop(name, None)


def _exit_after(parent: psutil.Process) -> None:
    parent.wait()
    os._exit(1)


def start_local_worker(parent_pid: int, kit_name: str, pickled_kit: bytes) -> None:
    """Prepares a new process. Its parent stops it, and it ends by itself if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=[psutil.Process(parent_pid)], daemon=True).start()
    install_kit(kit_name, pickled_kit)


def run(kit_name: str, call: Callable[[Any], Any]) -> tuple[Any, list[LogLine]]:
    """Makes a call on one thread. Returns its result, and what it has logged."""
    torch.set_num_threads(1)
    thread = threading.get_ident()
    handler = BufferingHandler(_MOST_LOG_LINES)
    handler.addFilter(lambda record: record.thread == thread)
    logger = logging.getLogger("reid_sparse")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        result = call(_kits[kit_name])
    finally:
        logger.removeHandler(handler)
    return result, [(record.name, record.levelno, record.getMessage()) for record in handler.buffer]
