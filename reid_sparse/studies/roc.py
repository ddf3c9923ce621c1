"""Figure 4: ROC curves, with and without SSL and decomposition."""

import numpy as np
from matplotlib.figure import Figure

from reid_sparse.report import Section
from reid_sparse.retrieval import roc
from reid_sparse.studies.lab import FULL, NO_SSL, Lab

_MODELS = {"baseline": (FULL, NO_SSL), "SSL": (FULL,), "decomposition": (NO_SSL,), "both": ()}
_RATES = np.logspace(-5, 0, 51)
_TABLE_RATES = (0.001, 0.01)


def study(lab: Lab) -> Section:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = dict(zip(("two_part", "flat"), figure.subplots(1, 2, sharey=True), strict=True))
    curves: dict[str, dict] = {}
    rows = []
    for name, changes in _MODELS.items():
        scored = lab.evaluation(*changes)
        rows.append([name])
        for kind, axes in panels.items():
            curve = roc(getattr(scored.query, kind), getattr(scored.gallery, kind), *scored.protocol)
            shown = [rate for rate in _RATES.tolist() if curve.can_show(rate)]  # the same for every model
            curves.setdefault(name, {})[kind] = rates = [curve.tpr_at(rate) for rate in shown]
            axes.plot(shown, rates, label=name)
            rows[-1] += [f"{100 * curve.tpr_at(rate):.1f}" if curve.can_show(rate) else "-" for rate in _TABLE_RATES]
    header = ["TPR at FPR", *(f"{kind.replace('_', '-')}, {rate}" for kind in panels for rate in _TABLE_RATES)]
    for kind, axes in panels.items():
        axes.set(title=f"{kind.replace('_', '-')} embedding", xscale="log", xlabel="false positive rate")
        axes.grid(alpha=0.3)
    panels["two_part"].set_ylabel("true positive rate")
    panels["flat"].legend()
    return Section(
        "ROC (Figure 4)",
        "SSL and decomposition each lift the curve, decomposition more, and both together most.",
        "Over all pairs of a query and a gallery image that the protocol ranks, for the first seed. The baseline is a "
        "full tensor without SSL.",
        {"fpr": shown, "tpr": curves},
        [[header, *rows]],
        figure,
    )
