"""The processes that train together under torchrun. A process alone is a world of one."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from reid_sparse.errors import InputError, TrainingError

Result = TypeVar("Result")

_EXPECTED = (InputError, TrainingError, OSError)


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


class _GlobalBatchNorm(nn.BatchNorm2d):
    """On the CPU, what nn.SyncBatchNorm is on a GPU."""

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return super().forward(maps)
        x, others = maps.float(), (0, 2, 3)
        sums = _Sum.apply(functional.pad(x.sum(others), (0, 1), value=x[:, 0].numel()))
        mean, count = sums[:-1] / sums[-1], sums[-1].detach()
        centred = x - mean[:, None, None]
        variance = _Sum.apply(centred.square().sum(others)) / count
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None], centred, scale[:, None, None]).to(maps.dtype)


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local: tuple[int, int] = (0, 1)  # the rank and the size on this machine

    @classmethod
    def current(cls) -> "World":
        if not (distributed.is_available() and distributed.is_initialized()):
            return cls()
        local = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return cls(distributed.get_rank(), distributed.get_world_size(), local)

    @property
    def leads(self) -> bool:
        """Only this process writes."""
        return self.rank == 0

    def share(self, count: int) -> range:
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, rows: Tensor, first: int, total: int) -> Tensor:
        """[total, d], of which this process gives those from `first` on. Gradients flow back to each."""
        return rows if self.size == 1 else _Sum.apply(functional.pad(rows, (0, 0, first, total - first - len(rows))))

    def greatest(self, number: int) -> int:
        """Over all processes. It goes through the hosts, so it does not wait for a GPU."""
        if self.size == 1:
            return number
        distributed.all_reduce(tensor := torch.tensor(number), distributed.ReduceOp.MAX)
        return int(tensor)

    def follow_leader(self, tensor: Tensor) -> None:
        if self.size > 1:
            distributed.broadcast(tensor, 0)

    def together(self, work: Callable[[], Result]) -> Result:
        """All do the work. A user's mistake in one process is raised in all, so that none is left waiting."""
        if self.size == 1:
            return work()
        failure, failures = None, list[Any]([None] * self.size)
        try:
            result = work()
        except _EXPECTED as error:
            failure = error
        distributed.all_gather_object(failures, failure)
        for found in filter(None, failures):
            raise found
        return result

    def by_leader(self, work: Callable[[], Result]) -> Result:
        """The leader does the work, and all get its result or its error."""
        box: list[Any] = [self.together(lambda: work() if self.leads else None)]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def share_batch_norms(self, model: nn.Module, device: torch.device) -> None:
        """Gives the streams' batch norms the statistics of the whole batch, as they have in one process."""
        for parent in list(model.modules()) if self.size > 1 else []:
            for name, norm in parent.named_children():
                if isinstance(norm, nn.BatchNorm2d) and device.type == "cuda":
                    setattr(parent, name, nn.SyncBatchNorm.convert_sync_batchnorm(norm))
                elif isinstance(norm, nn.BatchNorm2d):
                    norm.__class__ = _GlobalBatchNorm


def restore_batch_norms(model: nn.Module) -> None:
    for norm in model.modules():
        if isinstance(norm, nn.SyncBatchNorm | _GlobalBatchNorm):
            norm.__class__ = nn.BatchNorm2d  # type: ignore[assignment]


@contextmanager
def joined(device: torch.device) -> Iterator[World]:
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
