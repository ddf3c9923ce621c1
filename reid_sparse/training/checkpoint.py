"""The checkpoint file: all that a run needs to go on from the end of an epoch."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from torch import Tensor

from reid_sparse.errors import InputError, TrainingError
from reid_sparse.files import Format
from reid_sparse.model.file import check_state
from reid_sparse.training.loop import Trainer

CHECKPOINT_FORMAT = Format("reid_sparse checkpoint", 1)


def save_checkpoint(path: Path, trainer: Trainer, config: dict[str, Any], seconds: float) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in trainer.model.state_dict().items()}
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise TrainingError(f"{broken[0]} is not finite after epoch {trainer.epoch}; the last checkpoint is kept")
    for name, parameter in trainer.model.named_parameters():
        tensors |= {f"adam:{name}/{key}": value for key, value in trainer.optimizer.state.get(parameter, {}).items()}
    if trainer.schedule:
        tensors |= {f"schedule/{name}": tensor for name, tensor in trainer.schedule.state_dict().items()}
    header = {"config": config, "epoch": trainer.epoch, "seconds": seconds, "history": trainer.history}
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
    for name, parameter in trainer.model.named_parameters():
        for key, saved in sections[f"adam:{name}"].items():
            # Fused Adam pairs entries by address, so a moment must have its parameter's memory format.
            like = parameter.new_empty(()) if key == "step" else parameter.detach().clone()
            trainer.optimizer.state[parameter][key] = like.copy_(saved)
    if trainer.schedule:
        trainer.schedule.load_state_dict(sections["schedule"])
    trainer.epoch, trainer.history = header["epoch"], header["history"]
