"""An identity stream and an attribute stream, joined by the fusion layer."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.model.architecture import Architecture
from reid_sparse.model.provenance import Provenance
from reid_sparse.model.streams import build_stage, fold_batch_norms, stage_channels
from reid_sparse.tucker import SparseTuckerFusion

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Outputs(NamedTuple):
    pooled: Tensor  # the identity stream before its neck
    f: Tensor
    g: Tensor
    u: Tensor
    v: Tensor
    z: Tensor
    attribute_logits: tuple[Tensor, ...]  # [n, values] for each attribute


def side_by_side(f: Tensor, g: Tensor, weight: float) -> Tensor:
    """f at unit length beside g at length `weight`. Either may have no channels."""
    return torch.cat([functional.normalize(x, dim=1) * scale for x, scale in ((f, 1), (g, weight)) if x.shape[1]], 1)


class TwoStreamModel(nn.Module):
    """Takes RGB images [n, 3, height, width] from 0 to 1, and returns the same `Outputs` in training and in eval mode.

    `attributes` maps each attribute's name to its values. Without a fusion layer, u and z are the streams side by
    side and v is 1; a stream that is left out has no channels.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, classes: int, attributes: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.provenance = Provenance()
        has_f, has_g = architecture.fusion != "attributes", architecture.fusion != "identity"
        self.attributes = {name: tuple(values) for name, values in attributes.items() if has_g}
        self._frozen: list[nn.Module] = []
        strides = architecture.strides
        width = stage_channels(architecture.backbone, architecture.last_stage) * architecture.stripes
        self.widths = [width * has_f, width * has_g]

        def stages(first: int, end: int) -> nn.Sequential:
            return nn.Sequential(*(build_stage(architecture.backbone, n, strides[n]) for n in range(first, end)))

        self.shared = stages(0, architecture.shared_stages)
        self.identity_stream, self.attribute_stream = (
            stages(architecture.shared_stages, architecture.last_stage + 1 if size else 0) for size in self.widths
        )
        self.identity_neck, self.attribute_neck = (
            nn.BatchNorm1d(size) if size and architecture.normalize else nn.Identity() for size in self.widths
        )
        self.identity_classifier = nn.Parameter(torch.randn(classes * has_f, width) * 0.001)
        self.attribute_weight = nn.Parameter(torch.zeros(sum(self.attribute_sizes), self.widths[1]))
        self.attribute_bias = nn.Parameter(torch.zeros(sum(self.attribute_sizes)))
        self.fusion = None
        if architecture.fusion in ("tucker", "full"):
            r1, r2, r3 = architecture.ranks
            ranks = r1, r2 if architecture.fusion == "tucker" else None, r3
            constant = math.sqrt(architecture.constant_weight * (min(r3, width) - 1))
            self.fusion = SparseTuckerFusion((width, width), classes, ranks, architecture.normalize, constant)
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(_IMAGENET_STD).view(3, 1, 1))

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def attribute_sizes(self) -> list[int]:
        return [len(values) for values in self.attributes.values()]

    @property
    def stages(self) -> list[nn.Module]:
        return [*self.shared, *self.identity_stream, *self.attribute_stream]

    def forward(self, images: Tensor) -> Outputs:
        return self.heads(self.pooled_streams(images))

    def common_maps(self, images: Tensor) -> Tensor:
        return self.shared((images - self.mean) / self.std)

    def pool(self, maps: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(maps, (self.architecture.stripes, 1)).flatten(1)

    def pooled_streams(self, images: Tensor) -> Tensor:
        """Both streams before their necks, side by side. This is nearly all of the work."""
        common = self.common_maps(images)
        streams = [stream for stream in (self.identity_stream, self.attribute_stream) if len(stream)]
        return torch.cat([self.pool(stream(common)) for stream in streams], 1)

    def heads(self, pooled_streams: Tensor) -> Outputs:
        pooled, pooled_attributes = pooled_streams.split(self.widths, 1)
        f, g = self.identity_neck(pooled), self.attribute_neck(pooled_attributes)
        logits = functional.linear(g, self.attribute_weight, self.attribute_bias).split(self.attribute_sizes, 1)
        guide = g.detach() if self.architecture.isolate_attributes else g
        if self.fusion is None:
            z = side_by_side(f, guide, self.architecture.concat_weight)
            return Outputs(pooled, f, g, z, torch.ones_like(z[:, :1]), z, logits)
        u, v = self.fusion.project(f, guide)
        return Outputs(pooled, f, g, u, v, self.fusion.fuse(u, v), logits)

    def freeze(self, stages: int, attribute_stream: bool = False) -> None:
        """Stops the training, batch norm included, of both streams' first stages; and if asked, of all that makes g."""
        for stream in (self.identity_stream, self.attribute_stream):
            self._frozen += [*self.shared, *stream][:stages]
        if attribute_stream and len(self.attribute_stream):
            self._frozen += [*self.shared, *self.attribute_stream]
            if self.attributes:  # predictors that were trained elsewhere must go on seeing the same g
                self._frozen.append(self.attribute_neck)
                self.attribute_weight.requires_grad = self.attribute_bias.requires_grad = False
        for module in self._frozen:
            module.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    @torch.no_grad()
    def start_attributes_at_prior(self, labels: Tensor) -> None:
        """Sets each predictor to the training set's frequencies. `labels` is [n, attributes]; negative is unknown."""
        for bias, column in zip(self.attribute_bias.split(self.attribute_sizes), labels.T, strict=True):
            counts = column[column >= 0].long().bincount(minlength=len(bias)) + 1
            bias.copy_((counts / counts.sum()).log())

    def for_inference(self) -> Self:
        """A faster copy with the same similarities: batch norms folded, and u, v and z without dead channels."""
        model = copy.deepcopy(self).eval().requires_grad_(False)
        fold_batch_norms(model)
        model.fusion = model.fusion and model.fusion.compact()
        return model.to(memory_format=torch.channels_last)
