"""What a model gives for a batch of images."""

from typing import NamedTuple

from torch import Tensor


class Outputs(NamedTuple):
    """Each tensor has a row for each image. Those of a stream that the model lacks are None."""

    pooled: Tensor | None  # the identity stream's features before their batch norm
    f: Tensor | None  # the identity stream's features
    g: Tensor | None  # the attribute stream's features
    u: Tensor  # with v, the two-part embedding
    v: Tensor
    z: Tensor  # the flat embedding
    attribute_logits: tuple[Tensor, ...]  # [n, values] for each attribute

    def in_float32(self) -> "Outputs":
        """Returns them without the half precision of autocast."""
        pooled, f, g = (None if tensor is None else tensor.float() for tensor in (self.pooled, self.f, self.g))
        logits = tuple(scores.float() for scores in self.attribute_logits)
        return Outputs(pooled, f, g, self.u.float(), self.v.float(), self.z.float(), logits)

    def first(self, count: int) -> "Outputs":
        """Returns those of the first images."""
        pooled, f, g = (None if tensor is None else tensor[:count] for tensor in (self.pooled, self.f, self.g))
        logits = tuple(scores[:count] for scores in self.attribute_logits)
        return Outputs(pooled, f, g, self.u[:count], self.v[:count], self.z[:count], logits)
