"""For each kind of command in docs/results.md, a function that runs it and reads its figures as rows."""

import argparse
import json
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.publishing.measurements import FigureRow, file_label, model_label, percentages
from benchmarks.publishing.study_rows import STUDY_READERS
from reid_sparse.cli.main import make_parser

CommandLine = Sequence[str]


class CommandOutput(NamedTuple):
    text: str
    seconds: float


def run_command(command: CommandLine) -> CommandOutput:
    """Runs the command and passes its output on. Exits if it fails."""
    started = time.perf_counter()
    lines = []
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                lines.append(line)
    except OSError as error:
        raise SystemExit(f"error: cannot run {command[0]}: {error}") from error
    if process.returncode:
        raise SystemExit(f"error: the command ended with status {process.returncode}; nothing is stored")
    return CommandOutput("".join(lines), time.perf_counter() - started)


def option_value(command: CommandLine, option: str) -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(option, dest="value")
    return parser.parse_known_args(command)[0].value


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _run_for_json(command: CommandLine) -> Any:
    """Runs a command that has the option --json FILE, and returns what it writes there."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(option_value(command, "--json") or Path(folder, "figures.json"))
        run_command([*command, "--json", str(path)])
        return _read_json(path)


def _toolkit_arguments(command: CommandLine) -> argparse.Namespace:
    """Parses `reid-sparse ...` or `python -m reid_sparse.train ...`."""
    if "reid_sparse.train" in command:
        return make_parser().parse_args(["train", *command[command.index("reid_sparse.train") + 1 :]])
    return make_parser().parse_args(command[1:])


def _script_rows(command: CommandLine) -> list[FigureRow]:
    return _run_for_json(command)["rows"]


def _decomposition_rows(command: CommandLine) -> list[FigureRow]:
    return [{"method": method} | figures for method, figures in _run_for_json(command)["rows"].items()]


def _model_speedup_rows(command: CommandLine) -> list[FigureRow]:
    rows = []
    for timed in _run_for_json(command)["rows"]:
        labels = {"model": model_label(Path(timed["name"])), "precision": timed["precision"], "pass": timed["pass"]}
        dead = {f"dead_{mode}": 100 * share for mode, share in enumerate(timed["sparsity"])}
        speedups = {baseline.replace(" ", "_"): gain for baseline, gain in timed["speedup"].items()}
        rows.append(labels | dead | speedups)
    return rows


def _embedding_rows(metrics: dict[str, Any]) -> list[FigureRow]:
    scores = "rank1", "rank5", "mAP", "mINP"
    two_part: FigureRow = {"embedding": "two-part", **percentages(metrics, *scores)}
    flat: FigureRow = {"embedding": "flat", **percentages(metrics["flat"], *scores)}
    if metrics["live_ranks"]:
        two_part["identity_size"], flat["size"], two_part["attribute_size"] = metrics["live_ranks"]
    return [two_part, flat]


def _run_summary(metrics: dict[str, Any]) -> FigureRow:
    row: FigureRow = {"minutes": metrics["seconds"] / 60}
    if metrics["sparsity"]:
        row["dead_slices"] = 100 * sum(metrics["sparsity"]) / len(metrics["sparsity"])
    if "0.001" in metrics["tpr_at_fpr"]:
        row["tpr_at_fpr_0_001"] = 100 * metrics["tpr_at_fpr"]["0.001"]
    if "untrained_mAP" in metrics:
        row |= percentages(metrics, "untrained_mAP")
    if metrics["attributes"]:
        row |= percentages(metrics["attributes"], "accuracy", "majority_accuracy", "f1", "group_accuracy")
    return row


def _train_rows(command: CommandLine) -> list[FigureRow]:
    out = _toolkit_arguments(command).out
    run_command(command)
    # With no --out, the run has taken a new folder under runs/.
    path = (
        out / "metrics.json" if out else max(Path("runs").glob("*/metrics.json"), key=lambda path: path.stat().st_mtime)
    )
    metrics = _read_json(path)
    if "mAP" not in metrics:
        return []
    height, width = _read_json(path.with_name("config.json"))["recipe"]["architecture"]["image_size"]
    labels = {
        "recipe": metrics["recipe"],
        "data": metrics["dataset"],
        "image_size": f"{height} x {width}",
        "epochs": f"{metrics['history'][-1]['epoch']:g}",
    }
    return [labels | row for row in (*_embedding_rows(metrics), _run_summary(metrics))]


def _adapt_rows(command: CommandLine) -> list[FigureRow]:
    args = _toolkit_arguments(command)
    run_command(command)
    metrics = _read_json(args.out / "metrics.json")
    row = {
        "start": model_label(args.model) if args.model else "ImageNet",
        "data": file_label(args.data),
        "crops": metrics["data"]["training_images"],
        "minutes": metrics["seconds"] / 60,
        "separation_before": metrics["held_out"]["before"],
        "separation_after": metrics["held_out"]["after"],
    }
    return [row]


def _evaluate_rows(command: CommandLine) -> list[FigureRow]:
    args = _toolkit_arguments(command)
    scores = percentages(_run_for_json(command), "rank1", "mAP")
    return [{"start": model_label(args.model), "data": file_label(args.data), **scores}]


def _study_rows(command: CommandLine) -> list[FigureRow]:
    args = _toolkit_arguments(command)
    run_command(command)
    rows = []
    for study, read in STUDY_READERS.items():
        if study in args.names or "all" in args.names:
            rows += [{"study": study} | row for row in read(_read_json(args.out / f"{study}.json")["results"])]
    return rows


def _link_prediction_rows(command: CommandLine) -> list[FigureRow]:
    output = run_command(command)
    _, _, graph, *options = command
    arguments = shlex.join([file_label(Path(graph)), *options])
    scores = re.findall(r"test MRR ([\d.]+)", output.text)
    return [{"arguments": arguments, "mrr": float(score), "minutes": output.seconds / 60} for score in scores]


def _cuda_count_rows(command: CommandLine) -> list[FigureRow]:
    text = run_command(command).text
    pattern = r"batch (\d+): ([\d.]+)x fewer steps, ([\d.]+)x fewer bytes.*launches=\((\d+), (\d+)\).*warps=([\d.]+)"
    names = "steps_saved", "bytes_saved", "forward_launches", "backward_launches", "multiplying_warps"
    rows: list[FigureRow] = [
        {"batch": batch} | dict(zip(names, map(float, counts), strict=True))
        for batch, *counts in re.findall(pattern, text)
    ]
    lists = re.findall(r"BFloat16Math.*: (\[.*\]) instructions", text)
    if ratios := [ratio for ratio_list in lists for ratio in json.loads(ratio_list)]:
        rows.append({"least_ratio": min(ratios), "most_ratio": max(ratios)})
    return rows


def _time_rows(command: CommandLine) -> list[FigureRow]:
    return [{"seconds": run_command(command).seconds}]


class CommandReader(NamedTuple):
    measurement: str  # the name of the file that its rows go to
    run: Callable[[CommandLine], list[FigureRow]]
    required_labels: tuple[str, ...] = ()  # which the command itself cannot tell


# The scripts of benchmarks/reid that write rows. Each has a measurement of its own name.
_SCRIPTS = (
    *("accuracy", "adapting_check", "adapting_memory", "agreement", "large_set", "scoring", "transfer"),
    *("attribute_search", "int8", "recipe_parts"),
    *("search", "verdicts", "sighting_verdicts", "erasing", "bystanders"),
    *("feedback", "exports", "serving"),
    *("tracking", "sightings", "night", "night_recall", "night_skipping", "recorder", "video"),
)
# By the first words of a command, where a program is named without its folder.
_READERS = {
    **{f"python -m benchmarks.reid.{name}": CommandReader(name, _script_rows) for name in _SCRIPTS},
    "python -m benchmarks.op.decomposition": CommandReader("decomposition", _decomposition_rows),
    "python benchmarks/speedup.py --model": CommandReader("model_speedup", _model_speedup_rows),
    "python -m reid_sparse.train": CommandReader("train", _train_rows),
    "reid-sparse train": CommandReader("train", _train_rows),
    "reid-sparse adapt": CommandReader("adapt", _adapt_rows),
    "reid-sparse evaluate": CommandReader("adapt", _evaluate_rows, ("stage",)),
    "reid-sparse study": CommandReader("study", _study_rows),
    "reid-sparse search info": CommandReader("upgrade", _time_rows, ("items",)),
    "python examples/link_prediction.py": CommandReader("link_prediction", _link_prediction_rows),
    "pytest -n0 -s python_tests/ops/test_cuda_counts.py": CommandReader("cuda_counts", _cuda_count_rows),
    "pip install .": CommandReader("install", _time_rows),
}


def reader_of(command: CommandLine) -> CommandReader | None:
    """Returns the reader of this command's figures, if it has one."""
    if not command:
        return None
    program, *arguments = command
    words = [re.sub(r"^(python|pip)[\d.]+$", r"\1", Path(program).name), *arguments]
    for start, reader in _READERS.items():
        if words[: len(start.split())] == start.split():
            return reader
    return None
