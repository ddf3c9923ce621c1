"""What a model and its training ask of a head. A new head needs `build` and `embed`, and inherits the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor, nn
from torch.optim import Optimizer

from reid_sparse.model.architecture import Architecture
from reid_sparse.model.losses import batch_cosines
from reid_sparse.model.objective import Objective
from reid_sparse.model.outputs import Outputs

IDENTITY = "identity"
ATTRIBUTES = "attributes"


@dataclass(frozen=True)
class CoreTraining:
    """The settings of a recipe for a head's core."""

    rate: float
    betas: tuple[float, float]
    sparsity: Sequence[float] | None  # None: it is not steered
    shrink: float
    threshold: float


class Head(nn.Module):
    """Turns the streams' features into embeddings. `features` are one tensor [n, width] for each of its `streams`."""

    streams: ClassVar[tuple[str, ...]] = (IDENTITY, ATTRIBUTES)
    has_classifier: ClassVar[bool] = False  # whether `losses` has a cross-entropy; if not, f gets one in any case
    can_refit: ClassVar[bool] = False
    class_tensors: ClassVar[tuple[str, ...]] = ()  # those with a row for each class; made anew for other people

    @classmethod
    def build(cls, architecture: Architecture, width: int, classes: int) -> Self:
        """Makes the head for streams of `width` features."""
        raise NotImplementedError

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the two-part embedding u and v, and the flat one z."""
        raise NotImplementedError

    @classmethod
    def min_classes(cls, architecture: Architecture) -> int:
        """Returns how many classes it needs, however few the people."""
        return 0

    def actual_architecture(self, architecture: Architecture) -> Architecture:
        """Returns the architecture with the sizes that this head really has."""
        return architecture

    def cosines(self, out: Outputs) -> dict[str, Tensor]:
        """Returns the cosines [n, n] of each embedding that the pair losses train, beside f."""
        return {"flat": batch_cosines(out.z)}

    def losses(
        self, out: Outputs, cosines: dict[str, Tensor], identities: Tensor, objective: Objective
    ) -> dict[str, Tensor]:
        """Returns the weighted terms of the loss that are the head's own."""
        return {}

    def make_optimizers(self, training: CoreTraining, total_steps: int) -> list[Optimizer]:
        """Returns optimizers for those of its parameters that the model's must leave alone."""
        return []

    def undecayed_parameters(self) -> list[nn.Parameter]:
        """Returns its parameters that get no weight decay."""
        return []

    def end_training(self, training: CoreTraining) -> None:
        """Makes its last changes to its weights, after the last step."""

    def refit(self, features: Sequence[Tensor], whiten: bool) -> None:
        """Fits a trained head to its use, on the features of many people. Called only if `can_refit`."""
        raise NotImplementedError

    def refit_with_metric(self, features: Sequence[Tensor], metric: Callable[[int], Tensor]) -> None:
        """Makes u a projection of f: `metric(size)` is its matrix [width, size]. Called only if `can_refit`."""
        raise NotImplementedError

    def compact(self) -> "Head":
        """Returns a head with the same similarities, and perhaps fewer channels. It may be this one."""
        return self

    def describe(self) -> dict[str, Any]:
        """Returns its entries of metrics.json."""
        return {"sparsity": [], "ranks": [], "live_ranks": [], "backend": "none"}
