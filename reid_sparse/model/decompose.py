"""From a trained full-tensor model to one in Tucker form."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from reid_sparse.model.heads.tucker import FullTensorHead, TuckerHead
from reid_sparse.model.two_stream import TwoStreamModel
from reid_sparse.ops import mode_product
from reid_sparse.tucker import hooi

_OF_MODE_2 = ("fusion.factor_v", "fusion.norm_v.", "fusion.live_2")


@torch.no_grad()
def decompose(model: TwoStreamModel, ranks: tuple[int, int], images: Tensor) -> TwoStreamModel:
    """Cuts modes 0 and 1 of the full tensor to `ranks` by HOOI. At full ranks the logits stay the same.

    Mode 2 is narrow already, and stays as it is, so that its constant channel does. `images` are a sample of the
    training set: they give the spread of the new u, so that its batch norm starts at the right scale.
    """
    full = model.fusion
    if not isinstance(full, FullTensorHead):
        raise ValueError("model is not a full-tensor model")
    cut, (to_u, to_logits, to_v) = hooi(full.core, (*ranks, full.ranks[2]))
    core = mode_product(cut, to_v, mode=2)
    r1, r2, r3 = core.shape
    architecture = replace(model.architecture, fusion="tucker", ranks=(r1, r2, r3))
    small = TwoStreamModel(architecture, model.classes, model.attributes).to(model.device)

    state = small.state_dict()
    for name, tensor in model.state_dict().items():
        if not name.startswith("fusion.") or name.startswith(_OF_MODE_2):
            state[name] = tensor
    norm = full.norm_u
    if isinstance(norm, nn.BatchNorm1d):
        assert norm.running_mean is not None and norm.running_var is not None
        to_u = to_u * (norm.running_var + norm.eps).rsqrt()[:, None]
        variance = (model.eval()(images).f @ full.factor_u @ to_u).var(0)
        state["fusion.norm_u.running_mean"] = norm.running_mean @ to_u
        state["fusion.norm_u.running_var"] = variance
        core = core * (variance + norm.eps).sqrt()[:, None, None]
    state["fusion.factor_u"] = full.factor_u @ to_u
    state["fusion.factor_out"] = to_logits
    state["fusion.core"] = core
    small.load_state_dict(state)
    small.provenance = model.provenance
    assert isinstance(small.fusion, TuckerHead)
    small.fusion.prune(small.fusion.live)  # puts zeros in the dead slices
    return small.eval()
