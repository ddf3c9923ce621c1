"""What a model and its training ask of a head. A new head needs `build` and `embed`, and inherits the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from torch import Tensor, nn
from torch.optim import Optimizer

from reid_sparse.model.losses import pair_cosines
from reid_sparse.model.outputs import Outputs

if TYPE_CHECKING:
    from reid_sparse.model.architecture import Architecture
    from reid_sparse.model.objective import Objective

IDENTITY = "identity"
ATTRIBUTES = "attributes"

_OF_A_CORE = ("ranks", "constant_weight", "core_rate", "sparsity", "shrink", "threshold", "refit")
_LOSSES_OF_A_CORE = ("contrastive", "ssl", "agreement", "rescale_logits", "isolate_contrastive")


@dataclass(frozen=True)
class CoreTraining:
    """The settings of a recipe for a head's core."""

    rate: float
    betas: tuple[float, float]
    sparsity: Sequence[float] | None  # None: it is not steered
    shrink: float
    threshold: float


def plain_unit(rows: Tensor) -> Tensor:
    """Scales each row to length 1, in operators that every ONNX runtime has."""
    return rows / ((rows * rows).sum(1, keepdim=True) + 1e-24).sqrt()


class Head(nn.Module):
    """Its methods take `features`: one tensor [n, width] for each of its `streams`."""

    streams: ClassVar[tuple[str, ...]] = (IDENTITY, ATTRIBUTES)
    classifies: ClassVar[bool] = False  # whether `losses` has a cross-entropy; if not, f gets one in any case
    can_refit: ClassVar[bool] = False
    per_person: ClassVar[tuple[str, ...]] = ()  # its tensors that are made anew for other people

    @classmethod
    def build(cls, architecture: "Architecture", width: int, classes: int) -> Self:
        """Makes the head for streams of `width` features."""
        raise NotImplementedError

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the two-part embedding u and v, and the flat one z."""
        raise NotImplementedError

    @classmethod
    def least_classes(cls, architecture: "Architecture") -> int:
        """Returns how many classes it needs, however few the people."""
        return 0

    def fitted(self, architecture: "Architecture") -> "Architecture":
        """Returns the architecture with the sizes that this head really has."""
        return architecture

    def cosines(self, out: Outputs) -> dict[str, Tensor]:
        """Returns the cosines [n, n] of each embedding that the pair losses train, beside f."""
        return {"flat": pair_cosines(out.z)}

    def losses(
        self, out: Outputs, cosines: dict[str, Tensor], identities: Tensor, objective: "Objective"
    ) -> dict[str, Tensor]:
        """Returns the weighted terms of the loss that are the head's own."""
        return {}

    def own_optimizers(self, training: CoreTraining, total_steps: int) -> list[Optimizer]:
        """Returns optimizers for those of its parameters that the model's must leave alone."""
        return []

    def undecayed_parameters(self) -> list[nn.Parameter]:
        return []

    def finish(self, training: CoreTraining) -> None:
        """Is called after the last step."""

    def refit(self, features: Sequence[Tensor], whiten: bool) -> None:
        """Fits a trained head to its use, on the features of many people. Called only if `can_refit`."""
        raise NotImplementedError

    def refit_to(self, features: Sequence[Tensor], metric: Callable[[int], Tensor]) -> None:
        """Makes u a projection of f: `metric(size)` is its matrix [width, size]. Called only if `can_refit`."""
        raise NotImplementedError

    def compact(self) -> "Head":
        """Returns a head with the same similarities, and perhaps fewer channels. It may be this one."""
        return self

    def describe(self) -> dict[str, Any]:
        """Returns its entries of metrics.json."""
        return {"sparsity": [], "ranks": [], "live_ranks": [], "backend": "none"}

    def idle_settings(self, training: CoreTraining) -> dict[str, tuple[str, ...]]:
        """Returns the settings that have no effect on this head, by the reason."""
        return {
            "the model has no fusion layer": (*_OF_A_CORE, *_LOSSES_OF_A_CORE),
            "the streams are not concatenated": ("concat_weight",),
        }

    def affine_parts(self, *features: Tensor) -> Sequence[Tensor]:
        """For ONNX: returns an affine map of each stream's features, which is exported as one matrix."""
        return features

    def plain_embed(self, *parts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For ONNX: takes `affine_parts`, and returns what `embed` does, with rows of length 1."""
        u, v, z = self.embed(*parts)
        return plain_unit(u), plain_unit(v), plain_unit(z)
