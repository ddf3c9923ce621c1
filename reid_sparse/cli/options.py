"""Options that several commands have."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reid_sparse.tables import printable

log = logging.getLogger(__name__)

DATA_HELP = "Market-1501, DukeMTMC-reID, PETA, MSMT17 or CUHK03; a folder of identity folders; or a CSV"


class _StoreOnce(argparse.Action):
    """Takes the last value of an option that is given twice, and says so."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("given_options", {})
        if given.get(self.dest, values) != values:
            log.warning("%s is given more than once, so %s is left out.", option, given[self.dest])
        given[self.dest] = values
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number; got {text!r}")
    return int(text)


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def add_steps(parser: argparse.ArgumentParser, steps: dict[str, Callable]) -> list[argparse.ArgumentParser]:
    """Adds a subcommand for each function, whose docstring is its help. The chosen one becomes `args.step`."""
    commands = parser.add_subparsers(required=True)
    parsers = []
    for name, step in steps.items():
        parsers.append(commands.add_parser(name, help=step.__doc__, description=step.__doc__))
        parsers[-1].set_defaults(step=step)
    return parsers


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an output file that exists")


class _Escaping(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, record.message.split("\n")))


def log_to_console() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Escaping())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("reid_sparse").setLevel(logging.INFO)
