"""Every setting of a run, and the named sets of them."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from reid_sparse.data.augment import Augmentation
from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, Objective
from reid_sparse.tucker.sparsity import mode_targets

FILE_SETTINGS = ("weights", "finetune", "attribute_weights")


@dataclass(frozen=True)
class Recipe:
    name: str = "default"
    architecture: Architecture = field(default_factory=Architecture)
    objective: Objective = field(default_factory=Objective)
    augmentation: Augmentation = field(default_factory=Augmentation)
    weights: str = "imagenet"  # "imagenet", "none", or a safetensors file with torchvision's names
    attribute_weights: str = ""  # a model file whose attribute stream this run starts from
    finetune: str = ""  # a model file that this run starts from as a whole; `override` takes its architecture
    frozen_stages: int = 0  # leading stages that keep those weights; the stem counts as one
    epochs: int = 120
    batch_identities: int = 16
    batch_images: int = 4  # of each identity
    learning_rate: float = 3.5e-4
    head_rate: float = 3.0  # multiplies the rate of everything after the streams, except the core
    core_rate: float = 0.03  # multiplies the core's
    beta2: float = 0.999
    weight_decay: float = 5e-4  # Adam's L2 term; never on the core or on A2
    warmup: float = 0.08  # share of the run
    cosine: bool = True  # after the warm-up, the rate falls to 0; otherwise it stays
    sparsity: tuple[float, ...] | None = (0.22, 0.22, 0.22)  # steered to; None: what the SSL penalty learns
    shrink: float = 0.02  # see SparsitySchedule
    threshold: float = 0.01  # with no steering: see prune_weak_slices
    refit: bool = True  # after the last step, fit u and the core to their use as embeddings
    bfloat16: bool = True  # autocast, on hardware that multiplies it; to float16 on a GPU that has only that
    compile: bool = True  # the streams, into CUDA graphs; only in a long run on one GPU
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("epochs", 1), ("batch_identities", 2), ("batch_images", 2), ("seed", 0)):
            if not least <= getattr(self, name) < 2**32:
                raise InputError(f"{name} must be at least {least} and under 2^32; got {getattr(self, name)}")
        rates = "learning_rate", "head_rate", "core_rate", "weight_decay", "shrink"
        if negative := [name for name in rates if not getattr(self, name) >= 0]:
            raise InputError(f"{negative[0]} must be at least 0")
        if outside := [name for name in ("beta2", "warmup", "threshold") if not 0 <= getattr(self, name) < 1]:
            raise InputError(f"{outside[0]} must be at least 0 and under 1")
        if not 0 <= self.frozen_stages <= self.architecture.last_stage + 1:
            raise InputError(f"frozen_stages must be from 0 to {self.architecture.last_stage + 1}")
        if self.finetune and self.attribute_weights:
            raise InputError("finetune brings an attribute stream of its own; leave out attribute_weights")
        if self.sparsity is not None:
            object.__setattr__(self, "sparsity", mode_targets(self.sparsity))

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
    architecture=Architecture("resnet18", (128, 64), last_stage=3, shared_stages=3, stripes=4),
    objective=Objective(triplet=0, agreement=100),
    augmentation=Augmentation(shift=4, erase=0),
    frozen_stages=2,
    epochs=8,
    learning_rate=1e-3,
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

RECIPES = {recipe.name: recipe for recipe in (Recipe(), _PAPER, _CPU, _DEMO)}
