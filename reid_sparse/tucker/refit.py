"""A last step for a trained layer whose u, v and z serve as embeddings. It needs a sample of inputs, and no descent.

Training leaves u with a few directions that drown the rest, and z with little of what v adds to u.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.ops import core_product, mode_product
from reid_sparse.ops.live import live_entries
from reid_sparse.tucker.layer import SparseTuckerFusion

# Each direction of u is scaled by this power of its variance. -0.5 would whiten fully, and lift the noise.
_WHITENING_POWER = -0.25
_WHITENING_RIDGE = 0.1  # in mean variances; from 0.01 to 1, validation mAP moves by under 0.2
_SUBSPACE_ITERATIONS = 2  # of subspace iteration; six gain nothing more
_CORE_RIDGE = 1e-3  # of the sample's energy: directions that it does not reach stay as they were trained
_EPS = 1e-12


@torch.no_grad()
def whiten_u(layer: SparseTuckerFusion, f: Tensor, g: Tensor) -> None:
    """Damps the strong directions of u, and lifts the weak ones. z stays the same. `layer` must be in eval mode."""
    live = layer.live.masks[0]
    u, _ = layer.project(f, g)
    u = u[:, live]
    variances, directions = torch.linalg.eigh(u.T @ u / len(u))
    gains = (variances + _WHITENING_RIDGE * variances.mean() + _EPS).pow(_WHITENING_POWER)
    whitening = directions * gains @ directions.T
    whitening /= ((u @ whitening).square().mean(0) + _EPS).sqrt()  # as the batch norm would leave it
    layer.core[live] = mode_product(layer.core[live], whitening.inverse(), 0, backend=layer.backend)
    if isinstance(norm := layer.norm_u, nn.BatchNorm1d):
        assert norm.running_mean is not None and norm.running_var is not None
        whitening *= (norm.running_var[live, None] + norm.eps).rsqrt()
        norm.running_mean[live] = norm.running_mean[live] @ whitening
        norm.running_var[live] = 1 - norm.eps
    layer.factor_u[:, live] = layer.factor_u[:, live] @ whitening


def _polar_factor(matrix: Tensor) -> Tensor:
    """Returns the nearest matrix whose singular values are all 1."""
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right


@torch.no_grad()
def replace_u(layer: SparseTuckerFusion, matrix: Tensor, f: Tensor, g: Tensor) -> None:
    """Gives u the cosines of `f @ matrix`, less its mean if the layer has batch norm. `matrix` is [d1, live channels].

    The new u is rotated and scaled to lie nearest to the old one. z changes, so `project_core` should follow.
    """
    live = layer.live.masks[0]
    old_u, _ = layer.project(f, g)
    old_u = old_u[:, live]
    new_u = (f - f.mean(0)) @ matrix
    matrix = matrix @ _polar_factor(new_u.T @ old_u) * (old_u.norm() + _EPS) / (new_u.norm() + _EPS)
    layer.factor_u[:, live] = matrix
    if isinstance(norm := layer.norm_u, nn.BatchNorm1d):
        assert norm.running_mean is not None and norm.running_var is not None
        norm.running_mean[live] = f.mean(0) @ matrix
        norm.running_var[live] = 1 - norm.eps


def _orthonormal_slices(core: Tensor) -> Tensor:
    """Returns the nearest core whose slices of mode 1 are orthonormal."""
    r1, r2, r3 = core.shape
    return _polar_factor(core.transpose(1, 2).reshape(-1, r2)).reshape(r1, r3, r2).transpose(1, 2).contiguous()


@torch.no_grad()
def project_core(layer: SparseTuckerFusion, f: Tensor, g: Tensor) -> None:
    """Makes z the projection of u ⊗ v on its leading directions, so that z's cosines are nearly those of u ⊗ v.

    z is then rotated and scaled to lie nearest to what it was, so the classifier still fits. Dead slices stay zero.
    `layer` must be in eval mode.
    """
    live = layer.live
    u, v = layer.project(f, g)
    u = functional.normalize(u[:, live.masks[0]], dim=1)
    v = functional.normalize(v[:, live.masks[2]], dim=1)
    core = live.select(layer.core.detach())
    trained_z = core_product(u, core, v, backend=layer.backend)
    core = _orthonormal_slices(core)
    for _ in range(_SUBSPACE_ITERATIONS):
        with torch.enable_grad():  # this gradient is the second moment of u ⊗ v times the core; neither is built
            z = core_product(u, core.requires_grad_(), v, backend=layer.backend)
            (stretched,) = torch.autograd.grad(z, core, z.detach() / len(z))
        core = _orthonormal_slices(stretched + _CORE_RIDGE * core)
    z = core_product(u, core, v, backend=layer.backend)
    rotation = _polar_factor(trained_z.T @ z) * (trained_z.norm() + _EPS) / (z.norm() + _EPS)
    layer.core.masked_scatter_(live_entries(live.masks), mode_product(core, rotation, 1, backend=layer.backend))
