"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from reid_sparse.errors import Stopped, TrainingError
from reid_sparse.training.engine.optimizers import RateSchedule
from reid_sparse.training.engine.stopping import stop_requests
from reid_sparse.training.progress import progress_bar
from reid_sparse.training.tasks.base import Batch, Task
from reid_sparse.tucker import CoreAdam

Point = dict[str, Any]  # of the history: `step`, `epoch`, `losses`, `sparsity`, and what the task adds

_LOG_POINTS = 200  # in a run's history, about; the device is waited for only at these
_SAVE_SECONDS = 120  # between checkpoints, and so the most work that a kill can lose


class Trainer:
    """Takes a task through the epochs of its recipe."""

    def __init__(self, task: Task) -> None:
        recipe = task.recipe
        self.task = task
        self.device = task.model.device
        self.total_steps = recipe.epochs * task.steps_per_epoch
        self.optimizers = task.make_optimizers(self.total_steps)
        self._rates = RateSchedule(self.optimizers, self.total_steps, recipe.warmup, recipe.cosine)
        self._compute_terms: nn.Module = task
        if task.world.size > 1:
            self._compute_terms = DistributedDataParallel(task, static_graph=True)
        self.steps = 0  # finished ones
        self.history: list[Point] = []
        self.pending: dict[str, Tensor] = {}  # each term's sum since the last point of the history

    def fit(
        self,
        save: Callable[[], None] = lambda: None,
        logged: Callable[[Point], None] = lambda _: None,
        after_epoch: Callable[[], None] = lambda: None,
    ) -> None:
        """Trains to the last step, and calls `logged` with each new point of the history.

        It calls `save` every two minutes, after the last step, and before it gives way to a signal.
        """
        world = self.task.world
        self.task.train()
        saved_at = time.monotonic()
        with (
            progress_bar(self.total_steps, self.steps, shown=world.leads) as progress,
            stop_requests() as requested_signal,
            torch.random.fork_rng([self.device] if self.device.type == "cuda" else []),  # each step seeds its own
        ):
            for batch in self.remaining_batches():
                self.step(batch)
                ends_epoch = self.steps % self.task.steps_per_epoch == 0
                if ends_epoch:
                    self._take_leaders_statistics()
                if ends_epoch or self.steps % math.ceil(self.total_steps / _LOG_POINTS) == 0:
                    logged(self._record(ends_epoch))
                    self._show_last_point(progress)
                progress.update()
                signal, is_overdue = world.all_max([requested_signal(), time.monotonic() - saved_at > _SAVE_SECONDS])
                if signal or is_overdue or self.steps == self.total_steps:
                    save()
                    saved_at = time.monotonic()
                if ends_epoch:
                    after_epoch()
                if signal:
                    raise Stopped(signal)
        self.task.eval().zero_grad()

    def remaining_batches(self) -> Iterator[Batch]:
        """Yields them on the device. Within an epoch, a thread fetches each while the one before is trained on."""
        first_epoch, first_batch = divmod(self.steps, self.task.steps_per_epoch)
        with ThreadPoolExecutor(1) as thread:
            for epoch in range(first_epoch, self.task.recipe.epochs):
                first = first_batch if epoch == first_epoch else 0
                if first == 0:
                    self.task.start_epoch(epoch)
                batches = map(self._pinned, self.task.batches(epoch, first))
                coming = thread.submit(next, batches, None)
                while (batch := coming.result()) is not None:
                    coming = thread.submit(next, batches, None)
                    yield {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}

    def step(self, batch: Batch) -> None:
        """Trains on one batch. Nothing here waits for the device, but for the check of float16 gradients."""
        self._seed_this_step()
        self._rates.set(self.steps)
        self.task.zero_grad()
        terms = self._compute_terms(**batch)
        loss = torch.stack(list(terms.values())).sum()
        self.task.precision.descend(loss, self.optimizers, clip=self.task.recipe.clip_gradients)
        for optimizer in self.optimizers:
            if isinstance(optimizer, CoreAdam):
                for state in optimizer.state.values():  # slices are chosen by their norms, so the leader's count
                    self.task.world.follow_leader(state["norms"])
        self.task.after_step()
        self.pending = {name: term.detach() + self.pending.get(name, 0) for name, term in terms.items()}
        self.steps += 1

    def _take_leaders_statistics(self) -> None:
        """Gives every process the leader's running means and variances, so that all embed with the same model.

        DDP does so before each step, but a batch norm that is not synchronised moves them apart again in the step.
        """
        for buffer in self.task.model.buffers():
            if buffer.is_floating_point():
                self.task.world.follow_leader(buffer)

    def _seed_this_step(self) -> None:
        """Dropout then does not depend on where a run was resumed."""
        seed = int(
            np.random.SeedSequence([self.task.recipe.seed, self.steps, self.task.world.rank]).generate_state(1)[0]
        )
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def _pinned(self, batch: Batch) -> Batch:
        if self.device.type != "cuda":
            return batch
        with torch.cuda.device(self.device):
            return {name: tensor.pin_memory() for name, tensor in batch.items()}

    def _record(self, ends_epoch: bool) -> Point:
        """Adds a point to the history, and returns it."""
        steps_since = self.steps - (self.history[-1]["step"] if self.history else 0)
        losses = {name: self.pending[name].item() / steps_since for name in sorted(self.pending)}
        self.pending = {}
        if broken := [name for name, loss in losses.items() if not math.isfinite(loss)]:
            raise TrainingError(f"the {broken[0]} loss is not finite by step {self.steps}")
        point = {
            "step": self.steps,
            "epoch": self.steps / self.task.steps_per_epoch,
            "losses": losses,
            "sparsity": self.task.model.fusion.describe()["sparsity"],
        }
        if ends_epoch:
            point |= self.task.end_epoch(self.steps // self.task.steps_per_epoch - 1)
        self.history.append(point)
        return point

    def _show_last_point(self, progress: tqdm) -> None:
        point = self.history[-1]
        facts = [f"loss {sum(point['losses'].values()):.2f}"]
        if point["sparsity"]:
            facts.append("dead " + "/".join(f"{share:.0%}" for share in point["sparsity"]))
        if scores := [earlier["validation"] for earlier in self.history if "validation" in earlier]:
            facts.append(f"validation mAP {scores[-1]['mAP']:.1%}")
        progress.set_description(f"epoch {math.ceil(point['epoch'])}/{self.task.recipe.epochs}", refresh=False)
        progress.set_postfix_str(", ".join(facts), refresh=False)
