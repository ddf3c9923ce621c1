"""The problems that the op is timed on. A problem that is in several tables is timed once."""

from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any

import torch

from benchmarks.op import rivals
from benchmarks.op.comparison import DEFAULT_RANKS, Comparison, Contenders, Setup

BATCH = 256
SPARSITY = 0.226
# Mean sparsity and speed-up, as the paper reports them on a GTX TITAN X.
PAPER = {"Market-1501": (0.1863, 3.4), "DukeMTMC-reID": (0.2254, 4.2), "PETA": (0.226, 3.9)}
SPARSITIES = (0, SPARSITY, 0.5, 0.75, 0.9)
BATCHES = (1, 2, 8, 16, 64, BATCH, 1024, 4096)
TRACKER_BATCHES = (1, 2, 8, 32)  # timed without gradients
OTHER_CORES = ((301, 251, 77), (128, 512, 64), (160, 160, 160), (509, 383, 97))
# A batch and a core: small ones, and modes of size 1 or 3.
CORNERS = (
    (1, (8, 8, 8)),
    (64, (8, 8, 8)),
    (BATCH, (32, 32, 32)),
    (4096, (16, 16, 16)),
    (BATCH, (1, 256, 64)),
    (BATCH, (256, 1, 64)),
    (BATCH, (256, 256, 1)),
    (BATCH, (3, 256, 64)),
    (BATCH, (256, 3, 64)),
    (BATCH, (256, 256, 3)),
    (BATCH, (512, 1, 512)),
)
_PAPER_DURATION_FACTOR = 8  # the paper's rows are timed this many times as long as the rest


@dataclass(frozen=True)
class Point:
    """One problem to time. Two whose sparsities leave the same numbers of live slices are equal."""

    label: str = field(compare=False)
    batch: int
    ranks: tuple[int, ...]
    sparsity: float = field(compare=False)
    timed: str = "forward + backward"
    live: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "live", rivals.live_counts(self.ranks, self.sparsity))


def shape(ranks: tuple[int, ...]) -> str:
    """Returns a core's shape as text, such as 256 x 256 x 64."""
    return " x ".join(map(str, ranks))


def sweeps(device: str) -> dict[str, list[Point]]:
    """Returns the points of each sweep, which is a series of problems that differ in one respect."""
    ranks = DEFAULT_RANKS[device]
    return {
        "paper": [Point(name, BATCH, ranks, sparsity) for name, (sparsity, _) in PAPER.items()],
        "sparsity": [Point(f"{share:.1%}", BATCH, ranks, share) for share in SPARSITIES],
        "batch": [Point(str(batch), batch, ranks, SPARSITY) for batch in BATCHES],
        "inference": [Point(str(batch), batch, ranks, SPARSITY, timed="inference") for batch in TRACKER_BATCHES],
        "rank": [Point(shape(core), BATCH, core, SPARSITY) for core in (ranks, *OTHER_CORES)],
        "corner": [Point(f"{shape(core)}, batch {batch}", batch, core, SPARSITY) for batch, core in CORNERS],
    }


@cache
def measure(setup: Setup, point: Point, graphs: bool = False) -> Comparison:
    """Times the op and its baselines at one point. With `graphs`, the calls are replays of CUDA graphs."""
    torch.manual_seed(0)
    live = rivals.random_slices(point.ranks, point.sparsity, setup.device)
    is_headline = point in sweeps(setup.device.type)["paper"]
    duration_factor = _PAPER_DURATION_FACTOR if is_headline else 1
    return Contenders(setup, point.batch, live).run(point.timed, graphs=graphs, duration_factor=duration_factor)


def row(sweep: str, setup: Setup, point: Point, comparison: Comparison) -> dict[str, Any]:
    """Returns a point's figures, for a JSON file."""
    return {"sweep": sweep, "precision": setup.precision} | asdict(point) | comparison.figures()
