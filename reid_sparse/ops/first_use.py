"""The check that a GPU backend must pass before it is trusted with a user's tensors."""

import torch

from reid_sparse.ops import reference
from reid_sparse.ops.problems import Launcher, contraction

_BATCH, _RANKS = 19, (11, 37, 35)
_TOLERANCE = 2e-2  # of the relative error; bfloat16 gives about 4e-3, and one wrong slice over 0.1


def first_use_fault(launcher: Launcher, device: torch.device, dtype: torch.dtype) -> str | None:
    """Runs each kernel on one small, odd, pruned problem. Returns what went wrong, or None."""
    generator = torch.Generator().manual_seed(0)  # the user's random state stays as it is
    shapes = (_BATCH, _RANKS[1]), (_BATCH, _RANKS[0]), _RANKS, (_BATCH, _RANKS[2])
    dz, u, core, v = (torch.randn(shape, generator=generator, device="cpu").to(dtype).double() for shape in shapes)
    masks = [torch.arange(rank, device="cpu") % 4 != 1 for rank in _RANKS]
    expected = {
        "z": reference.core_product(u, core, v, masks),
        "mode_product": reference.mode_product(core, u, 0, masks),
    }
    expected |= zip(("du", "dcore", "dv"), reference.core_product_backward(dz, u, core, v, masks), strict=True)
    try:
        dz, u, core, v = (tensor.to(device, dtype) for tensor in (dz, u, core, v))
        masks = [mask.to(device) for mask in masks]
        found = {"z": launcher.forward(u, core, v, masks), "mode_product": u.new_zeros(_BATCH, *_RANKS[1:])}
        found |= zip(("du", "dv", "dcore"), launcher.backward(dz, u, core, v, masks, True, True), strict=True)
        launcher.contract(
            contraction("di,ikj->dkj", u, core, found["mode_product"], dict(zip("ikj", masks, strict=True)))
        )
        errors = {name: float((found[name].cpu() - right).norm() / right.norm()) for name, right in expected.items()}
    except torch.OutOfMemoryError:
        raise  # no fault of the backend's
    except Exception as error:  # a driver that is too old, or any of a compiler's errors
        return f"it failed a small problem ({type(error).__name__}: {error})"
    wrong = [name for name, error in errors.items() if not error < _TOLERANCE]
    return f"its {wrong[0]} differs from the reference (relative error {errors[wrong[0]]:.2g})" if wrong else None
