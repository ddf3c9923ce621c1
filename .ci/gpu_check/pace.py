"""Times a few steps of the run that `reid-sparse train` would make of these flags. That also fills Inductor's cache."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from reid_sparse.cli import options, recipe_options, train
from reid_sparse.cli.data_options import DataSource
from reid_sparse.data.image_store import ImageStore
from reid_sparse.devices import pick_device
from reid_sparse.files import write_json
from reid_sparse.processes import World
from reid_sparse.training.engine.compiling import should_compile
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.training.start import start_model
from reid_sparse.training.tasks.base import Batch
from reid_sparse.training.tasks.identities import IdentityTask, TrainingSet

_TIMED_WINDOWS = 4  # the first holds the compiling, and others may be slowed by what runs beside them


def _make_trainer(args: argparse.Namespace, device: torch.device) -> Trainer:
    dataset = DataSource.of(args).open()
    recipe = recipe_options.make_recipe(args, generated=False, on_gpu=device.type == "cuda")
    recipe, model = start_model(recipe, dataset)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = ImageStore([sample.path for sample in dataset.train], recipe.architecture.image_size)
    task = IdentityTask(model, recipe, World(), TrainingSet.of(dataset, images))
    return Trainer(task.train())


def _seconds_per_step(trainer: Trainer, batches: Iterator[Batch], steps: int) -> float:
    started = time.perf_counter()
    for _ in range(steps):
        trainer.step(next(batches))
    if trainer.device.type == "cuda":
        torch.cuda.synchronize(trainer.device)
    return (time.perf_counter() - started) / steps


def _fewest_compiled_epochs(trainer: Trainer) -> int:
    """Returns the length of the shortest run that would be compiled, or 0 if this one is not."""
    task = trainer.task
    batch_size = task.recipe.batch_identities * task.recipe.batch_images
    for epochs in range(1, task.recipe.epochs + 1):
        recipe = replace(task.recipe, epochs=epochs)
        if should_compile(recipe, task.steps_per_epoch, batch_size, trainer.device, task.world):
            return epochs
    return 0


def main() -> None:
    parser = options.Parser(description=__doc__)
    train.add_arguments(parser)
    parser.add_argument("--steps", type=options.positive, required=True, help="in each timed window")
    parser.add_argument("--json", type=Path, required=True, metavar="FILE")
    args = parser.parse_args()
    options.log_to_console()
    torch.backends.cudnn.benchmark = True  # as in `train`
    trainer = _make_trainer(args, pick_device(args.device))
    batches = trainer.remaining_batches()
    windows = [_seconds_per_step(trainer, batches, args.steps) for _ in range(_TIMED_WINDOWS)]
    pace = {
        "seconds_per_step": windows,
        "seconds_per_epoch": min(windows) * trainer.task.steps_per_epoch,
        "fewest_compiled_epochs": _fewest_compiled_epochs(trainer),
    }
    print(pace)
    write_json(args.json, pace)


if __name__ == "__main__":
    main()
