"""A model in the few operators that every ONNX runtime has. OpenCV 4, for one, has no masks and no `Expand`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.model import ATTRIBUTES, TwoStreamModel

_PROBE = 1024.0  # the size of the inputs that measure a map: large, so that its bias costs them no precision


def _as_linear(affine_map: Callable[[Tensor], Tensor], width: int) -> nn.Linear:
    """Returns the layer that equals an affine map of [n, width], whatever norms, masks and constants it is made of."""
    bias = affine_map(torch.zeros(1, width))[0]
    layer = nn.Linear(width, len(bias))
    layer.weight.copy_((affine_map(torch.eye(width).mul_(_PROBE)) - bias).T / _PROBE)
    layer.bias.copy_(bias)
    return layer


def _affine_part(model: TwoStreamModel, number: int, pooled: Tensor) -> Tensor:
    """One of the head's parts. It depends on its own stream alone, so the others may be given the same features."""
    return model.fusion.affine_parts(*(model.neck(stream)(pooled) for stream in model.streams))[number]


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
        common = model.common_maps(torch.zeros(1, 3, *model.architecture.image_size))
        map_height = model.own_stages(model.streams[0])(common).shape[2]
        stripe_weights = functional.adaptive_avg_pool1d(torch.eye(map_height), model.architecture.stripes)
        self.register_buffer("stripe_weights", stripe_weights)
        parts = [partial(_affine_part, model, number) for number in range(len(model.streams))]
        self.parts = nn.ModuleList(_as_linear(part, model.width) for part in parts)
        self.classifier = _as_linear(partial(_all_attribute_logits, model), model.width) if model.attributes else None
        self.eval()

    def _pool(self, maps: Tensor) -> Tensor:
        return (maps.mean(3) @ self.stripe_weights).flatten(1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        common = self.model.common_maps(images)
        pooled = {stream: self._pool(self.model.own_stages(stream)(common)) for stream in self.model.streams}
        parts = [layer(features) for layer, features in zip(self.parts, pooled.values(), strict=True)]
        u, v, z = self.model.fusion.plain_embed(*parts)
        if self.classifier is None:
            return z, u, v
        logits = self.classifier(pooled[ATTRIBUTES]).split(self.model.attribute_sizes, dim=1)
        return z, u, v, torch.cat([own.softmax(1) for own in logits], dim=1)
