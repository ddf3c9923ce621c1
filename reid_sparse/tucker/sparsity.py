"""Structured sparsity learning (SSL): the group penalty on a core's slices, and two ways to make them reach zero."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from reid_sparse.ops import LiveSlices
from reid_sparse.ops.gpu import refuse_capture
from reid_sparse.ops.live import live_entries
from reid_sparse.tucker.arguments import Shares, to_python
from reid_sparse.tucker.fsdp import replicating_plain_tensors, unsharded
from reid_sparse.tucker.layer import SparseTuckerFusion
from reid_sparse.tucker.pruning import dead_counts, slice_norms

_NEVER_STEP = torch.iinfo(torch.int32).max
# Shares of the run: the first slice starts to fade, the last is dead, and one slice's fade.
_PRUNING_START_SHARE = 0.15
_PRUNING_END_SHARE = 0.60
_FADE_SHARE = 0.05
_ADAM_STEP_PER_LEARNING_RATE = 0.25  # of an entry; on noise it is sqrt((1 - beta1) / (1 + beta1))


def ssl_penalty(core: Tensor) -> Tensor:
    """Returns the paper's penalty: the sum of the norms of all slices, over the three modes."""
    return torch.cat(slice_norms(core)).sum()


@torch.no_grad()
def prune_weak_slices(layer: SparseTuckerFusion, threshold: float) -> None:
    """Kills the slices whose norm is under `threshold` times the largest of their mode."""
    masks = [norms >= threshold * norms.max() for norms in slice_norms(layer.core)]
    masks[1] |= layer.slices_are_outputs
    layer.prune(LiveSlices.from_masks(*masks))


def _sampled_entries(core: Tensor) -> Tensor:
    """Returns a copy of the core, or of a part of a large one."""
    _, k_step, j_step = (4 if rank >= 32 else 1 for rank in core.shape)
    return unsharded(core[:, ::k_step, ::j_step]).to(torch.float32, copy=True)


def _norm(core: Tensor) -> Tensor:
    return unsharded(torch.linalg.vector_norm(core, dtype=torch.promote_types(core.dtype, torch.float32)))


def _restore_norm(core: Tensor, norm: Tensor, largest_gain: float | Tensor) -> None:
    """Scales the core back up towards `norm`, by at most `largest_gain` in norm."""
    current_norm = _norm(core)
    restored = torch.minimum(norm, current_norm + largest_gain)
    with replicating_plain_tensors(core):
        core.mul_(torch.where(current_norm > 0, restored / current_norm, 1))


class SparsitySchedule:
    """Steers a layer to a named sparsity. Hand it to `CoreAdam`, or call `step` after each step of any optimizer.

    Every slice shrinks a little at each step: the proximal form of the SSL penalty. From 15% of the run, on a cubic
    schedule, the weakest slices are chosen and faded out; by 60% each mode has the nearest whole number of dead
    slices to its target. Nothing here waits for the device.

    An optimizer other than Adam may size its steps by the core's norm, as Adafactor does, and would slow down with each
    loss of norm. So under those, the norm that a step of the schedule takes is given back to the whole core, up to the
    length of the optimizer's own step. L-BFGS forgets its history at each step, so give it a `max_iter` of 3 or more.

    Args:
        sparsity: the share of dead slices, for all modes or one for each. A slice that is an output never dies.
        shrink: the shrink as a share of the largest step that Adam can take on a slice. Under another optimizer, the
            steps that it does take are measured.
    """

    def __init__(self, layer: SparseTuckerFusion, sparsity: Shares, total_steps: int, shrink: float = 0.02) -> None:
        total_steps = to_python(total_steps)
        if total_steps < 1:
            raise ValueError(f"total_steps must be positive; got {total_steps}")
        self.layer = layer
        self.shrink = float(shrink)
        self._goals = dead_counts(layer, sparsity)
        self._fade = round(_FADE_SHARE * total_steps)
        self._last_choice = max(1, int(_PRUNING_END_SHARE * total_steps) - self._fade)
        self._first_choice = min(int(_PRUNING_START_SHARE * total_steps), self._last_choice - 1)
        self._steps = 0
        self._deaths = [torch.where(mask, _NEVER_STEP, 0) for mask in layer.live.masks]  # the step of each death
        self._last_entries: Tensor | None = None  # of the core, where an optimizer's steps are measured

    def _chosen_by(self, step: int) -> list[int]:
        progress = min(max((step - self._first_choice) / (self._last_choice - self._first_choice), 0), 1)
        return [round(goal * (1 - (1 - progress) ** 3)) for goal in self._goals]

    def _slices_die_now(self) -> bool:
        chosen_then = self._steps - self._fade
        return self._steps == 1 or self._chosen_by(chosen_then) != self._chosen_by(chosen_then - 1)

    def _choose(self, mode: int, norms: Tensor, count: int) -> None:
        """Makes `count` slices dead or fading, counting those that already are."""
        deaths = self._deaths[mode]
        importance = norms.where(deaths == _NEVER_STEP, -1)
        if mode == 2 and self.layer.constant:  # the constant's slice has a small norm because its input is large
            importance[:1].masked_fill_(deaths[:1] == _NEVER_STEP, math.inf)
        weakest = importance.argsort(stable=True)[:count]
        deaths[weakest] = deaths[weakest].clamp(max=self._steps + self._fade)

    def advance(self, norms: Sequence[Tensor], learning_rate: float | Tensor) -> list[Tensor]:
        """Moves one step on, and updates the layer's masks. Returns what to multiply each slice by: 0 if it is dead."""
        refuse_capture("SparsitySchedule", self.layer.core)
        self._steps += 1
        before = self._chosen_by(self._steps - 1)
        after = self._chosen_by(self._steps)
        scales = []
        for mode, (norm, mask) in enumerate(zip(norms, self.layer.live.masks, strict=True)):
            self._deaths[mode] = self._deaths[mode].to(mask.device)
            if after[mode] > before[mode]:
                self._choose(mode, norm, after[mode])
            shrinkage = self.shrink * learning_rate * math.sqrt(self.layer.core.numel() / len(norm))
            shrunk = (1 - shrinkage / norm.float().clamp(min=1e-30)).clamp(min=0.5)  # only the schedule kills
            steps_left = (self._deaths[mode] - self._steps).clamp(min=0)
            if self._slices_die_now():
                mask &= steps_left > 0
            scales.append((shrunk * (steps_left / (steps_left + 1)) * mask).to(norm.dtype))
        return scales

    def _measured_step(self) -> float | Tensor:
        """Returns the root mean square of how far the core's entries have moved since the last step."""
        if self._last_entries is None:
            return 0.0
        entries = _sampled_entries(self.layer.core)
        return (entries - self._last_entries.to(entries.device)).square().mean().sqrt()

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Shrinks and fades the core's slices. Call it after each step of the optimizer that holds the core."""
        core = self.layer.core
        groups = [group for group in optimizer.param_groups if any(parameter is core for parameter in group["params"])]
        if not groups:
            raise ValueError("optimizer does not hold the layer's core")
        is_adam = isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW)
        if is_adam:
            self._shrink_and_fade(optimizer, groups[0]["lr"])
        else:
            self._zero_dead_entries(core)  # what an optimizer writes there is neither a step nor norm to give back
            entry_step = self._measured_step()
            norm = _norm(core)
            equivalent_adam_rate = entry_step / _ADAM_STEP_PER_LEARNING_RATE
            self._shrink_and_fade(optimizer, equivalent_adam_rate)
            _restore_norm(core, norm, largest_gain=entry_step * math.sqrt(core.numel()))
        if isinstance(optimizer, torch.optim.LBFGS):
            optimizer.state.clear()  # it would take the schedule's effect on the gradient for curvature, and stall
        self._last_entries = None if is_adam else _sampled_entries(core)

    def _shrink_and_fade(self, optimizer: torch.optim.Optimizer, learning_rate: float | Tensor) -> None:
        core = self.layer.core
        scales = self.advance(slice_norms(core), learning_rate)
        with replicating_plain_tensors(core):
            core.mul_((scales[0][:, None] * scales[1])[:, :, None]).mul_(scales[2])
        if self._slices_die_now():
            self._clear_dead_moments(optimizer)

    def _clear_dead_moments(self, optimizer: torch.optim.Optimizer) -> None:
        """Zeroes the optimizer's moments in the dead slices, which they would revive. Dead gradients keep them at 0."""
        for moment in optimizer.state.get(self.layer.core, {}).values():
            if isinstance(moment, Tensor) and moment.shape == self.layer.core.shape:
                self._zero_dead_entries(moment)

    def _zero_dead_entries(self, tensor: Tensor) -> None:
        with replicating_plain_tensors(tensor):
            tensor.masked_fill_(~live_entries(self.layer.live.masks), 0)

    def state_dict(self) -> dict[str, Tensor]:
        state = {f"deaths_{mode}": deaths.clone() for mode, deaths in enumerate(self._deaths)}
        if self._last_entries is not None:
            state["last_entries"] = self._last_entries
        return {"steps": torch.tensor(self._steps)} | state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._steps = int(state["steps"])
        self._last_entries = state.get("last_entries")
        for mode, deaths in enumerate(self._deaths):
            deaths.copy_(state[f"deaths_{mode}"])
