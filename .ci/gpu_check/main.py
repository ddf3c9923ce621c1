"""Checks the project on a GPU in a machine with no network and a time limit, in five pieces."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_check.pieces import MINUTES, run_piece
from gpu_check.prepare import prepare
from gpu_check.steps import Runner
from gpu_check.workspace import ROOT, Workspace

_FOLDER = ROOT / "build" / "gpu"
_REHEARSAL_FOLDER = ROOT / "build" / "gpu-rehearsal"
_TRAINING_MINUTES = MINUTES[3] + MINUTES[4]
_MISSING_PACKAGES = "pydantic>=2", "tzdata", "tzlocal"  # the dependencies that a machine for deep learning often lacks
_MAX_MINUTES = 9.5  # stopping the last step and writing the archive then end within ten


def _pack(args: argparse.Namespace) -> int:
    """Pack each piece's input into build/gpu/inputs/N. This needs the installed project, and the network."""
    from gpu_check.pack import InputSources, pack
    from reid_sparse.errors import InputError

    sources = InputSources(
        args.market, args.transfer, args.resnet, args.dinov2, args.detector, args.packages, args.python
    )
    try:
        pack(sources, Workspace(_FOLDER).inputs)
    except (InputError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    return 0


def _archive_piece(workspace: Workspace, number: int, minutes: float, training_minutes: float, out: Path) -> int:
    """Runs a piece, and writes all results so far to one archive. Returns 1 if a step did not pass."""
    out.mkdir(parents=True, exist_ok=True)
    runner = Runner(workspace, 60 * minutes)
    runner.stop_on_signals()
    prepare(runner)
    run_piece(runner, number, training_minutes)
    archive = shutil.make_archive(str(out / f"piece-{number}"), "gztar", workspace.results)
    print(f"Piece {number}: the results are in {archive}. Did not pass: {', '.join(runner.failures) or 'none'}.")
    return 1 if runner.failures else 0


def _piece(args: argparse.Namespace) -> int:
    """Run one piece, and write piece-N.tar.gz with all results so far."""
    workspace = Workspace(_REHEARSAL_FOLDER, is_rehearsal=True) if args.rehearsal else Workspace(_FOLDER)
    minutes = args.minutes or MINUTES[args.number]
    return _archive_piece(workspace, args.number, minutes, args.training_minutes, args.out or workspace.folder)


def _rehearse(_: argparse.Namespace) -> int:
    """Pack generated inputs, run all five pieces on the CPU at a small size, and print the docs' tables of them."""
    sys.path.append(str(ROOT))
    from benchmarks import publish, record
    from gpu_check.pack import pack
    from gpu_check.stand_ins import make_sources

    workspace = Workspace(_REHEARSAL_FOLDER, is_rehearsal=True)
    for folder in (workspace.results, workspace.runs, workspace.packages, workspace.folder / "data"):
        shutil.rmtree(folder, ignore_errors=True)
    workspace.results.mkdir(parents=True)
    (workspace.results / record.REHEARSAL_MARK).touch()
    with tempfile.TemporaryDirectory() as sources:
        pack(make_sources(Path(sources)), workspace.inputs)
    statuses = [subprocess.call([sys.executable, ROOT / ".ci/gpu", "piece", str(n), "--rehearsal"]) for n in MINUTES]
    results = {"rehearsal": {"title": "Rehearsal"} | record.archived_parts(workspace.folder / "piece-5.tar.gz")}
    print("", publish.gpu(results), publish.gpu_training(results), sep="\n\n")
    return 1 if any(statuses) else 0


def _minutes(text: str) -> float:
    if not 0 < float(text) <= _MAX_MINUTES:
        raise argparse.ArgumentTypeError(f"a piece takes more than 0 minutes, and at most {_MAX_MINUTES}")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=".ci/gpu", description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for name, command in {"pack": _pack, "piece": _piece, "rehearse": _rehearse}.items():
        parsers[name] = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        parsers[name].set_defaults(command=command)

    add = parsers["pack"].add_argument
    add("--market", type=Path, required=True, metavar="DIR", help="Market-1501, with market_attribute.mat")
    add("--transfer", type=Path, required=True, metavar="PATH", help="another dataset, whose test set is packed")
    weights = "a safetensors file, or a name on the hub (default: %(default)s)"
    add("--resnet", default="timm/resnet50.tv_in1k", help=weights)
    add("--dinov2", default="timm/vit_small_patch14_dinov2.lvd142m", help=weights)
    add("--detector", default="facebook/detr-resnet-50", help="a folder, or a name on the hub (default: %(default)s)")
    add(
        "--packages",
        nargs="*",
        default=_MISSING_PACKAGES,
        metavar="NAME",
        help=f"what the GPU's machine lacks, as pip takes it (default: {' '.join(_MISSING_PACKAGES)})",
    )
    add("--python", default="3.12", metavar="VERSION", help="that machine's Python (default: %(default)s)")

    add = parsers["piece"].add_argument
    add("number", type=int, choices=list(MINUTES))
    add("--out", type=Path, metavar="DIR", help="for the archive (default: build/gpu)")
    add("--minutes", type=_minutes, help=f"the piece's time (default: {', '.join(map(str, MINUTES.values()))})")
    add(
        "--training-minutes",
        type=float,
        default=_TRAINING_MINUTES,
        help="in piece 3, the time that `default` is fitted to (default: %(default)s, that of pieces 3 and 4)",
    )
    add("--rehearsal", action="store_true", help="run it as `rehearse` does, on the inputs that that has packed")
    return parser


def main() -> int:
    args = make_parser().parse_args()
    return args.command(args)
