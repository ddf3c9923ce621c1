"""A model in the few operators that every ONNX runtime has. OpenCV 4, for one, has no masks and no `Expand`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.model import TwoStreamModel

_PROBE = 1024.0  # the size of the inputs that measure a map: large, so that its bias costs them no precision


def _as_linear(affine_map: Callable[[Tensor], Tensor], width: int) -> nn.Linear:
    """Returns the layer that equals an affine map of [n, width], whatever norms, masks and constants it is made of."""
    bias = affine_map(torch.zeros(1, width))[0]
    layer = nn.Linear(width, len(bias))
    layer.weight.copy_((affine_map(torch.eye(width).mul_(_PROBE)) - bias).T / _PROBE)
    layer.bias.copy_(bias)
    return layer


def _unit(rows: Tensor) -> Tensor:
    return rows / ((rows * rows).sum(1, keepdim=True) + 1e-24).sqrt()


class PlainNetwork(nn.Module):
    """Gives what `Deployed` does."""

    stripe_weights: Tensor

    @torch.no_grad()
    def __init__(self, model: TwoStreamModel) -> None:
        super().__init__()
        model = model.for_inference().to(memory_format=torch.contiguous_format)
        self.model = model
        width = max(model.widths)
        stream = model.identity_stream or model.attribute_stream
        height = stream(model.common_maps(torch.zeros(1, 3, *model.architecture.image_size))).shape[2]
        stripes = functional.adaptive_avg_pool1d(torch.eye(height), model.architecture.stripes)
        self.register_buffer("stripe_weights", stripes)

        def heads(name: str, stream: int) -> Callable[[Tensor], Any]:
            """One of the model's outputs, as a map of one stream's pooled features."""
            padding = (0, model.widths[1]) if stream == 0 else (model.widths[0], 0)
            return lambda pooled: getattr(model.heads(functional.pad(pooled, padding)), name)

        names = ("u", "v") if model.fusion else ("f", "g")
        self.parts = nn.ModuleList(_as_linear(heads(names[n], n), width) for n in range(2) if model.widths[n])
        logits = heads("attribute_logits", 1)
        self.predictor = _as_linear(lambda pooled: torch.cat(logits(pooled), 1), width) if model.attributes else None
        self.eval()

    def _pooled(self, maps: Tensor) -> Tensor:
        return (maps.mean(3) @ self.stripe_weights).flatten(1)

    def _embeddings(self, parts: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """z, u and v."""
        if fusion := self.model.fusion:
            u, v = parts
            slabs = (u @ fusion.core.flatten(1)).reshape(-1, *fusion.ranks[1:])
            return _unit((slabs * v.reshape(-1, 1, fusion.ranks[2])).sum(2)), _unit(u), _unit(v)
        weights = (1, self.model.architecture.concat_weight)
        z = _unit(torch.cat([_unit(part) * weight for part, weight in zip(parts, weights, strict=False)], 1))
        return z, _unit(z), z.sum(1, keepdim=True) * 0 + 1

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        common = self.model.common_maps(images)
        streams = (self.model.identity_stream, self.model.attribute_stream)
        pooled = [self._pooled(stream(common)) for stream in streams if len(stream)]
        outputs = self._embeddings([layer(features) for layer, features in zip(self.parts, pooled, strict=True)])
        if self.predictor is None:
            return outputs
        logits = self.predictor(pooled[-1]).split(self.model.attribute_sizes, 1)
        return *outputs, torch.cat([choice.softmax(1) for choice in logits], 1)
