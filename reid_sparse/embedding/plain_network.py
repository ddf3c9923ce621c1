"""A model in the few operators that every ONNX runtime has. OpenCV 4, for one, has no masks and no `Expand`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.model import ATTRIBUTES, ConcatHead, Head, SingleStreamHead, TuckerHead, TwoStreamModel

_PROBE_SIZE = 1024.0  # the size of the inputs that measure a map: large, so that its bias costs them no precision


def _as_linear(affine_map: Callable[[Tensor], Tensor], width: int) -> nn.Linear:
    """Returns the layer that equals an affine map of [n, width], whatever norms, masks and constants it is made of."""
    bias = affine_map(torch.zeros(1, width))[0]
    layer = nn.Linear(width, len(bias))
    layer.weight.copy_((affine_map(torch.eye(width).mul_(_PROBE_SIZE)) - bias).T / _PROBE_SIZE)
    layer.bias.copy_(bias)
    return layer


def _head_input(model: TwoStreamModel, stream: int, pooled: Tensor) -> Tensor:
    """Returns the affine part of one stream's way through the head: its neck, and a fusion layer's projection.

    That depends on this stream alone, so the others may be given the same features.
    """
    features = [model.neck(name)(pooled) for name in model.streams]
    return model.fusion.project(*features)[stream] if isinstance(model.fusion, TuckerHead) else features[stream]


def _normalize(rows: Tensor) -> Tensor:
    return rows / ((rows * rows).sum(1, keepdim=True) + 1e-24).sqrt()


def _embed(head: Head, inputs: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Takes each stream's `_head_input`. Returns u, v and z, up to the lengths of their rows."""
    if isinstance(head, TuckerHead):
        u, v = inputs
        _, r2, r3 = head.ranks
        contracted_with_u = (u @ head.core.flatten(1)).reshape(-1, r2, r3)
        return u, v, (contracted_with_u * v.reshape(-1, 1, r3)).sum(2)
    if isinstance(head, ConcatHead):
        f, g = inputs
        z = torch.cat([_normalize(f), _normalize(g) * head.weight], dim=1)
    elif isinstance(head, SingleStreamHead):
        (z,) = inputs
    else:
        return head.embed(*inputs)
    u = _normalize(z)  # each output needs a node of its own
    return u, u.sum(1, keepdim=True) * 0 + 1, z  # OpenCV 4 has no operator that fills a shape


def _all_attribute_logits(model: TwoStreamModel, pooled: Tensor) -> Tensor:
    return torch.cat(model.attribute_logits(model.neck(ATTRIBUTES)(pooled)), dim=1)


class PlainNetwork(nn.Module):
    """Gives z, u and v with rows of length 1; and if the model has attributes, every value's probability."""

    stripe_weights: Tensor

    @torch.no_grad()
    def __init__(self, model: TwoStreamModel) -> None:
        super().__init__()
        model = model.for_inference().to(memory_format=torch.contiguous_format)
        self.model = model
        maps = model.shared_maps(torch.zeros(1, 3, *model.architecture.image_size))
        map_height = model.branch(model.streams[0])(maps).shape[2]
        stripe_weights = functional.adaptive_avg_pool1d(torch.eye(map_height), model.architecture.stripes)
        self.register_buffer("stripe_weights", stripe_weights)
        affine_maps = [partial(_head_input, model, stream) for stream in range(len(model.streams))]
        self.projections = nn.ModuleList(_as_linear(affine_map, model.width) for affine_map in affine_maps)
        self.classifier = _as_linear(partial(_all_attribute_logits, model), model.width) if model.attributes else None
        self.eval()

    def _pool(self, maps: Tensor) -> Tensor:
        rows = maps.flatten(2) if maps.shape[3] == 1 else maps.mean(3)  # OpenCV 4 fails on the mean of one column
        return (rows @ self.stripe_weights).flatten(1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.model.shared_maps(images)
        pooled = {stream: self._pool(self.model.branch(stream)(maps)) for stream in self.model.streams}
        inputs = [layer(features) for layer, features in zip(self.projections, pooled.values(), strict=True)]
        u, v, z = map(_normalize, _embed(self.model.fusion, inputs))
        if self.classifier is None:
            return z, u, v
        logits = self.classifier(pooled[ATTRIBUTES]).split(self.model.attribute_sizes, dim=1)
        return z, u, v, torch.cat([scores.softmax(1) for scores in logits], dim=1)
