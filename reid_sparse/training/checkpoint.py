"""The checkpoint file: all that a run needs to go on from a step."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from reid_sparse.errors import InputError, TrainingError
from reid_sparse.files import Format
from reid_sparse.model.file import check_state
from reid_sparse.training.folder import upgrade_config
from reid_sparse.training.loop import Trainer


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    return header | {"config": upgrade_config(header["config"])}


def _from_version_2(header: dict[str, Any]) -> dict[str, Any]:
    start: dict[str, Any] = {"classes": None, "attributes": None, "provenance": {}, "scores": {}}
    return header | {"config": upgrade_config(header["config"]), "loss_scaler": {}, "start": start}


CHECKPOINT_FORMAT = Format("reid_sparse checkpoint", (_from_version_1, _from_version_2))
START_PICTURES = "start/pictures"


def _optimized(trainer: Trainer) -> Iterator[tuple[str, Tensor, Optimizer]]:
    names = {parameter: name for name, parameter in trainer.model.named_parameters()}
    for optimizer in trainer.optimizers:
        for group in optimizer.param_groups:
            yield from ((names[parameter], parameter, optimizer) for parameter in group["params"])


def save_checkpoint(
    path: Path, trainer: Trainer, config: dict[str, Any], seconds: float, start_scores: dict[str, Any]
) -> None:
    """Writes the trainer's state, and all that the run took from the files that it started from."""
    model = trainer.model
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    tensors[START_PICTURES] = torch.from_numpy(model.provenance.pictures)
    tensors |= {f"pending/{name}": total for name, total in trainer.pending.items()}
    for name, parameter, optimizer in _optimized(trainer):
        tensors |= {f"adam:{name}/{key}": value for key, value in optimizer.state.get(parameter, {}).items()}
    if trainer.schedule:
        tensors |= {f"schedule/{name}": tensor for name, tensor in trainer.schedule.state_dict().items()}
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise TrainingError(f"{broken[0]} is not finite after step {trainer.steps}; the last checkpoint is kept")
    header = {"config": config, "steps": trainer.steps, "seconds": seconds, "history": trainer.history}
    header["loss_scaler"] = trainer.precision.scaler.state_dict()
    header["start"] = {
        "classes": model.classes,
        "attributes": model.attributes,
        "provenance": model.provenance.describe(),
        "scores": start_scores,
    }
    CHECKPOINT_FORMAT.write(path, tensors, header | {"tensors": len(tensors)})


def restore_checkpoint(path: Path, trainer: Trainer, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """Takes what `CHECKPOINT_FORMAT.read(path)` gave."""
    if len(tensors) != header["tensors"]:
        raise InputError(f"{path} holds {len(tensors)} tensors, but was written with {header['tensors']}")
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        section, name = key.split("/")
        sections[section][name] = tensor
    check_state(trainer.model, sections["model"], path)
    trainer.model.load_state_dict(sections["model"])
    for name, parameter, optimizer in _optimized(trainer):
        for key, saved in sections[f"adam:{name}"].items():
            if key.startswith("exp_avg"):  # fused Adam pairs entries by address: take the parameter's memory format
                saved = torch.empty_like(parameter).copy_(saved)
            on_host = key == "step" and not optimizer.defaults.get("fused")
            optimizer.state[parameter][key] = saved.to("cpu" if on_host else parameter.device, copy=True)
    if trainer.schedule:
        trainer.schedule.load_state_dict(sections["schedule"])
    if header["loss_scaler"]:  # empty unless the run was in float16
        trainer.precision.scaler.load_state_dict(header["loss_scaler"])
    trainer.pending = {name: total.to(trainer.model.device) for name, total in sections["pending"].items()}
    trainer.steps, trainer.history = header["steps"], header["history"]
