"""Pictures of the op's speed-ups, from the rows of the JSON files."""

import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.op.comparison import BASELINES

Row = dict[str, Any]

_BAR_WIDTH = 0.27
_AXIS_LABELS = {
    "paper": "the paper's sparsities",
    "sparsity": "dead slices in each mode",
    "batch": "batch",
    "inference": "batch, without gradients",
    "rank": "core",
    "corner": "core and batch",
}


def _distinct(rows: list[Row], key: str) -> list[str]:
    return list(dict.fromkeys(row[key] for row in rows))


def plot_bars(panels: dict[str, list[Row]], heading: str, path: Path, columns: int = 2) -> None:
    """Draws a panel for each title, with a group of bars for each row, and saves the picture."""
    lines = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(4.6 * columns, 0.7 + 3 * lines), layout="constrained")
    figure.suptitle(heading, fontsize="medium")
    grid = figure.subplots(lines, columns, sharey=True, squeeze=False)
    for axes, (title, rows) in zip(grid.flat, panels.items(), strict=False):
        for offset, name in enumerate(BASELINES, start=-1):
            places = [x + offset * _BAR_WIDTH for x in range(len(rows))]
            speedups = [row["speedup"][name] for row in rows]
            bars = axes.bar(places, speedups, width=_BAR_WIDTH, label=f"against {name}")
            axes.bar_label(bars, fmt="%.1f", fontsize="small")
        claims = [(x, row["paper_speedup"]) for x, row in enumerate(rows) if row["paper_speedup"]]
        if claims:
            axes.plot(*zip(*claims, strict=True), "kD", label="the paper's figure")
        axes.axhline(1, color="gray", linewidth=0.8)
        axes.set_xticks(range(len(rows)), [row["name"] for row in rows], parse_math=False)
        axes.set_title(title, fontsize="medium")
    for axes in grid[:, 0]:
        axes.set_ylabel("speed-up")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def plot_sweeps(rows: list[Row], heading: str, path: Path) -> None:
    """Draws a column of panels for each sweep and a line of them for each precision, and saves the picture."""
    sweeps = _distinct(rows, "sweep")
    precisions = _distinct(rows, "precision")
    figure = Figure(figsize=(max(4 * len(sweeps), 7), 0.8 + 3 * len(precisions)), layout="constrained")
    figure.suptitle(heading, fontsize="medium")
    grid = figure.subplots(len(precisions), len(sweeps), squeeze=False)
    for line, precision in zip(grid, precisions, strict=True):
        line[0].set_ylabel(f"speed-up in {precision}")
        for axes, sweep in zip(line, sweeps, strict=True):
            shown = [row for row in rows if (row["precision"], row["sweep"]) == (precision, sweep)]
            labels = [row["label"].replace(" x ", "\n").replace(", batch ", "\n\n") for row in shown]
            for baseline in BASELINES:
                axes.plot(labels, [row["speedup"][baseline] for row in shown], "o-", label=f"against {baseline}")
            axes.axhline(1, color="gray", linewidth=0.8)
            axes.set(xlabel=_AXIS_LABELS[sweep], yscale="log" if sweep == "sparsity" else "linear")
            axes.set_ylim(bottom=None if sweep == "sparsity" else 0)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)
