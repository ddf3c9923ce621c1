"""A run whose result is one file, as in `reid-sparse pretrain`. All else that it writes is in a folder beside that."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reid_sparse.errors import InputError
from reid_sparse.files import locked, write_json
from reid_sparse.model import save_model
from reid_sparse.training import run_files
from reid_sparse.training.config import Config, differences, read_config
from reid_sparse.training.engine.checkpoint import Checkpoint, check_finite
from reid_sparse.training.engine.loop import Point
from reid_sparse.training.fitting import Fitting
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
        last = run_files.last_started(self.folder, self.path)
        if not self.resume:
            if (last / run_files.CHECKPOINT).exists() and not self.overwrite:
                raise InputError(f"{self.folder} holds a stopped run; use --resume, --overwrite or another --out")
            return False
        stored = read_config(last / run_files.CONFIG)
        if stored is None and self.path.exists():
            raise InputError(f"{self.path} exists, but {self.folder} holds no run to resume")
        if changes := stored and differences(stored, config):
            raise InputError(f"cannot resume {self.folder} with other data or settings: {'; '.join(changes)}")
        has_ended = self.path.exists() and (last / run_files.METRICS).exists()
        if has_ended:
            run_files.remove_checkpoint(last)  # a kill may have left it
            log.info("The run is finished, and %s stays as it is.", self.path)
        return has_ended

    def _read_checkpoint(self) -> Checkpoint | None:
        path = run_files.last_started(self.folder, self.path) / run_files.CHECKPOINT
        return Checkpoint.read(path) if self.resume and path.exists() else None

    def _make_way(self) -> None:
        """Removes the records of a run that has left neither its file nor a checkpoint."""
        if self.folder.is_dir() and not self.path.exists():
            with locked(self.folder):
                run_files.remove_run(self.folder / run_files.REPLACEMENT)
                run_files.remove_run(self.folder)

    def train(
        self, task: Task, config: Config, records: Callable[[list[Point]], dict[str, Any]], writes_each_epoch: bool
    ) -> None:
        """Trains the task, and writes its model with the `records` of its history. The checkpoint goes at the end.

        A run that replaces another writes no model before its end, whatever `writes_each_epoch` says.
        """
        world = task.world
        fitting = Fitting(task, config, time.monotonic(), world.by_leader(self._read_checkpoint))
        may_replace = self.overwrite or self.resume

        def write_model(path: Path = self.path) -> None:
            nonlocal may_replace
            check_finite(task.model.state_dict(), fitting.trainer.steps)
            recipe = task.recipe.shareable()
            save_model(task.model, path, may_replace, recipe=recipe, **records(fitting.trainer.history))
            may_replace = True

        def finish() -> None:
            write_model(work / run_files.MODEL if is_replacement else self.path)
            write_json(work / run_files.METRICS, {"seconds": fitting.seconds, "history": fitting.trainer.history})
            run_files.remove_checkpoint(work)

        if not may_replace:
            world.by_leader(self._make_way)
        with run_files.claimed(self.folder, config, world, self.resume, self.overwrite, self.path) as work:
            is_replacement = work != self.folder
            fitting.run(work, write_model if writes_each_epoch and not is_replacement else lambda: None)
            world.by_leader(finish)
