"""Runs the Triton launcher against a stand-in driver, and prints as JSON what it compiles and launches.

It runs `CASES` for each architecture, and `run_on_shifted_core`. It also compiles each tile of benchmarks/op/tiles.py
on one of the lines that it is tried for; or with --all-candidates, on every one.

A script, because Triton cannot compile in a process that has switched its interpreter on.
"""

import gc
import json
import sys

import machine_code
import torch
import triton

from benchmarks.op import rivals, tiles
from benchmarks.op.stand_in_driver import StandInDriver
from reid_sparse.ops.backends.triton.launch import LAUNCHER
from reid_sparse.ops.backends.triton.update import update
from reid_sparse.ops.jobs import AdamStep, Backward, Contraction, Forward

ARCHITECTURES = (80, 90, 100)
# The dtype, torch's float32 precision, the core, and whether there are masks.
CASES = [
    (torch.bfloat16, "ieee", (512, 256, 64), True),
    (torch.bfloat16, "ieee", (256, 256, 256), False),
    (torch.float16, "ieee", (399, 1, 3), False),
    (torch.float32, "ieee", (399, 200, 50), True),
    (torch.float32, "ieee", (256, 256, 256), False),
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


def describe_kernel(kernel):
    lines = kernel.lines
    return {
        "name": kernel.name,
        "tensor_cores": machine_code.tensor_core_count(lines) > 0,
        "inner_loops": [
            {"instructions": len(loop), "on_tensor_cores": machine_code.tensor_core_count(loop)}
            for loop in machine_code.inner_loops(lines)
            if machine_code.tensor_core_count(loop)
        ],
        "hazards": machine_code.wgmma_hazards(lines),
    }


def describe_binaries(binaries, architecture):
    kernels = machine_code.disassemble([binary.cubin for binary in binaries], architecture)
    return {
        binary: describe_kernel(kernel) | {"spilled": machine_code.spilled_bytes(binary.cubin)}
        for binary, kernel in zip(binaries, kernels, strict=True)
    }


def run_case(architecture, dtype, precision, ranks, has_masks):
    driver = StandInDriver.install(architecture)
    torch.backends.cuda.matmul.fp32_precision = precision
    masks = [torch.ones(rank, dtype=torch.bool) for rank in ranks] if has_masks else []
    run_products(64, dtype, ranks, masks)
    launches = list(map(describe_launch, driver.launches))
    compiled = len(driver.binaries)
    # Operands that are read in place are compiled for their alignment, and a short exact sum has its own kernel.
    is_exact = (dtype, precision) == (torch.float32, "ieee")
    for batch in (17, 256) if is_exact else (1, 17, 256):
        run_products(batch, dtype, ranks, masks, shift=1 if has_masks else 0)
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
        "has_masks": has_masks,
        "launches": launches,
        "compiled_later": compiled_later,
        "binaries": driver.binaries,
    }


def run_cases(architecture):
    cases = [run_case(architecture, *case) for case in CASES]
    descriptions = describe_binaries([binary for case in cases for binary in case["binaries"]], architecture)
    return [case | {"binaries": [descriptions[binary] for binary in case["binaries"]]} for case in cases]


def compile_candidates(architecture, on_every_line):
    """Yields the key, the tile and the binary of each candidate."""
    driver = StandInDriver.install(architecture)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    seen = set()
    for key, tile in tiles.round_robin():
        result, bits, storage = key
        is_hardest = result != "forward" and storage == "in place"  # it takes the most registers and shared memory
        if not on_every_line and (not is_hardest or (bits, tile) in seen):
            continue
        seen.add((bits, tile))
        shape = tiles.SHAPES[storage]
        dtype = torch.bfloat16 if bits == 16 else torch.float32
        u, dz, v = (torch.empty(64, rank, dtype=dtype) for rank in shape.ranks)
        masks = [torch.ones(rank, dtype=torch.bool) for rank in shape.ranks] if shape.dead else []
        driver.launches.clear()
        tiles.planned_call(key, tile, rivals.Operands(u, torch.empty(shape.ranks), v, dz), masks)()
        kernel = "core_grad_kernel" if result == "core grad" else "slabs_kernel"
        (binary,) = (launch.binary for launch in driver.launches if launch.binary.name == kernel)
        yield key, tile, binary


def describe_candidates(architecture, on_every_line):
    candidates = list(compile_candidates(architecture, on_every_line))
    kernels = machine_code.disassemble([binary.cubin for _, _, binary in candidates], architecture)
    descriptions = []
    for (key, tile, _), kernel in zip(candidates, kernels, strict=True):
        hazards_without_waits = machine_code.wgmma_hazards([line for line in kernel.lines if "DEPBAR" not in line])
        facts = {"key": key, "tile": str(tile), "hazards_without_waits": len(hazards_without_waits)}
        descriptions.append(facts | describe_kernel(kernel))
    return descriptions


def run_on_shifted_core(architecture):
    """Runs one plan on an aligned core and on a shifted one, twice. Returns which binary each call launched."""
    driver = StandInDriver.install(architecture)
    u = torch.empty(64, 16, dtype=torch.bfloat16)
    operands = [(u, shifted((16, 16, 16), torch.bfloat16, shift), u) for shift in (0, 1)]
    plan = Forward().plan(LAUNCHER, operands[0], [])
    for tensors in operands * 2:
        plan(tensors, [])
    return [driver.binaries.index(launch.binary) for launch in driver.launches]


def main():
    gc.freeze()  # or each collection would walk all of torch
    triton.knobs.compilation.disable_line_info = True
    triton.knobs.compilation.store_binary_only = True
    report = {
        "cases": {architecture: run_cases(architecture) for architecture in ARCHITECTURES},
        "candidates": describe_candidates(90, on_every_line="--all-candidates" in sys.argv),
        "alignment": run_on_shifted_core(90),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
