"""A run's metrics as text and tables."""

from statistics import fmean
from typing import Any

from reid_sparse.tables import Table, format_table, printable

_SCORE_COLUMNS = {"rank1": "rank-1", "rank5": "rank-5", "mAP": "mAP", "mINP": "mINP"}


def data_name(name: str, synthetic: bool, labelled_by: str = "") -> str:
    name = f"{name} (synthetic data)" if synthetic else name
    return f"{name} (model-labelled attributes)" if labelled_by else name


def is_scored(metrics: dict[str, Any]) -> bool:
    return "mAP" in metrics


def report_title(metrics: dict[str, Any]) -> str:
    name = data_name(metrics["dataset"], metrics["synthetic"])
    if not is_scored(metrics):
        return f"Trained on {name}"
    first, *others = name.split(" + ")
    return f"Scores on {first}, after training on {name}" if others else f"Scores on {name}"


def _embedding_rows(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if not metrics["live_ranks"]:
        return {metrics["fusion"]: metrics}
    r1, r2, r3 = metrics["live_ranks"]
    return {f"two-part ({r1} + {r3})": metrics, f"flat ({r2})": metrics["flat"]}


def embedding_score_table(metrics: dict[str, Any]) -> Table:
    """Returns a header row, and one for each embedding. After fine-tuning, each is followed by its scores before."""
    rows = list(_embedding_rows(metrics).items())
    if "before" in metrics:
        rows_before = [("  before fine-tuning", scores) for scores in _embedding_rows(metrics["before"]).values()]
        rows = [row for pair in zip(rows, rows_before, strict=True) for row in pair]
    if "reranked" in metrics:
        rows.append(("re-ranked", metrics["reranked"]))
    rows += [(f"stream: {name}", scores) for name, scores in metrics.get("streams", {}).items()]
    body = [[name, *(f"{scores[key]:.1%}" for key in _SCORE_COLUMNS)] for name, scores in rows]
    return [["embedding", *_SCORE_COLUMNS.values()], *body]


def other_sets_table(metrics: dict[str, Any]) -> Table:
    """Returns a row for each other test set, by the two-part embedding."""
    rows = [["other test set", *_SCORE_COLUMNS.values(), "flat mAP", "queries", "people left out"]]
    for set_metrics in metrics["other_sets"]:
        cells = ["-"] * (len(_SCORE_COLUMNS) + 2)
        if is_scored(set_metrics):
            shares = [*(set_metrics[key] for key in _SCORE_COLUMNS), set_metrics["flat"]["mAP"]]
            cells = [*(f"{share:.1%}" for share in shares), str(set_metrics["queries"])]
        rows.append(
            [data_name(set_metrics["dataset"], set_metrics["synthetic"]), *cells, str(set_metrics["left_out_people"])]
        )
    return rows


def cmc_by_name(metrics: dict[str, Any]) -> dict[str, list[float]]:
    """Returns the CMC of each embedding on the run's own test set, and of the two-part one on each other set."""
    rows = _embedding_rows(metrics) if is_scored(metrics) else {}
    if "reranked" in metrics:
        rows["re-ranked"] = metrics["reranked"]
    rows |= {
        set_metrics["dataset"]: set_metrics for set_metrics in metrics.get("other_sets", ()) if is_scored(set_metrics)
    }
    return {name: scores["cmc"] for name, scores in rows.items()}


def camera_table(metrics: dict[str, Any]) -> Table:
    """Returns a row for each camera of the queries, and a column for each of the gallery."""
    pairs = metrics["camera_pairs"]
    cells = {
        (pair["query_camera"], pair["gallery_camera"]): f"{100 * pair['rank1']:.0f} / {100 * pair['mAP']:.0f}"
        for pair in pairs
    }
    query_cameras = dict.fromkeys(pair["query_camera"] for pair in pairs)
    gallery_cameras = sorted({pair["gallery_camera"] for pair in pairs}, key=lambda name: (len(name), name))
    rows = (
        [query_camera, *(cells.get((query_camera, gallery_camera), "-") for gallery_camera in gallery_cameras)]
        for query_camera in query_cameras
    )
    return [["camera", *gallery_cameras], *rows]


def attribute_table(attributes: dict[str, Any]) -> Table:
    keys = {"accuracy": "accuracy", "majority_accuracy": "majority", "balanced_accuracy": "balanced", "f1": "F1"}
    rows = attributes["by_attribute"] | {"by binary column": attributes}
    return [
        ["attribute", *keys.values()],
        *([name, *(f"{row[key]:.1%}" for key in keys)] for name, row in rows.items()),
    ]


def _attribute_fact(metrics: dict[str, Any]) -> str:
    attributes = metrics["attributes"]
    if not attributes:
        return "no labels to score"
    template = "accuracy {accuracy:.1%} (always guessing the commoner value: {majority_accuracy:.1%}), F1 {f1:.1%}"
    if metrics["dataset"].partition(" ")[0] in ("Market-1501", "DukeMTMC-reID"):
        template += f"; the label authors' {len(attributes['by_attribute'])}-group score {{group_accuracy:.1%}}"
    return template.format(**attributes)


def _score_facts(metrics: dict[str, Any]) -> dict[str, str]:
    lines = {"untrained": f"mAP {metrics['untrained_mAP']:.1%}"} if "untrained_mAP" in metrics else {}
    if "before" in metrics:
        gain = 100 * (metrics["mAP"] - metrics["before"]["mAP"])
        lines["fine-tuning"] = f"{gain:+.1f} points of mAP" + ("; the model got worse here" if gain < 0 else "")
    rates = ", ".join(f"{tpr:.1%} at FPR {fpr}" for fpr, tpr in metrics["tpr_at_fpr"].items())
    lines["TPR"] = rates or "too few pairs to measure"
    lines["attributes"] = _attribute_fact(metrics)
    if precisions := metrics.get("attribute_search"):
        lines["search"] = f"mAP {fmean(precisions.values()):.1%} by one attribute, over {len(precisions)} of them"
    people = f" of {metrics['test_people']} people" if "test_people" in metrics else ""
    lines["test set"] = (
        f"{metrics['queries']} queries ({metrics['skipped_queries']} with no possible match left out), "
        f"{metrics['gallery']} gallery images{people}"
    )
    return lines


def report_facts(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    lines = _score_facts(metrics) if is_scored(metrics) else {"test set": "none, so there is no score"}
    if metrics.get("left_out_people"):
        lines["left out"] = f"{metrics['left_out_people']} test people whom the model was, or may have been, trained on"
    if metrics.get("labelled_by"):
        lines["labels"] = printable(f"the attributes are model-labelled, by {metrics['labelled_by']}")
    if metrics["sparsity"]:
        shares = " / ".join(f"{share:.1%}" for share in metrics["sparsity"])
        live = " x ".join(map(str, metrics["live_ranks"]))
        full = " x ".join(map(str, metrics["ranks"]))
        source = f", {metrics['sparsity_source']}" if "sparsity_source" in metrics else ""
        lines["sparsity"] = f"{shares} by mode{source}; {live} of {full} is live"
    if "seconds" in metrics:
        lines["time"] = f"{metrics['seconds'] / 60:.1f} min on {metrics['device']}, recipe {metrics['recipe']}"
    return list(lines.items())


def summary(metrics: dict[str, Any]) -> str:
    """Returns what a command prints of a run or an evaluation."""
    parts = [printable(report_title(metrics))]
    if is_scored(metrics):
        parts.append(format_table(embedding_score_table(metrics)))
    parts += [f"  {name:<12}{text}" for name, text in report_facts(metrics)]
    if metrics.get("other_sets"):
        parts += ["", format_table(other_sets_table(metrics))]
    return "\n".join(parts)
