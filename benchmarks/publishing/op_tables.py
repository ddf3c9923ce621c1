"""The tables and plots of the layer, from each processor's file."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.op.comparison import BASELINES
from benchmarks.op.plots import Row, plot_bars, plot_sweeps
from benchmarks.op.points import PAPER, shape
from benchmarks.publishing.markdown import markdown_table, paragraphs
from benchmarks.publishing.processor_results import (
    MAIN_PROCESSOR,
    ProcessorResults,
    format_speedup,
    part_by_processor,
    rows_with,
    source_of,
    speedup_range,
)

PRECISIONS = ("float32", "bfloat16")


def _paper_rows(results: ProcessorResults) -> dict[tuple[str, str], list[Row]]:
    """Returns the rows at the paper's sparsities, by the processor's title and the precision."""
    groups = {
        (stored["title"], precision): rows_with(stored["op"], sweep="paper", precision=precision)
        for precision in PRECISIONS
        for stored in results.values()
        if "op" in stored  # a GPU's file has other parts
    }
    return {key: rows for key, rows in groups.items() if rows}


def processors(results: ProcessorResults) -> str:
    return "\n".join(f"- {title}" for title in part_by_processor(results, "op"))


def headline(results: ProcessorResults) -> str:
    lines = []
    for precision in PRECISIONS:
        rows = [
            row
            for (_, row_precision), rows in _paper_rows(results).items()
            if row_precision == precision
            for row in rows
        ]
        lines.append([precision, *(speedup_range([row["speedup"][name] for row in rows]) for name in BASELINES[:2])])
    return markdown_table(
        [
            "A fifth of the slices dead, forward + backward",
            "Against stock PyTorch",
            "Against stock PyTorch with the dead slices removed",
        ],
        lines,
    )


def paper_sparsities(results: ProcessorResults) -> str:
    lines = []
    for (title, precision), rows in _paper_rows(results).items():
        for row in {tuple(row["live"]): row for row in rows}.values():
            problem = [title, precision, f"{row['sparsity']:.1%}"]
            milliseconds = f"{row['entries']['ours']['time']['median']:.1f}"
            speedups = [format_speedup(row["speedup"][name]) for name in BASELINES]
            at_the_floor = format_speedup(row["speedup"]["stock dense"] / row["floor_share"])
            lines.append([*problem, milliseconds, *speedups, f"{row['floor_share']:.0%}", at_the_floor])
    against = [f"vs {name}" for name in BASELINES]
    return markdown_table(
        ["Processor", "Precision", "Dead", "Ours, ms", *against, "Of floor", "Floor vs stock dense"], lines
    )


def fresh_memory(results: ProcessorResults) -> str:
    lines = []
    for precision in PRECISIONS:
        rows = rows_with(results[MAIN_PROCESSOR]["fresh_memory"], precision=precision)
        lines.append([precision, *(speedup_range([row["speedup"][name] for row in rows]) for name in BASELINES[:2])])
    return markdown_table(["The paper's rows, with fresh memory", "vs stock dense", "vs stock pruned"], lines)


def _sweep(results: ProcessorResults, sweep: str, title: str, columns: dict[str, Callable[[Row], str]]) -> str:
    """Returns a table with a line for each point but the paper's, and the columns in each precision."""
    part = results[MAIN_PROCESSOR]["op"]
    in_paper = [row["entries"] for row in rows_with(part, sweep="paper")]
    lines = [
        [rows[0]["label"], *(cell(row) for row in rows for cell in columns.values())]
        for rows in zip(*(rows_with(part, sweep=sweep, precision=precision) for precision in PRECISIONS), strict=True)
        if rows[0]["entries"] not in in_paper
    ]
    return markdown_table([title, *(f"{precision}, {name}" for precision in PRECISIONS for name in columns)], lines)


def _against(baseline: str) -> Callable[[Row], str]:
    return lambda row: format_speedup(row["speedup"][baseline])


def _with_nothing_dead(row: Row) -> str:
    return format_speedup(row["speedup"]["stock dense"] / row["speedup"]["ours dense"])


def core_shapes(results: ProcessorResults) -> str:
    columns = {"vs stock dense": _against("stock dense"), "vs stock pruned": _against("stock pruned")}
    return _sweep(results, "rank", "Core", columns | {"of floor": lambda row: f"{row['floor_share']:.0%}"})


def batches(results: ProcessorResults) -> str:
    return _sweep(results, "batch", "Batch", {"22.6% dead": _against("stock dense"), "none dead": _with_nothing_dead})


def corners(results: ProcessorResults) -> str:
    return _sweep(results, "corner", "Core", {"22.6% dead": _against("stock dense"), "none dead": _with_nothing_dead})


def sparsities(results: ProcessorResults) -> str:
    columns = {"vs stock dense": _against("stock dense"), "vs stock pruned": _against("stock pruned")}
    return _sweep(results, "sparsity", "Dead", columns)


def extra_memory(results: ProcessorResults) -> str:
    lines = []
    for precision in PRECISIONS:
        entries = rows_with(results[MAIN_PROCESSOR]["op"], sweep="paper", precision=precision)[-1]["entries"]
        lines.append([precision, *(f"{entries[name]['extra_bytes'] / 1e6:.1f}" for name in ("ours", *BASELINES[:2]))])
    return markdown_table(["Extra memory in MB, 22.6% dead", "Ours", "Stock dense", "Stock pruned"], lines)


def layer_step(results: ProcessorResults) -> str:
    part = results[MAIN_PROCESSOR]["layer"]
    columns = [(precision, name) for precision in PRECISIONS for name in ("the core", "the whole layer")]
    lines = [
        [f"{rows[0]['sparsity']:.1%}", *(format_speedup(row["speedup"]) for row in rows)]
        for rows in zip(*(rows_with(part, precision=precision, part=name) for precision, name in columns), strict=True)
    ]
    return markdown_table(["Dead", *(f"{precision}, {name}" for precision, name in columns)], lines)


def core_update(results: ProcessorResults) -> str:
    lines = (
        [
            shape(row["ranks"]),
            *(f"{row[side]['median']:.3g}" for side in ("ours", "stock")),
            format_speedup(row["speedup"]),
        ]
        for row in results[MAIN_PROCESSOR]["update"]["rows"]
    )
    return markdown_table(["Core", "Ours, ms", "Stock, ms", "Speed-up"], lines)


def fusion_share(results: ProcessorResults) -> str:
    part = results[MAIN_PROCESSOR]["training"]
    shares = part["fusion_share"]
    return (
        f"In the `{part['recipe']}` recipe, in {part['precision']}, "
        f"the core product is {shares['ours']:.1%} of a step.\n"
        f"Stock PyTorch's, in the same precision, would take as long as {shares['stock']:.1%} of it."
    )


def training_loops(results: ProcessorResults) -> str:
    part = results[MAIN_PROCESSOR]["training"]
    names = [
        "Plain PyTorch: DataLoader, per-image transforms, einsum",
        "The same with autocast, channels-last and fused Adam",
        "Ours",
    ]
    lines = (
        [name, f"{part['batch'] / milliseconds * 1e3:.0f}", format_speedup(milliseconds / part["step_ms"]["ours"])]
        for name, milliseconds in zip(names, part["step_ms"].values(), strict=True)
    )
    table = markdown_table(["Loop", "Images a second", "Our speed-up"], lines)
    return f"{table}\n\nOur step waits for data for {part['waiting_share']:.1%} of its time."


def host_time(results: ProcessorResults) -> str:
    rows = results[MAIN_PROCESSOR]["host_time"]["rows"]
    lines = ([row["name"], f"{row['microseconds']:.0f}", format_speedup(row["of_stock"])] for row in rows)
    return markdown_table(["Forward + backward", "Host time, microseconds", "Of the fastest stock form"], lines)


def bilinear_sizes(results: ProcessorResults) -> str:
    lines = []
    for row in results[MAIN_PROCESSOR]["bilinear"]["rows"]:
        ms = row["milliseconds"]
        gains = [format_speedup(ms[contender] / ms["ours"]) for contender in ("nn.Bilinear", "einsum", "any stock")]
        megabytes = " / ".join(
            f"{row['extra_bytes'][contender] / 1e6:.1f}" for contender in ("ours", "nn.Bilinear", "einsum")
        )
        lines.append([str(row["size"]), str(row["batch"]), f"{ms['ours']:.3g}", *gains, megabytes])
    against = ["vs `nn.Bilinear`", "vs einsum", "vs any stock form"]
    header = ["Size", "Batch", "Ours, ms", *against, "Extra MB: ours / `nn.Bilinear` / einsum"]
    return paragraphs(f"{results[MAIN_PROCESSOR]['title']}:", markdown_table(header, lines))


def broadcast(results: ProcessorResults) -> str:
    lines = []
    for row in results[MAIN_PROCESSOR]["broadcast"]["rows"]:
        rows = f"{row['groups']} x {row['u_rows']} x {row['v_rows']}"
        problem = [row["name"], rows, shape(row["ranks"]), row["precision"]]
        lines.append(
            [*problem, f"{row['milliseconds']['stock dense']:.3g}", *map(format_speedup, row["speedup"].values())]
        )
    gains = ["Nothing dead", "22% dead", "22% dead, vs stock pruned"]
    header = [results[MAIN_PROCESSOR]["title"], "Groups x rows x rows", "Core", "Precision", "Stock, ms", *gains]
    return markdown_table(header, lines)


def tucker_epoch(results: ProcessorResults) -> str:
    lines = (
        [f"{row['dead']:.0%}", f"{row['milliseconds']:.0f}", *map(format_speedup, row["speedup"].values())]
        for row in results[MAIN_PROCESSOR]["tucker_epoch"]["rows"]
    )
    return markdown_table(["Dead", "An epoch, ms", "vs einsum", "vs stock dense", "vs stock pruned"], lines)


def layer_headline(results: ProcessorResults) -> str:
    def against(contender: str) -> str:
        times = [
            row["milliseconds"] for part in part_by_processor(results, "bilinear").values() for row in part["rows"]
        ]
        return speedup_range([ms[contender] / ms["ours"] for ms in times])

    broadcasts = part_by_processor(results, "broadcast").values()
    shared = [row["speedup"]["nothing dead"] for part in broadcasts for row in rows_with(part, precision="float32")]
    lines = [
        ["`Bilinear` against `nn.Bilinear`", against("nn.Bilinear")],
        ["`Bilinear` against the fastest stock form", against("any stock")],
        ["A shared side or all pairs, against the fastest stock form", speedup_range(shared)],
    ]
    return markdown_table(["No dead slices, float32, forward + backward", "Speed-up"], lines)


def _other_processors(results: ProcessorResults) -> ProcessorResults:
    return {name: stored for name, stored in results.items() if name != MAIN_PROCESSOR}


def _by_processor(results: ProcessorResults, part: str, title: str, figures: Callable[[dict], dict[str, str]]) -> str:
    """Returns a table with a column for each processor that has this part. `figures` gives its cells by their lines."""
    columns = {name: figures(stored) for name, stored in part_by_processor(results, part).items()}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    return markdown_table(
        [title, *columns], ([name, *(column.get(name, "") for column in columns.values())] for name in names)
    )


def bilinear_by_processor(results: ProcessorResults) -> str:
    def figures(part: dict) -> dict[str, str]:
        times = [row["milliseconds"] for row in part["rows"]]
        rivals = {"`nn.Bilinear`": "nn.Bilinear", "Einsum": "einsum", "Any stock form": "any stock"}
        return {name: speedup_range([ms[contender] / ms["ours"] for ms in times]) for name, contender in rivals.items()}

    return _by_processor(_other_processors(results), "bilinear", "At these sizes, against", figures)


def broadcast_by_processor(results: ProcessorResults) -> str:
    def figures(part: dict) -> dict[str, str]:
        return {
            row["name"]: format_speedup(row["speedup"]["nothing dead"]) for row in rows_with(part, precision="float32")
        }

    return _by_processor(_other_processors(results), "broadcast", "Float32, nothing dead", figures)


def small_batches(results: ProcessorResults) -> str:
    def figures(part: dict) -> dict[str, str]:
        cells: dict[str, list[str]] = {}
        for row in rows_with(part, group="small_batches"):
            cells.setdefault(f"`{row['interface']}`, {shape(row['ranks'])}", []).append(f"{row['speedup']:.2f}")
        return {name: ", ".join(speedups) for name, speedups in cells.items()}

    batches = dict.fromkeys(
        str(row["batch"]) for row in rows_with(results[MAIN_PROCESSOR]["dense"], group="small_batches")
    )
    return _by_processor(results, "dense", f"Speed-up at batch {', '.join(batches)}", figures)


def second_derivatives(results: ProcessorResults) -> str:
    def cell(row: Row) -> str:
        ours, stock = (row["extra_bytes"][contender] / 1e6 for contender in ("ours", "stock"))
        return f"{format_speedup(row['speedup'])}, in {ours:.0f} MB against {stock:.0f}"

    def figures(part: dict) -> dict[str, str]:
        return {shape(row["ranks"]): cell(row) for row in rows_with(part, group="second_derivatives")}

    return _by_processor(results, "dense", "Second derivatives, by core", figures)


def random_shapes(results: ProcessorResults) -> str:
    def figures(part: dict) -> dict[str, str]:
        summary = part["float32"]
        return {
            "Median speed-up": format_speedup(summary["median"]),
            "Best": format_speedup(summary["best"]),
            "Under 0.95x": f"{summary['under_0.95']} of {summary['count']}",
        }

    worst = (
        [title, row["problem"], f"{1e3 * row['milliseconds']:.0f}", format_speedup(row["speedup"])]
        for title, part in part_by_processor(results, "random_shapes").items()
        for row in part["float32"]["worst"]
    )
    header = ["Processor", "The worst problems: groups x rows x rows", "Ours, microseconds", "Speed-up"]
    return paragraphs(_by_processor(results, "random_shapes", "Float32", figures), markdown_table(header, worst))


def peers(results: ProcessorResults) -> str:
    lines = []
    for row in results[MAIN_PROCESSOR]["peers"]["rows"]:
        ms = row["milliseconds"]
        gains = [format_speedup(ms[rival] / ms["ours"]) for rival in ("package", "stock")]
        megabytes = " / ".join(
            f"{row['peak_bytes'][contender] / 1e6:.0f}" for contender in ("ours", "package", "stock")
        )
        lines.append([row["name"], f"{row['package']} {row['version']}", f"{ms['ours']:.0f}", *gains, megabytes])
    against = ["vs its own code", "vs the best stock rewrite"]
    return markdown_table(["Model", "Package", "Ours, ms", *against, "Peak MB: ours / its own / rewrite"], lines)


def draw_plots(results: ProcessorResults, folder: Path) -> None:
    panels = {
        f"{title}\n{precision}": [row | {"name": row["label"], "paper_speedup": PAPER[row["label"]][1]} for row in rows]
        for (title, precision), rows in _paper_rows(results).items()
    }
    plot_bars(panels, "Forward + backward, at the paper's three sparsities", folder / "speedup.png")
    rows = [row for row in results[MAIN_PROCESSOR]["op"]["rows"] if row["sweep"] in ("sparsity", "batch", "inference")]
    plot_sweeps(rows, results[MAIN_PROCESSOR]["title"], folder / "sweep.png")


class OpBlock(NamedTuple):
    part: str  # of a processor's file
    tables: list[Callable[[ProcessorResults], str]]
    shows_all_processors: bool = False

    def markdown(self, results: ProcessorResults) -> str:
        files = results.values() if self.shows_all_processors else [results[MAIN_PROCESSOR]]
        return paragraphs(source_of(self.part, files), *(table(results) for table in self.tables))


OP_BLOCKS = {
    "paper": OpBlock("op", [paper_sparsities], shows_all_processors=True),
    "memory": OpBlock("op", [extra_memory]),
    "fresh_memory": OpBlock("fresh_memory", [fresh_memory]),
    "bilinear": OpBlock("bilinear", [bilinear_sizes, bilinear_by_processor], shows_all_processors=True),
    "dense": OpBlock("dense", [small_batches, second_derivatives], shows_all_processors=True),
    "random_shapes": OpBlock("random_shapes", [random_shapes], shows_all_processors=True),
    "broadcast": OpBlock("broadcast", [broadcast, broadcast_by_processor], shows_all_processors=True),
    "peers": OpBlock("peers", [peers]),
    "tucker_epoch": OpBlock("tucker_epoch", [tucker_epoch]),
    "other_sizes": OpBlock("op", [core_shapes, batches, corners]),
    "sparsities": OpBlock("op", [sparsities]),
    "layer": OpBlock("layer", [layer_step]),
    "update": OpBlock("update", [core_update]),
    "training": OpBlock("training", [training_loops, fusion_share]),
    "host_time": OpBlock("host_time", [host_time]),
}
