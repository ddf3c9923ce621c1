"""The step `search erase`."""

import argparse
from typing import TYPE_CHECKING

from reid_sparse.cli.time_options import parse_cutoff
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.inference import Gallery


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files, videos or folders to erase, whether or not they still exist")
    add("--track", nargs="+", action="extend", default=[], metavar="VIDEO:NUMBER", help="sightings to erase")
    add(
        "--before",
        type=parse_cutoff,
        metavar="TIME",
        help="erase all that begins before a date such as 2026-05-01, or is older than an age such as 12h, 30d or 4w",
    )
    add("--missing", action="store_true", help="erase every item whose file is gone or holds another picture")
    add("--yes", action="store_true", help="erase even if a whole folder is missing, or --before is in the future")
    add("--dry-run", action="store_true", help="list what would be erased; change nothing")


def _print_dry_run(gallery: "Gallery", args: argparse.Namespace) -> None:
    names = gallery.would_erase(
        *args.paths, sightings=args.track, before=args.before, missing=args.missing, confirmed=args.yes
    )
    for name in names:
        print(printable(f"  {name}"))
    print(printable(f"Would erase {len(names)} item(s); {args.index} holds {len(gallery)}. Nothing was changed."))


def _erase(gallery: "Gallery", args: argparse.Namespace) -> None:
    count = gallery.erase_sightings(*args.track) if args.track else 0
    count += gallery.erase(*args.paths) if args.paths else 0
    count += gallery.erase_before(args.before, confirmed=args.yes) if args.before is not None else 0
    count += gallery.erase_missing(confirmed=args.yes) if args.missing else 0
    print(printable(f"Erased {count} item(s); {args.index} holds {len(gallery)}."))


def run(args: argparse.Namespace) -> None:
    """Erase items from the index for good. The images and videos themselves are not touched."""
    from reid_sparse.index import count_undated
    from reid_sparse.inference import Gallery

    is_by_age = args.before is not None
    if not (args.paths or args.track or args.missing or is_by_age):
        raise InputError("name the files or folders to erase, or give --track, --before or --missing")
    if is_by_age and (args.paths or args.track):
        raise InputError("--before erases from the whole index, so it cannot go with paths or --track")
    gallery = Gallery(args.index, device="cpu")
    if args.dry_run:
        _print_dry_run(gallery, args)
    else:
        _erase(gallery, args)
    if is_by_age and (undated := count_undated(gallery.index.store)):
        print(f"{undated} item(s) have no date, so --before leaves them. `search index --time` gives them one.")
