"""The curves of a run."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

History = list[dict[str, Any]]

_MODE_LINE_STYLES = {"mode 0 (identity)": "-", "mode 1 (output)": "--", "mode 2 (attributes)": ":"}
_PANEL_WIDTH_INCHES = 4.6
_PANEL_HEIGHT_INCHES = 3.4
_MAX_MARKED_POINTS = 12  # a longer curve gets no markers


def _marker(points: History) -> str:
    return "." if len(points) <= _MAX_MARKED_POINTS else ""


def _plot_losses(axes: Axes, history: History) -> None:
    epochs = [point["epoch"] for point in history]
    for name in history[0]["losses"]:
        losses = [point["losses"][name] for point in history]
        axes.plot(epochs, losses, marker=_marker(history), label=name.replace("_", " ").replace("$", r"\$"))
    axes.set(title="Weighted terms of the loss", yscale="log")


def _plot_sparsity(axes: Axes, history: History) -> None:
    epochs = [point["epoch"] for point in history]
    for mode, (name, style) in enumerate(_MODE_LINE_STYLES.items()):
        axes.plot(epochs, [point["sparsity"][mode] for point in history], style, marker=_marker(history), label=name)
    axes.set(title="Dead slices")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _plot_validation(axes: Axes, history: History) -> None:
    points = [point for point in history if "validation" in point]
    epochs = [point["epoch"] for point in points]
    for key, name in (("rank1", "rank-1"), ("mAP", "mAP")):
        axes.plot(epochs, [point["validation"][key] for point in points], marker=_marker(points), label=name)
    axes.set(title="Validation, before the refit")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def training_curves(history: History) -> Figure:
    """Plots each term of the loss over the epochs; and the sparsity and the validation scores, if the run has them."""
    panels = [_plot_losses]
    if history[0]["sparsity"]:
        panels.append(_plot_sparsity)
    if any("validation" in point for point in history):
        panels.append(_plot_validation)
    figure = Figure(figsize=(_PANEL_WIDTH_INCHES * len(panels), _PANEL_HEIGHT_INCHES), layout="constrained")
    for plot, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        plot(axes, history)
        axes.set(xlabel="epoch")
        axes.legend(fontsize="small")
        axes.grid(alpha=0.3)
    return figure


def cmc_curves(shares_by_name: dict[str, list[float]]) -> Figure:
    """Plots, for each name, the share of queries with a match among their first k results."""
    figure = Figure(figsize=(1.4 * _PANEL_WIDTH_INCHES, _PANEL_HEIGHT_INCHES), layout="constrained")
    axes = figure.subplots()
    for name, shares in shares_by_name.items():
        axes.plot(range(1, len(shares) + 1), shares, marker=".", label=" " + name.replace("$", r"\$"))
    axes.set(xlabel="results looked at", ylabel="queries with a match")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(fontsize="small")
    axes.grid(alpha=0.3)
    return figure
