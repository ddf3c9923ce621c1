"""A run whose result is one file, as in `reid-sparse pretrain`. All else that it writes is in a folder beside that."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reid_sparse.errors import InputError
from reid_sparse.files import write_json
from reid_sparse.model import save_model
from reid_sparse.training import folder
from reid_sparse.training.checkpoint import Checkpoint, check_finite
from reid_sparse.training.config import Config, differences, read_config
from reid_sparse.training.fitting import Fitting
from reid_sparse.training.loop import Point
from reid_sparse.training.tasks.base import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StreamFile:
    path: Path
    resume: bool = False
    overwrite: bool = False

    @property
    def folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.run")

    def is_finished(self, config: Config) -> bool:
        """Whether a run that is resumed has ended already. Refuses to replace a stopped run, or to change one."""
        if not self.resume:
            if (self.folder / folder.CHECKPOINT).exists() and not self.overwrite:
                raise InputError(f"{self.folder} holds a stopped run; use --resume, --overwrite or another --out")
            return False
        stored = read_config(self.folder / folder.CONFIG)
        if stored is None and self.path.exists():
            raise InputError(f"{self.path} exists, but {self.folder} holds no run to resume")
        if changes := stored and differences(stored, config):
            raise InputError(f"cannot resume {self.folder} with other data or settings: {'; '.join(changes)}")
        has_ended = self.path.exists() and (self.folder / folder.METRICS).exists()
        if has_ended:
            log.info("The run is finished, and %s stays as it is.", self.path)
        return has_ended

    def _read_checkpoint(self) -> Checkpoint | None:
        path = self.folder / folder.CHECKPOINT
        return Checkpoint.read(path) if self.resume and path.exists() else None

    def train(
        self, task: Task, config: Config, records: Callable[[list[Point]], dict[str, Any]], writes_each_epoch: bool
    ) -> None:
        """Trains the task, and writes its model with the `records` of its history. The checkpoint goes at the end."""
        world = task.world
        fitting = Fitting(task, self.folder, config, time.monotonic(), world.by_leader(self._read_checkpoint))
        may_replace = self.overwrite or self.resume

        def write_model() -> None:
            nonlocal may_replace
            check_finite(task.model.state_dict(), fitting.trainer.steps)
            recipe = task.recipe.shareable()
            save_model(task.model, self.path, may_replace, recipe=recipe, **records(fitting.trainer.history))
            may_replace = True

        def finish() -> None:
            write_model()
            write_json(self.folder / folder.METRICS, {"seconds": fitting.seconds, "history": fitting.trainer.history})
            (self.folder / folder.CHECKPOINT).unlink()

        with ExitStack() as stack:
            claim = folder.claimed(self.folder, config, self.resume, overwrite=not self.resume)
            world.by_leader(lambda: stack.enter_context(claim))
            fitting.run(after_epoch=write_model if writes_each_epoch else lambda: None)
            world.by_leader(finish)
