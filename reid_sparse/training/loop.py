"""The training loop."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from reid_sparse.data.images import to_model_input
from reid_sparse.errors import Stopped, TrainingError
from reid_sparse.model import TwoStreamModel
from reid_sparse.precision import MixedPrecision
from reid_sparse.training.batches import Batch, Batches, TrainingSet
from reid_sparse.training.optimizers import RateSchedule, make_optimizers
from reid_sparse.training.progress import progress_bar
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.stopping import stop_requests
from reid_sparse.training.world import World, restore_batch_norms
from reid_sparse.tucker import SparsitySchedule

_LOG_POINTS = 200  # in a run's history, about; the device is waited for only at these
_SAVE_SECONDS = 600  # within a long epoch
_COMPILE_FROM = 3000  # steps; a shorter run would not earn the compilation back


class _Losses(nn.Module):
    """Each process runs the streams on its share of the batch, and the rest, which is cheap, on all of it.

    So the necks, the fusion layer and the mining of pairs see the whole batch, and every process gets the same loss.
    """

    def __init__(
        self, model: TwoStreamModel, recipe: Recipe, world: World, precision: MixedPrecision, compiled: bool
    ) -> None:
        super().__init__()
        self._precision = precision
        self.model, self._recipe, self._world = model, recipe, world
        self._streams = (
            torch.compile(model.pooled_streams, mode="reduce-overhead") if compiled else model.pooled_streams
        )

    def forward(self, images: Tensor, identities: Tensor, labels: Tensor) -> dict[str, Tensor]:
        first = self._world.share(len(identities)).start
        with self._precision.autocast():
            outputs = self.model.heads(self._world.gather(self._streams(images).float(), first, len(identities)))
        return self._recipe.objective.terms(self.model, outputs, identities, labels)


class Trainer:
    """Holds all that changes in training."""

    def __init__(self, model: TwoStreamModel, data: TrainingSet, recipe: Recipe, world: World) -> None:
        self.model, self.recipe, self.world, device = model, recipe, world, model.device
        self.batches = Batches(data, recipe, world, device)
        self.total_steps = recipe.epochs * self.batches.per_epoch
        self.schedule = None
        if model.fusion and recipe.sparsity is not None:
            self.schedule = SparsitySchedule(model.fusion, recipe.sparsity, self.total_steps, recipe.shrink)
        world.share_batch_norms(model, device)
        self.optimizers = make_optimizers(model, recipe, self.schedule)
        self._rates = RateSchedule(self.optimizers, self.total_steps, recipe.warmup, recipe.cosine)
        compiled = recipe.compile and device.type == "cuda" and world.size == 1 and self.total_steps >= _COMPILE_FROM
        self.precision = MixedPrecision(device, recipe.bfloat16)
        self._losses: nn.Module = _Losses(model, recipe, world, self.precision, compiled)
        if world.size > 1:
            self._losses = DistributedDataParallel(self._losses, static_graph=True)
        self.steps = 0  # finished ones
        self.history: list[dict] = []
        self.pending: dict[str, Tensor] = {}  # each term's sum since the last point of the history

    def fit(self, save: Callable[[], None], logged: Callable[[dict], None]) -> None:
        """Calls `save` after each epoch, and before it gives way to a signal; and `logged` with each new point."""
        self.model.train()
        per_epoch, interval = self.batches.per_epoch, math.ceil(self.total_steps / _LOG_POINTS)
        saved_at = time.monotonic()
        with progress_bar(self.total_steps, self.steps, self.world.leads) as progress, stop_requests() as requested:
            for batch in self.batches.starting_at(self.steps):
                progress.set_description(f"epoch {self.steps // per_epoch + 1}/{self.recipe.epochs}", refresh=False)
                self.step(batch)
                if self.steps % interval == 0 or self.steps % per_epoch == 0:
                    logged(point := self._record())
                    dead = "/".join(f"{share:.0%}" for share in point["sparsity"]) or "-"
                    progress.set_postfix_str(f"loss {sum(point['losses'].values()):.2f}, dead {dead}", refresh=False)
                progress.update()
                # 0: go on. 1: a save is due. More: a signal's number.
                order = self.world.greatest(requested() or int(time.monotonic() - saved_at > _SAVE_SECONDS))
                if order or self.steps % per_epoch == 0:
                    save()
                    saved_at = time.monotonic()
                if order > 1:
                    raise Stopped(order)
        restore_batch_norms(self.model)

    def step(self, batch: Batch) -> None:
        """Nothing here waits for the device, but for the check of float16 gradients."""
        self._rates.set(self.steps)
        images = to_model_input(self.recipe.augmentation(batch.pixels, batch.draws))
        self.model.zero_grad()
        terms = self._losses(images, batch.identities, batch.labels)
        self.precision.descend(torch.stack(list(terms.values())).sum(), self.optimizers)
        core_state = self.model.fusion and self.optimizers[-1].state.get(self.model.fusion.core)
        if core_state:  # slices are chosen by these norms, so the leader chooses for all
            self.world.follow_leader(core_state["norms"])
        self.pending = {name: term.detach() + self.pending.get(name, 0) for name, term in terms.items()}
        self.steps += 1

    def _record(self) -> dict:
        count = self.steps - (self.history[-1]["step"] if self.history else 0)
        losses, self.pending = {name: self.pending[name].item() / count for name in sorted(self.pending)}, {}
        if broken := [name for name, loss in losses.items() if not math.isfinite(loss)]:
            raise TrainingError(f"the {broken[0]} loss is not finite by step {self.steps}; the last checkpoint is kept")
        sparsity = list(self.model.fusion.live.sparsity) if self.model.fusion else []
        epoch = self.steps / self.batches.per_epoch
        self.history.append({"step": self.steps, "epoch": epoch, "losses": losses, "sparsity": sparsity})
        return self.history[-1]
