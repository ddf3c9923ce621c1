"""Structured sparsity learning (SSL): the group penalty on a core's slices, and two ways to make them reach zero."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from reid_sparse.errors import InputError
from reid_sparse.ops import LiveSlices
from reid_sparse.ops.gpu import refuse_capture
from reid_sparse.ops.live import OTHER_MODES, live_entries
from reid_sparse.tucker.layer import SparseTuckerFusion

_NEVER = torch.iinfo(torch.int32).max
# Shares of the run: the first slice starts to fade, the last is dead, and one slice's fade.
_START, _END, _FADE = 0.15, 0.60, 0.05


def slice_norms(core: Tensor) -> list[Tensor]:
    """The Frobenius norm of each slice, by mode. A zero slice gets a zero gradient."""
    return [torch.linalg.vector_norm(core, dim=others) for others in OTHER_MODES]


def ssl_penalty(core: Tensor) -> Tensor:
    """The sum of the norms of all slices, over the three modes."""
    return torch.cat(slice_norms(core)).sum()


@torch.no_grad()
def prune_weak_slices(layer: SparseTuckerFusion, threshold: float) -> None:
    """Kills the slices whose norm is under `threshold` times the largest of their mode."""
    masks = [norms >= threshold * norms.max() for norms in slice_norms(layer.core)]
    masks[1] |= layer.factor_out is None
    layer.prune(LiveSlices.from_masks(*masks))


def mode_targets(sparsity: float | Sequence[float]) -> tuple[float, ...]:
    """One checked sparsity for each mode, from one number or three."""
    targets = tuple(sparsity) if isinstance(sparsity, Sequence) else (sparsity,)
    if len(targets) not in (1, 3) or not all(0 <= target < 1 for target in targets):
        raise InputError(f"sparsity must be one share or three, each at least 0 and under 1; got {sparsity}")
    return targets * (3 // len(targets))


class SparsitySchedule:
    """Steers a layer to a named sparsity. Hand it to `CoreAdam`, or call `step` after each step of another optimizer.

    Every slice shrinks a little at each step: the proximal form of the SSL penalty. From 15% of the run, on a cubic
    schedule, the weakest slices are chosen and faded out; by 60% each mode has the nearest whole number of dead
    slices to its target. Nothing here waits for the device.

    Args:
        sparsity: the share of dead slices, for all modes or one for each.
        shrink: the shrink as a share of the largest step that Adam can take on a slice.
    """

    def __init__(
        self, layer: SparseTuckerFusion, sparsity: float | Sequence[float], total_steps: int, shrink: float = 0.02
    ) -> None:
        if total_steps < 1:
            raise ValueError(f"total_steps must be positive; got {total_steps}")
        self.layer, self.shrink = layer, shrink
        self._goals = [min(round(s * r), r - 1) for s, r in zip(mode_targets(sparsity), layer.ranks, strict=True)]
        if layer.factor_out is None:
            self._goals[1] = 0  # a full tensor's slices along mode 1 are its classes
        self._fade = round(_FADE * total_steps)
        self._last_choice = max(1, int(_END * total_steps) - self._fade)
        self._first_choice = min(int(_START * total_steps), self._last_choice - 1)
        self._steps = 0
        self._deaths = [torch.where(mask, _NEVER, 0) for mask in layer.live.masks]  # the step at which a slice dies

    def _chosen_by(self, step: int) -> list[int]:
        progress = min(max((step - self._first_choice) / (self._last_choice - self._first_choice), 0), 1)
        return [round(goal * (1 - (1 - progress) ** 3)) for goal in self._goals]

    def _slices_die_now(self) -> bool:
        chosen_then = self._steps - self._fade
        return self._steps == 1 or self._chosen_by(chosen_then) != self._chosen_by(chosen_then - 1)

    def _choose(self, mode: int, norms: Tensor, count: int) -> None:
        """Makes `count` slices dead or fading, counting those that already are."""
        deaths = self._deaths[mode]
        worth = norms.where(deaths == _NEVER, -1)
        if mode == 2 and self.layer.constant:
            worth[:1].masked_fill_(deaths[:1] == _NEVER, math.inf)  # its norm is small because its input is large
        weakest = worth.argsort(stable=True)[:count]
        deaths[weakest] = deaths[weakest].clamp(max=self._steps + self._fade)

    def advance(self, norms: Sequence[Tensor], learning_rate: float) -> list[Tensor]:
        """Moves one step on, and updates the layer's masks. Returns what to multiply each slice by: 0 if it is dead."""
        refuse_capture("SparsitySchedule", self.layer.core)
        self._steps += 1
        before, after = self._chosen_by(self._steps - 1), self._chosen_by(self._steps)
        scales = []
        for mode, (norm, mask) in enumerate(zip(norms, self.layer.live.masks, strict=True)):
            self._deaths[mode] = self._deaths[mode].to(mask.device)
            if after[mode] > before[mode]:
                self._choose(mode, norm, after[mode])
            pull = self.shrink * learning_rate * math.sqrt(self.layer.core.numel() / len(norm))
            shrunk = (1 - pull / norm.float().clamp(min=1e-30)).clamp(min=0.5)  # only the schedule kills
            left = (self._deaths[mode] - self._steps).clamp(min=0)
            if self._slices_die_now():  # a backend may keep tables for as long as the masks are not written
                mask &= left > 0
            scales.append((shrunk * (left / (left + 1)) * mask).to(norm.dtype))
        return scales

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        core = self.layer.core
        groups = [group for group in optimizer.param_groups if any(parameter is core for parameter in group["params"])]
        if not groups:
            raise ValueError("optimizer does not hold the layer's core")
        scales = self.advance(slice_norms(core), groups[0]["lr"])
        core.mul_((scales[0][:, None] * scales[1])[:, :, None]).mul_(scales[2])
        # Momentum would revive a zeroed weight. Dead gradients are 0, so clearing it when a slice dies is enough.
        if self._slices_die_now():
            for moment in optimizer.state.get(core, {}).values():
                if isinstance(moment, Tensor) and moment.shape == core.shape:
                    moment.masked_fill_(~live_entries(self.layer.live.masks), 0)

    def state_dict(self) -> dict[str, Tensor]:
        return {"steps": torch.tensor(self._steps)} | {f"deaths_{n}": d.clone() for n, d in enumerate(self._deaths)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._steps = int(state["steps"])
        for mode, deaths in enumerate(self._deaths):
            deaths.copy_(state[f"deaths_{mode}"])
