"""An identity stream and an attribute stream, joined by the fusion layer."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.errors import InputError
from reid_sparse.model.streams import BACKBONES, build_stage, fold_batch_norms, stage_channels
from reid_sparse.tucker import SparseTuckerFusion

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Architecture:
    backbone: str = "resnet50"
    image_size: tuple[int, int] = (256, 128)  # height, width
    last_stage: int = 4  # 0 is the stem
    last_stride: int = 1  # of stage 4
    shared_stages: int = 0  # leading stages, the stem included, that both streams have in common
    stripes: int = 1  # horizontal bands that are pooled apart and concatenated
    ranks: tuple[int, int, int] = (512, 256, 64)
    normalize: bool = True  # BNNeck on both streams, and the fusion layer's normalisation
    constant_weight: float = 1.0  # energy of v's constant channel, relative to all its others; 0: none
    isolate_attributes: bool = False  # the attribute stream learns from the attribute loss alone

    def __post_init__(self) -> None:
        for name in ("image_size", "ranks"):  # JSON brings lists
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if self.backbone not in BACKBONES:
            raise InputError(f"backbone must be one of {', '.join(BACKBONES)}; got {self.backbone!r}")
        if not 0 <= self.shared_stages <= self.last_stage <= 4:
            raise InputError("stages must satisfy 0 <= shared_stages <= last_stage <= 4")
        if min(*self.image_size, *self.ranks, self.stripes, self.last_stride) < 1:
            raise InputError("image_size, ranks, stripes and last_stride must be positive")


class Outputs(NamedTuple):
    pooled: Tensor  # the identity stream before its neck
    f: Tensor
    g: Tensor
    u: Tensor
    v: Tensor
    z: Tensor
    attribute_logits: tuple[Tensor, ...]  # [n, values] for each attribute


class TwoStreamModel(nn.Module):
    """Takes RGB images [n, 3, height, width] from 0 to 1, and returns the same `Outputs` in training and in eval mode.

    `attributes` maps each attribute's name to its values.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, classes: int, attributes: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.attributes = {name: tuple(values) for name, values in attributes.items()}
        self._frozen: list[nn.Module] = []
        strides = (2, 1, 2, 2, architecture.last_stride)

        def stages(first: int, end: int) -> nn.Sequential:
            return nn.Sequential(*(build_stage(architecture.backbone, n, strides[n]) for n in range(first, end)))

        self.shared = stages(0, architecture.shared_stages)
        self.identity_stream = stages(architecture.shared_stages, architecture.last_stage + 1)
        self.attribute_stream = stages(architecture.shared_stages, architecture.last_stage + 1)
        width = stage_channels(architecture.backbone, architecture.last_stage) * architecture.stripes
        self.identity_neck = nn.BatchNorm1d(width) if architecture.normalize else nn.Identity()
        self.attribute_neck = nn.BatchNorm1d(width) if architecture.normalize else nn.Identity()
        self.identity_classifier = nn.Parameter(torch.randn(classes, width) * 0.001)
        self.attribute_weight = nn.Parameter(torch.zeros(sum(self.attribute_sizes), width))
        self.attribute_bias = nn.Parameter(torch.zeros(sum(self.attribute_sizes)))
        constant = math.sqrt(architecture.constant_weight * (min(architecture.ranks[2], width) - 1))
        self.fusion = SparseTuckerFusion((width, width), classes, architecture.ranks, architecture.normalize, constant)
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(_IMAGENET_STD).view(3, 1, 1))

    @property
    def attribute_sizes(self) -> list[int]:
        return [len(values) for values in self.attributes.values()]

    @property
    def stages(self) -> list[nn.Module]:
        return [*self.shared, *self.identity_stream, *self.attribute_stream]

    def forward(self, images: Tensor) -> Outputs:
        common = self.shared((images - self.mean) / self.std)
        pooled = self._pool(self.identity_stream(common))
        f, g = self.identity_neck(pooled), self.attribute_neck(self._pool(self.attribute_stream(common)))
        u, v = self.fusion.project(f, g.detach() if self.architecture.isolate_attributes else g)
        logits = functional.linear(g, self.attribute_weight, self.attribute_bias).split(self.attribute_sizes, 1)
        return Outputs(pooled, f, g, u, v, self.fusion.fuse(u, v), logits)

    def _pool(self, maps: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(maps, (self.architecture.stripes, 1)).flatten(1)

    def freeze(self, stages: int) -> None:
        """Stops the training of both streams' first stages, batch norm included. With no attributes, all of g's."""
        for stream in (self.identity_stream, self.attribute_stream):
            self._frozen += [*self.shared, *stream][:stages]
        if not self.attributes:
            self._frozen += [*self.shared, *self.attribute_stream]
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
            counts = column[column >= 0].bincount(minlength=len(bias)) + 1
            bias.copy_((counts / counts.sum()).log())

    def for_inference(self) -> Self:
        """A faster copy with the same similarities: batch norms folded, and u, v and z without dead channels."""
        model = copy.deepcopy(self).eval().requires_grad_(False)
        fold_batch_norms(model)
        model.fusion = model.fusion.compact()
        return model
