"""An identity stream and an attribute stream, joined by a head."""

import copy
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones import find_backbone
from reid_sparse.model.heads import find_head
from reid_sparse.model.heads.base import ATTRIBUTES, IDENTITY
from reid_sparse.model.outputs import Outputs
from reid_sparse.model.provenance import Provenance


class TwoStreamModel(nn.Module):
    """Takes RGB images [n, 3, height, width] from 0 to 1, and returns the same `Outputs` in training and in eval mode.

    A stream is a backbone, pooling, and a batch norm that is called its neck. The head, `fusion`, says which streams
    there are, and makes the embeddings of their features. `attributes` maps each attribute's name to its values.

    An index knows its model by a hash of the `state_dict`. So its keys must stay as they are, also those of the empty
    tensors that a stream which is left out has.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, classes: int, attributes: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        head_class = find_head(architecture)
        self.architecture = architecture
        self.backbone = find_backbone(architecture)
        self.streams = head_class.streams
        self.classes = classes
        self.attributes = {name: tuple(values) for name, values in attributes.items() if self.has_attribute_stream}
        self.provenance = Provenance()
        self._frozen_modules: list[nn.Module] = []

        shared_count = min(architecture.shared_stages, self.backbone.stage_count)
        first_stream = self.backbone.stages()
        branches = {self.streams[0]: first_stream[shared_count:]}
        branches |= {stream: self.backbone.stages(first=shared_count) for stream in self.streams[1:]}
        self.shared = nn.Sequential(*first_stream[:shared_count])
        self.identity_stream = nn.Sequential(*branches.get(IDENTITY, ()))
        self.attribute_stream = nn.Sequential(*branches.get(ATTRIBUTES, ()))
        self.width = self.backbone.channels(first_stream) * architecture.stripes  # of each stream's features

        self.identity_neck = self._make_neck(IDENTITY)
        self.attribute_neck = self._make_neck(ATTRIBUTES)
        people = classes if self.has_identity_stream else 0
        self.identity_classifier = nn.Parameter(torch.randn(people, self.width) * 0.001)
        values = sum(self.attribute_sizes)
        self.attribute_weight = nn.Parameter(torch.zeros(values, self.width if self.has_attribute_stream else 0))
        self.attribute_bias = nn.Parameter(torch.zeros(values))
        self.fusion = head_class.build(architecture, self.width, classes)
        self.register_buffer("mean", torch.tensor(self.backbone.mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(self.backbone.std, dtype=torch.float32).view(3, 1, 1))

    def _make_neck(self, stream: str) -> nn.Module:
        has_norm = stream in self.streams and self.architecture.normalize
        return nn.BatchNorm1d(self.width) if has_norm else nn.Identity()

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def image_size(self) -> tuple[int, int]:
        return self.architecture.image_size

    @property
    def has_identity_stream(self) -> bool:
        return IDENTITY in self.streams

    @property
    def has_attribute_stream(self) -> bool:
        return ATTRIBUTES in self.streams

    @property
    def attribute_sizes(self) -> list[int]:
        """How many values each attribute has."""
        return [len(values) for values in self.attributes.values()]

    @property
    def stages(self) -> list[nn.Module]:
        """Those of all streams, each once."""
        return [*self.shared, *self.identity_stream, *self.attribute_stream]

    def branch(self, stream: str) -> nn.Sequential:
        """Returns the stages of one stream that follow the shared ones."""
        return self.identity_stream if stream == IDENTITY else self.attribute_stream

    def stages_of(self, stream: str) -> list[nn.Module]:
        """Returns all stages of one stream."""
        return [*self.shared, *self.branch(stream)]

    def neck(self, stream: str) -> nn.Module:
        return self.identity_neck if stream == IDENTITY else self.attribute_neck

    def forward(self, images: Tensor) -> Outputs:
        return self.from_pooled(self.pooled_streams(images))

    def shared_maps(self, images: Tensor, trunk: Sequence[nn.Module] = ()) -> Tensor:
        """Normalises the images, and runs the shared stages. `trunk` stands in for the first of them."""
        maps = (images - self.mean) / self.std
        for stage in (*trunk, *list(self.shared)[len(trunk) :]):
            maps = stage(maps)
        return maps

    def frozen_trunk(self) -> list[nn.Module]:
        """Returns faster copies of the first shared stages, as far as they are frozen."""
        trunk = copy.deepcopy(list(takewhile(lambda stage: stage in self._frozen_modules, self.shared)))
        for stage in trunk:
            self.backbone.speed_up(stage)
            stage.requires_grad_(False)
        return trunk

    def pool(self, maps: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(maps, (self.architecture.stripes, 1)).flatten(1)

    def pooled_streams(self, images: Tensor, trunk: Sequence[nn.Module] = ()) -> Tensor:
        """Returns the streams' features before their necks, side by side. This is nearly all of the work."""
        maps = self.shared_maps(images, trunk)
        return torch.cat([self.pool(self.branch(stream)(maps)) for stream in self.streams], dim=1)

    def from_pooled(self, pooled_streams: Tensor) -> Outputs:
        """Does all that follows `pooled_streams`."""
        pooled = dict(zip(self.streams, pooled_streams.split(self.width, dim=1), strict=True))
        features = {stream: self.neck(stream)(pooled[stream]) for stream in self.streams}
        g = features.get(ATTRIBUTES)
        logits = () if g is None else self.attribute_logits(g)
        if g is not None and self.architecture.isolate_attributes:
            features[ATTRIBUTES] = g.detach()
        u, v, z = self.fusion.embed(*features.values())
        return Outputs(pooled.get(IDENTITY), features.get(IDENTITY), g, u, v, z, logits)

    def attribute_logits(self, g: Tensor) -> tuple[Tensor, ...]:
        """Returns [n, values] for each attribute."""
        return functional.linear(g, self.attribute_weight, self.attribute_bias).split(self.attribute_sizes, dim=1)

    def freeze(self, stages: int, attribute_stream: bool = False) -> None:
        """Stops the training, batch norm included, of both streams' first stages; and if asked, of all that makes g."""
        parameters = []
        for stream in self.streams:
            parameters += self.backbone.frozen_parameters(self.stages_of(stream), stages)
        if attribute_stream and self.has_attribute_stream:
            parameters += [parameter for stage in self.stages_of(ATTRIBUTES) for parameter in stage.parameters()]
            if self.attributes:  # classifiers that were trained elsewhere must go on seeing the same g
                parameters += [*self.attribute_neck.parameters(), self.attribute_weight, self.attribute_bias]
        for parameter in parameters:
            parameter.requires_grad = False
        frozen = set(parameters)
        for module in list(self.modules())[1:]:
            module_parameters = set(module.parameters())
            if module_parameters and module_parameters <= frozen:
                self._frozen_modules.append(module)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen_modules:
            module.eval()
        return self

    @torch.no_grad()
    def add_attributes(self, attributes: Mapping[str, Sequence[str]]) -> None:
        """Appends attributes, with classifiers of zeros. They replace those of the same names."""
        is_kept = torch.tensor([name not in attributes for name, values in self.attributes.items() for _ in values])
        kept = {name: values for name, values in self.attributes.items() if name not in attributes}
        self.attributes = kept | {name: tuple(values) for name, values in attributes.items()}
        new_rows = sum(map(len, attributes.values()))
        self.attribute_weight = nn.Parameter(functional.pad(self.attribute_weight[is_kept.bool()], (0, 0, 0, new_rows)))
        self.attribute_bias = nn.Parameter(functional.pad(self.attribute_bias[is_kept.bool()], (0, new_rows)))

    @torch.no_grad()
    def start_attributes_at_prior(self, labels: Tensor) -> None:
        """Sets each attribute's classifier to the frequencies in `labels` [n, attributes]; negative is unknown."""
        for bias, column in zip(self.attribute_bias.split(self.attribute_sizes), labels.T, strict=True):
            counts = column[column >= 0].long().bincount(minlength=len(bias)) + 1
            bias.copy_((counts / counts.sum()).log())

    def for_inference(self, compact: bool = True) -> Self:
        """Returns a faster copy with the same similarities. If it is `compact`, u, v and z have no dead channels."""
        model = copy.deepcopy(self).eval().requires_grad_(False)
        for stage in model.stages:
            model.backbone.speed_up(stage)
        if compact:
            model.fusion = model.fusion.compact()
        return model.to(memory_format=torch.channels_last)
