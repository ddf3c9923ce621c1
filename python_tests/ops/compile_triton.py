"""Compiles the Triton kernels for GPUs that need not be here, and prints a JSON line about each.

A script, because Triton cannot compile in a process that has switched its interpreter on.
"""

import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from reid_sparse.ops import triton_kernels as kernels
from reid_sparse.ops.triton_launch import contraction_tiles, tiles, update_tiles

PRODUCTS = (kernels.forward_kernel, kernels.input_grads_kernel, kernels.core_grad_kernel, kernels.contraction_kernel)
HELPERS = (
    kernels.table_kernel,
    kernels.order_kernel,
    kernels.pack_kernel,
    kernels.reduce_kernel,
    kernels.update_kernel,
)
TYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
UNIT_STRIDES = ("u_i", "v_j", "core_j", "dz_k")


def argument_type(name, dtype):
    if not name.endswith("_ptr"):
        return "fp32" if name in ("rest1", "rest2", "step_size", "root_scale", "eps") else "i32"
    if name.startswith("mask"):
        return "*u8"
    if name.endswith("table_ptr"):
        return "*i32"
    return f"*{TYPES[dtype]}" if name.removesuffix("_ptr") in ("u", "v", "dz", "out", "a", "b", "c") else "*fp32"


def describe(kernel, architecture, dtype, aligned):
    """As launched for contiguous tensors, whose sizes are multiples of 16 or not."""
    own = {kernels.contraction_kernel: contraction_tiles(), kernels.update_kernel: update_tiles(64)}
    options = own.get(kernel) or tiles(256, (512, 256, 64) if aligned else (399, 200, 50), dtype)
    options |= {"BLOCK": 512} | dict.fromkeys(UNIT_STRIDES, 1)
    constants = {name: options[name] for name in kernel.arg_names if name in options}
    signature, attributes = {}, {}
    for n, name in enumerate(kernel.arg_names):
        signature[name] = "constexpr" if name in constants else argument_type(name, dtype)
        if signature[name].startswith("*") or (aligned and signature[name] == "i32"):
            attributes[(n,)] = [["tt.divisibility", 16]]
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, attributes),
        target=GPUTarget("cuda", architecture, 32),
        options={name: options[name] for name in ("num_warps", "num_stages")},
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    return {
        "kernel": kernel.__name__,
        "architecture": architecture,
        "dtype": TYPES[dtype],
        "aligned": aligned,
        "precision": options["PRECISION"] if kernel in PRODUCTS else None,
        "tensor_cores": "mma." in compiled.asm["ptx"],
        "shared": compiled.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
    }


if __name__ == "__main__":
    variants = [
        (PRODUCTS + HELPERS, torch.bfloat16, "ieee", True),
        (PRODUCTS, torch.float16, "ieee", False),
        (PRODUCTS, torch.float32, "ieee", False),
        (PRODUCTS, torch.float32, "tf32", True),
    ]
    for architecture in (80, 90):
        for group, dtype, precision, aligned in variants:
            torch.backends.cuda.matmul.fp32_precision = precision
            for kernel in group:
                print(json.dumps(describe(kernel, architecture, dtype, aligned)), flush=True)
