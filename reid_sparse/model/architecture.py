"""The shape of a model."""

from dataclasses import dataclass

from reid_sparse.setting import ALL_COMMANDS, REID_COMMANDS, Condition, check_settings, setting


@dataclass(frozen=True)
class Architecture:
    """The settings that decide a model's layers. `find_backbone` and `find_head` look up those that it names."""

    backbone: str = setting(
        "resnet50",
        "The network of each stream: resnet18, resnet34, resnet50, resnet10_narrow, dinov2_small, timm:NAME, or one "
        "that you have registered.",
        commands=ALL_COMMANDS,
    )
    image_size: tuple[int, int] = setting(
        (256, 128), "The height and width that each crop is resized to.", ge=1, le=2048, commands=ALL_COMMANDS
    )
    last_stage: int = setting(
        4,
        "The last stage of a ResNet that is used. 0 is the stem.",
        ge=0,
        le=4,
        commands=ALL_COMMANDS,
        ignored_if=[Condition.NOT_A_RESNET],
    )
    last_stride: int = setting(
        1,
        "The stride of a ResNet's stage 4. 1 keeps the maps twice as large.",
        ge=1,
        commands=ALL_COMMANDS,
        ignored_if=[Condition.NOT_A_RESNET, Condition.NO_STAGE_4],
    )
    shared_stages: int = setting(
        0,
        "How many leading stages both streams have in common, the stem included. One of timm's or of your own is one "
        "stage.",
        ge=0,
        commands=REID_COMMANDS,
    )
    stripes: int = setting(
        1, "How many horizontal bands of the maps are pooled apart and concatenated.", ge=1, commands=ALL_COMMANDS
    )
    fusion: str = setting(
        "tucker",
        "The head: `tucker` or `full` for the fusion layer in Tucker form or as a full tensor; `concat` for both "
        "streams side by side; `identity` or `attributes` for one alone.",
    )
    ranks: tuple[int, int, int] = setting(
        (512, 256, 64),
        "The core's shape: the sizes of u, z and v before pruning. A full tensor has the classes in place of the "
        "second.",
        ge=1,
        commands=REID_COMMANDS,
        ignored_if=[Condition.NO_FUSION_LAYER],
    )
    normalize: bool = setting(
        True, "Batch norm on f, g, u and v, and unit columns in the classifier.", commands=ALL_COMMANDS
    )
    constant_weight: float = setting(
        1.0,
        "The energy of v's constant channel, relative to all its others. 0 leaves it out.",
        ge=0,
        ignored_if=[Condition.NO_FUSION_LAYER],
    )
    concat_weight: float = setting(0.5, "The length of g beside f's 1.", gt=0, ignored_if=[Condition.NOT_CONCATENATED])
    isolate_attributes: bool = setting(False, "The attribute stream learns from the attribute loss alone.")
    drop_path: float = setting(
        0.0,
        "The chance that the last block is skipped in training.",
        ge=0,
        lt=1,
        commands=ALL_COMMANDS,
        ignored_if=[Condition.NO_DROP_PATH],
    )

    def __post_init__(self) -> None:
        for name in ("image_size", "ranks"):  # JSON brings lists
            object.__setattr__(self, name, tuple(getattr(self, name)))
        check_settings(self)
