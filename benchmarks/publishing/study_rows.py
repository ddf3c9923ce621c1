"""Reads the results of `reid-sparse study` as rows. Over several seeds, a figure is their mean."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.publishing.measurements import FigureRow

_SCORES = "rank1", "mAP", "flat_mAP"
_FALSE_POSITIVE_RATES = 0.01, 0.001
_LOSS_WEIGHTS = {"contrastive": "λ1, contrastive", "ssl": "λ2, SSL", "attributes": "λ3, attributes"}


def _mean_percentages(runs: Sequence[dict[str, Any]], *keys: str) -> FigureRow:
    return {key: 100 * fmean(run[key] for run in runs) for key in keys}


def _ablation(results: dict[str, Any]) -> list[FigureRow]:
    rows = []
    for name, model in results["models"].items():
        rows.append({"variant": name, **_mean_percentages(model["runs"], *_SCORES)})
        if model["fusion_parameters"]:
            rows[-1]["fusion_parameters_millions"] = model["fusion_parameters"] / 1e6
    side_by_side = _mean_percentages(results["best_concatenation"]["whole model"]["runs"], "rank1", "mAP")
    return [*rows, {"variant": "the whole model's streams side by side, at their best weight", **side_by_side}]


def _sparsity(results: dict[str, Any]) -> list[FigureRow]:
    levels = results["levels"]
    return [{"variant": f"{level['target']:.0%}", **_mean_percentages(level["runs"], *_SCORES)} for level in levels]


def _roc(results: dict[str, Any]) -> list[FigureRow]:
    return [
        {"variant": name, "fpr": f"{rate:g}", "tpr": 100 * curves["two_part"][place]}
        for name, curves in results["tpr"].items()
        for rate in _FALSE_POSITIVE_RATES
        for place in np.flatnonzero(np.isclose(results["fpr"], rate))
    ]


def _confidence(results: dict[str, Any]) -> list[FigureRow]:
    models = {name: pairs for name, pairs in results.items() if name != "pairs" and pairs["cosine"]}
    return [
        {"variant": name, "cosine": fmean(pairs["cosine"]), "lead": fmean(pairs["lead"])}
        for name, pairs in models.items()
    ]


def _attributes(results: dict[str, Any]) -> list[FigureRow]:
    seeds = results["seeds"]
    keys = "accuracy", "majority_accuracy", "f1"
    rows = [{"variant": "mean by binary column", **_mean_percentages(seeds, *keys)}]
    for name in seeds[0]["by_attribute"]:
        rows.append({"variant": name, **_mean_percentages([scores["by_attribute"][name] for scores in seeds], *keys)})
    return [row | {"lead": row["accuracy"] - row["majority_accuracy"]} for row in rows]


def _lambdas(results: dict[str, Any]) -> list[FigureRow]:
    rows = [
        {"variant": _LOSS_WEIGHTS[name], "weight": weight, **_mean_percentages(runs, "mAP")}
        for name, runs_by_weight in results["validation"].items()
        for weight, runs in runs_by_weight.items()
    ]
    chosen = ", ".join(f"{weight:g}" for weight in results["chosen"].values())
    return [*rows, {"study": "lambdas, chosen", "variant": chosen, **_mean_percentages(results["test"], *_SCORES)}]


def _few_labels(results: dict[str, Any]) -> list[FigureRow]:
    rows = []
    for name, runs in results.items():
        rows.append({"variant": name, **_mean_percentages(runs, *_SCORES)})
        if attributes := [run["attributes"] for run in runs if run["attributes"]]:
            rows[-1] |= _mean_percentages(attributes, "f1")
        if "search_mAP" in runs[0]:
            rows[-1] |= _mean_percentages(runs, "search_mAP")
    return rows


STUDY_READERS: dict[str, Callable[[dict[str, Any]], list[FigureRow]]] = {
    "ablation": _ablation,
    "sparsity": _sparsity,
    "roc": _roc,
    "confidence": _confidence,
    "attributes": _attributes,
    "lambdas": _lambdas,
    "few-labels": _few_labels,
}
