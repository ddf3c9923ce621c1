"""Runs the Triton launcher against a stand-in driver for one architecture, and prints a JSON line about each case.

A script, because Triton cannot compile in a process that has switched its interpreter on.
"""

import json
import sys
import tempfile
from pathlib import Path

import machine_code
import torch
from stand_in_driver import StandInDriver

from reid_sparse.ops.backends.triton.launch import LAUNCHER
from reid_sparse.ops.backends.triton.update import update
from reid_sparse.ops.jobs import AdamStep, Backward, Contraction, Forward

# The dtype, torch's float32 precision, the core, and whether there are masks.
CASES = [
    (torch.bfloat16, "ieee", (512, 256, 64), True),
    (torch.float16, "ieee", (399, 1, 3), False),
    (torch.float32, "ieee", (399, 200, 50), True),
    (torch.float32, "tf32", (512, 256, 64), False),
]


def shifted(shape, dtype, shift):
    """A tensor that starts `shift` elements into its memory."""
    return torch.empty(torch.Size(shape).numel() + shift, dtype=dtype)[shift:].view(shape)


def run_products(batch, dtype, ranks, masks, shift=0):
    """Runs each plan twice: the second launch does not go through Triton's dispatch."""
    u, dz, v = (shifted((batch, rank), dtype, shift) for rank in ranks)
    core = shifted(ranks, torch.float32, shift)
    for job, operands in ((Forward(), (u, core, v)), (Backward(for_inputs=True, for_core=True), (u, core, v, dz))):
        plan = job.plan(LAUNCHER, operands, masks)
        for _ in range(2):
            plan(operands, masks)


def describe_launch(launch):
    """Addresses differ from call to call, so they are left out."""
    is_address = [
        isinstance(value, torch.Tensor) or (isinstance(value, int) and value > 2**32) for value in launch.arguments
    ]
    arguments = ["address" if hidden else value for value, hidden in zip(launch.arguments, is_address, strict=True)]
    return [launch.binary.name, launch.grid, arguments]


def describe_binary(binary):
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        cubin.write_bytes(binary.cubin)
        (lines,) = machine_code.kernels(cubin).values()
        return {
            "name": binary.name,
            "tensor_cores": machine_code.tensor_core_count(lines) > 0,
            "inner_loops": [
                {"instructions": len(loop), "on_tensor_cores": machine_code.tensor_core_count(loop)}
                for loop in machine_code.inner_loops(lines)
                if machine_code.tensor_core_count(loop)
            ],
            "spilled": machine_code.spilled_bytes(cubin),
        }


def run_case(architecture, dtype, precision, ranks, has_masks):
    driver = StandInDriver.install(architecture)
    torch.backends.cuda.matmul.fp32_precision = precision
    masks = [torch.ones(rank, dtype=torch.bool) for rank in ranks] if has_masks else []
    run_products(64, dtype, ranks, masks)
    launches = list(map(describe_launch, driver.launches))
    compiled = len(driver.binaries)
    for batch in (1, 17, 256):
        run_products(batch, dtype, ranks, masks, shift=1)
    compiled_later = len(driver.binaries) - compiled
    operands = torch.empty(70, ranks[0], dtype=dtype), torch.empty(ranks, dtype=dtype)
    Contraction("di", "ikj", "dkj").plan(LAUNCHER, operands, masks)(operands, masks)
    if has_masks:
        update(
            torch.empty(4, *ranks).unbind(), masks, [torch.empty(rank) for rank in ranks], AdamStep(0.9, 0.9, 1, 1, 1)
        )
    return {
        "architecture": architecture,
        "dtype": str(dtype),
        "exact": (dtype, precision) == (torch.float32, "ieee"),
        "launches": launches,
        "compiled_later": compiled_later,
        "binaries": list(map(describe_binary, driver.binaries)),
    }


if __name__ == "__main__":
    for case in CASES:
        print(json.dumps(run_case(int(sys.argv[1]), *case)), flush=True)
