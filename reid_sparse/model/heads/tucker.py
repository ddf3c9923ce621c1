"""The fusion layer as a head. It also classifies the training people."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from reid_sparse.model.architecture import Architecture
from reid_sparse.model.heads.base import CoreTraining, Head
from reid_sparse.model.losses import batch_cosines, contrastive_loss, unit_distances
from reid_sparse.model.objective import Objective
from reid_sparse.model.outputs import Outputs
from reid_sparse.ops import describe_choice
from reid_sparse.tucker import CoreAdam, SparseTuckerFusion, SparsitySchedule, prune_weak_slices, ssl_penalty
from reid_sparse.tucker.refit import project_core, replace_u, whiten_u


class TuckerHead(SparseTuckerFusion, Head):
    has_classifier = True
    can_refit = True
    class_tensors: ClassVar[tuple[str, ...]] = ("factor_out",)

    @classmethod
    def _ranks(cls, architecture: Architecture) -> Sequence[int | None]:
        return architecture.ranks

    @classmethod
    def build(cls, architecture: Architecture, width: int, classes: int) -> Self:
        other_channels = min(architecture.ranks[2], width) - 1
        constant = math.sqrt(architecture.constant_weight * other_channels)
        return cls((width, width), classes, cls._ranks(architecture), architecture.normalize, constant)

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        u, v = self.project(*features)
        return u, v, self.fuse(u, v)

    @classmethod
    def min_classes(cls, architecture: Architecture) -> int:
        """Returns the size of the flat embedding, which the classes bound. Few people get spare classes beside them."""
        return architecture.ranks[1]

    def actual_architecture(self, architecture: Architecture) -> Architecture:
        r1, r2, r3 = self.ranks
        return replace(architecture, ranks=(r1, r2, r3))

    def cosines(self, out: Outputs) -> dict[str, Tensor]:
        return {"two_part": batch_cosines(out.u, out.v), "flat": batch_cosines(out.z)}

    def losses(
        self, out: Outputs, cosines: dict[str, Tensor], identities: Tensor, objective: Objective
    ) -> dict[str, Tensor]:
        logits = self.classify(out.z.float())
        if objective.rescale_logits:  # not by mode 2: most of a logit comes through v's constant, which never dies
            logits = logits / (self.live_0.float().mean() * self.live_1.float().mean())
        cross_entropy = functional.cross_entropy(logits, identities, label_smoothing=objective.label_smoothing)
        terms = {"classification": cross_entropy}
        if objective.contrastive:
            two_part = self._cosines_of_factors_alone(out) if objective.isolate_contrastive else cosines["two_part"]
            terms["contrastive"] = objective.contrastive * contrastive_loss(unit_distances(two_part), identities)
        if objective.ssl:
            terms["ssl"] = objective.ssl * ssl_penalty(self.core)
        if objective.agreement:
            gaps = cosines["flat"] - cosines["two_part"].detach()
            terms["agreement"] = objective.agreement * gaps.square().mean()
        return terms

    def _cosines_of_factors_alone(self, out: Outputs) -> Tensor:
        """Returns the two-part cosines, with gradients that stop at the streams."""
        assert out.f is not None and out.g is not None
        return batch_cosines(*self.project(out.f.detach().float(), out.g.detach().float()))

    def make_optimizers(self, training: CoreTraining, total_steps: int) -> list[Optimizer]:
        schedule = None
        if training.sparsity is not None:
            schedule = SparsitySchedule(self, training.sparsity, total_steps, training.shrink)
        return [CoreAdam(self, training.rate, training.betas, schedule=schedule)]

    def undecayed_parameters(self) -> list[nn.Parameter]:
        return [] if self.factor_out is None else [self.factor_out]

    def end_training(self, training: CoreTraining) -> None:
        if training.sparsity is None:
            prune_weak_slices(self, training.threshold)

    def refit(self, features: Sequence[Tensor], whiten: bool) -> None:
        f, g = features
        if whiten:
            whiten_u(self, f, g)
        project_core(self, f, g)

    def refit_with_metric(self, features: Sequence[Tensor], metric: Callable[[int], Tensor]) -> None:
        f, g = features
        replace_u(self, metric(self.live.counts[0]), f, g)
        project_core(self, f, g)

    def describe(self) -> dict[str, Any]:
        return {
            "sparsity": list(self.live.sparsity),
            "ranks": list(self.ranks),
            "live_ranks": list(self.live.counts),
            "backend": describe_choice("auto", self.core.device),
        }


class FullTensorHead(TuckerHead):
    """A full tensor on the narrowed streams: the core has a slice for each class."""

    class_tensors = ("core", "live_1")

    @classmethod
    def _ranks(cls, architecture: Architecture) -> Sequence[int | None]:
        r1, _, r3 = architecture.ranks
        return r1, None, r3

    def actual_architecture(self, architecture: Architecture) -> Architecture:
        return architecture
