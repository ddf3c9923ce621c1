"""Table I: the three weights of the loss."""

from reid_sparse.data import holdout
from reid_sparse.report import Section
from reid_sparse.studies.lab import SCORE_COLUMNS, Lab, percent, score_cells

VALUES = (0.01, 0.1, 1, 10)

_WEIGHTS = {"contrastive": "λ1, contrastive", "ssl": "λ2, SSL", "attributes": "λ3, attributes"}


def study(lab: Lab) -> Section:
    validation = holdout(lab.dataset)
    grid = {}
    best = {}
    rows = [["rank-1 / mAP on validation", *(f"{value:g}" for value in VALUES), "chosen"]]
    for name, label in _WEIGHTS.items():
        if name == "attributes" and not lab.dataset.has_attribute_labels:
            continue
        runs = {value: [t.figures() for t in lab.trials({name: value}, dataset=validation)] for value in VALUES}
        scores = {value: [[run[key] for run in runs[value]] for key in ("rank1", "mAP")] for value in VALUES}
        totals = {value: [sum(over_seeds) for over_seeds in scores[value]] for value in VALUES}
        best[name] = max(reversed(VALUES), key=totals.__getitem__)
        grid[name] = runs
        rows.append([label, *(" / ".join(map(percent, scores[value])) for value in VALUES), f"{best[name]:g}"])
    final = lab.trials(best)
    return Section(
        "Weights of the loss (Table I)",
        "The best weights are (0.01, 0.1, 1) on Market-1501, (10, 10, 0.01) on DukeMTMC-reID and (0.1, 1, 0.01) on "
        "PETA, and the model is not very sensitive to them.",
        "Each weight varies alone, with a tenth of the training identities held out. The best by rank-1, then by mAP, "
        "are retrained on all. λ2 weighs the penalty in the loss; a recipe that steers its sparsity goes on doing so.",
        {"validation": grid, "chosen": best, "test": [trial.figures() for trial in final]},
        [rows, [["on the test set", *SCORE_COLUMNS], ["chosen weights", *score_cells(final)]]],
    )
