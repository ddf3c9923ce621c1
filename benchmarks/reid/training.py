"""Times training on generated images beside a plain PyTorch loop, and measures the fusion's share of a step.

python -m benchmarks.reid.training
"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import Call, describe, interleave
from benchmarks.op import rivals
from benchmarks.reid.plain_loop import PlainLoop
from reid_sparse.allocator import keep_freed_memory
from reid_sparse.cli.options import positive
from reid_sparse.data.demo import generate_demo
from reid_sparse.data.image_store import ImageStore
from reid_sparse.processes import World
from reid_sparse.training import RECIPES, override
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.training.start import start_model
from reid_sparse.training.tasks.identities import IdentityTask, TrainingSet

PEOPLE = 260  # more than any recipe's r2
DEAD_SHARE = 0.22  # of each mode, as in the recipes
SETTINGS = {"epochs": 1000, "optimizer": "adam"}  # the plain loop has Adam


class OurLoop:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._batches = trainer.remaining_batches()
        self.wait_seconds: list[float] = []
        trainer.task.train()

    def step(self) -> None:
        before = time.perf_counter()
        batch = next(self._batches)
        self.wait_seconds.append(time.perf_counter() - before)
        self._trainer.step(batch)


def fusion_calls(task: IdentityTask, batch: int) -> dict[str, Call]:
    """Returns calls of the core product as in a step: ours with dead slices, and stock's forms on the whole core."""
    ranks = task.model.fusion.describe()["ranks"]
    operands = rivals.Operands.random(batch, ranks, task.model.device, task.precision.dtype)
    live = rivals.random_slices(ranks, DEAD_SHARE, task.model.device)
    contenders = rivals.stock(operands, with_compile=False) | {"ours": rivals.ours(operands, live, "auto")}
    return {name: contender.forward_backward for name, contender in contenders.items()}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--recipe", choices=RECIPES, help="default: `default` on a GPU and `small` without")
    parser.add_argument("--steps", type=positive, help="in each of 5 turns (default: 40 on a GPU and 4 without)")
    args = parser.parse_args()
    device = args.device
    on_gpu = device.type == "cuda"
    torch.backends.cudnn.benchmark = True
    steps = args.steps or (40 if on_gpu else 4)
    name = args.recipe or ("default" if on_gpu else "small")
    untrained = replace(RECIPES[name], weights="none")  # `override` would also unfreeze its stages

    def turn(step: Call) -> Call:
        return lambda: [step() for _ in range(steps)]

    with tempfile.TemporaryDirectory() as folder:
        dataset = generate_demo(Path(folder), PEOPLE, 0)
        recipe, model = start_model(override(untrained, SETTINGS), dataset)
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        loops = {
            "plain": PlainLoop(model, dataset, recipe, tuned=False),
            "plain, autocast and channels-last": PlainLoop(model, dataset, recipe, tuned=True),
        }
        images = ImageStore([sample.path for sample in dataset.train], recipe.architecture.image_size)
        task = IdentityTask(model, recipe, World(), TrainingSet.of(dataset, images))
        ours = OurLoop(Trainer(task))
        turns = {title: turn(loop.step) for title, loop in loops.items()} | {"ours": turn(ours.step)}
        step_ms = {title: timing.median / steps for title, timing in interleave(turns, device, seconds=0).items()}
        del loops, turns
    batch = recipe.batch_identities * recipe.batch_images
    keep_freed_memory()  # only now, so that the loops are timed as users run them
    fusion_times = interleave(fusion_calls(task, batch), device, seconds=0, rounds=20)
    fusion = {form: timing.median for form, timing in fusion_times.items()}
    shares = {"ours": fusion.pop("ours") / step_ms["ours"], "stock": min(fusion.values()) / step_ms["ours"]}
    waiting = 1e3 * statistics.mean(ours.wait_seconds[steps:]) / step_ms["ours"]

    precision = str(task.precision.dtype).removeprefix("torch.")
    rows = ([title, f"{batch / ms * 1e3:.1f}", f"{ms / step_ms['ours']:.2f}x"] for title, ms in step_ms.items())
    print_table(f"{describe(device)}; recipe {name}; {precision}", [["loop", "images/s", "ours is"], *rows])
    print(f"\nOur step takes {step_ms['ours']:.0f} ms, and waits for data for {waiting:.1%} of it.")
    print(
        f"The core product is {shares['ours']:.1%} of it; stock PyTorch's would take as long as {shares['stock']:.1%}."
    )
    write_json(
        args, recipe=name, precision=precision, batch=batch, step_ms=step_ms, waiting_share=waiting, fusion_share=shares
    )


if __name__ == "__main__":
    main()
