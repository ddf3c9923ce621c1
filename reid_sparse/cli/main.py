"""The `reid-sparse` command."""

import argparse
import io
import os
import select
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from reid_sparse.allocator import keep_freed_memory
from reid_sparse.cli import (
    adapt,
    check_data,
    clips,
    compare,
    evaluate,
    export,
    info,
    options,
    pretrain,
    search,
    serve,
    settings,
    study,
    track,
    train,
)
from reid_sparse.errors import InputError, SetupError, Stopped, TrainingError
from reid_sparse.tables import printable

_COMMANDS = {
    "train": train,
    "adapt": adapt,
    "check-data": check_data,
    "evaluate": evaluate,
    "compare": compare,
    "settings": settings,
    "search": search,
    "serve": serve,
    "track": track,
    "clips": clips,
    "export": export,
    "pretrain": pretrain,
    "study": study,
    "info": info,
}
_TRAINING_COMMANDS = ("train", "adapt", "pretrain", "study")


def make_parser() -> argparse.ArgumentParser:
    parser = options.Parser(prog="reid-sparse", description="Person re-identification by sparse Tucker fusion.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def _is_stdout_closed() -> bool:
    """Returns whether stdout is a pipe whose reader has gone, as `head` does once it has its lines."""
    poll = select.poll()
    try:
        poll.register(sys.stdout, select.POLLERR)
    except (TypeError, ValueError):  # it is no file
        return False
    return bool(poll.poll(0))


def _flush_stdout() -> None:
    """Writes what is still buffered. If nobody reads it, it is dropped, or Python would complain of that at exit."""
    with suppress(OSError):  # Python reports any other fault at exit
        print(end="", flush=True)
    if _is_stdout_closed():
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, sys.stdout.fileno())
        os.close(null)


def _run(args: argparse.Namespace) -> int:
    """Runs a command, and returns its exit status."""
    try:
        _COMMANDS[args.command].run(args)
    except (InputError, SetupError, TrainingError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _is_stdout_closed():
            return 128 + signal.SIGPIPE
        print(printable(f"error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("interrupted", file=sys.stderr)
        return 128 + (stop.signal if isinstance(stop, Stopped) else signal.SIGINT)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status. With no `argv`, the process is taken to be the command's own."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be Unicode
    options.log_to_console()
    try:
        args = make_parser().parse_args(argv)
        if argv is None and args.command in _TRAINING_COMMANDS:  # it cannot be undone
            keep_freed_memory()
        return _run(args)
    finally:
        _flush_stdout()
