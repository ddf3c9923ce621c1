"""The training runs. Each gets as many epochs as fit its time, since a cosine that is cut short says nothing."""

import json
import math
import sys
from dataclasses import dataclass, replace

from gpu_check.steps import Runner
from gpu_check.tests import KERNELS, passing_kernels
from gpu_check.workspace import DINOV2, MARKET, RESNET, Workspace

_OVERHEAD_SECONDS = 100  # a guess: starting, compiling from the cache, scoring twice, and the refit
_SLOWDOWN_MARGIN = 1.3  # a run may be this much slower than its timed steps, since it shares the GPU
_REHEARSAL_EPOCHS = 2
_REHEARSAL_SETTINGS = ("batch_identities=4", "batch_images=2", "ranks=32,16,8", "image_size=56,28")


@dataclass(frozen=True)
class Training:
    name: str
    recipe: str
    weights: str
    epochs: int  # if there is time
    settings: tuple[str, ...] = ()
    is_plain: bool = False  # with none of our GPU kernels, and uncompiled

    @property
    def label(self) -> str:
        """The end of its steps' names."""
        return f"{self.name}-plain" if self.is_plain else self.name

    def max_epochs(self, workspace: Workspace) -> int:
        return _REHEARSAL_EPOCHS if workspace.is_rehearsal else self.epochs

    def flags(self, workspace: Workspace, epochs: int) -> list[object]:
        """Returns the flags of `reid-sparse train`."""
        flags = ["--data", workspace.dataset(MARKET), "--weights", workspace.inputs / self.weights]
        flags += ["--recipe", self.recipe, "--device", workspace.device]
        settings = list(self.settings)
        if workspace.is_rehearsal:
            settings += _REHEARSAL_SETTINGS
        if self.is_plain:
            settings.append("compile=false")
        return [*flags, "--epochs", epochs, *(f"--set={setting}" for setting in settings)]


DEFAULT = Training("default", "default", RESNET, 60)
LONG = Training("long", "long", DINOV2, 10)
LONG_LARGE = Training("long-252x126", "long", DINOV2, 30, ("image_size=252,126",))
TRAININGS = (DEFAULT, LONG, LONG_LARGE)


def python_module(runner: Runner, module: str, without_kernels: bool = False) -> list[str]:
    """Returns the command that runs a module: with our GPU kernels only if all of their tests have passed."""
    if without_kernels or len(passing_kernels(runner)) < len(KERNELS):
        return [sys.executable, "-m", "gpu_check.without_kernels", module]
    return [sys.executable, "-m", module]


def epochs_that_fit(seconds: float, seconds_per_epoch: float, max_epochs: int) -> int:
    """Returns how many epochs a run can have if it must end within `seconds`. That may be 0."""
    epochs = math.floor((seconds - _OVERHEAD_SECONDS) / (_SLOWDOWN_MARGIN * seconds_per_epoch))
    return max(0, min(max_epochs, epochs))


def measure_pace(runner: Runner, training: Training, epochs: int, without_kernels: bool = False) -> dict | None:
    """Returns what `pace.py` finds for a run of this length, or None if it fails. An earlier finding is reused."""
    workspace = runner.workspace
    name = f"pace-{training.label}-{epochs}"
    path = workspace.results / f"{name}.json"
    if not runner.has_passed(name):
        module = python_module(runner, "gpu_check.pace", without_kernels or training.is_plain)
        steps = 1 if workspace.is_rehearsal else 15
        if not runner.run(name, [*module, *training.flags(workspace, epochs), "--steps", steps, "--json", path], 240):
            return None
    return json.loads(path.read_text())


def _choose_epochs(runner: Runner, training: Training, spare_seconds: float, max_epochs: int) -> int:
    """Returns 0 if the run cannot be timed, or if no epoch fits."""
    pace = measure_pace(runner, training, max_epochs)
    if pace is None:
        return 0
    epochs = epochs_that_fit(runner.seconds_left - spare_seconds, pace["seconds_per_epoch"], max_epochs)
    if 0 < epochs < pace["fewest_compiled_epochs"]:  # so short a run is not compiled, and has another pace
        return _choose_epochs(runner, training, spare_seconds, epochs)
    return epochs


def _record(workspace: Workspace, training: Training, epochs: int) -> None:
    """Copies a finished run's figures into the results. Its report stays behind, since it shows people."""
    metrics = json.loads((workspace.runs / training.name / "metrics.json").read_text())
    (workspace.results / f"metrics-{training.name}.json").write_text(json.dumps(metrics))
    figures = {key: metrics[key] for key in ("dataset", "rank1", "mAP", "flat", "sparsity", "seconds")}
    facts = {"name": training.name, "epochs": epochs, "planned_epochs": training.epochs}
    workspace.part(f"run-{training.name}").write_text(json.dumps(facts | figures))


def _try_training(runner: Runner, training: Training, spare_seconds: float) -> bool:
    workspace = runner.workspace
    name = f"train-{training.label}"
    epochs = _choose_epochs(runner, training, spare_seconds, training.max_epochs(workspace))
    if not epochs:
        runner.note(name, "not run: it could not be timed, or no epoch fits")
        return False
    module = python_module(runner, "reid_sparse.train", training.is_plain)
    command = [*module, *training.flags(workspace, epochs), "--out", workspace.runs / training.name, "--overwrite"]
    has_passed = runner.run(name, command, runner.seconds_left)
    if has_passed:
        _record(workspace, training, epochs)
    return has_passed


def train_in_time(runner: Runner, training: Training, spare_seconds: float = 0) -> None:
    """Trains so as to end `spare_seconds` before the runner's time does. If that fails, it tries a plain run."""
    if runner.workspace.part(f"run-{training.name}").exists():
        return
    has_passed = _try_training(runner, training, spare_seconds)
    if not has_passed and runner.seconds_left - spare_seconds > _OVERHEAD_SECONDS:
        _try_training(runner, replace(training, is_plain=True), spare_seconds)
