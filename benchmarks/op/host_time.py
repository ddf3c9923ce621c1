"""The host's time for the GPU backends with their launches stubbed, against stock PyTorch's. It needs no GPU.

A GPU that is fed too slowly waits, so this bounds the speed of eager calls. All tensors are tiny and on the CPU, where
stock's kernels take next to no time; stock then has no launches to pay for either.
"""

import argparse
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.harness.command_line import output_file, print_table, program_name, write_json
from benchmarks.harness.timing import Timing, describe, interleave
from benchmarks.op import rivals
from benchmarks.op.stand_in_driver import StandInDriver
from reid_sparse import core_product
from reid_sparse.ops import gpu
from reid_sparse.ops.backends import cuda, native, registry

CPU = torch.device("cpu")
BATCH = 2
RANKS = (4, 4, 4)
SPARSITY = 0.226
GPU_BACKENDS = ("cuda", "triton")


class _StubbedCuda(cuda.CudaLauncher):
    """Its calls cross into C++, and return from there before they compute."""

    def kernels(self) -> Any:
        return self

    def product(self, *arguments: Any) -> int:
        *problem, (address, _) = arguments
        native.module().cpu["baseline"].product(*problem, (address, 0))
        return 1  # byte of workspace

    def target(self, device: torch.device) -> native.LaunchTarget:
        return 132, 0, gpu.tf32_allowed()

    def stream(self, device: torch.device) -> int:
        return 0


def measure(seconds: float) -> dict[str, Timing]:
    """Times forward + backward, under autocast with a float32 core."""
    operands = rivals.Operands.random(BATCH, RANKS, CPU, torch.bfloat16)
    live = rivals.random_slices(RANKS, SPARSITY, CPU)
    forms = {name: form for name, form in rivals.stock_forms(CPU, with_compile=False).items() if "oneDNN" not in name}
    for backend in GPU_BACKENDS:
        forms[backend] = rivals.Form(partial(core_product, live=live, backend=backend))
    calls = {name: rivals.Contender(form, operands).forward_backward for name, form in forms.items()}
    StandInDriver.install(architecture=90, records=False)
    with (
        patch.object(registry, "obstacle", lambda *_: None),
        patch.object(cuda, "LAUNCHER", _StubbedCuda()),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),  # a GPU has none of its overhead
    ):
        return interleave(calls, CPU, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog=program_name(), description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time for (default: %(default)s)")
    parser.add_argument("--json", type=output_file, metavar="FILE", help="write every figure here")
    parser.set_defaults(device=CPU)
    args = parser.parse_args()
    times = measure(args.seconds)
    stock = min(timing.median for name, timing in times.items() if name not in GPU_BACKENDS)
    rows: list[dict] = [
        {"name": name, "microseconds": 1e3 * timing.median, "of_stock": timing.median / stock}
        for name, timing in times.items()
    ]
    table = [[row["name"], f"{row['microseconds']:.0f}", f"{row['of_stock']:.2f}x"] for row in rows]
    print_table(describe(CPU), [["forward + backward", "microseconds", "of the fastest stock form"], *table])
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
