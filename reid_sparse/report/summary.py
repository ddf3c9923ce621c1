"""A run's metrics in words."""

from typing import Any

_COLUMNS = {"rank1": "rank-1", "rank5": "rank-5", "mAP": "mAP", "mINP": "mINP"}


def title(metrics: dict[str, Any]) -> str:
    return f"Scores on {metrics['dataset']}" + (" (synthetic data)" if metrics["synthetic"] else "")


def score_table(metrics: dict[str, Any]) -> list[list[str]]:
    """A header row, and one for each embedding."""
    r1, r2, r3 = metrics["live_ranks"]
    rows = {f"two-part ({r1} + {r3})": metrics, f"flat ({r2})": metrics["flat"]}
    body = [[name, *(f"{scores[key]:.1%}" for key in _COLUMNS)] for name, scores in rows.items()]
    return [["embedding", *_COLUMNS.values()], *body]


def facts(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    attributes = metrics["attributes"]
    shares = " / ".join(f"{share:.1%}" for share in metrics["sparsity"])
    live, full = (" x ".join(map(str, metrics[key])) for key in ("live_ranks", "ranks"))
    lines = [("untrained", f"mAP {metrics['untrained_mAP']:.1%}")] if "untrained_mAP" in metrics else []
    return [
        *lines,
        (
            "attributes",
            "accuracy {accuracy:.1%} (always the majority: {majority_accuracy:.1%}), F1 {f1:.1%}".format(**attributes)
            if attributes
            else "no labels to score",
        ),
        ("sparsity", f"{shares} by mode, {metrics['sparsity_source']}; {live} of {full} is live"),
        (
            "test set",
            f"{metrics['queries']} queries ({metrics['skipped_queries']} with no possible match left out), "
            f"{metrics['gallery']} gallery images",
        ),
        ("time", f"{metrics['seconds'] / 60:.1f} min on {metrics['device']}, recipe {metrics['recipe']}"),
    ]


def summary(metrics: dict[str, Any]) -> str:
    table = [f"  {name:<22}" + "".join(f"{cell:>8}" for cell in cells) for name, *cells in score_table(metrics)]
    return "\n".join([title(metrics), *table, *(f"  {name:<12}{text}" for name, text in facts(metrics))])
