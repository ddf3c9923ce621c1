"""The paper's speed-up table (its Table VI), measured on this device."""

import argparse
from dataclasses import asdict, dataclass
from pathlib import Path

import rivals
import torch
from command_line import make_parser, picture_file, print_table, write_json
from comparison import BASELINES, DEFAULT_RANKS, Comparison, Race, Setup, parse_setup

from reid_sparse import LiveSlices
from reid_sparse.cli.options import positive
from reid_sparse.errors import InputError

# Mean sparsity and speed-up, as the paper reports them on a GTX TITAN X.
PAPER = {"Market-1501": (0.1863, 3.4), "DukeMTMC-reID": (0.2254, 4.2), "PETA": (0.226, 3.9)}


@dataclass(frozen=True)
class Case:
    name: str
    live: LiveSlices
    paper: float | None = None

    @property
    def ranks(self) -> list[int]:
        return [len(mask) for mask in self.live.masks]


Results = dict[str, list[Comparison]]  # by the pass that was timed; one comparison a case


def parse_arguments() -> tuple[argparse.Namespace, Setup]:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--model", type=Path, nargs="+", action="extend", metavar="FILE", help="time these models' masks instead")
    add("--plot", type=picture_file, metavar="FILE", help="draw the speed-ups here (.png, .svg or .pdf)")
    add("--batch", type=positive, default=256, help="default: 256")
    add("--ranks", type=positive, nargs=3, metavar="R", help="the core (default: 256 256 64; on a GPU 512 256 64)")
    return parse_setup(parser, seconds=3)


def make_cases(args: argparse.Namespace, device: torch.device) -> list[Case]:
    if args.model:
        from reid_sparse.model import load_model

        cases = []
        for path in args.model:
            if (fusion := load_model(path).fusion) is None:
                raise InputError(f"{path} has no fusion layer")
            cases.append(Case(str(path), fusion.live.to(device)))
        return cases
    ranks = args.ranks or DEFAULT_RANKS[device.type]
    return [Case(name, rivals.random_slices(ranks, share, device), gain) for name, (share, gain) in PAPER.items()]


def print_results(cases: list[Case], results: Results) -> None:
    for title, comparisons in results.items():
        ratios = [["", "dead in each mode", "paper", *(f"vs {name}" for name in BASELINES), "of floor"]]
        details = [["", *(f"{name}: ms, MB" for name in ("ours", *BASELINES))]]
        for case, found in zip(cases, comparisons, strict=True):
            dead = " ".join(f"{share:.1%}" for share in case.live.sparsity)
            gains = [f"{found.speedup(name):.2f}x" for name in BASELINES]
            ratios.append(
                [case.name, dead, f"{case.paper}x" if case.paper else "-", *gains, f"{found.floor_share:.0%}"]
            )
            entries = [found.entries[name] for name in ("ours", *BASELINES)]
            details.append([case.name, *(f"{entry.time}, {entry.extra_bytes / 1e6:4.1f}" for entry in entries)])
        print_table(title.capitalize(), ratios)
        print_table("", details)
        for name in BASELINES[:2]:
            print(f"  fastest {name}: {', '.join(dict.fromkeys(found.entries[name].form for found in comparisons))}")


def print_legend(last: Comparison) -> None:
    print(
        "\nms: the median, ± half the span of the quartiles. MB: peak memory beyond the inputs and the results."
        f"\nFloor: the live work at the rates measured alongside (last: {last.gflops:.0f} GFLOP/s, "
        f"{last.gigabytes_per_second:.0f} GB/s)."
        "\nStock pruned skips the same slices, so it is the real rival. 'vs ours dense' is what skipping alone gains."
        "\nThis is the core product by itself: a small part of a training step beside two ResNet-50s."
    )


def plot(cases: list[Case], results: Results, heading: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * len(results), 3.8), layout="constrained")
    figure.suptitle(heading, fontsize="medium")
    for axes, (title, comparisons) in zip(figure.subplots(1, len(results), sharey=True), results.items(), strict=True):
        for n, name in enumerate(BASELINES):
            places = [x + (n - 1) * 0.27 for x in range(len(cases))]
            bars = axes.bar(places, [found.speedup(name) for found in comparisons], 0.27, label=f"against {name}")
            axes.bar_label(bars, fmt="%.1f", fontsize="small")
        if claims := [(x, case.paper) for x, case in enumerate(cases) if case.paper]:
            axes.plot(*zip(*claims, strict=True), "kD", label="the paper's figure")
        axes.axhline(1, color="gray", linewidth=0.8)
        axes.set_xticks(range(len(cases)), [case.name for case in cases], parse_math=False)
        axes.set(title=title, ylabel="speed-up")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    args, setup = parse_arguments()
    torch.manual_seed(0)
    device, cases = setup.device, make_cases(args, setup.device)
    cores = ", ".join(dict.fromkeys(" x ".join(map(str, case.ranks)) for case in cases))
    heading = f"{setup}; batch {args.batch}; core {cores}"
    source = "from the trained models" if args.model else "imposed at random, at the paper's mean sparsity in each mode"
    print(f"{heading}; torch {torch.__version__}\nDead slices: {source}.")
    print(
        f"Checking each contender against float64{'' if args.no_compile else ', compiling'}, then timing.", flush=True
    )

    results: Results = {}
    for case in cases:
        race = Race(setup, args.batch, case.live)
        for graphs in (False, True) if device.type == "cuda" else (False,):
            for which in ("forward", "forward + backward"):
                results.setdefault(which + (", in a CUDA graph" if graphs else ""), []).append(race.run(which, graphs))
    print_results(cases, results)
    bilinear = race.against_bilinear()
    print(
        f"  nn.Bilinear on the whole core: {bilinear['nn.Bilinear']} ms; ours on {cases[-1].name} is "
        f"{bilinear['nn.Bilinear'].median / bilinear['ours'].median:.1f}x as fast"
    )
    print_legend(results["forward + backward"][-1])

    rows = [
        {"name": case.name, "pass": title, "ranks": case.ranks, "sparsity": case.live.sparsity}
        | {"paper_speedup": case.paper, **found.figures()}
        for title, comparisons in results.items()
        for case, found in zip(cases, comparisons, strict=True)
    ]
    beside = {name: asdict(timing) for name, timing in bilinear.items()}
    write_json(args, setup=str(setup), batch=args.batch, dead_slices=source, rows=rows, bilinear=beside)
    if args.plot:
        plot(cases, results, heading, args.plot)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
