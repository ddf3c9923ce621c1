"""The processes that work together under torchrun. A process alone is a world of one."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from reid_sparse.errors import InputError, TrainingError
from reid_sparse.ops.torch_internals import SyncBatchNormFunction

Result = TypeVar("Result")

_EXPECTED_ERRORS = (InputError, TrainingError, OSError)
_LOCAL_BATCH_NORM_IMAGES = 32  # a process with this many has good statistics, and need not wait for the others


class _Sum(torch.autograd.Function):
    """The sum over all processes, whose gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _Sum.forward(ctx, grad)


def _batch_norm_of_all(
    features: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Does what `functional.batch_norm` does, with the statistics of all processes' features."""
    if not training:
        return functional.batch_norm(features, running_mean, running_var, weight, bias, training, momentum, eps)
    if features.is_cuda:  # torch's own, which runs on GPUs alone
        everyone = distributed.group.WORLD, distributed.get_world_size()
        return SyncBatchNormFunction.apply(features, weight, bias, running_mean, running_var, eps, momentum, *everyone)
    by_channel = features.float().movedim(1, -1)
    others = tuple(range(features.dim() - 1))
    sums = _Sum.apply(functional.pad(by_channel.sum(others), (0, 1), value=features[:, 0].numel()))
    count = sums[-1].detach()
    mean = sums[:-1] / count
    centred = by_channel - mean
    variance = _Sum.apply(centred.square().sum(others)) / count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt()
    scaled = centred * (scale if weight is None else scale * weight)
    shifted = scaled if bias is None else scaled + bias
    return shifted.movedim(-1, 1).to(features.dtype)


class _SharedBatchNorm(TorchFunctionMode):
    """It replaces the function and not the modules, so a module that does more than normalise keeps doing so."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        replacement = _batch_norm_of_all if function is functional.batch_norm else function
        return replacement(*args, **(kwargs or {}))


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the processes of this machine
    local_size: int = 1

    @classmethod
    def current(cls) -> "World":
        if not (distributed.is_available() and distributed.is_initialized()):
            return cls()
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return cls(distributed.get_rank(), distributed.get_world_size(), local_rank, local_size)

    @property
    def is_main(self) -> bool:
        """Whether this is the main process, which alone writes."""
        return self.rank == 0

    def share(self, count: int) -> range:
        """Returns this process's part of the numbers under `count`."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, rows: Tensor, first: int, total: int) -> Tensor:
        """Returns [total, d], of which this process gives the rows from `first` on. Gradients flow back to each."""
        if self.size == 1:
            return rows
        return _Sum.apply(functional.pad(rows, (0, 0, first, total - first - len(rows))))

    def all_max(self, numbers: Sequence[int]) -> list[int]:
        """Returns each number's maximum over all processes. It goes through the hosts, so it waits for no GPU."""
        if self.size == 1:
            return list(numbers)
        maxima = torch.tensor(numbers)
        distributed.all_reduce(maxima, distributed.ReduceOp.MAX)
        return maxima.tolist()

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrites the tensor with the main process's."""
        if self.size > 1:
            distributed.broadcast(tensor, 0)

    def on_all(self, work: Callable[[], Result]) -> Result:
        """Calls `work` in every process. A user's mistake in one process is raised in all, so that none waits."""
        if self.size == 1:
            return work()
        local_failure = None
        try:
            result = work()
        except _EXPECTED_ERRORS as error:
            local_failure = error
        failures: list[Any] = [None] * self.size
        distributed.all_gather_object(failures, local_failure)
        for failure in filter(None, failures):
            raise failure
        return result

    def on_main(self, work: Callable[[], Result]) -> Result:
        """Calls `work` in the main process. All get its result or its error."""
        results: list[Any] = [self.on_all(lambda: work() if self.is_main else None)]
        if self.size > 1:
            distributed.broadcast_object_list(results)
        return results[0]

    def synchronises_batch_norm(self, batch_size: int) -> bool:
        """Returns whether some process's share of such a batch is too small for statistics of its own."""
        return self.size > 1 and batch_size // self.size < _LOCAL_BATCH_NORM_IMAGES

    def shared_batch_norm(self, batch_size: int) -> AbstractContextManager:
        """Returns a context in which batch norm has the statistics of the whole batch, if the shares are small."""
        return _SharedBatchNorm() if self.synchronises_batch_norm(batch_size) else nullcontext()


@contextmanager
def process_group(device: torch.device) -> Iterator[World]:
    """Joins the processes that torchrun started, if it did."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World()
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    if distributed.get_rank():
        logging.getLogger("reid_sparse").setLevel(logging.WARNING)
    try:
        yield World.current()
    finally:
        distributed.destroy_process_group()
