"""Every setting of a run, and the named sets of them."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from reid_sparse.data.augment import Augmentation
from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, CoreTraining, Objective, find_backbone
from reid_sparse.setting import check_settings, setting
from reid_sparse.tucker.pruning import mode_targets

FILE_SETTINGS = ("weights", "finetune", "attribute_weights")

_MOST = 2**32


@dataclass(frozen=True)
class Recipe:
    name: str = setting("default", "The named recipe that this one comes from.")
    architecture: Architecture = field(default_factory=Architecture)
    objective: Objective = field(default_factory=Objective)
    augmentation: Augmentation = field(default_factory=Augmentation)
    weights: str = setting(
        "imagenet",
        "What the streams start from: `imagenet` for the backbone's own pretrained weights, `none`, or a safetensors "
        "file with the backbone's names.",
    )
    attribute_weights: str = setting("", "A model file whose attribute stream this run starts from.")
    finetune: str = setting("", "A model file that this run starts from as a whole, with its architecture.")
    frozen_stages: int = setting(
        0,
        "How many leading stages keep their starting weights, the stem included. For a backbone of timm's or of your "
        "own, how many fifths of its layers do.",
        least=0,
        most=5,
    )
    epochs: int = setting(
        120, "The length of the run. An epoch draws as many images as there are.", least=1, under=_MOST
    )
    enough_steps: int = setting(
        0,
        "Shortens `train` on a large set to the fewest epochs that have this many steps. 0 does not, and setting "
        "`epochs` makes it 0.",
        least=0,
    )
    batch_identities: int = setting(16, "How many people a batch holds.", least=2, under=_MOST)
    batch_images: int = setting(4, "How many images of each person a batch holds.", least=2, under=_MOST)
    optimizer: str = setting(
        "adam",
        "AdamW keeps the weight decay apart from the gradient, as transformers want. Muon learns more in few steps; it "
        "takes the streams' convolutions and linear layers, and leaves the rest to AdamW.",
        choices=("adam", "adamw", "muon"),
    )
    learning_rate: float = setting(3.5e-4, "The peak rate of the streams.", least=0)
    head_rate: float = setting(3.0, "Multiplies the rate of everything after the streams, except the core.", least=0)
    core_rate: float = setting(0.03, "Multiplies the rate of the core.", least=0)
    layer_decay: float = setting(
        1.0, "Each layer of a stream learns at this share of the next one's rate.", above=0, most=1
    )
    beta2: float = setting(0.999, "How slowly Adam's mean of squared gradients changes.", least=0, under=1)
    weight_decay: float = setting(
        5e-4, "Pulls weights to 0, but never the core or its classifier. AdamW also spares biases and norms.", least=0
    )
    clip_gradients: float = setting(0.0, "The largest norm of all gradients together. 0 sets no limit.", least=0)
    warmup: float = setting(0.08, "The share of the run in which the rate rises to its peak.", least=0, under=1)
    cosine: bool = setting(True, "After the warm-up, the rate falls to 0 along a cosine. Otherwise it stays.")
    sparsity: tuple[float, ...] | None = setting(
        (0.22, 0.22, 0.22),
        "The share of dead slices to steer to: one for all modes, or three. `none` leaves it to the loss `ssl`.",
    )
    shrink: float = setting(0.02, "How hard each slice is pulled to zero, as a share of its own step.", least=0)
    threshold: float = setting(
        0.01,
        "With sparsity=none: slices under this share of their mode's largest norm are pruned at the end.",
        least=0,
        under=1,
    )
    refit: bool = setting(True, "After the last step, fit u and the core to their use as embeddings.")
    bfloat16: bool = setting(True, "Train in half precision, where the hardware multiplies it.")
    compile: bool = setting(
        True,
        "Compile the streams into CUDA graphs, in a run of 3,000 steps or more on a GPU. With several processes, each "
        "must have 32 images of a batch or more.",
    )
    seed: int = setting(0, "Of the starting weights, the batches, augmentation and dropout.", least=0, under=_MOST)

    def __post_init__(self) -> None:
        check_settings(self)
        backbone = find_backbone(self.architecture)
        if backbone.whole_frozen_stages(self.frozen_stages) > backbone.stage_count:
            raise InputError(f"frozen_stages must be from 0 to {backbone.stage_count}")
        if self.finetune and self.attribute_weights:
            raise InputError("finetune brings an attribute stream of its own; leave out attribute_weights")
        if self.sparsity is not None:
            object.__setattr__(self, "sparsity", mode_targets(self.sparsity))

    @property
    def betas(self) -> tuple[float, float]:
        """Adam's."""
        return 0.9, self.beta2

    @property
    def core_training(self) -> CoreTraining:
        rate = self.learning_rate * self.core_rate
        return CoreTraining(rate, self.betas, self.sparsity, self.shrink, self.threshold)

    def shareable(self) -> dict[str, Any]:
        """Returns the settings for a file that may be passed on. It names files without their folders."""
        return asdict(self) | {name: Path(getattr(self, name)).name for name in FILE_SETTINGS}


_PAPER = Recipe(
    name="paper",
    architecture=Architecture(
        image_size=(224, 224), last_stride=2, normalize=False, constant_weight=0, isolate_attributes=True
    ),
    objective=Objective(ssl=0.1, identity=0, triplet=0, softmax_pairs=0, label_smoothing=0, isolate_contrastive=True),
    augmentation=Augmentation(flip=0, shift=0, erase=0),
    epochs=60,
    batch_identities=64,
    learning_rate=1e-3,
    head_rate=1,
    core_rate=1,
    weight_decay=0,
    warmup=0,
    cosine=False,
    sparsity=None,
    refit=False,
)

_CPU = Recipe(
    name="cpu",
    architecture=Architecture("dinov2_small", (112, 56), shared_stages=4, stripes=4, ranks=(512, 512, 64)),
    objective=Objective(triplet=0, agreement=100),
    augmentation=Augmentation(shift=4, erase=0),
    frozen_stages=2,
    epochs=8,
    enough_steps=400,
    optimizer="muon",
    learning_rate=7e-5,
    head_rate=40,
    core_rate=0.4,
    layer_decay=0.9,
    beta2=0.99,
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
    objective=Objective(triplet=0, agreement=100),
    augmentation=Augmentation(shift=4, erase=0),
    frozen_stages=2,
    epochs=8,
    optimizer="muon",
    learning_rate=7e-4,
    head_rate=4,
    core_rate=0.04,
    beta2=0.99,
    weight_decay=0,
)

_DEMO = Recipe(
    name="demo",
    architecture=Architecture("resnet10_narrow", (64, 32), last_stage=3, stripes=2, ranks=(128, 64, 32)),
    objective=Objective(triplet=0, temperature=0.1, agreement=100),
    augmentation=Augmentation(shift=2, erase=0),
    weights="none",
    epochs=8,
    learning_rate=3e-3,
    head_rate=1,
    core_rate=0.1,
    beta2=0.99,
    weight_decay=0,
)

RECIPES = {recipe.name: recipe for recipe in (Recipe(), _PAPER, _CPU, _LONG, _SMALL, _DEMO)}


def named_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]
