"""A layer without its dead slices, and the way back from its `state_dict`."""

import copy
from typing import TYPE_CHECKING, Any, TypeVar

from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.ops import LiveSlices
from reid_sparse.tucker.masks import MASK_NAMES

if TYPE_CHECKING:
    from reid_sparse.tucker.layer import SparseTuckerFusion

Layer = TypeVar("Layer", bound="SparseTuckerFusion")

# Beside the core, the tensors whose last dimension is a mode: that mode, and the value to give a dead slice.
_PER_SLICE_TENSORS = {
    "factor_u": (0, 0),
    "factor_out": (1, 0),
    "factor_v": (2, 0),
    "norm_u.running_mean": (0, 0),
    "norm_u.running_var": (0, 1),
    "norm_v.running_mean": (2, 0),
    "norm_v.running_var": (2, 1),
    **{name: (mode, 0) for mode, name in enumerate(MASK_NAMES)},
}


def _slices_to_keep(layer: "SparseTuckerFusion") -> list[Tensor]:
    keep = [mask.clone() for mask in layer.live.masks]
    keep[1] |= layer.factor_out is None  # those slices are the outputs themselves
    keep[2][0] |= bool(layer.constant)  # or another channel would take the constant's place
    for mask in keep:
        mask[0] |= ~mask.any()
    return keep


def _check_transform(name: str, transform: nn.Module | None, keep: Tensor) -> None:
    if transform is None or keep.all():
        return
    has_channels = any(tensor.numel() > 1 for tensor in transform.state_dict().values())
    if has_channels or any(isinstance(part, nn.LayerNorm | nn.RMSNorm | nn.Softmax) for part in transform.modules()):
        raise ValueError(f"{name} must treat each channel alike and by itself for the layer to be compacted")


def compacted(layer: Layer) -> Layer:
    """Returns a copy of the layer without its dead slices."""
    keep = _slices_to_keep(layer)
    _check_transform("transform_u", layer.transform_u, keep[0])
    _check_transform("transform_v", layer.transform_v, keep[2])
    compact_layer = copy.deepcopy(layer)
    compact_layer.core = nn.Parameter(LiveSlices.from_masks(*keep).select(layer.core), layer.core.requires_grad)
    for path, (mode, _) in _PER_SLICE_TENSORS.items():
        owner_name, _, name = path.rpartition(".")
        owner = compact_layer.get_submodule(owner_name)
        if (tensor := getattr(owner, name, None)) is None:
            continue
        live_part = tensor[..., keep[mode]]
        if isinstance(tensor, nn.Parameter):
            live_part = nn.Parameter(live_part, tensor.requires_grad)
        setattr(owner, name, live_part)
        if isinstance(owner, nn.BatchNorm1d | nn.SyncBatchNorm):
            owner.num_features = len(live_part)
    return compact_layer


def pad_compacted_state(state: dict[str, Any], prefix: str, layer: "SparseTuckerFusion") -> None:
    """Adds dead slices to the tensors of `state` until they fit the layer, if its core is smaller than the layer's."""
    core = state.get(prefix + "core")
    if not isinstance(core, Tensor) or core.dim() != 3 or any(prefix + name not in state for name in MASK_NAMES):
        return
    missing = [rank - size for rank, size in zip(layer.ranks, core.shape, strict=True)]
    if not any(missing) or min(missing) < 0 or (missing[1] and layer.factor_out is None):
        return  # it fits, or loading will name what does not
    state[prefix + "core"] = functional.pad(core, (0, missing[2], 0, missing[1], 0, missing[0]))
    for name, (mode, value) in _PER_SLICE_TENSORS.items():
        if prefix + name in state:
            state[prefix + name] = functional.pad(state[prefix + name], (0, missing[mode]), value=value)
