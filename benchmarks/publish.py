"""Makes the docs' tables and plots of the op from the files in benchmarks/results, which `record.py` writes.

In a page, the text between <!-- NAME --> and <!-- end --> is that of the function NAME here.
"""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.op.comparison import BASELINES
from benchmarks.op.plots import Row, plot_bars, plot_sweeps
from benchmarks.op.points import PAPER, shape

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
MAIN = "epyc-zen5"  # the processor of the tables that show only one
PRECISIONS = ("float32", "bfloat16")

Results = dict[str, dict]  # by the file's name


def load_results() -> Results:
    paths = sorted((ROOT / "benchmarks" / "results").glob("*.json"), key=lambda path: path.stem)
    return {path.stem: json.loads(path.read_text()) for path in paths}


def _table(header: list[str], lines: Iterable[list[str]]) -> str:
    text = [f"| {' | '.join(cells)} |" for cells in (header, *lines)]
    return "\n".join([text[0], "|---" * len(header) + "|", *text[1:]])


def _rows(part: dict, /, **wanted: str) -> list[Row]:
    return [row for row in part["rows"] if all(row[key] == value for key, value in wanted.items())]


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def _span(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{ratio:.1f}x" for ratio in (min(ratios), max(ratios))))


def _paper_rows(results: Results) -> dict[tuple[str, str], list[Row]]:
    """By the processor's title and the precision."""
    groups = {
        (stored["title"], precision): _rows(stored["op"], sweep="paper", precision=precision)
        for precision in PRECISIONS
        for stored in results.values()
        if "op" in stored  # a GPU's file has other parts
    }
    return {key: rows for key, rows in groups.items() if rows}


def _with_part(results: Results, part: str) -> dict[str, dict]:
    """Returns this part of each file that has it, by the processor's title."""
    return {stored["title"]: stored[part] for stored in results.values() if part in stored}


def processors(results: Results) -> str:
    return "\n".join(f"- {title}" for title in _with_part(results, "op"))


def headline(results: Results) -> str:
    lines = []
    for precision in PRECISIONS:
        rows = [row for (_, own), rows in _paper_rows(results).items() if own == precision for row in rows]
        lines.append([precision, *(_span([row["speedup"][name] for row in rows]) for name in BASELINES[:2])])
    return _table(
        [
            "A fifth of the slices dead, forward + backward",
            "Against stock PyTorch",
            "Against it on a core cut down first",
        ],
        lines,
    )


def paper(results: Results) -> str:
    lines = []
    for (title, precision), rows in _paper_rows(results).items():
        for row in {tuple(row["live"]): row for row in rows}.values():
            problem = [title, precision, f"{row['sparsity']:.1%}"]
            milliseconds = f"{row['entries']['ours']['time']['median']:.1f}"
            speedups = [_times(row["speedup"][name]) for name in BASELINES]
            at_the_floor = _times(row["speedup"]["stock dense"] / row["floor_share"])
            lines.append([*problem, milliseconds, *speedups, f"{row['floor_share']:.0%}", at_the_floor])
    against = [f"vs {name}" for name in BASELINES]
    return _table(["Processor", "Precision", "Dead", "Ours, ms", *against, "Of floor", "Floor vs stock dense"], lines)


def fresh_memory(results: Results) -> str:
    lines = []
    for precision in PRECISIONS:
        rows = _rows(results[MAIN]["fresh_memory"], precision=precision)
        lines.append([precision, *(_span([row["speedup"][name] for row in rows]) for name in BASELINES[:2])])
    return _table(["The paper's rows, with fresh memory", "vs stock dense", "vs stock pruned"], lines)


def _sweep(results: Results, sweep: str, title: str, columns: dict[str, Callable[[Row], str]]) -> str:
    """A line for each point that is not in the paper's table, with the columns in each precision."""
    part = results[MAIN]["op"]
    in_paper = [row["entries"] for row in _rows(part, sweep="paper")]
    lines = [
        [rows[0]["label"], *(cell(row) for row in rows for cell in columns.values())]
        for rows in zip(*(_rows(part, sweep=sweep, precision=precision) for precision in PRECISIONS), strict=True)
        if rows[0]["entries"] not in in_paper
    ]
    return _table([title, *(f"{precision}, {name}" for precision in PRECISIONS for name in columns)], lines)


def _against(baseline: str) -> Callable[[Row], str]:
    return lambda row: _times(row["speedup"][baseline])


def _with_nothing_dead(row: Row) -> str:
    return _times(row["speedup"]["stock dense"] / row["speedup"]["ours dense"])


def cores(results: Results) -> str:
    columns = {"vs stock dense": _against("stock dense"), "vs stock pruned": _against("stock pruned")}
    return _sweep(results, "rank", "Core", columns | {"of floor": lambda row: f"{row['floor_share']:.0%}"})


def batches(results: Results) -> str:
    return _sweep(results, "batch", "Batch", {"22.6% dead": _against("stock dense"), "none dead": _with_nothing_dead})


def corners(results: Results) -> str:
    return _sweep(results, "corner", "Core", {"22.6% dead": _against("stock dense"), "none dead": _with_nothing_dead})


def sparsities(results: Results) -> str:
    columns = {"vs stock dense": _against("stock dense"), "vs stock pruned": _against("stock pruned")}
    return _sweep(results, "sparsity", "Dead", columns)


def memory(results: Results) -> str:
    lines = []
    for precision in PRECISIONS:
        entries = _rows(results[MAIN]["op"], sweep="paper", precision=precision)[-1]["entries"]
        lines.append([precision, *(f"{entries[name]['extra_bytes'] / 1e6:.1f}" for name in ("ours", *BASELINES[:2]))])
    return _table(["Extra memory in MB, 22.6% dead", "Ours", "Stock dense", "Stock pruned"], lines)


def layer(results: Results) -> str:
    part = results[MAIN]["layer"]
    columns = [(precision, name) for precision in PRECISIONS for name in ("the core", "the whole layer")]
    lines = [
        [f"{rows[0]['sparsity']:.1%}", *(_times(row["speedup"]) for row in rows)]
        for rows in zip(*(_rows(part, precision=precision, part=name) for precision, name in columns), strict=True)
    ]
    return _table(["Dead", *(f"{precision}, {name}" for precision, name in columns)], lines)


def update(results: Results) -> str:
    lines = (
        [
            shape(row["ranks"]),
            *(f"{row[side]['median']:.3g}" for side in ("ours", "stock")),
            _times(row["speedup"]),
        ]
        for row in results[MAIN]["update"]["rows"]
    )
    return _table(["Core", "Ours, ms", "Stock, ms", "Speed-up"], lines)


def share(results: Results) -> str:
    part = results[MAIN]["training"]
    shares = part["fusion_share"]
    return (
        f"In the `{part['recipe']}` recipe, in {part['precision']}, "
        f"the core product is {shares['ours']:.1%} of a step.\n"
        f"Stock PyTorch's, in the same precision, would take as long as {shares['stock']:.1%} of it."
    )


def loops(results: Results) -> str:
    part = results[MAIN]["training"]
    names = [
        "Plain PyTorch: DataLoader, per-image transforms, einsum",
        "The same with autocast, channels-last and fused Adam",
        "Ours",
    ]
    lines = (
        [name, f"{part['batch'] / milliseconds * 1e3:.0f}", _times(milliseconds / part["step_ms"]["ours"])]
        for name, milliseconds in zip(names, part["step_ms"].values(), strict=True)
    )
    table = _table(["Loop", "Images a second", "Ours is"], lines)
    return f"{table}\n\nOur step waits for data for {part['waiting_share']:.1%} of its time."


def host_time(results: Results) -> str:
    rows = results[MAIN]["host_time"]["rows"]
    lines = ([row["name"], f"{row['microseconds']:.0f}", _times(row["of_stock"])] for row in rows)
    return _table(["Forward + backward", "Host time, microseconds", "Of the fastest stock form"], lines)


def bilinear(results: Results) -> str:
    lines = []
    for row in results[MAIN]["bilinear"]["rows"]:
        ms = row["milliseconds"]
        gains = [_times(ms[team] / ms["ours"]) for team in ("nn.Bilinear", "einsum", "any stock")]
        megabytes = " / ".join(f"{row['extra_bytes'][team] / 1e6:.1f}" for team in ("ours", "nn.Bilinear", "einsum"))
        lines.append([str(row["size"]), str(row["batch"]), f"{ms['ours']:.3g}", *gains, megabytes])
    against = ["vs `nn.Bilinear`", "vs einsum", "vs any stock form"]
    return _table(["Size", "Batch", "Ours, ms", *against, "Extra MB: ours / `nn.Bilinear` / einsum"], lines)


def broadcast(results: Results) -> str:
    lines = []
    for row in results[MAIN]["broadcast"]["rows"]:
        rows = f"{row['groups']} x {row['u_rows']} x {row['v_rows']}"
        problem = [row["name"], rows, shape(row["ranks"]), row["precision"]]
        lines.append([*problem, f"{row['milliseconds']['stock dense']:.3g}", *map(_times, row["speedup"].values())])
    gains = ["Nothing dead", "22% dead", "22% dead, vs stock pruned"]
    return _table(["", "Groups x rows x rows", "Core", "Precision", "Stock, ms", *gains], lines)


def tucker_epoch(results: Results) -> str:
    lines = (
        [f"{row['dead']:.0%}", f"{row['milliseconds']:.0f}", *map(_times, row["speedup"].values())]
        for row in results[MAIN]["tucker_epoch"]["rows"]
    )
    return _table(["Dead", "An epoch, ms", "vs einsum", "vs stock dense", "vs stock pruned"], lines)


def layer_headline(results: Results) -> str:
    def against(team: str) -> str:
        times = [row["milliseconds"] for part in _with_part(results, "bilinear").values() for row in part["rows"]]
        return _span([ms[team] / ms["ours"] for ms in times])

    broadcasts = _with_part(results, "broadcast").values()
    shared = [row["speedup"]["nothing dead"] for part in broadcasts for row in _rows(part, precision="float32")]
    lines = [
        ["`Bilinear` against `nn.Bilinear`", against("nn.Bilinear")],
        ["`Bilinear` against the fastest stock form", against("any stock")],
        ["A shared side or all pairs, against the fastest stock form", _span(shared)],
    ]
    return _table(["Nothing dead, float32, forward + backward", "Speed-up"], lines)


def _by_processor(results: Results, part: str, title: str, figures: Callable[[dict], dict[str, str]]) -> str:
    """A column for each processor that has this part. `figures` gives a part's cells, by the names of their lines."""
    columns = {name: figures(stored) for name, stored in _with_part(results, part).items()}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    return _table([title, *columns], ([name, *(column.get(name, "") for column in columns.values())] for name in names))


def bilinear_by_processor(results: Results) -> str:
    def figures(part: dict) -> dict[str, str]:
        times = [row["milliseconds"] for row in part["rows"]]
        rivals = {"`nn.Bilinear`": "nn.Bilinear", "Einsum": "einsum", "Any stock form": "any stock"}
        return {name: _span([ms[team] / ms["ours"] for ms in times]) for name, team in rivals.items()}

    return _by_processor(results, "bilinear", "Against", figures)


def broadcast_by_processor(results: Results) -> str:
    def figures(part: dict) -> dict[str, str]:
        return {row["name"]: _times(row["speedup"]["nothing dead"]) for row in _rows(part, precision="float32")}

    return _by_processor(results, "broadcast", "Float32, nothing dead", figures)


def small_batches(results: Results) -> str:
    def figures(part: dict) -> dict[str, str]:
        cells: dict[str, list[str]] = {}
        for row in _rows(part, group="small_batches"):
            cells.setdefault(f"`{row['interface']}`, {shape(row['ranks'])}", []).append(f"{row['speedup']:.2f}")
        return {name: ", ".join(speedups) for name, speedups in cells.items()}

    batches = dict.fromkeys(str(row["batch"]) for row in _rows(results[MAIN]["dense"], group="small_batches"))
    return _by_processor(results, "dense", f"Speed-up at batch {', '.join(batches)}", figures)


def second_derivatives(results: Results) -> str:
    def cell(row: Row) -> str:
        ours, stock = (row["extra_bytes"][team] / 1e6 for team in ("ours", "stock"))
        return f"{_times(row['speedup'])}, in {ours:.0f} MB against {stock:.0f}"

    def figures(part: dict) -> dict[str, str]:
        return {shape(row["ranks"]): cell(row) for row in _rows(part, group="second_derivatives")}

    return _by_processor(results, "dense", "Core", figures)


def random_shapes(results: Results) -> str:
    def figures(part: dict) -> dict[str, str]:
        found = part["float32"]
        return {
            "Median speed-up": _times(found["median"]),
            "Best": _times(found["best"]),
            "Under 0.95x": f"{found['under_0.95']} of {found['count']}",
            "The worst five": ", ".join(_times(row["speedup"]) for row in found["worst"]),
        }

    worst = (
        [row["problem"], f"{1e3 * row['milliseconds']:.0f}", _times(row["speedup"])]
        for row in results[MAIN]["random_shapes"]["float32"]["worst"]
    )
    header = ["The worst in the first column: groups x rows x rows", "Ours, microseconds", "Speed-up"]
    return f"{_by_processor(results, 'random_shapes', 'Float32', figures)}\n\n{_table(header, worst)}"


def peers(results: Results) -> str:
    lines = []
    for row in results[MAIN]["peers"]["rows"]:
        ms = row["milliseconds"]
        gains = [_times(ms[rival] / ms["ours"]) for rival in ("package", "stock")]
        megabytes = " / ".join(f"{row['peak_bytes'][team] / 1e6:.0f}" for team in ("ours", "package", "stock"))
        lines.append([row["name"], f"{row['package']} {row['version']}", f"{ms['ours']:.0f}", *gains, megabytes])
    against = ["vs its own code", "vs the best stock rewrite"]
    return _table(["Model", "Package", "Ours, ms", *against, "Peak MB: ours / its own / rewrite"], lines)


def _gpu_shapes(stored: dict) -> str:
    def cell(row: Row, team: str) -> str:
        if team in row["entries"]:
            return f"{row['entries'][team]['time']['median']:.3g}"
        return "failed" if team in row["faults"] or not row["entries"] else ""

    rows = stored["shapes"]["rows"]
    teams = list(dict.fromkeys(team for row in rows for team in (*row["entries"], *row["faults"])))
    lines = (
        [row["shape"], row["precision"], "graph" if row["graphs"] else "eager", *(cell(row, team) for team in teams)]
        for row in rows
    )
    shapes = "\n".join(dict.fromkeys(f"- {row['shape']}: {row['problem']}" for row in rows))
    heading = f"{stored['title']}, torch {stored['shapes']['torch']}: milliseconds of forward + backward."
    return "\n\n".join([heading, _table(["Shape", "Precision", "Calls", *teams], lines), shapes])


def _gpu_paper(stored: dict) -> str:
    lines = (
        [row["name"], row["precision"], row["pass"], f"{row['paper_speedup']}x"]
        + [_times(row["speedup"][name]) for name in BASELINES]
        for row in stored["speedup"]["rows"]
        if row["pass"].startswith("forward + backward")
    )
    against = [f"vs {name}" for name in BASELINES]
    return _table([f"The paper's rows on {stored['title']}", "Precision", "Pass", "Paper", *against], lines)


def _gpu_rates(stored: dict) -> str:
    rates = stored["rates"]
    lines = [
        [f"`Extractor` with `{run}`, {batch} in a call", f"{rate:.0f} crops"]
        for run, by_batch in rates["crops_per_second"].items()
        for batch, rate in by_batch.items()
    ]
    if "frames_per_second" in rates:
        lines.append(["The detector at 1920 x 1080, with random weights", f"{rates['frames_per_second']:.1f} frames"])
    return _table([stored["title"], "In a second"], lines)


def gpu(results: Results) -> str:
    """The times that `.ci/gpu` measured. A part whose step failed is left out."""
    tables = {"shapes": _gpu_shapes, "speedup": _gpu_paper, "rates": _gpu_rates}
    texts = [table(stored) for stored in results.values() for part, table in tables.items() if part in stored]
    return "\n\n".join(texts) or "**No time is measured on a GPU.**"


def gpu_training(results: Results) -> str:
    """The scores of the runs of `.ci/gpu`."""

    def scores(metrics: dict | None) -> str:
        return f"{100 * metrics['rank1']:.1f} / {100 * metrics['mAP']:.1f}" if metrics else ""

    lines = []
    for stored in results.values():
        for run in (part for name, part in stored.items() if name.startswith("run-")):
            reranked = stored.get(f"scores-{run['name']}", {}).get("reranked")
            transfer = stored.get(f"transfer-{run['name']}")
            facts = [stored["title"], f"`{run['name']}`", f"{run['epochs']} of {run['planned_epochs']}", run["dataset"]]
            other_set = f"{transfer['dataset']}: {scores(transfer)}" if transfer else ""
            lines.append([*facts, scores(run), scores(run["flat"]), scores(reranked), other_set])
    if not lines:
        return "**`default` has never been trained at full size**, so its accuracy is unknown."
    return _table(["GPU", "Run", "Epochs", "Data", "Rank-1 / mAP", "Flat", "Re-ranked", "On other cameras"], lines)


BLOCKS = {
    block.__name__: block
    for block in (
        *(headline, paper, fresh_memory, memory),
        *(cores, batches, corners, sparsities),
        *(layer, update, share, loops, host_time),
        *(bilinear, broadcast, tucker_epoch, layer_headline),
        *(processors, bilinear_by_processor, broadcast_by_processor),
        *(small_batches, second_derivatives, random_shapes, peers),
        *(gpu, gpu_training),
    )
}


def published(text: str, results: Results) -> str:
    """A page's text, with its figures brought up to date."""

    def block(match: re.Match) -> str:
        return f"<!-- {match[1]} -->\n{BLOCKS[match[1]](results)}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", block, text, flags=re.DOTALL)


def draw(results: Results, folder: Path) -> None:
    panels = {
        f"{title}\n{precision}": [row | {"name": row["label"], "paper_speedup": PAPER[row["label"]][1]} for row in rows]
        for (title, precision), rows in _paper_rows(results).items()
    }
    plot_bars(panels, "Forward + backward, at the paper's three sparsities", folder / "speedup.png")
    rows = [row for row in results[MAIN]["op"]["rows"] if row["sweep"] in ("sparsity", "batch", "inference")]
    plot_sweeps(rows, results[MAIN]["title"], folder / "sweep.png")


def main() -> None:
    results = load_results()
    for page in PAGES:
        page.write_text(published(page.read_text(), results))
    draw(results, ROOT / "docs" / "images")


if __name__ == "__main__":
    main()
