# mypy: allow-untyped-defs
"""How the kernels multiply two tiles on the tensor cores, in each PRECISION.

"half" takes float16 or bfloat16 as it is. "tf32" rounds float32 to TF32. "exact" gets float32's accuracy from three
TF32 products (Ootomo and Yokota, 2022), as csrc/cuda/split.h does:

    a b = a_high b_high + (a_low b_high + a_high b_low) / LOW_SCALE

That leaves out about one rounding error of each term, which shows only in a short sum, where plain float32 has few
roundings of its own. "exact short" adds it, with three more products.

Triton's own "tf32x3" does not scale the low parts, so those of tiny numbers underflow. Its high parts can round up to
infinity, and its interpreter ignores it.
"""

import torch
import triton
import triton.language as tl

from reid_sparse.ops.gpu import tf32_allowed

LOW_SCALE = tl.constexpr(2048.0)
MIN_ROUNDING_TO_INF = tl.constexpr(float.fromhex("0x1.ffep127"))
TF32_HALF_ULP = tl.constexpr(0x1000)
TF32_BITS = tl.constexpr(-0x2000)
_SHORT_SUM_TERMS = 16


def precision(dtype: torch.dtype, terms: int) -> str:
    """Returns the PRECISION for a sum of so many products of this dtype, by torch's TF32 switch."""
    if dtype != torch.float32:
        return "half"
    if tf32_allowed():
        return "tf32"
    return "exact short" if terms <= _SHORT_SUM_TERMS else "exact"


@triton.jit
def _round_to_tf32(tile):
    """Rounds to nearest, but never up to infinity. The tensor cores would cut the last digits off."""
    nudged = tile.to(tl.int32, bitcast=True) + TF32_HALF_ULP
    quiet = (tile + 0.0).to(tl.int32, bitcast=True)  # a signalling NaN could be cut down to infinity
    bits = tl.where(tl.abs(tile) < MIN_ROUNDING_TO_INF, nudged, quiet)
    return (bits & TF32_BITS).to(tl.float32, bitcast=True)


@triton.jit
def _split(tile):
    high = _round_to_tf32(tile)
    return high, (tile - high) * LOW_SCALE


@triton.jit
def _ignored_bits(tile):
    """Returns the part of a tile that the tensor cores do not read, times LOW_SCALE."""
    read = (tile.to(tl.int32, bitcast=True) & TF32_BITS).to(tl.float32, bitcast=True)
    return (tile - read) * LOW_SCALE


@triton.jit
def as_operand(tile, dtype: tl.constexpr, PRECISION: tl.constexpr):
    """Converts a tile to what `add_product` takes."""
    tile = tile.to(dtype)
    if PRECISION == "tf32":
        tile = _round_to_tf32(tile)
    return tile


@triton.jit
def _unscaled(correction):
    """Divides by LOW_SCALE. Where that is not finite it returns 0, and the high parts alone give the result."""
    return tl.where(tl.abs(correction) < float("inf"), correction * (1 / LOW_SCALE), 0.0)


@triton.jit
def _residual(a_high, a_low, b_high, b_low):
    """Returns what the three products leave out, times LOW_SCALE."""
    residual = tl.dot(a_low, b_low, input_precision="tf32")
    residual = tl.dot(_ignored_bits(a_low), b_high, residual, input_precision="tf32")
    residual = tl.dot(a_high, _ignored_bits(b_low), residual, input_precision="tf32")
    return _unscaled(residual)


@triton.jit
def add_product(total, carry, a, b, PRECISION: tl.constexpr):
    """Adds a b to `total`. Returns the new total and carry, which are float32 and start as zeros.

    In exact float32, `carry` is what the total has lost to rounding (Kahan's summation), times LOW_SCALE.
    """
    if PRECISION == "half" or PRECISION == "tf32":
        total = tl.dot(a, b, total, input_precision="tf32")
    else:
        a_high, a_low = _split(a)
        b_high, b_low = _split(b)
        if PRECISION == "exact short":
            carry += _residual(a_high, a_low, b_high, b_low)
        correction = tl.dot(a_low, b_high, carry, input_precision="tf32")
        correction = tl.dot(a_high, b_low, correction, input_precision="tf32")
        # Tensor cores truncate their sums, so `total` stays outside them. Triton would move it in, were this product
        # to start from zero.
        product = tl.dot(a_high, b_high, _unscaled(correction), input_precision="tf32")
        before = total
        total += product
        carry = (product - (total - before)) * LOW_SCALE
    return total, carry
