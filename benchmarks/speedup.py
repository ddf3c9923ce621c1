"""The paper's speed-up table (its Table VI), measured on this device."""

import argparse
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from reid_sparse import LiveSlices, SparseTuckerFusion
from reid_sparse.cli.options import positive
from reid_sparse.errors import InputError

# A script's path lacks the project's root. It goes in after the installed reid_sparse is imported, and ahead of any
# other package that is named `benchmarks`.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.harness.command_line import make_parser, picture_file, print_table, write_json
from benchmarks.harness.timing import describe
from benchmarks.op import rivals
from benchmarks.op.comparison import BASELINES, DEFAULT_RANKS, Comparison, Contenders, Setup, parse_setups
from benchmarks.op.plots import plot_bars
from benchmarks.op.points import BATCH, PAPER, shape


@dataclass(frozen=True)
class SparsityCase:
    name: str
    live: LiveSlices
    paper: float | None = None

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(len(mask) for mask in self.live.masks)


Results = dict[str, list[Comparison]]  # by the pass that was timed; one comparison a case


def _parse_arguments() -> tuple[argparse.Namespace, list[Setup]]:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--model", type=Path, nargs="+", action="extend", metavar="FILE", help="time these models' masks instead")
    add("--plot", type=picture_file, metavar="FILE", help="draw the speed-ups here (.png, .svg or .pdf)")
    add("--batch", type=positive, default=BATCH, help="default: %(default)s")
    add("--ranks", type=positive, nargs=3, metavar="R", help="the core (default: 256 256 64; on a GPU 512 256 64)")
    return parse_setups(parser, seconds=3)


def make_cases(args: argparse.Namespace, device: torch.device) -> list[SparsityCase]:
    if args.model:
        from reid_sparse.model import load_model

        cases = []
        for path in args.model:
            fusion = load_model(path).fusion
            if not isinstance(fusion, SparseTuckerFusion):
                raise InputError(f"{path} has no fusion layer")
            cases.append(SparsityCase(str(path), fusion.live.to(device)))
        return cases
    ranks = args.ranks or DEFAULT_RANKS[device.type]
    # Sparsities that come to the same counts of slices are one problem, which is timed once.
    live_by_counts = {
        rivals.live_counts(ranks, share): rivals.random_slices(ranks, share, device) for share, _ in PAPER.values()
    }
    return [
        SparsityCase(name, live_by_counts[rivals.live_counts(ranks, share)], gain)
        for name, (share, gain) in PAPER.items()
    ]


def print_results(cases: list[SparsityCase], results: Results) -> None:
    for title, comparisons in results.items():
        ratios = [["", "dead in each mode", "paper", *(f"vs {name}" for name in BASELINES), "of floor", "backend"]]
        details = [["", *(f"{name}: ms, MB" for name in ("ours", *BASELINES))]]
        for case, comparison in zip(cases, comparisons, strict=True):
            dead = " ".join(f"{share:.1%}" for share in case.live.sparsity)
            gains = [f"{comparison.speedup(name):.2f}x" for name in BASELINES]
            paper = f"{case.paper}x" if case.paper else "-"
            backend = comparison.entries["ours"].backend
            ratios.append([case.name, dead, paper, *gains, f"{comparison.floor_share:.0%}", backend])
            entries = [comparison.entries[name] for name in ("ours", *BASELINES)]
            details.append([case.name, *(f"{entry.time}, {entry.extra_bytes / 1e6:4.1f}" for entry in entries)])
        print_table(title.capitalize(), ratios)
        print_table("", details)
        for name in ("stock dense", "stock pruned"):
            forms = dict.fromkeys(comparison.entries[name].form for comparison in comparisons)
            print(f"  fastest {name}: {'; '.join(forms)}")


def print_legend(fresh_memory: bool) -> None:
    print(
        "\nms: the median, ± half the span of the quartiles. MB: peak memory beyond the inputs and the results."
        "\nFloor: the live work at the rates of a large matrix product and a large copy, measured alongside."
        "\nStock pruned skips the same slices, so it is the real rival. 'vs ours dense' is what skipping alone gains."
        "\nThis is the core product by itself: a small part of a training step beside two ResNet-50s."
    )
    if fresh_memory:
        print("Stock took its large tensors fresh from the system, while ours reused its gradient's memory.")


def time_passes(contenders: Contenders, device: torch.device) -> dict[str, Comparison]:
    return {
        pass_name + (", in a CUDA graph" if graphs else ""): contenders.run(pass_name, graphs)
        for graphs in ((False, True) if device.type == "cuda" else (False,))
        for pass_name in ("forward", "forward + backward")
    }


def run_setup(setup: Setup, batch: int, cases: list[SparsityCase]) -> tuple[list[dict], dict]:
    """Times and prints one precision. Returns its rows, and the timings beside nn.Bilinear."""
    print(f"\n{setup}", flush=True)
    by_live: dict[LiveSlices, dict[str, Comparison]] = {}
    for live in dict.fromkeys(case.live for case in cases):
        contenders = Contenders(setup, batch, live)
        by_live[live] = time_passes(contenders, setup.device)
    results = {title: [by_live[case.live][title] for case in cases] for title in by_live[live]}
    print_results(cases, results)
    last = results["forward + backward"][-1]
    print(f"  the floor's rates: {last.gflops:.0f} GFLOP/s, {last.gigabytes_per_second:.0f} GB/s")
    bilinear = contenders.against_bilinear()
    print(
        f"  nn.Bilinear on the whole core: {bilinear['nn.Bilinear']} ms; ours on {cases[-1].name} is "
        f"{bilinear['nn.Bilinear'].median / bilinear['ours'].median:.1f}x as fast"
    )
    rows = [
        {"name": case.name, "precision": setup.precision, "pass": title, "ranks": case.ranks}
        | {"sparsity": case.live.sparsity, "paper_speedup": case.paper, **comparison.figures()}
        for title, comparisons in results.items()
        for case, comparison in zip(cases, comparisons, strict=True)
    ]
    return rows, {name: asdict(timing) for name, timing in bilinear.items()}


def main() -> None:
    args, setups = _parse_arguments()
    torch.manual_seed(0)
    cases = make_cases(args, args.device)
    problem = f"batch {args.batch}; core {', '.join(dict.fromkeys(shape(case.ranks) for case in cases))}"
    source = "from the trained models" if args.model else "imposed at random, at the paper's mean sparsity in each mode"
    print(f"torch {torch.__version__}; {problem}\nDead slices: {source}.")
    print(f"Checking each contender against float64{'' if args.no_compile else ', compiling'}, then timing.")
    rows = []
    bilinear = {}
    for setup in setups:
        setup_rows, bilinear[setup.precision] = run_setup(setup, args.batch, cases)
        rows += setup_rows
    print_legend(args.fresh_memory and args.device.type == "cpu")
    write_json(args, batch=args.batch, dead_slices=source, fresh_memory=args.fresh_memory, rows=rows, bilinear=bilinear)
    if args.plot:
        panels: dict[str, list[dict]] = {}
        for row in rows:
            panels.setdefault(f"{row['precision']}, {row['pass']}", []).append(row)
        plot_bars(panels, f"{describe(args.device)}; {problem}", args.plot)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
