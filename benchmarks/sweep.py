"""The core product against its three baselines, as the sparsity, the batch and the ranks vary."""

import math
from dataclasses import dataclass
from pathlib import Path

import rivals
import torch
from command_line import make_parser, picture_file, print_table, write_json
from comparison import BASELINES, DEFAULT_RANKS, Comparison, Race, Setup, parse_setup

BATCH, SPARSITY = 256, 0.226
SPARSITIES = (0, SPARSITY, 0.5, 0.75, 0.9)
BATCHES = (1, 2, 8, 16, 64, 256, 1024)
FEW = 8  # up to here a batch is a tracker's, and is timed without gradients
CORES = {
    "cpu": ((256, 256, 64), (301, 251, 77), (512, 256, 64), (509, 383, 97), (512, 512, 128)),
    "cuda": ((256, 256, 64), (512, 256, 64), (509, 383, 97), (512, 512, 128)),
}


@dataclass(frozen=True)
class Point:
    label: str
    batch: int
    ranks: tuple[int, ...]
    sparsity: float

    @property
    def timed(self) -> str:
        return "inference" if self.batch <= FEW else "forward + backward"


Sweep = dict[Point, Comparison]


def points(device: str) -> dict[str, list[Point]]:
    ranks = DEFAULT_RANKS[device]
    return {
        "sparsity": [Point(f"{share:.1%}", BATCH, ranks, share) for share in SPARSITIES],
        "batch": [Point(str(batch), batch, ranks, SPARSITY) for batch in BATCHES],
        "rank": [Point("x".join(map(str, core)), BATCH, core, SPARSITY) for core in CORES[device]],
    }


def measure(setup: Setup, point: Point, graphs: bool) -> Comparison:
    torch.manual_seed(0)
    live = rivals.random_slices(point.ranks, point.sparsity, setup.device)
    return Race(setup, point.batch, live).run(point.timed, graphs)


def print_sweep(name: str, sweep: Sweep) -> None:
    rows = [[name, "pass", "ms", *(f"vs {b}" for b in BASELINES), "of floor", "nothing dead vs stock", "MB, stock's"]]
    for point, found in sweep.items():
        ours, stock, dense = (found.entries[team] for team in ("ours", "stock dense", "ours dense"))
        rows.append(
            [
                *(point.label, point.timed, str(ours.time)),
                *(f"{found.speedup(baseline):.2f}x" for baseline in BASELINES),
                *(f"{found.floor_share:.0%}", f"{stock.time.median / dense.time.median:.2f}x"),
                f"{ours.extra_bytes / 1e6:.2f}, {stock.extra_bytes / 1e6:.2f}",
            ]
        )
    print_table("", rows)


def plot(sweeps: dict[str, Sweep], heading: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(sweeps), 4), layout="constrained")
    figure.suptitle(heading, fontsize="medium")
    labels = {"sparsity": "dead slices in each mode", "batch": f"batch (up to {FEW}: inference)", "rank": "core"}
    for axes, (name, sweep) in zip(figure.subplots(1, len(sweeps), squeeze=False)[0], sweeps.items(), strict=True):
        names = [point.label.replace("x", "\n") for point in sweep]
        for baseline in BASELINES:
            axes.plot(names, [found.speedup(baseline) for found in sweep.values()], "o-", label=f"against {baseline}")
        axes.axhline(1, color="gray", linewidth=0.8)
        axes.set(xlabel=labels[name], ylabel="speed-up", yscale="log" if name == "sparsity" else "linear")
        axes.set_ylim(bottom=None if name == "sparsity" else 0)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--over", nargs="+", choices=("sparsity", "batch", "rank"), help="default: all three")
    parser.add_argument("--plot", type=picture_file, metavar="FILE", help="draw the speed-ups here")
    parser.add_argument("--graphs", action="store_true", help="on a GPU, time CUDA graphs instead of eager calls")
    args, setup = parse_setup(parser, seconds=2)
    graphs, core = args.graphs and setup.device.type == "cuda", DEFAULT_RANKS[setup.device.type]
    heading = (
        f"{setup}{'; CUDA graphs' if graphs else ''}\n"
        f"Unless varied: batch {BATCH}, core {' x '.join(map(str, core))}, {SPARSITY:.1%} of each mode dead"
    )
    print(heading, flush=True)
    sweeps, rows = {}, []
    for name, line in points(setup.device.type).items():
        if name in (args.over or [name]):
            sweeps[name] = {point: measure(setup, point, graphs) for point in line}
            print_sweep(name, sweeps[name])
            for point, found in sweeps[name].items():
                where = {"sweep": name, "pass": point.timed, "core_entries": math.prod(point.ranks)}
                rows.append(where | vars(point) | found.figures())
    write_json(args, setup=str(setup), graphs=graphs, rows=rows)
    if args.plot:
        plot(sweeps, heading, args.plot)


if __name__ == "__main__":
    main()
