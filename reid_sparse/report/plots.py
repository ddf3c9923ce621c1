"""The curves of a run."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

_MODES = {"mode 0 (identity)": "-", "mode 1 (output)": "--", "mode 2 (attributes)": ":"}


def curves(history: list[dict[str, Any]]) -> Figure:
    """Each term of the loss, and each mode's sparsity, over the epochs."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    losses, sparsity = figure.subplots(1, 2)
    epochs, marker = [point["epoch"] for point in history], "." if len(history) < 10 else ""
    for name in history[0]["losses"]:
        losses.plot(epochs, [point["losses"][name] for point in history], marker=marker, label=name.replace("_", " "))
    losses.set(title="Weighted terms of the loss", xlabel="epoch", yscale="log")
    for mode, (name, style) in enumerate(_MODES.items() if history[0]["sparsity"] else ()):
        sparsity.plot(epochs, [point["sparsity"][mode] for point in history], style, marker=marker, label=name)
    sparsity.set(title="Dead slices", xlabel="epoch")
    sparsity.yaxis.set_major_formatter(PercentFormatter(1))
    sparsity.set_visible(bool(history[0]["sparsity"]))
    for axes in (losses, sparsity):
        if axes.lines:
            axes.legend(fontsize="small")
        axes.grid(alpha=0.3)
    return figure
