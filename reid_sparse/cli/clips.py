"""Write two generated clips of people who pass two cameras, with their detections, to try video without a download."""

import argparse

from reid_sparse.cli import options
from reid_sparse.tables import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=options.user_path, metavar="DIR", help="the folder to write them to")
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.video import write_demo

    paths = write_demo(args.out, overwrite=args.overwrite)
    print(printable(f"Wrote {', '.join(path.name for path in paths)} to {args.out}."))
