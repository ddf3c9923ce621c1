"""Table VI: accuracy and work against sparsity."""

import math
import statistics

from matplotlib.figure import Figure

from reid_sparse.report import Section
from reid_sparse.studies.lab import SCORE_COLUMNS, Lab, score_cells

LEVELS = (0, 0.22, 0.5, 0.75, 0.9)


def study(lab: Lab) -> Section:
    levels = {level: lab.trials({"sparsity": level}) for level in LEVELS}
    rows = [["dead in each mode", *SCORE_COLUMNS, "fewer multiplications"]]
    results = []
    for level, trials in levels.items():
        metrics = trials[0].metrics
        saving = math.prod(metrics["ranks"]) / math.prod(metrics["live_ranks"])
        dead = " / ".join(f"{share:.0%}" for share in metrics["sparsity"])
        rows.append([dead, *score_cells(trials), f"{saving:.1f}x"])
        results.append(
            {"target": level, "fewer_multiplications": saving, "runs": [trial.figures() for trial in trials]}
        )
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for key, label in (("mAP", "two-part"), ("flat_mAP", "flat")):
        means = [100 * statistics.mean(trial.figures()[key] for trial in trials) for trials in levels.values()]
        axes.plot([100 * level for level in levels], means, "o-", label=label)
    axes.set(xlabel="dead slices in each mode, %", ylabel="mAP, %")
    axes.legend()
    axes.grid(alpha=0.3)
    return Section(
        "Sparsity (Table VI)",
        "SSL learns mean sparsities of 18.63%, 22.54% and 22.6%, with speed-ups of 3.4x, 4.2x and 3.9x.",
        "Sparsities are steered. The last column is the whole core's size over its live part's, for the first seed. "
        "`benchmarks/speedup.py --model` times the product with a run's own dead slices.",
        {"levels": results},
        [rows],
        figure,
    )
