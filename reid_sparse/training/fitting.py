"""Trains a task in a folder, which gives it checkpoints, TensorBoard logs, and a way to go on after a stop."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reid_sparse.training import run_files
from reid_sparse.training.config import Config
from reid_sparse.training.engine.checkpoint import Checkpoint, save_checkpoint
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.training.engine.monitoring import board
from reid_sparse.training.tasks.base import Task

log = logging.getLogger(__name__)


class Fitting:
    """`started` is the `time.monotonic()` at which this try began. `start_scores` are only kept in the checkpoints."""

    def __init__(
        self,
        task: Task,
        config: Config,
        started: float,
        checkpoint: Checkpoint | None = None,
        start_scores: dict[str, Any] | None = None,
    ) -> None:
        self.trainer = Trainer(task)
        self._config = config
        self._started = started
        self._start_scores = start_scores or {}
        if checkpoint:
            checkpoint.move_into(self.trainer)
            self._started -= checkpoint.header["seconds"]
            log.info("Resuming after step %d of %d.", self.trainer.steps, self.trainer.total_steps)

    @property
    def seconds(self) -> float:
        """The time of all tries so far."""
        return time.monotonic() - self._started

    def run(self, out: Path, after_epoch: Callable[[], None] = lambda: None) -> None:
        """Trains to the end, in the folder that `run_files.claimed` gave. Only the leader calls `after_epoch`."""
        task = self.trainer.task

        def save() -> None:
            save_checkpoint(out / run_files.CHECKPOINT, self.trainer, self._config, self.seconds, self._start_scores)

        def save_when_due() -> None:
            if task.resumes_within_an_epoch:
                task.world.by_leader(save)

        def end_epoch() -> None:
            if not task.resumes_within_an_epoch:
                task.world.by_leader(save)
            task.world.by_leader(after_epoch)

        with board(out / run_files.BOARD if task.world.leads else None, self.trainer.steps) as logged:
            self.trainer.fit(save_when_due, logged, end_epoch)
