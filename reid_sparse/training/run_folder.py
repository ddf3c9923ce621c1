"""The life cycle of a run, which `train`, `adapt` and `pretrain` share.

A run is new until it has written its config, stopped until it has written its model, and then finished. `RunFolder`
tells which. `ActiveRun` takes it to its end: it compares a stopped run with what is asked for, claims the folder,
trains with checkpoints, and writes the result.
"""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

from reid_sparse import migrations
from reid_sparse.errors import InputError
from reid_sparse.files import locked, remove_partial_files, write_json
from reid_sparse.model import save_model
from reid_sparse.processes import World
from reid_sparse.setting import Command
from reid_sparse.training import run_files
from reid_sparse.training.config import Config, differences, make_config, read_config
from reid_sparse.training.engine.checkpoint import CHECKPOINT_FORMAT, Checkpoint, check_finite, save_checkpoint
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.training.engine.monitoring import tensorboard_logger
from reid_sparse.training.recipe.overrides import flat_settings
from reid_sparse.training.recipe.recipes import FILE_SETTINGS, Recipe, has_moved
from reid_sparse.training.recipe.scope import ARCHITECTURE_SETTINGS, settings_of
from reid_sparse.training.run_files import CHECKPOINT, CONFIG, METRICS, MODEL, REPLACEMENT
from reid_sparse.training.tasks.base import Task

log = logging.getLogger(__name__)

FOLDER_SUFFIX = ".run"  # of the folder beside the result of `pretrain`


class RunState(Enum):
    NEW = auto()
    STOPPED = auto()
    FINISHED = auto()


class RunFolder:
    """What a run has on the disk. `out` is its folder; or for `pretrain` its model, with the folder beside that."""

    def __init__(self, command: Command, out: Path) -> None:
        self.command = command
        self.out = out
        self.holds_model = command in (Command.TRAIN, Command.ADAPT)
        self.path = out if self.holds_model else out.with_name(out.name + FOLDER_SUFFIX)
        self.model_file = out / MODEL if self.holds_model else out

    def latest(self) -> Path:
        """Returns the folder of the run that was started last: that of an unfinished replacement, or else its own."""
        return run_files.last_started(self.path, self.model_file)

    def state(self) -> RunState:
        """Returns the state of the latest run. MoCo writes a model in each epoch, so its end is told by the metrics."""
        latest = self.latest()
        if latest == self.path and self.model_file.exists() and (self.holds_model or (latest / METRICS).exists()):
            return RunState.FINISHED
        return RunState.STOPPED if (latest / CONFIG).exists() or self.has_checkpoint() else RunState.NEW

    def has_checkpoint(self) -> bool:
        return (self.latest() / CHECKPOINT).exists()

    def config_of_any_command(self) -> Config | None:
        """Returns the latest run's config.json, or its checkpoint's copy if that is lost or damaged, or None."""
        latest = self.latest()
        if not self.has_checkpoint():
            return read_config(latest / CONFIG)
        with suppress(InputError):
            if config := read_config(latest / CONFIG):
                return config
        return Checkpoint.read(latest / CHECKPOINT).header["config"]

    def config(self) -> Config | None:
        """Returns the config of the run to resume, or None if it is new. Refuses a run of another command."""
        config = self.config_of_any_command()
        if config is None and self.model_file.exists():
            raise InputError(f"{self.model_file} exists, but {self.path} holds no {CONFIG} or checkpoint to resume")
        if config and config["command"] != self.command:
            other = config["command"]
            raise InputError(f"{self.out} is a run of `{other}`; go on with it by `reid-sparse {other} --resume`")
        return config

    def check_free(self, may_hold_a_run: bool) -> None:
        """Refuses a place that a new run must not write to."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a folder")
        if may_hold_a_run:
            return
        files = run_files.files_in(self.path)
        if not self.holds_model:  # the folder is ours alone, and a config with no checkpoint is no work to lose
            files = [file for file in (self.model_file, self.latest() / CHECKPOINT) if file.exists()]
        if files:
            raise InputError(
                f"{self.out} already holds a run ({files[0].name}); use --resume, --overwrite or another --out"
            )

    def remove_leftovers(self) -> None:
        """Deletes what a kill has left of a checkpoint that no run needs. Only `train` keeps one after its end."""
        if self.command == Command.TRAIN or not any(self.latest().glob(f"*{CHECKPOINT}*")):
            return
        is_stopped = self.state() == RunState.STOPPED and self.has_checkpoint()
        with suppress(InputError), locked(self.path):  # later checks name a damaged run, or one that is running
            if not self.config():
                return
            if is_stopped:
                migrations.remove_crops(self.latest() / CHECKPOINT, CHECKPOINT_FORMAT)
            else:
                run_files.remove_checkpoint(self.latest())


def _compared_values(config: Config, ignored: set[str]) -> dict[str, Any]:
    """Returns what decides a run's result: the settings that its command uses, its data, and the extras."""
    used = {*settings_of(config["command"]), *ARCHITECTURE_SETTINGS}
    settings = {name: value for name, value in flat_settings(config["recipe"]).items() if name in used - ignored}
    data = {key: value for key, value in config["data"].items() if key not in ("name", "reading")}
    return config | {"recipe": settings, "data": data, "source": None}


class ActiveRun:
    """One try at a run. All processes make it and call its methods together, and only the main one writes.

    Args:
        resume: go on with the run in `out`, if there is one.
        overwrite: replace the run in `out`, once the new one has its model.
        source: where the inputs are, so that the command can resume with no other options.
    """

    def __init__(
        self,
        command: Command,
        recipe: Recipe,
        out: str | Path,
        resume: bool = False,
        overwrite: bool = False,
        source: Mapping[str, Any] | None = None,
    ) -> None:
        if resume and overwrite:
            raise InputError("resume goes on with a run, and overwrite replaces it; choose one")
        self.folder = RunFolder(command, Path(out))
        self.world = World.current()
        self._resume = resume
        self._overwrite = overwrite
        self._may_replace_model = resume or overwrite
        self._started = time.monotonic()
        self.world.on_main(lambda: self._check_place(recipe))
        self.stored_config = self.world.on_main(self.folder.config) if resume else None
        self.is_finished = resume and self.world.on_main(self.folder.state) == RunState.FINISHED
        self.checkpoint = self.world.on_main(self._read_checkpoint) if resume and not self.is_finished else None
        if self.checkpoint:
            self.stored_config = self.checkpoint.header["config"]
            self._started -= self.checkpoint.header["seconds"]
        self._source = source or (self.stored_config or {}).get("source")

    def _check_place(self, recipe: Recipe) -> None:
        self.folder.remove_leftovers()
        for file in filter(None, (getattr(recipe, name) for name in FILE_SETTINGS)):
            if Path(file).resolve() == self.folder.model_file.resolve():
                raise InputError(
                    f"{file} is this run's start or teacher, so it cannot be its result too; name another --out"
                )
        self.folder.check_free(may_hold_a_run=self._resume or self._overwrite)

    def _read_checkpoint(self) -> Checkpoint | None:
        return Checkpoint.read(self.folder.latest() / CHECKPOINT) if self.folder.has_checkpoint() else None

    @property
    def seconds(self) -> float:
        """The time of all tries so far."""
        return time.monotonic() - self._started

    def make_config(self, recipe: Recipe, data: Mapping[str, Any], **extras: Any) -> Config:
        return make_config(self.folder.command, recipe, data, self._source, **extras)

    def check_unchanged(self, config: Config) -> None:
        """Refuses to resume with other data or settings. A file that the run started from may have moved."""
        stored = self.stored_config
        if stored is None:
            return
        moved = {name for name in FILE_SETTINGS if config["recipe"][name] and has_moved(stored["recipe"][name])}
        if changes := differences(_compared_values(stored, moved), _compared_values(config, moved)):
            raise InputError(
                f"cannot resume {self.folder.out} with other data or settings: {'; '.join(changes)}. "
                "Use --overwrite to start again"
            )
        if self.is_finished:
            log.info("The run in %s is finished, and stays as it is.", self.folder.path)

    def stored_metrics(self) -> dict[str, Any]:
        """Reads the metrics of a finished run."""
        return json.loads((self.folder.path / METRICS).read_bytes())

    @contextmanager
    def training(self, task: Task, config: Config) -> Iterator[Trainer]:
        """Yields the task's trainer, at the checkpoint's step. The folder is claimed for the block."""
        self._config = config
        self._trainer = Trainer(task)
        if self.checkpoint:
            self.checkpoint.move_into(self._trainer)
            log.info("Resuming after step %d of %d.", self._trainer.steps, self._trainer.total_steps)
        if self.world.is_main and task.recipe.weights != "none" and (notice := task.model.backbone.licence_notice()):
            log.warning(notice)
        with ExitStack() as lock:
            self._work = self.world.on_main(lambda: self._claim(lock))
            yield self._trainer
            self.world.on_main(lambda: run_files.promote_replacement(self.folder.path, self.folder.model_file))

    def _claim(self, lock: ExitStack) -> Path:
        """Keeps other runs out, and writes the config. Returns the folder to work in."""
        folder = self.folder
        folder.path.mkdir(parents=True, exist_ok=True)
        lock.enter_context(locked(folder.path))
        run_files.promote_replacement(folder.path, folder.model_file)
        folder.check_free(may_hold_a_run=self._resume or self._overwrite)
        if self._resume and folder.state() == RunState.FINISHED:
            raise InputError(f"another process has just finished the run in {folder.path}")
        work = folder.latest() if self._resume else folder.path
        if self._overwrite and (folder.model_file.exists() or run_files.files_in(folder.path)):
            work = folder.path / REPLACEMENT
            run_files.remove_run(work)
        elif not (self._resume or folder.holds_model):  # the records of a run whose model was deleted or never written
            run_files.remove_run(folder.path / REPLACEMENT)
            run_files.remove_run(folder.path)
        remove_partial_files(folder.model_file)
        run_files.start_writing(work, self._config)
        return work

    def fit(self, start_scores: dict[str, Any] | None = None, after_epoch: Callable[[], None] = lambda: None) -> None:
        """Trains to the last step. `start_scores` go into the checkpoints. The main process calls `after_epoch`."""
        trainer = self._trainer

        def save() -> None:
            save_checkpoint(self._work / CHECKPOINT, trainer, self._config, self.seconds, start_scores or {})

        logs = self._work / run_files.TENSORBOARD if self.world.is_main else None
        with tensorboard_logger(logs, trainer.steps) as log_point:
            trainer.fit(lambda: self.world.on_main(save), log_point, lambda: self.world.on_main(after_epoch))

    def write_model_so_far(self, records: Mapping[str, Any]) -> None:
        """Writes the model before the run's end, unless that would replace an older run's. For the main process."""
        if self._work == self.folder.path:
            self._write_model(records)

    def _write_model(self, records: Mapping[str, Any]) -> None:
        task = self._trainer.task
        check_finite(task.model.state_dict(), self._trainer.steps)
        path = self.folder.model_file if self._work == self.folder.path else self._work / MODEL
        save_model(task.model, path, self._may_replace_model, recipe=task.recipe.shareable(), **records)
        self._may_replace_model = True

    def finish(self, metrics: Mapping[str, Any], records: Mapping[str, Any]) -> dict[str, Any]:
        """Writes the model with its `records`, and the metrics with the time and the history. Returns those metrics."""
        all_metrics = {**metrics, "seconds": self.seconds, "history": self._trainer.history}

        def write() -> None:
            writes = [lambda: write_json(self._work / METRICS, all_metrics), lambda: self._write_model(records)]
            ends_with_model = self.folder.holds_model or self._work != self.folder.path  # see `RunFolder.state`
            for write_file in writes if ends_with_model else reversed(writes):
                write_file()
            if self.folder.command != Command.TRAIN:
                run_files.remove_checkpoint(self._work)

        self.world.on_main(write)
        return all_metrics

    def discard(self) -> None:
        """Deletes all that this run has written."""
        if self.world.is_main:
            run_files.remove_run(self._work)
