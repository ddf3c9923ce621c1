"""Table VI from trained models, and accuracy against sparsity."""

import statistics
from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor

from reid_sparse.ops import LiveSlices, core_product
from reid_sparse.report.section import Section
from reid_sparse.studies.lab import SCORE_COLUMNS, Lab, Trial, score_cells

LEVELS = (0, 0.22, 0.5, 0.75, 0.9)
SECONDS = 0.1  # of one timing

_BATCH, _ROUNDS = 256, 3
_BASELINES = ("plain dense", "plain pruned", "ours dense")


def _timer(core: Tensor, live: LiveSlices | None, backend: str) -> Callable[[], float]:
    from torch.utils.benchmark import Timer

    u, dz, v = (torch.randn(_BATCH, rank, device=core.device) for rank in core.shape)
    inputs = [tensor.detach().requires_grad_() for tensor in (u, core, v)]

    def both_ways() -> None:
        torch.autograd.grad(core_product(inputs[0], inputs[1], inputs[2], live, backend), inputs, dz)

    timer = Timer("both_ways()", globals={"both_ways": both_ways}, num_threads=torch.get_num_threads())
    return lambda: timer.blocked_autorange(min_run_time=SECONDS).median


def _speedups(lab: Lab, trial: Trial) -> dict[str, float]:
    fusion = trial.model().to(lab.device).fusion
    assert fusion is not None
    core, live = fusion.core.detach(), fusion.live
    cases = (
        (core, None, "reference"),
        (live.select(core), None, "reference"),
        (core, None, "auto"),
        (core, live, "auto"),
    )
    timers = [_timer(*case) for case in cases]
    rounds = [[timer() for timer in timers] for _ in range(_ROUNDS)]
    *others, ours = map(statistics.median, zip(*rounds, strict=True))
    return {name: seconds / ours for name, seconds in zip(_BASELINES, others, strict=True)}


def study(lab: Lab) -> Section:
    levels = {level: lab.trials({"sparsity": level}) for level in LEVELS}
    rows, results = [["dead in each mode", *SCORE_COLUMNS, *(f"vs {name}" for name in _BASELINES)]], []
    for level, trials in levels.items():
        gains, dead = _speedups(lab, trials[0]), " / ".join(f"{share:.0%}" for share in trials[0].metrics["sparsity"])
        rows.append([dead, *score_cells(trials), *(f"{gain:.1f}x" for gain in gains.values())])
        results.append({"target": level, "speedup": gains, "runs": [trial.figures() for trial in trials]})
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for key, label in (("mAP", "two-part"), ("flat_mAP", "flat")):
        means = [100 * statistics.mean(trial.figures()[key] for trial in trials) for trials in levels.values()]
        axes.plot([100 * level for level in levels], means, "o-", label=label)
    axes.set(xlabel="dead slices in each mode, %", ylabel="mAP, %")
    axes.legend()
    axes.grid(alpha=0.3)
    return Section(
        "Sparsity (Table VI)",
        "SSL learns mean sparsities of 18.63%, 22.54% and 22.6%, with speed-ups of 3.4x, 4.2x and 3.9x.",
        f"Sparsities are steered. Speed-ups are of the core product alone, forward and backward, at batch {_BATCH} "
        f"in float32 on {lab.device}, with the first seed's masks. 'Plain' is one form in stock PyTorch; "
        "benchmarks/speedup.py --model races them all. Skipping alone gives the last column.",
        {"levels": results},
        [rows],
        figure,
    )
