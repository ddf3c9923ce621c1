"""Runs the op's benchmarks on this machine, and stores their figures in one file of benchmarks/results.

`python -m benchmarks.publish` makes the docs' tables and plots from those files. A part that the file holds already
is not run again. With --archives it runs nothing, and stores the figures that `.ci/gpu` measured.
"""

import argparse
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.harness.command_line import output_file, program_name
from reid_sparse.files import write_json

_FLOAT32 = "--precision", "float32"
# The module of each part under `benchmarks`, and its options.
PARTS = {
    "op": ["op.sweep"],
    "fresh_memory": ["op.sweep", "--over", "paper", "--fresh-memory"],
    "layer": ["op.layer"],
    "update": ["op.update"],
    "training": ["reid.training"],
    "host_time": ["op.host_time"],
    "bilinear": ["op.bilinear"],
    "broadcast": ["op.broadcast"],
    "dense": ["op.dense", *_FLOAT32],
    "random_shapes": ["op.random_shapes", *_FLOAT32],
}
PAPER_PARTS = {"op": [*PARTS["op"], "--over", "paper", *_FLOAT32]}
BRIEF_PARTS = {
    **PAPER_PARTS,
    "broadcast": [*PARTS["broadcast"], *_FLOAT32],
    **{name: PARTS[name] for name in ("bilinear", "dense", "random_shapes")},
}
REHEARSAL_MARK = "REHEARSAL"  # a file in the archives of `.ci/gpu rehearse`


def _rounded_figures(text: str | bytes) -> dict:
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))


def archived_parts(path: Path) -> dict[str, dict]:
    """Returns the parts in an archive of `.ci/gpu`, by their names."""
    parts = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name)
            if name.match("parts/*.json") and (file := archive.extractfile(member)):
                parts[name.stem] = _rounded_figures(file.read())
    return parts


def _is_rehearsal(path: Path) -> bool:
    with tarfile.open(path) as archive:
        return any(Path(name).name == REHEARSAL_MARK for name in archive.getnames())


def run_part(module: str, *options: str) -> dict:
    """Runs a benchmark in a process of its own, and returns its figures."""
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder) / "figures.json"
        subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *options, "--json", figures], check=True)
        return _rounded_figures(figures.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog=program_name(), description=__doc__)
    parser.add_argument("file", type=output_file, help="such as benchmarks/results/NAME.json")
    parser.add_argument("--title", required=True, help="what the docs call this machine")
    parser.add_argument("--paper-only", action="store_true", help="time only the paper's three rows, in float32")
    parser.add_argument("--brief", action="store_true", help="time only what the docs show for every processor")
    parser.add_argument("--peers", action="store_true", help="also time other packages' models; see op/peers.py")
    parser.add_argument("--graph", metavar="FOLDER", help="also time an epoch of TuckER on this knowledge graph")
    parser.add_argument("--archives", type=Path, nargs="+", default=[], metavar="FILE", help="a later one wins")
    args = parser.parse_args()
    if any(map(_is_rehearsal, args.archives)):
        parser.error("a rehearsal's figures say nothing of a GPU, and are not stored")
    parts = PAPER_PARTS if args.paper_only else BRIEF_PARTS if args.brief else PARTS
    if args.peers:
        parts = parts | {"peers": ["op.peers"]}
    if args.graph:
        parts = parts | {"tucker_epoch": ["op.tucker_epoch", args.graph]}
    stored = json.loads(args.file.read_text()) if args.file.exists() else {}
    stored["title"] = args.title
    if args.archives:
        for archive in args.archives:
            stored |= archived_parts(archive)
        write_json(args.file, stored)
        return
    for name, command in parts.items():
        if name not in stored:
            stored[name] = run_part(*command)
        write_json(args.file, stored)


if __name__ == "__main__":
    main()
