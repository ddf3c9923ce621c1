"""Shows how training goes: a progress bar, and the history in TensorBoard."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

LogPoint = dict[str, Any]  # of a run's history: `step`, `epoch`, `losses`, `sparsity`, and what the task adds


def progress_bar(total: int, done: int = 0, shown: bool = True) -> tqdm:
    """Returns a bar with an ETA. Into a file it writes twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        total=total, initial=done, unit="step", smoothing=0.02, mininterval=interval, maxinterval=60, disable=not shown
    )


def show_last_point(progress: tqdm, history: list[LogPoint], epochs: int) -> None:
    """Puts the epoch, the loss, the sparsity and the latest validation score on the bar."""
    point = history[-1]
    facts = [f"loss {sum(point['losses'].values()):.2f}"]
    if point["sparsity"]:
        facts.append("dead " + "/".join(f"{share:.0%}" for share in point["sparsity"]))
    if scores := [earlier["validation"] for earlier in history if "validation" in earlier]:
        facts.append(f"validation mAP {scores[-1]['mAP']:.1%}")
    progress.set_description(f"epoch {math.ceil(point['epoch'])}/{epochs}", refresh=False)
    progress.set_postfix_str(", ".join(facts), refresh=False)


@contextmanager
def tensorboard_logger(folder: Path | None, steps_done: int) -> Iterator[Callable[[LogPoint], None]]:
    """Yields a function that logs a point of the history. Points past `steps_done` from an earlier try are hidden."""
    if folder is None:
        yield lambda point: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=steps_done + 1, flush_secs=20) as writer:

        def log(point: LogPoint) -> None:
            for name, loss in point["losses"].items():
                writer.add_scalar(f"loss/{name}", loss, point["step"])
            for mode, share in enumerate(point["sparsity"]):
                writer.add_scalar(f"sparsity/mode {mode}", share, point["step"])
            for name, score in point.get("validation", {}).items():
                writer.add_scalar(f"validation/{name}", score, point["step"])

        yield log
