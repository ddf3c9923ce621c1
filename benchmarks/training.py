"""Images a second in training, beside a plain PyTorch loop; and the fusion's share of a step. On generated images."""

import tempfile
import time
from pathlib import Path

import rivals
import torch
from allocator import keep_freed_memory
from command_line import make_parser, print_table, write_json
from plain_loop import PlainLoop
from timing import Call, describe, interleave

from reid_sparse.cli.options import positive
from reid_sparse.data.demo import generate_demo
from reid_sparse.data.store import ImageStore
from reid_sparse.training import RECIPES, override
from reid_sparse.training.batches import TrainingSet
from reid_sparse.training.loop import Trainer
from reid_sparse.training.start import start_model
from reid_sparse.training.world import World

PEOPLE = 260  # more than any recipe's r2


class OurLoop:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._batches = trainer, trainer.batches.starting_at(0)
        self.waits: list[float] = []
        trainer.model.train()

    def step(self) -> None:
        before = time.perf_counter()
        batch = next(self._batches)
        self.waits.append(time.perf_counter() - before)
        self._trainer.step(batch)


def fusion_calls(trainer: Trainer, batch: int) -> dict[str, Call]:
    """The core product in the step's batch and dtype: ours at its sparsity, and stock's forms on the whole core."""
    fusion = trainer.model.fusion
    assert fusion is not None
    operands = rivals.Operands.random(batch, fusion.ranks, trainer.model.device, trainer.precision.dtype)
    live = rivals.random_slices(fusion.ranks, 0.22, trainer.model.device)
    contenders = rivals.stock(operands, with_compile=False) | {"ours": rivals.ours(operands, live, "auto")}
    return {name: contender.forward_backward for name, contender in contenders.items()}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--recipe", choices=RECIPES, help="default: `default` on a GPU and `cpu` without")
    parser.add_argument("--steps", type=positive, help="in each of 5 turns (default: 40 on a GPU and 4 without)")
    args = parser.parse_args()
    device, on_gpu = args.device, args.device.type == "cuda"
    torch.backends.cudnn.benchmark = True
    steps, name = args.steps or (40 if on_gpu else 4), args.recipe or ("default" if on_gpu else "cpu")

    def turn(step: Call) -> Call:
        return lambda: [step() for _ in range(steps)]

    with tempfile.TemporaryDirectory() as folder:
        dataset = generate_demo(Path(folder), PEOPLE, 0)
        recipe, model = start_model(override(RECIPES[name], {"weights": "none", "epochs": 1000}), dataset, "")
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        loops = {
            "plain": PlainLoop(model, dataset, recipe, False),
            "plain, autocast and channels-last": PlainLoop(model, dataset, recipe, True),
        }
        images = ImageStore([sample.path for sample in dataset.train], recipe.architecture.image_size)
        ours = OurLoop(trainer := Trainer(model, TrainingSet.of(dataset, images), recipe, World()))
        times = interleave({k: turn(loop.step) for k, loop in loops.items()} | {"ours": turn(ours.step)}, device, 0)
        del loops
    batch, step_ms = recipe.batch_identities * recipe.batch_images, {k: t.median / steps for k, t in times.items()}
    keep_freed_memory()  # only now, so that the loops are timed as users run them
    fusion = {k: t.median for k, t in interleave(fusion_calls(trainer, batch), device, seconds=0, rounds=20).items()}
    shares = {"ours": fusion.pop("ours") / step_ms["ours"], "stock": min(fusion.values()) / step_ms["ours"]}
    waiting = 1e3 * sum(ours.waits[steps:]) / len(ours.waits[steps:]) / step_ms["ours"]

    precision = str(trainer.precision.dtype).removeprefix("torch.")
    rows = ([k, f"{batch / ms * 1e3:.1f}", f"{ms / step_ms['ours']:.2f}x"] for k, ms in step_ms.items())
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
