"""Figures 6 and 7: the scores of true pairs, with and without the reduction of parameters."""

import random

import numpy as np
from matplotlib.figure import Figure

from reid_sparse.evaluation import Evaluation
from reid_sparse.report import Section
from reid_sparse.retrieval import Protocol
from reid_sparse.studies.lab import FULL, NO_SSL, Lab

_PAIRS = 500
_MODELS = {"without reduction": (FULL, NO_SSL), "with SSL and decomposition": ()}


def right_pairs(scored: Evaluation) -> dict[tuple[int, int], tuple[float, float]]:
    """Returns the true pairs that rank above every wrong image, with their cosine and their lead over the best."""
    pairs: dict[tuple[int, int], tuple[float, float]] = {}
    for n, scores, matches in Protocol(scored.query.two_part, scored.gallery.two_part, *scored.protocol).rows():
        best_wrong = np.delete(scores, matches).max(initial=-1)
        pairs |= {(n, m): (float(scores[m]), float(scores[m] - best_wrong)) for m in matches if scores[m] > best_wrong}
    return pairs


def study(lab: Lab) -> Section:
    pairs_by_model = {name: right_pairs(lab.evaluation(*changes)) for name, changes in _MODELS.items()}
    common = sorted(set.intersection(*map(set, pairs_by_model.values())))
    chosen = random.Random(0).sample(common, min(_PAIRS, len(common)))
    values = {name: np.array([pairs[pair] for pair in chosen]).reshape(-1, 2) for name, pairs in pairs_by_model.items()}

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    spread, paired = figure.subplots(1, 2, width_ratios=(3, 2))
    bins = np.histogram_bin_edges(np.concatenate([both[:, 0] for both in values.values()]), 30)
    for (name, both), colour in zip(values.items(), ("tab:red", "tab:blue"), strict=True):
        spread.hist(both[:, 0], bins.tolist(), alpha=0.55, label=name, color=colour)
    spread.set(xlabel="cosine of a true pair", ylabel="pairs")
    spread.legend()
    (x_name, x), (y_name, y) = values.items()
    paired.scatter(x[:, 0], y[:, 0], s=6)
    paired.axline((bins[0], bins[0]), slope=1, color="gray", linewidth=0.8)
    paired.set(xlabel=x_name, ylabel=y_name)
    rows = [[name, *(f"{mean:.3f}" for mean in both.mean(0))] for name, both in values.items() if chosen]
    return Section(
        "Confidence (Figures 6 and 7)",
        "On 500 true pairs that both models get right, the reduced model gives higher scores.",
        f"{len(chosen)} such pairs at random, of the first seed. A pair is right if it ranks above every wrong image. "
        "Two models' cosines are not on one scale, so the lead over the best wrong image is given too.",
        {
            "pairs": chosen,
            **{name: {"cosine": x[:, 0].tolist(), "lead": x[:, 1].tolist()} for name, x in values.items()},
        },
        [[["model", "mean cosine", "mean lead"], *rows]],
        figure,
    )
