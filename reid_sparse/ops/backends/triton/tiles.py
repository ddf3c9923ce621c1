"""The tile sizes of the core product's kernels. benchmarks/op/tiles.py times others, and prints lines for `TILES`."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class SlabTile:
    """A program of `slabs_kernel` multiplies [samples, depth] by [depth, slabs x j] at each step.

    All but `stages` are powers of two, and the three sides of that product are at least 16.
    """

    samples: int
    slabs: int
    j: int
    depth: int
    warps: int
    stages: int


@dataclass(frozen=True)
class CoreGradTile:
    """A program of `core_grad_kernel` multiplies [k x j, samples] by [samples, i] at each step, under those rules."""

    i: int
    k: int
    j: int
    samples: int
    warps: int
    stages: int


Tile = SlabTile | CoreGradTile
# What is computed; the bits of the numbers that the tensor cores take; and whether masks make us pack the operands.
TileKey = tuple[str, int, str]
TileTable = Mapping[TileKey, Tile]

# None of these has been timed. Each fits in 99 KB of shared memory, which is the least that a supported GPU has.
# Packed tiles are narrow, to skip dead slices finely and to fill the GPU at small batches. The others are larger, so
# that the core crosses the L2 cache fewer times. Exact float32 needs two accumulators, and sums `depth` or `samples`
# terms inside the tensor cores, so its error grows with those.
TILES: TileTable = {
    ("forward", 16, "packed"): SlabTile(samples=64, slabs=8, j=8, depth=64, warps=4, stages=3),
    ("forward", 16, "in place"): SlabTile(samples=128, slabs=8, j=16, depth=32, warps=8, stages=3),
    ("forward", 32, "packed"): SlabTile(samples=64, slabs=8, j=8, depth=16, warps=4, stages=3),
    ("forward", 32, "in place"): SlabTile(samples=128, slabs=4, j=16, depth=16, warps=8, stages=3),
    ("input grads", 16, "packed"): SlabTile(samples=128, slabs=8, j=8, depth=64, warps=8, stages=3),
    ("input grads", 16, "in place"): SlabTile(samples=128, slabs=16, j=8, depth=32, warps=8, stages=3),
    ("input grads", 32, "packed"): SlabTile(samples=64, slabs=8, j=8, depth=16, warps=4, stages=3),
    ("input grads", 32, "in place"): SlabTile(samples=128, slabs=8, j=8, depth=16, warps=8, stages=3),
    ("core grad", 16, "packed"): CoreGradTile(i=128, k=2, j=64, samples=64, warps=8, stages=3),
    ("core grad", 16, "in place"): CoreGradTile(i=128, k=2, j=64, samples=32, warps=8, stages=3),
    ("core grad", 32, "packed"): CoreGradTile(i=64, k=2, j=64, samples=16, warps=8, stages=3),
    ("core grad", 32, "in place"): CoreGradTile(i=64, k=2, j=64, samples=16, warps=8, stages=3),
}

# For operands in place that cannot be loaded in vectors. Each entry then has its own address, which takes registers.
SCALAR_LOAD_TILE = SlabTile(samples=128, slabs=8, j=4, depth=16, warps=8, stages=3)
