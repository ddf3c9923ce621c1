"""A model or a batch that does not fit gets a message, not a traceback or the system's kill."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import Tensor

from reid_sparse.errors import InputError, TrainingError
from reid_sparse.model import Architecture, TwoStreamModel
from reid_sparse.precision import MixedPrecision
from reid_sparse.processes import World
from reid_sparse.training.recipe.recipes import Recipe

_MAX_FLAT_SIZE = 4096
_COPIES_IN_TRAINING = 4  # of a weight: itself, its gradient, and Adam's two moments


def _advice(recipe: Recipe) -> str:
    people = recipe.batch_identities
    height, width = recipe.architecture.image_size
    return (
        f"a batch of {people} x {recipe.batch_images} images of {height} x {width} does not fit in memory; "
        f"lower batch_identities (--set batch_identities={max(2, people // 2)}), batch_images or image_size"
    )


def _saved_bytes(model: TwoStreamModel, recipe: Recipe, images: int) -> int:
    """Returns what the streams keep for the backward pass of so many images."""
    storages = {}

    def record(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    precision = MixedPrecision(model.device, recipe.bfloat16)
    with torch.autograd.graph.saved_tensors_hooks(record, lambda x: x), precision.autocast():
        model.eval().pooled_streams(torch.zeros(images, 3, *recipe.architecture.image_size))
    model.train()  # some networks keep tensors from a pass in eval mode, until they are back in training
    return sum(storages.values())


def check_model_fits(architecture: Architecture, classes: int) -> None:
    """Refuses, before anything is allocated, an architecture whose weights could never be trained here."""
    if architecture.stripes > architecture.image_size[0]:
        raise InputError(f"stripes must be at most the image's height, {architecture.image_size[0]}")
    if architecture.ranks[1] > _MAX_FLAT_SIZE:
        raise InputError(f"the second of ranks, the size of the flat embedding, must be at most {_MAX_FLAT_SIZE}")
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        weights = sum(parameter.nbytes for parameter in TwoStreamModel(architecture, classes, {}).parameters())
    needed = _COPIES_IN_TRAINING * weights
    total = psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"training this model takes {needed / 1e9:,.1f} GB for its weights alone, and the machine has "
            f"{total / 1e9:.1f} GB; lower ranks or stripes"
        )


def check_batch_fits(model: TwoStreamModel, recipe: Recipe, world: World) -> None:
    """Refuses a batch whose activations would not fit. The system promises memory that it lacks, and then kills."""
    if model.device.type != "cpu":
        return
    bytes_per_image = _saved_bytes(model, recipe, 2) - _saved_bytes(model, recipe, 1)
    moments = 3 * sum(parameter.nbytes for parameter in model.parameters() if parameter.requires_grad)
    images = recipe.batch_size + (recipe.composites if recipe.teacher else 0)
    needed = (bytes_per_image * images // world.size + moments) * world.local_size
    free = psutil.virtual_memory().available
    if needed > free:
        raise TrainingError(f"{_advice(recipe)} (it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free)")


@contextmanager
def explaining_lack_of_memory(recipe: Recipe) -> Iterator[None]:
    """Turns an error for lack of memory into advice on what to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise TrainingError(_advice(recipe)) from error
        raise
