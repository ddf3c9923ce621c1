"""The tables of what `.ci/gpu` has measured."""

from benchmarks.op.comparison import BASELINES
from benchmarks.op.plots import Row
from benchmarks.publishing.markdown import markdown_table
from benchmarks.publishing.processor_results import ProcessorResults, format_speedup


def _gpu_shapes(stored: dict) -> str:
    def cell(row: Row, contender: str) -> str:
        if contender in row["entries"]:
            return f"{row['entries'][contender]['time']['median']:.3g}"
        return "failed" if contender in row["faults"] or not row["entries"] else ""

    rows = stored["shapes"]["rows"]
    contenders = list(dict.fromkeys(contender for row in rows for contender in (*row["entries"], *row["faults"])))
    lines = (
        [
            row["shape"],
            row["precision"],
            "graph" if row["graphs"] else "eager",
            *(cell(row, contender) for contender in contenders),
        ]
        for row in rows
    )
    shapes = "\n".join(dict.fromkeys(f"- {row['shape']}: {row['problem']}" for row in rows))
    heading = f"{stored['title']}, torch {stored['shapes']['torch']}: milliseconds of forward + backward."
    return "\n\n".join([heading, markdown_table(["Shape", "Precision", "Calls", *contenders], lines), shapes])


def _gpu_paper(stored: dict) -> str:
    lines = (
        [row["name"], row["precision"], row["pass"], f"{row['paper_speedup']}x"]
        + [format_speedup(row["speedup"][name]) for name in BASELINES]
        for row in stored["speedup"]["rows"]
        if row["pass"].startswith("forward + backward")
    )
    against = [f"vs {name}" for name in BASELINES]
    return markdown_table([f"The paper's rows on {stored['title']}", "Precision", "Pass", "Paper", *against], lines)


def _gpu_rates(stored: dict) -> str:
    rates = stored["rates"]
    lines = [
        [f"`Extractor` with `{run}`, {batch} in a call", f"{rate:.0f} crops"]
        for run, by_batch in rates["crops_per_second"].items()
        for batch, rate in by_batch.items()
    ]
    if "frames_per_second" in rates:
        lines.append(["The detector at 1920 x 1080, with random weights", f"{rates['frames_per_second']:.1f} frames"])
    return markdown_table([stored["title"], "In a second"], lines)


def gpu(results: ProcessorResults) -> str:
    """Returns the times that `.ci/gpu` measured. A part whose step failed is left out."""
    tables = {"shapes": _gpu_shapes, "speedup": _gpu_paper, "rates": _gpu_rates}
    texts = [table(stored) for stored in results.values() for part, table in tables.items() if part in stored]
    return "\n\n".join(texts) or "**No time is measured on a GPU.**"


def gpu_training(results: ProcessorResults) -> str:
    """Returns the scores of the runs of `.ci/gpu`."""

    def scores(metrics: dict | None) -> str:
        return f"{100 * metrics['rank1']:.1f} / {100 * metrics['mAP']:.1f}" if metrics else ""

    lines = []
    for stored in results.values():
        for run in (part for name, part in stored.items() if name.startswith("run-")):
            reranked = stored.get(f"scores-{run['name']}", {}).get("reranked")
            transfer = stored.get(f"transfer-{run['name']}")
            facts = [stored["title"], f"`{run['name']}`", f"{run['epochs']} of {run['planned_epochs']}", run["dataset"]]
            other_set = f"{transfer['dataset']}: {scores(transfer)}" if transfer else ""
            lines.append([*facts, scores(run), scores(run["flat"]), scores(reranked), other_set])
    if not lines:
        return "**`default` has never been trained at full size**, so its accuracy is unknown."
    return markdown_table(
        ["GPU", "Run", "Epochs", "Data", "Rank-1 / mAP", "Flat", "Re-ranked", "On other cameras"], lines
    )
