"""Runs a model's streams through torch.compile, and uncompiled if that fails."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from reid_sparse.model import TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.training.recipe.recipes import Recipe

log = logging.getLogger(__name__)

_MIN_STEPS = 3000  # a shorter run would not earn the compilation back
_TRIAL_PASSES = 3  # torch compiles in the first, records its CUDA graphs in the second, and replays them in the third


def should_compile(recipe: Recipe, steps_per_epoch: int, batch_size: int, device: torch.device, world: World) -> bool:
    """Returns whether a run gains by compiled streams. Each synchronised batch norm would break their graph."""
    is_long = recipe.epochs * steps_per_epoch >= _MIN_STEPS
    return recipe.compile and is_long and device.type == "cuda" and not world.synchronises_batch_norm(batch_size)


class CompiledStreams:
    """Stands for `model.pooled_streams`. If compiling fails, it warns once and calls that from then on.

    torch compiles a backward pass only when it first runs. A step that fails there cannot be done again, since under
    DDP some of its gradients have been sent. So the first call makes trial passes, forward and backward, on its own.
    """

    def __init__(self, model: TwoStreamModel) -> None:
        self._model = model
        self._compiled: Callable[..., Tensor] | None = None
        self.has_failed = False

    def __call__(self, images: Tensor, trunk: Sequence[nn.Module]) -> Tensor:
        if not self.has_failed:
            try:
                if self._compiled is None:
                    self._compiled = torch.compile(self._model.pooled_streams, mode="reduce-overhead")
                    self._try_out(self._compiled, images, trunk)
                return self._compiled(images, trunk)
            except Exception as error:  # torch's compilers share no base class; a fault of the model comes again below
                self.has_failed = True
                reason, _, _ = str(error).strip().partition("\n")
                name = type(error).__name__
                log.warning("Compiling the streams failed, so the run goes on uncompiled. %s: %s", name, reason)
        return self._model.pooled_streams(images, trunk)

    def _try_out(self, streams: Callable[..., Tensor], images: Tensor, trunk: Sequence[nn.Module]) -> None:
        """Makes the trial passes. The model's gradients and buffers, and the random state, stay as they were."""
        saved_buffers = [(buffer, buffer.clone()) for stage in self._model.stages for buffer in stage.buffers()]
        try:
            with torch.random.fork_rng([images.device] if images.is_cuda else []):
                for _ in range(_TRIAL_PASSES):
                    self._backward(streams(images, trunk))
        finally:
            for buffer, saved in saved_buffers:
                buffer.copy_(saved)

    def _backward(self, features: Tensor) -> None:
        """Computes the gradients and drops them. No `.grad` is written, so DDP sends nothing."""
        if not features.requires_grad:
            return
        trained = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        with torch.autocast(features.device.type, enabled=False):
            torch.autograd.grad(features, trained, torch.ones_like(features), allow_unused=True)
