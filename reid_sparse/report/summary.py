"""A run's metrics in words."""

from typing import Any

from reid_sparse.tables import Table, format_table

_COLUMNS = {"rank1": "rank-1", "rank5": "rank-5", "mAP": "mAP", "mINP": "mINP"}


def data_name(name: str, synthetic: bool) -> str:
    return f"{name} (synthetic data)" if synthetic else name


def title(metrics: dict[str, Any]) -> str:
    return f"Scores on {data_name(metrics['dataset'], metrics['synthetic'])}"


def score_table(metrics: dict[str, Any]) -> Table:
    """A header row, and one for each embedding."""
    rows = {metrics["fusion"]: metrics}
    if metrics["live_ranks"]:
        r1, r2, r3 = metrics["live_ranks"]
        rows = {f"two-part ({r1} + {r3})": metrics, f"flat ({r2})": metrics["flat"]}
    rows |= {"re-ranked": metrics["reranked"]} if "reranked" in metrics else {}
    rows |= {f"stream: {name}": scores for name, scores in metrics.get("streams", {}).items()}
    body = [[name, *(f"{scores[key]:.1%}" for key in _COLUMNS)] for name, scores in rows.items()]
    return [["embedding", *_COLUMNS.values()], *body]


def attribute_table(attributes: dict[str, Any]) -> Table:
    keys = {"accuracy": "accuracy", "majority_accuracy": "majority", "balanced_accuracy": "balanced", "f1": "F1"}
    rows = attributes["by_attribute"] | {"by binary column": attributes}
    return [
        ["attribute", *keys.values()],
        *([name, *(f"{row[key]:.1%}" for key in keys)] for name, row in rows.items()),
    ]


def facts(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    lines = {"untrained": f"mAP {metrics['untrained_mAP']:.1%}"} if "untrained_mAP" in metrics else {}
    lines["TPR"] = ", ".join(f"{tpr:.1%} at FPR {fpr}" for fpr, tpr in metrics["tpr_at_fpr"].items())
    lines["attributes"] = "no labels to score"
    if attributes := metrics["attributes"]:
        words = "accuracy {accuracy:.1%} (always the majority: {majority_accuracy:.1%}), F1 {f1:.1%}"
        if metrics["dataset"].startswith(("Market-1501", "DukeMTMC")):
            words += f"; the label authors' {len(attributes['by_attribute'])}-group score {{group_accuracy:.1%}}"
        lines["attributes"] = words.format(**attributes)
    if metrics["sparsity"]:
        shares = " / ".join(f"{share:.1%}" for share in metrics["sparsity"])
        live, full = (" x ".join(map(str, metrics[key])) for key in ("live_ranks", "ranks"))
        source = f", {metrics['sparsity_source']}" if "sparsity_source" in metrics else ""
        lines["sparsity"] = f"{shares} by mode{source}; {live} of {full} is live"
    lines["test set"] = (
        f"{metrics['queries']} queries ({metrics['skipped_queries']} with no possible match left out), "
        f"{metrics['gallery']} gallery images"
    )
    if "seconds" in metrics:
        lines["time"] = f"{metrics['seconds'] / 60:.1f} min on {metrics['device']}, recipe {metrics['recipe']}"
    return list(lines.items())


def summary(metrics: dict[str, Any]) -> str:
    lines = (f"  {name:<12}{text}" for name, text in facts(metrics))
    return "\n".join([title(metrics), format_table(score_table(metrics)), *lines])
