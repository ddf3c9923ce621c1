"""The shape of a model."""

import math
from dataclasses import dataclass

from reid_sparse.errors import InputError
from reid_sparse.model.streams import BACKBONES

# The core in Tucker form; a full tensor on the narrowed streams; and three models with no fusion layer.
FUSIONS = ("tucker", "full", "concat", "identity", "attributes")


@dataclass(frozen=True)
class Architecture:
    backbone: str = "resnet50"
    image_size: tuple[int, int] = (256, 128)  # height, width
    last_stage: int = 4  # 0 is the stem
    last_stride: int = 1  # of stage 4
    shared_stages: int = 0  # leading stages, the stem included, that both streams have in common
    stripes: int = 1  # horizontal bands that are pooled apart and concatenated
    fusion: str = "tucker"
    ranks: tuple[int, int, int] = (512, 256, 64)  # a full tensor has the classes in place of the second
    normalize: bool = True  # BNNeck on both streams, and the fusion layer's normalisation
    constant_weight: float = 1.0  # energy of v's constant channel, relative to all its others; 0: none
    concat_weight: float = 0.5  # with no fusion layer: the length of g beside f's 1
    isolate_attributes: bool = False  # the attribute stream learns from the attribute loss alone

    def __post_init__(self) -> None:
        for name in ("image_size", "ranks"):  # JSON brings lists
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name, choices in (("backbone", BACKBONES), ("fusion", FUSIONS)):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}; got {getattr(self, name)!r}")
        if not 0 <= self.shared_stages <= self.last_stage <= 4:
            raise InputError("stages must satisfy 0 <= shared_stages <= last_stage <= 4")
        if min(*self.ranks, self.stripes, self.last_stride, self.concat_weight) <= 0 or self.constant_weight < 0:
            raise InputError(
                "ranks, stripes, last_stride and concat_weight must be above 0, constant_weight at least 0"
            )
        # A narrower image leaves a strided convolution one column, where oneDNN's bfloat16 weight gradient is wrong.
        least = 2 * math.prod(self.strides[: self.last_stage + 1])  # the stem also pools
        if not all(least <= side <= 2048 for side in self.image_size):
            raise InputError(f"each side of image_size must be from {least} to 2048; got {list(self.image_size)}")

    @property
    def strides(self) -> tuple[int, ...]:
        """Of each stage's convolution."""
        return 2, 1, 2, 2, self.last_stride
