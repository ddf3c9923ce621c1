"""Review an index in a browser: browse, search, confirm, export and erase. Only this machine can reach the page."""

import argparse
from pathlib import Path

from reid_sparse.cli import options
from reid_sparse.tables import printable

_MAX_PORT = 65_535


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_PORT:
        raise argparse.ArgumentTypeError(f"expected a number up to {_MAX_PORT}; got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("index", type=options.user_path, metavar="INDEX", help="the index's folder")
    add("--port", type=_parse_port, default=0, metavar="N", help="the port on 127.0.0.1 (default: any that is free)")
    add(
        "--exports",
        type=options.user_path,
        default=Path("exports"),
        metavar="FOLDER",
        help="where each export gets a new folder (default: exports)",
    )
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.inference import Gallery
    from reid_sparse.web import ReviewServer

    server = ReviewServer(Gallery(args.index, device=args.device), args.exports, args.port)
    print(printable(f"Open this address to review {args.index}. Whoever has it can see and erase. Ctrl-C stops."))
    print(server.url, flush=True)
    server.run()
