"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from reid_sparse.errors import Stopped, TrainingError
from reid_sparse.training.engine.monitoring import LogPoint, progress_bar, show_last_point
from reid_sparse.training.engine.optimizers import WarmupCosineSchedule
from reid_sparse.training.engine.stopping import stop_requests
from reid_sparse.training.tasks.base import Batch, Task
from reid_sparse.tucker import CoreAdam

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
        self._rates = WarmupCosineSchedule(self.optimizers, self.total_steps, recipe.warmup, recipe.cosine)
        self._compute_terms: nn.Module = task
        if task.world.size > 1:
            self._compute_terms = DistributedDataParallel(task, static_graph=True)
        self.steps = 0  # finished ones
        self.history: list[LogPoint] = []
        self.loss_sums: dict[str, Tensor] = {}  # each term's sum since the last point of the history

    def fit(
        self,
        save: Callable[[], None] = lambda: None,
        log_point: Callable[[LogPoint], None] = lambda _: None,
        after_epoch: Callable[[], None] = lambda: None,
    ) -> None:
        """Trains to the last step, and calls `log_point` with each new point of the history.

        It calls `save` every two minutes, after the last step, and before it gives way to a signal. For a task that
        cannot resume within an epoch, it does so after each epoch instead.
        """
        world = self.task.world
        self.task.train()
        saved_at = time.monotonic()
        with (
            progress_bar(self.total_steps, self.steps, shown=world.is_main) as progress,
            stop_requests() as requested_signal,
            torch.random.fork_rng([self.device] if self.device.type == "cuda" else []),  # each step seeds its own
        ):
            for batch in self.remaining_batches():
                self.step(batch)
                ends_epoch = self.steps % self.task.steps_per_epoch == 0
                if ends_epoch:
                    self._broadcast_buffers()
                if ends_epoch or self.steps % math.ceil(self.total_steps / _LOG_POINTS) == 0:
                    log_point(self._record(ends_epoch))
                    show_last_point(progress, self.history, self.task.recipe.epochs)
                progress.update()
                signal, is_overdue = world.all_max([requested_signal(), time.monotonic() - saved_at > _SAVE_SECONDS])
                should_save = ends_epoch
                if self.task.resumes_within_an_epoch:
                    should_save = bool(signal or is_overdue) or self.steps == self.total_steps
                if should_save:
                    save()
                    saved_at = time.monotonic()
                if ends_epoch:
                    after_epoch()
                if signal:
                    raise Stopped(signal)
        self.task.eval().zero_grad()

    def remaining_batches(self) -> Iterator[Batch]:
        """Yields batches on the device. Within an epoch, a thread fetches each while the one before is trained on."""
        first_epoch, first_batch = divmod(self.steps, self.task.steps_per_epoch)
        with ThreadPoolExecutor(1) as thread:
            for epoch in range(first_epoch, self.task.recipe.epochs):
                first = first_batch if epoch == first_epoch else 0
                if first == 0:
                    self.task.start_epoch(epoch)
                batches = map(self._pinned, self.task.batches(epoch, first))
                next_batch = thread.submit(next, batches, None)
                while (batch := next_batch.result()) is not None:
                    next_batch = thread.submit(next, batches, None)
                    yield {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}

    def step(self, batch: Batch) -> None:
        """Trains on one batch. Nothing here waits for the device, but for the check of float16 gradients."""
        self._seed_this_step()
        self._rates.set(self.steps)
        self.task.zero_grad()
        terms = self._compute_terms(**batch)
        loss = torch.stack(list(terms.values())).sum()
        self.task.precision.backward_and_step(loss, self.optimizers, clip=self.task.recipe.clip_gradients)
        for optimizer in self.optimizers:
            if isinstance(optimizer, CoreAdam):
                for state in optimizer.state.values():  # all must choose the same slices, by these norms
                    self.task.world.broadcast(state["norms"])
        self.task.after_step()
        self.loss_sums = {name: term.detach() + self.loss_sums.get(name, 0) for name, term in terms.items()}
        self.steps += 1

    def _broadcast_buffers(self) -> None:
        """Gives every process the main process's running means and variances, so that all embed with the same model.

        DDP does so before each step, but a batch norm that is not synchronised moves them apart again in the step.
        """
        for buffer in self.task.model.buffers():
            if buffer.is_floating_point():
                self.task.world.broadcast(buffer)

    def _seed_this_step(self) -> None:
        """Seeds torch from the step's number, so that dropout does not depend on where a run was resumed."""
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

    def _record(self, ends_epoch: bool) -> LogPoint:
        """Adds a point to the history, and returns it."""
        steps_since = self.steps - (self.history[-1]["step"] if self.history else 0)
        losses = {name: self.loss_sums[name].item() / steps_since for name in sorted(self.loss_sums)}
        self.loss_sums = {}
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
