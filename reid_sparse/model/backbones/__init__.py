"""Backbones: the networks that turn images into maps of features. A new family is a file here and a line below."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from torch import nn

from reid_sparse.errors import InputError
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones import resnet
from reid_sparse.model.backbones.base import Backbone
from reid_sparse.model.backbones.custom import CustomBackbone
from reid_sparse.model.backbones.dinov2 import Dinov2
from reid_sparse.model.backbones.timm import TimmBackbone

MakeNetwork = TypeVar("MakeNetwork", bound=Callable[[], nn.Module])

# By the backbone's name. A key that ends in a colon stands for all names that start with it.
BACKBONES: dict[str, Callable[[Architecture], Backbone]] = {
    **dict.fromkeys(resnet.CONFIGS, resnet.ResNet),
    "dinov2_small": Dinov2,
    "timm:": TimmBackbone,
}
_BUILT_IN = frozenset(BACKBONES)

__all__ = ["BACKBONES", "Backbone", "find_backbone", "register_backbone"]


def find_backbone(architecture: Architecture) -> Backbone:
    """Returns the architecture's backbone, which builds nothing yet. Refuses one that is unknown or cannot fit."""
    family, colon, _ = architecture.backbone.partition(":")
    if family + colon not in BACKBONES:
        names = ", ".join(f"{name}NAME" if name.endswith(":") else name for name in BACKBONES)
        raise InputError(
            f"backbone must be one of {names}; got {architecture.backbone!r}. "
            "One of your own needs a call of `register_backbone` first"
        )
    return BACKBONES[family + colon](architecture)


def register_backbone(
    name: str, mean: tuple[float, float, float] = Backbone.mean, std: tuple[float, float, float] = Backbone.std
) -> Callable[[MakeNetwork], MakeNetwork]:
    """Decorates a function or a class that makes a module from images [n, 3, height, width] to maps [n, c, h, w].

    The setting `backbone=name` then uses it, in this process. The module gets `(rgb - mean) / std`, where `rgb` is from
    0 to 1. The default `mean` and `std` are ImageNet's.
    """
    if name in _BUILT_IN or ":" in name:
        raise InputError(f"{name!r} is taken or holds a colon; give your backbone another name")

    def register(make_network: MakeNetwork) -> MakeNetwork:
        BACKBONES[name] = partial(CustomBackbone, make_network=make_network, mean=mean, std=std)
        return make_network

    return register
