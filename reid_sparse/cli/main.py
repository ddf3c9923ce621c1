"""The `reid-sparse` command."""

import argparse
import io
import signal
import sys
from collections.abc import Sequence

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
    "track": track,
    "clips": clips,
    "export": export,
    "pretrain": pretrain,
    "study": study,
    "info": info,
}


def make_parser() -> argparse.ArgumentParser:
    parser = options.Parser(prog="reid-sparse", description="Person re-identification by sparse Tucker fusion.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be Unicode
    options.log_to_console()
    args = make_parser().parse_args(argv)
    try:
        _COMMANDS[args.command].run(args)
    except (InputError, SetupError, TrainingError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("interrupted", file=sys.stderr)
        return 128 + (stop.signal if isinstance(stop, Stopped) else signal.SIGINT)
    return 0
