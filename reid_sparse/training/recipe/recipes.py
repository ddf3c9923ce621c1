"""Every setting of a run, and the named sets of them."""

from dataclasses import Field, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from reid_sparse.data.augment import Augmentation
from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, CoreTraining, Objective, find_backbone, find_head
from reid_sparse.setting import (
    ALL_COMMANDS,
    AUGMENTING_COMMANDS,
    REID_COMMANDS,
    TRAINING_COMMANDS,
    Condition,
    SettingSpec,
    check_settings,
    setting,
    spec_of,
)
from reid_sparse.tucker.pruning import mode_targets

FILE_SETTINGS = ("weights", "finetune", "attribute_weights", "teacher")
NO_FILE = ("", "none", "imagenet")  # their values that name no file

_UINT32_LIMIT = 2**32


@dataclass(frozen=True)
class Recipe:
    """All settings of a run. Their defaults are the recipe `default`, and `override` makes a copy with others."""

    name: str = setting("default", "The named recipe that this one comes from.", commands=ALL_COMMANDS, inherited=True)
    architecture: Architecture = field(default_factory=lambda: Architecture(shared_stages=2, stripes=4))
    objective: Objective = field(default_factory=lambda: Objective(triplet=0, agreement=100))
    augmentation: Augmentation = field(default_factory=Augmentation)
    weights: str = setting(
        "imagenet",
        "What the streams start from: `imagenet` for the backbone's own pretrained weights, `none`, or a safetensors "
        "file with the backbone's names.",
        commands=ALL_COMMANDS,
        ignored_if=[Condition.FINETUNING],
    )
    attribute_weights: str = setting("", "A model file whose attribute stream this run starts from.")
    finetune: str = setting("", "A model file that this run starts from as a whole, with its architecture.")
    teacher: str = setting("", "A model file, or an ONNX model, whose embeddings and attributes this run learns from.")
    composites: int = setting(
        32,
        "How many made-up people are added to a batch, for the teacher to embed. Each is two halves of real ones.",
        ge=0,
        le=4096,
        ignored_if=[Condition.NO_TEACHER],
    )
    freeze_attribute_stream: bool = setting(
        True,
        "With no attribute labels and no teacher, the attribute stream keeps its starting weights, and shares only "
        "frozen stages. Otherwise it learns to tell people apart. One from a starting model is kept in any case.",
        ignored_if=[Condition.ATTRIBUTE_LABELS],
    )
    frozen_stages: int = setting(
        2,
        "How many leading stages keep their starting weights, the stem included. For a backbone of timm's or of your "
        "own, how many fifths of its layers do. Setting `weights` to `none` makes it 0.",
        ge=0,
        le=5,
        commands=TRAINING_COMMANDS,
        inherited=True,
    )
    epochs: int = setting(
        120,
        "The length of the run. An epoch draws as many images as there are.",
        ge=1,
        lt=_UINT32_LIMIT,
        commands=TRAINING_COMMANDS,
    )
    enough_steps: int = setting(
        12000,
        "Shortens `train` on a large set to the fewest epochs that have this many steps. 0 does not, and setting "
        "`epochs` makes it 0.",
        ge=0,
    )
    batch_identities: int = setting(
        16, "How many people a batch holds.", ge=2, lt=_UINT32_LIMIT, commands=REID_COMMANDS
    )
    batch_images: int = setting(
        4, "How many images of each person a batch holds.", ge=2, lt=_UINT32_LIMIT, commands=REID_COMMANDS
    )
    optimizer: str = setting(
        "muon",
        "AdamW keeps the weight decay apart from the gradient, as transformers want. Muon learns more in few steps; it "
        "takes the streams' convolutions and linear layers, and leaves the rest to AdamW.",
        choices=("adam", "adamw", "muon"),
        commands=TRAINING_COMMANDS,
        inherited=True,
    )
    learning_rate: float = setting(
        5e-4, "The peak rate of the streams.", ge=0, commands=TRAINING_COMMANDS, inherited=True
    )
    head_rate: float = setting(
        1.0,
        "Multiplies the rate of everything after the streams, except the core.",
        ge=0,
        commands=AUGMENTING_COMMANDS,
        inherited=True,
    )
    core_rate: float = setting(
        0.06, "Multiplies the rate of the core.", ge=0, ignored_if=[Condition.NO_FUSION_LAYER], inherited=True
    )
    layer_decay: float = setting(
        1.0,
        "Each layer of a stream learns at this share of the next one's rate.",
        gt=0,
        le=1,
        commands=TRAINING_COMMANDS,
        inherited=True,
    )
    beta2: float = setting(
        0.99,
        "How slowly Adam's mean of squared gradients changes.",
        ge=0,
        lt=1,
        commands=TRAINING_COMMANDS,
        inherited=True,
    )
    weight_decay: float = setting(
        0.1,
        "Pulls weights to 0, but never the core or its classifier. AdamW also spares biases and norms. Adam adds it to "
        "the gradient, and so needs a far smaller one, such as 0.0005.",
        ge=0,
        commands=TRAINING_COMMANDS,
        inherited=True,
    )
    clip_gradients: float = setting(
        0.0,
        "The largest norm of all gradients together. 0 sets no limit.",
        ge=0,
        commands=TRAINING_COMMANDS,
        inherited=True,
    )
    warmup: float = setting(
        0.08, "The share of the run in which the rate rises to its peak.", ge=0, lt=1, commands=TRAINING_COMMANDS
    )
    cosine: bool = setting(
        True, "After the warm-up, the rate falls to 0 along a cosine. Otherwise it stays.", commands=TRAINING_COMMANDS
    )
    sparsity: tuple[float, ...] | None = setting(
        (0.22, 0.22, 0.22),
        "The share of dead slices to steer to: one for all modes, or three. `none` leaves it to the loss `ssl`.",
        ignored_if=[Condition.NO_FUSION_LAYER, Condition.ALREADY_SPARSER],
    )
    shrink: float = setting(
        0.02,
        "How hard each slice is pulled to zero, as a share of its own step.",
        ge=0,
        ignored_if=[Condition.NO_FUSION_LAYER, Condition.SPARSITY_NOT_STEERED],
    )
    threshold: float = setting(
        0.01,
        "Slices under this share of their mode's largest norm are pruned at the end.",
        ge=0,
        lt=1,
        ignored_if=[Condition.NO_FUSION_LAYER, Condition.SPARSITY_STEERED],
    )
    refit: bool = setting(
        True,
        "After the last step, fit u and the core to their use as embeddings.",
        ignored_if=[Condition.NO_FUSION_LAYER],
    )
    bfloat16: bool = setting(
        True, "Train in half precision, where the hardware multiplies it.", commands=TRAINING_COMMANDS
    )
    compile: bool = setting(
        True,
        "Compile the streams into CUDA graphs, in a run of 3,000 steps or more on a GPU. With several processes, each "
        "must have 32 images of a batch or more.",
    )
    seed: int = setting(
        0,
        "Of the starting weights, the batches, augmentation and dropout.",
        ge=0,
        lt=_UINT32_LIMIT,
        commands=ALL_COMMANDS,
    )

    def __post_init__(self) -> None:
        if self.sparsity is not None:
            object.__setattr__(self, "sparsity", mode_targets(self.sparsity))
        check_settings(self)
        find_head(self.architecture)
        backbone = find_backbone(self.architecture)
        if backbone.whole_frozen_stages(self.frozen_stages) > backbone.stage_count:
            raise InputError(f"frozen_stages must be from 0 to {backbone.stage_count}")
        if self.finetune and self.attribute_weights:
            raise InputError("finetune brings an attribute stream of its own; leave out attribute_weights")

    @property
    def betas(self) -> tuple[float, float]:
        """Adam's two decay rates."""
        return 0.9, self.beta2

    @property
    def batch_size(self) -> int:
        return self.batch_identities * self.batch_images

    @property
    def parent_file(self) -> str:
        """The model that the run starts from, as a whole or with its attribute stream. Empty if there is none."""
        return self.finetune or self.attribute_weights

    def freezes_attribute_stream(self, has_attribute_labels: bool) -> bool:
        """Returns whether the attribute stream keeps its starting weights in a run of `train`."""
        if has_attribute_labels:
            return False
        return bool(self.parent_file) or (self.freeze_attribute_stream and not self.teacher)

    @property
    def core_training(self) -> CoreTraining:
        rate = self.learning_rate * self.core_rate
        return CoreTraining(rate, self.betas, self.sparsity, self.shrink, self.threshold)

    def shareable(self) -> dict[str, Any]:
        """Returns the settings for a file that may be passed on. It names files without their folders."""
        return asdict(self) | {name: Path(getattr(self, name)).name for name in FILE_SETTINGS}


class Setting(NamedTuple):
    part: str  # the field of `Recipe` that holds it; "" is the recipe itself
    field: Field
    spec: SettingSpec


def _settings_in(part: str, group: type) -> dict[str, Setting]:
    return {member.name: Setting(part, member, spec) for member in fields(group) if (spec := spec_of(member))}


# Every setting by its name, which no two parts share.
SETTINGS = {
    **_settings_in("", Recipe),
    **_settings_in("architecture", Architecture),
    **_settings_in("objective", Objective),
    **_settings_in("augmentation", Augmentation),
}


def has_moved(file: str) -> bool:
    """Returns whether the value of one of FILE_SETTINGS names a file that is not there."""
    return file not in NO_FILE and not Path(file).exists()


_PAPER = Recipe(
    name="paper",
    architecture=Architecture(
        image_size=(224, 224), last_stride=2, normalize=False, constant_weight=0, isolate_attributes=True
    ),
    objective=Objective(ssl=0.1, identity=0, triplet=0, softmax_pairs=0, label_smoothing=0, isolate_contrastive=True),
    augmentation=Augmentation(flip=0, shift=0, erase=0),
    frozen_stages=0,
    epochs=60,
    enough_steps=0,
    batch_identities=64,
    optimizer="adam",
    learning_rate=1e-3,
    core_rate=1,
    beta2=0.999,
    weight_decay=0,
    warmup=0,
    cosine=False,
    sparsity=None,
    refit=False,
)

_CPU = Recipe(
    name="cpu",
    architecture=Architecture("dinov2_small", (112, 56), shared_stages=4, stripes=4, ranks=(512, 512, 64)),
    augmentation=Augmentation(shift=4, erase=0),
    epochs=8,
    enough_steps=400,
    learning_rate=7e-5,
    head_rate=40,
    core_rate=0.4,
    layer_decay=0.9,
    weight_decay=0.05,
)

_LONG = replace(
    _CPU,
    name="long",
    architecture=replace(_CPU.architecture, image_size=(168, 56), drop_path=0.1),
    augmentation=Augmentation(shift=5, erase=0.3),
    epochs=10,
    enough_steps=0,
)

_SMALL = Recipe(
    name="small",
    architecture=Architecture("resnet18", (128, 64), last_stage=3, shared_stages=3, stripes=4),
    augmentation=Augmentation(shift=4, erase=0),
    epochs=8,
    enough_steps=0,
    learning_rate=7e-4,
    head_rate=4,
    core_rate=0.04,
    weight_decay=0,
)

_FAST = Recipe(
    name="fast",
    architecture=Architecture("resnet18", (160, 48), last_stage=3, shared_stages=4, stripes=5, ranks=(384, 384, 16)),
    objective=Objective(triplet=0, attributes=2, agreement=200, distillation=60),
    augmentation=Augmentation(shift=4, erase=0.2),
    composites=64,
    freeze_attribute_stream=False,
    frozen_stages=1,
    enough_steps=7200,
    learning_rate=2e-3,
    head_rate=1.5,
    core_rate=0.015,
    warmup=0.03,
)

_DEMO = Recipe(
    name="demo",
    architecture=Architecture("resnet10_narrow", (64, 32), last_stage=3, stripes=2, ranks=(128, 64, 32)),
    objective=Objective(triplet=0, temperature=0.1, agreement=100),
    augmentation=Augmentation(shift=2, erase=0),
    weights="none",
    frozen_stages=0,
    epochs=8,
    enough_steps=0,
    optimizer="adam",
    learning_rate=3e-3,
    core_rate=0.1,
    weight_decay=0,
)

RECIPES = {recipe.name: recipe for recipe in (Recipe(), _PAPER, _CPU, _LONG, _SMALL, _FAST, _DEMO)}


def named_recipe(name: str) -> Recipe:
    """Returns the recipe of that name, or refuses with the names that there are."""
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]
