"""The checkpoint file: all that a task needs to go on from a step."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from reid_sparse.errors import InputError, TrainingError
from reid_sparse.files import Format
from reid_sparse.migrations import CHECKPOINT_MIGRATIONS
from reid_sparse.model import check_state
from reid_sparse.precision import parameters_of
from reid_sparse.training.config import Config, completed_config
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.tucker import CoreAdam, SparsitySchedule

START_PICTURES = "start/pictures"

_MODEL_PREFIX = "model."  # starts the names of the model's tensors within a task

CHECKPOINT_FORMAT = Format("reid_sparse checkpoint", CHECKPOINT_MIGRATIONS, private=True)


def _optimizer_sections(trainer: Trainer) -> Iterator[tuple[str, Tensor, Optimizer]]:
    """Yields each parameter's section of the file, the parameter, and its optimizer."""
    names: dict[Tensor, str] = {
        parameter: name.removeprefix(_MODEL_PREFIX) for name, parameter in trainer.task.named_parameters()
    }
    for optimizer in trainer.optimizers:
        for parameter in parameters_of(optimizer):
            yield f"adam:{names[parameter]}", parameter, optimizer


def _schedule(trainer: Trainer) -> SparsitySchedule | None:
    return next((optimizer.schedule for optimizer in trainer.optimizers if isinstance(optimizer, CoreAdam)), None)


def check_finite(tensors: Mapping[str, Tensor], steps: int) -> None:
    """Raises TrainingError if a tensor holds NaN or infinity. It waits for each device once."""
    flags_by_device: dict[torch.device, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        flags_by_device[tensor.device][name] = tensor.isfinite().all()
    for flags in flags_by_device.values():
        are_finite = torch.stack(list(flags.values())).tolist()
        if not all(are_finite):
            name = list(flags)[are_finite.index(False)]
            raise TrainingError(f"{name} is not finite after step {steps}")


def save_checkpoint(path: Path, trainer: Trainer, config: Config, seconds: float, start_scores: dict[str, Any]) -> None:
    """Writes the trainer's state, and all that the run took from the files that it started from."""
    model = trainer.task.model
    schedule = _schedule(trainer)
    sections = {
        "model": model.state_dict(),
        "task": {
            name: value for name, value in trainer.task.state_dict().items() if not name.startswith(_MODEL_PREFIX)
        },
        "pending": trainer.loss_sums,
        "schedule": schedule.state_dict() if schedule else {},
        **{
            section: optimizer.state.get(parameter, {})
            for section, parameter, optimizer in _optimizer_sections(trainer)
        },
    }
    tensors = {f"{section}/{name}": tensor for section, state in sections.items() for name, tensor in state.items()}
    tensors[START_PICTURES] = torch.from_numpy(model.provenance.pictures)
    check_finite(tensors, trainer.steps)
    header = {
        "config": config,
        "steps": trainer.steps,
        "seconds": seconds,
        "history": trainer.history,
        "loss_scaler": trainer.task.precision.scaler.state_dict(),
        "start": {
            "classes": model.classes,
            "attributes": model.attributes,
            "provenance": model.provenance.describe(),
            "scores": start_scores,
        },
        "tensors": len(tensors),
    }
    CHECKPOINT_FORMAT.write(path, tensors, header)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: dict[str, Tensor]
    header: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Reads the file, with its config in today's form."""
        tensors, header = CHECKPOINT_FORMAT.read(path)
        if len(tensors) != header["tensors"]:
            raise InputError(f"{path} holds {len(tensors)} tensors, but was written with {header['tensors']}")
        return cls(path, tensors, header | {"config": completed_config(header["config"], path)})

    def move_into(self, trainer: Trainer) -> None:
        """Gives the trainer this state, and lets go of the tensors."""
        sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in self.tensors.items():
            section, _, name = key.partition("/")
            sections[section][name] = tensor
        self.tensors.clear()
        state = {_MODEL_PREFIX + name: tensor for name, tensor in sections["model"].items()} | sections["task"]
        check_state(trainer.task, state, self.path)
        trainer.task.load_state_dict(state)
        for section, parameter, optimizer in _optimizer_sections(trainer):
            for name, saved in sections[section].items():
                optimizer.state[parameter][name] = _placed_like_state(name, saved, parameter, optimizer)
        if schedule := _schedule(trainer):
            schedule.load_state_dict(sections["schedule"])
        if self.header["loss_scaler"]:  # empty unless the run was in float16
            trainer.task.precision.scaler.load_state_dict(self.header["loss_scaler"])
        trainer.loss_sums = {name: total.to(trainer.device) for name, total in sections["pending"].items()}
        trainer.steps = self.header["steps"]
        trainer.history = self.header["history"]


def _placed_like_state(name: str, saved: Tensor, parameter: Tensor, optimizer: Optimizer) -> Tensor:
    """Returns a copy of an entry of an optimizer's state, as that optimizer keeps it."""
    if name.startswith("exp_avg"):  # fused Adam pairs entries by address, so they need the parameter's memory format
        return torch.empty_like(parameter).copy_(saved)
    is_on_the_host = name == "step" and not optimizer.defaults.get("fused")
    return saved.to("cpu" if is_on_the_host else parameter.device, copy=True)
