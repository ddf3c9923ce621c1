"""The log of an index's exports and erasures: a JSON object on each line. It holds no picture or embedding."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import psutil

AUDIT_FILE = "audit.jsonl"

_FORMAT_VERSION = 1


@contextmanager
def audit_log(index_folder: Path) -> Iterator[Callable[..., None]]:
    """Opens the log, so that no work begins that could not be logged. Yields `record(action, **details)`."""
    with open(index_folder / AUDIT_FILE, "ab", buffering=0, opener=partial(os.open, mode=0o600)) as file:

        def record(action: str, **details: object) -> None:
            now = datetime.now().astimezone().isoformat(timespec="seconds")
            line = {"version": _FORMAT_VERSION, "time": now, "user": psutil.Process().username(), "action": action}
            file.write(f"{json.dumps(line | details, default=str)}\n".encode())
            os.fsync(file.fileno())

        yield record
