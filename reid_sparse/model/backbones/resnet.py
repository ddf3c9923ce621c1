"""ResNets, cut into stages: 0 is the stem, and 1 to 4 are torchvision's layer1 to layer4."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models.resnet import BasicBlock, Bottleneck

from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones.base import Backbone, Stages, download_weights, fill_streams, refuse_extra


class ResNetConfig(NamedTuple):
    block: type[BasicBlock] | type[Bottleneck]
    depths: tuple[int, int, int, int]  # blocks in each stage after the stem
    stem_channels: int
    has_imagenet_weights: bool = True


CONFIGS = {
    "resnet10_narrow": ResNetConfig(BasicBlock, (1, 1, 1, 1), 32, has_imagenet_weights=False),
    "resnet18": ResNetConfig(BasicBlock, (2, 2, 2, 2), 64),
    "resnet34": ResNetConfig(BasicBlock, (3, 4, 6, 3), 64),
    "resnet50": ResNetConfig(Bottleneck, (3, 4, 6, 3), 64),
}


class _StemPool(nn.MaxPool2d):
    """torch pools bfloat16 slowly on the CPU. Where no gradient is needed, maxima of slices are five times as fast."""

    def __init__(self) -> None:
        super().__init__(kernel_size=3, stride=2, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        has_odd_side = input.shape[2] % 2 or input.shape[3] % 2
        if input.dtype != torch.bfloat16 or not input.is_cpu or input.requires_grad or has_odd_side:
            return super().forward(input)
        rows = torch.maximum(input[:, :, 0::2], input[:, :, 1::2])
        rows[:, :, 1:].clamp_(min=input[:, :, 1:-1:2])
        pooled = torch.maximum(rows[..., 0::2], rows[..., 1::2])
        pooled[..., 1:].clamp_(min=rows[..., 1:-1:2])
        return pooled


def _part_of(name: str) -> str:
    return name.partition(".")[0]


class ResNet(Backbone):
    """Its parameters have torchvision's names."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.stage_count = architecture.last_stage + 1
        self._config = CONFIGS[architecture.backbone]
        self._strides = (2, 1, 2, 2, architecture.last_stride)  # of each stage's convolution
        if architecture.shared_stages > self.stage_count:
            raise InputError("shared_stages must be at most last_stage + 1, which shares the whole backbone")
        # A narrower image leaves a strided convolution one column, where oneDNN's bfloat16 weight gradient is wrong.
        least_side = 2 * math.prod(self._strides[: self.stage_count])  # the stem also pools
        if min(architecture.image_size) < least_side:
            raise InputError(
                f"each side of image_size must be from {least_side} to 2048; got {list(architecture.image_size)}"
            )

    def stages(self, first: int = 0) -> list[nn.Module]:
        return [self._stage(number) for number in range(first, self.stage_count)]

    def channels(self, stages: Stages) -> int:
        return self._channels_after(self.stage_count - 1)

    def load(self, streams: Sequence[Stages], weights: str) -> list[str]:
        path = self._imagenet_file() if weights == "imagenet" else Path(weights)
        tensors, _ = read_tensors(path)
        placed = fill_streams(streams, tensors, str(path))
        parts = set(map(_part_of, placed))
        refuse_extra([name for name in tensors.keys() - placed if _part_of(name) in parts], str(path))
        return sorted(set(map(_part_of, tensors)) - parts)

    def speed_up(self, stage: nn.Module) -> None:
        """Merges each batch norm into the convolution before it."""
        for parent in list(stage.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, norm_name, nn.Identity())

    def _channels_after(self, stage: int) -> int:
        if stage == 0:
            return self._config.stem_channels
        return self._config.stem_channels * 2 ** (stage - 1) * self._config.block.expansion

    def _stem(self) -> OrderedDict[str, nn.Module]:
        channels = self._config.stem_channels
        return OrderedDict(
            conv1=nn.Conv2d(3, channels, kernel_size=7, stride=2, padding=3, bias=False),
            bn1=nn.BatchNorm2d(channels),
            maxpool=_StemPool(),  # before the ReLU, it saves most of its work
            relu=nn.ReLU(inplace=True),
        )

    def _blocks(self, stage: int) -> OrderedDict[str, nn.Module]:
        block = self._config.block
        stride = self._strides[stage]
        before = self._channels_after(stage - 1)
        after = self._channels_after(stage)
        planes = after // block.expansion
        shortcut = None
        if before != after:
            shortcut = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))
        blocks = [block(before, planes, stride, shortcut)]
        blocks += [block(after, planes) for _ in range(1, self._config.depths[stage - 1])]
        return OrderedDict({f"layer{stage}": nn.Sequential(*blocks)})

    def _stage(self, number: int) -> nn.Module:
        stage = nn.Sequential(self._stem() if number == 0 else self._blocks(number))
        for layer in stage.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        return stage

    def _imagenet_file(self) -> Path:
        """torchvision's first ImageNet weights, from the Hugging Face hub or its local cache."""
        name = self.architecture.backbone
        if not self._config.has_imagenet_weights:
            raise InputError(f"{name} has no ImageNet weights; use --weights none, or name a file")
        return download_weights(f"timm/{name}.tv_in1k")
