"""The shape of a model."""

from dataclasses import dataclass

from reid_sparse.model.backbones import find_backbone
from reid_sparse.model.heads import HEADS
from reid_sparse.setting import check_settings, setting


@dataclass(frozen=True)
class Architecture:
    backbone: str = setting(
        "resnet50",
        "The network of each stream: resnet18, resnet34, resnet50, resnet10_narrow, dinov2_small, timm:NAME, or one "
        "that you have registered.",
    )
    image_size: tuple[int, int] = setting(
        (256, 128), "The height and width that each crop is resized to.", least=1, most=2048
    )
    last_stage: int = setting(4, "The last stage of a ResNet that is used. 0 is the stem.", least=0, most=4)
    last_stride: int = setting(1, "The stride of a ResNet's stage 4. 1 keeps the maps twice as large.", least=1)
    shared_stages: int = setting(
        0,
        "How many leading stages both streams have in common, the stem included. One of timm's or of your own is one "
        "stage.",
        least=0,
    )
    stripes: int = setting(1, "How many horizontal bands of the maps are pooled apart and concatenated.", least=1)
    fusion: str = setting(
        "tucker",
        "The head: the fusion layer in Tucker form, or as a full tensor; both streams side by side; or one alone.",
        choices=HEADS,
    )
    ranks: tuple[int, int, int] = setting(
        (512, 256, 64),
        "The core's shape: the sizes of u, z and v before pruning. A full tensor has the classes in place of the "
        "second.",
        least=1,
    )
    normalize: bool = setting(True, "Batch norm on f, g, u and v, and unit columns in the classifier.")
    constant_weight: float = setting(
        1.0, "The energy of v's constant channel, relative to all its others. 0 leaves it out.", least=0
    )
    concat_weight: float = setting(0.5, "With fusion=concat: the length of g beside f's 1.", above=0)
    isolate_attributes: bool = setting(False, "The attribute stream learns from the attribute loss alone.")
    drop_path: float = setting(
        0.0,
        "For dinov2_small and timm's backbones: the chance that the last block is skipped in training.",
        least=0,
        under=1,
    )

    def __post_init__(self) -> None:
        for name in ("image_size", "ranks"):  # JSON brings lists
            object.__setattr__(self, name, tuple(getattr(self, name)))
        check_settings(self)
        find_backbone(self)
