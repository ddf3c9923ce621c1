"""A run's history, for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def board(folder: Path | None, steps_done: int) -> Iterator[Callable[[dict], None]]:
    """Yields a function that logs a point of the history. Points past `steps_done` from an earlier try are hidden."""
    if folder is None:
        yield lambda point: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=steps_done + 1, flush_secs=20) as writer:

        def log(point: dict) -> None:
            for name, loss in point["losses"].items():
                writer.add_scalar(f"loss/{name}", loss, point["step"])
            for mode, share in enumerate(point["sparsity"]):
                writer.add_scalar(f"sparsity/mode {mode}", share, point["step"])
            for name, score in point.get("validation", {}).items():
                writer.add_scalar(f"validation/{name}", score, point["step"])

        yield log
