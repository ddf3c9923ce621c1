"""The step `search export`."""

import argparse

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--track", nargs="+", action="extend", required=True, metavar="VIDEO:NUMBER", help="the sightings to export")
    add("--out", type=options.user_path, required=True, metavar="FOLDER", help="a new or empty folder for the clips")
    add("--show-others", action="store_true", help="hide nothing, so that everybody in the frames can be seen")


def run(args: argparse.Namespace) -> None:
    """Write an MP4 of each sighting with everybody else hidden, and a list of cameras, times, sources and hashes."""
    from reid_sparse.inference import Gallery
    from reid_sparse.report import clip_notes, export_warning
    from reid_sparse.video import MANIFEST_FILE, export_sightings

    export = export_sightings(Gallery(args.index, device="cpu"), args.track, args.out, show_others=args.show_others)
    print(printable(f"Wrote {len(export.clips)} clip(s) and {MANIFEST_FILE} to {args.out}."))
    for clip in export.clips:
        print(printable(f"  {clip.file}"))
        for note in clip_notes(clip.check_overlaps, clip.subject_hidden):
            print(f"    {note}")
    print(export_warning(args.show_others))
    if export.not_exported:
        raise InputError(f"the export is incomplete, since a recording is missing; {MANIFEST_FILE} says so too")
