"""The core product against its three baselines, as the sparsity, the batch and the ranks vary, and in the corners."""

from benchmarks.harness.command_line import make_parser, picture_file, print_table, write_json
from benchmarks.harness.timing import describe
from benchmarks.op import points
from benchmarks.op.comparison import BASELINES, DEFAULT_RANKS, Comparison, parse_setups
from benchmarks.op.plots import plot_sweeps


def print_sweep(name: str, sweep: list[tuple[points.Point, Comparison]]) -> None:
    """Prints one sweep as a table, with a row for each point."""
    speedup_headings = [f"vs {baseline}" for baseline in BASELINES]
    rows = [[name, "ms", *speedup_headings, "of floor", "nothing dead vs stock", "MB, stock's", "backend"]]
    for point, comparison in sweep:
        ours = comparison.entries["ours"]
        stock = comparison.entries["stock dense"]
        dense = comparison.entries["ours dense"]
        rows.append(
            [
                point.label,
                str(ours.time),
                *(f"{comparison.speedup(baseline):.2f}x" for baseline in BASELINES),
                f"{comparison.floor_share:.0%}",
                f"{stock.time.median / dense.time.median:.2f}x",
                f"{ours.extra_bytes / 1e6:.2f}, {stock.extra_bytes / 1e6:.2f}",
                ours.backend,
            ]
        )
    print_table("", rows)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--over", nargs="+", choices=list(points.sweeps("cpu")), help="the sweeps to run (default: all)"
    )
    parser.add_argument("--plot", type=picture_file, metavar="FILE", help="draw the speed-ups here")
    parser.add_argument("--graphs", action="store_true", help="on a GPU, time CUDA graphs instead of eager calls")
    args, setups = parse_setups(parser, seconds=2)
    graphs = args.graphs and args.device.type == "cuda"
    sweeps = points.sweeps(args.device.type)
    if args.over:
        sweeps = {name: sweep_points for name, sweep_points in sweeps.items() if name in args.over}
    print(
        f"Unless varied: forward + backward{' in CUDA graphs' if graphs else ''}, batch {points.BATCH}, "
        f"core {points.shape(DEFAULT_RANKS[args.device.type])}, {points.SPARSITY:.1%} of each mode dead."
    )
    rows = []
    for setup in setups:
        print(f"\n{setup}", flush=True)
        for name, sweep_points in sweeps.items():
            sweep = [(point, points.measure(setup, point, graphs=graphs)) for point in sweep_points]
            print_sweep(name, sweep)
            rows += [points.row(name, setup, point, comparison) for point, comparison in sweep]
    write_json(args, graphs=graphs, fresh_memory=args.fresh_memory, rows=rows)
    if args.plot:
        plot_sweeps(rows, describe(args.device), args.plot)


if __name__ == "__main__":
    main()
