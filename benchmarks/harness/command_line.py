"""What the benchmarks' command lines share."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness.timing import describe
from reid_sparse.tables import format_table


def output_file(text: str) -> Path:
    """Parses an option that names a file to write. A path that cannot be one is refused before any timing."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"cannot write {path}: it must be a file in a folder that exists")
    return path


def picture_file(text: str) -> Path:
    """Parses an option that names a picture to write."""
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError("the name must end in .png, .svg or .pdf")
    return output_file(text)


def _device(text: str) -> torch.device:
    if text not in ("cpu", "cuda"):
        raise argparse.ArgumentTypeError(f"expected cpu or cuda; got {text!r}")
    if text == "cuda" and not torch.cuda.is_available():
        raise argparse.ArgumentTypeError("torch finds no GPU")
    return torch.device(text)


def program_name() -> str | None:
    """Returns the command for a usage line, such as `python -m benchmarks.op.sweep`; or None for a script."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    return f"python -m {spec.name}" if spec else None


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser that has the options --device and --json."""
    parser = argparse.ArgumentParser(prog=program_name(), description=description)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", type=_device, default=default, help="cpu or cuda (default: a GPU if there is one)")
    parser.add_argument("--json", type=output_file, metavar="FILE", help="write every figure here")
    return parser


def write_json(args: argparse.Namespace, **figures: Any) -> None:
    """Writes the figures, with the device's name and torch's version, if --json was given."""
    if args.json:
        machine = {"device": describe(args.device), "torch": torch.__version__}
        args.json.write_text(json.dumps(machine | figures, indent=2) + "\n")


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """Prints an empty line, the title if there is one, and the table."""
    print()
    if title:
        print(title)
    print(format_table(rows), flush=True)
