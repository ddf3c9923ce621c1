"""An optimizer for a fusion layer's core."""

import math
from collections.abc import Callable
from typing import Any

import torch

from reid_sparse.ops import LiveSlices
from reid_sparse.ops.gpu import refuse_capture
from reid_sparse.ops.jobs import AdamStep
from reid_sparse.ops.update import update_core
from reid_sparse.tucker.layer import SparseTuckerFusion
from reid_sparse.tucker.pruning import slice_norms
from reid_sparse.tucker.sparsity import SparsitySchedule


class CoreAdam(torch.optim.Optimizer):
    """Adam on `layer.core` alone, in one pass over its live entries. Give the other parameters to another optimizer.

    The same pass applies `schedule`'s shrink and fade, and measures the slices for the next step. Save the schedule's
    `state_dict` beside this one's.
    """

    def __init__(
        self,
        layer: SparseTuckerFusion,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        schedule: SparsitySchedule | None = None,
    ) -> None:
        if not (lr >= 0 and eps > 0 and all(0 <= beta < 1 for beta in betas)):
            raise ValueError(f"need lr >= 0, eps > 0 and betas from 0 to under 1; got {lr}, {eps} and {betas}")
        if schedule is not None and schedule.layer is not layer:
            raise ValueError("schedule belongs to another layer")
        if hasattr(layer.core, "full_tensor"):
            raise ValueError("CoreAdam needs the whole core; for a sharded one, use torch's Adam and schedule.step")
        rate = lr if isinstance(lr, torch.Tensor) else float(lr)  # its owner may change a tensor in place
        super().__init__([layer.core], {"lr": rate, "betas": tuple(map(float, betas)), "eps": float(eps)})
        self.layer = layer
        self.schedule = schedule

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"layer": self.layer, "schedule": self.schedule}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        refuse_capture("CoreAdam.step", self.layer.core)
        with torch.enable_grad():
            loss = closure() if closure else None
        core = self.layer.core
        (group,) = self.param_groups
        if core.grad is None:
            return loss
        state = self.state[core]
        if not state:
            self.layer.prune(self.layer.live)  # the pass relies on zeros in the dead slices
            state["step"] = torch.zeros((), dtype=torch.int64, device="cpu")
            state["exp_avg"] = torch.zeros_like(core)
            state["exp_avg_sq"] = torch.zeros_like(core)
            state["norms"] = torch.cat(slice_norms(core))
        state["step"] += 1
        steps = int(state["step"])
        rate = float(group["lr"])
        beta1, beta2 = group["betas"]
        adam = AdamStep(beta1, beta2, rate / (1 - beta1**steps), 1 / math.sqrt(1 - beta2**steps), group["eps"])

        visited = LiveSlices.from_masks(*(mask.clone() for mask in self.layer.live.masks))  # with those that die now
        if self.schedule:
            scales = self.schedule.advance(state["norms"].split(core.shape), rate)
        else:
            scales = [core.new_ones(rank) for rank in core.shape]
        moments = state["exp_avg"], state["exp_avg_sq"]
        state["norms"] = update_core(core, core.grad, moments, visited, scales, adam, self.layer.backend)
        return loss
