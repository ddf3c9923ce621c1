"""What a model gives for a batch of images."""

from collections.abc import Callable, Mapping, Sequence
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

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Outputs":
        pooled, f, g = (None if tensor is None else change(tensor) for tensor in (self.pooled, self.f, self.g))
        logits = tuple(map(change, self.attribute_logits))
        return Outputs(pooled, f, g, change(self.u), change(self.v), change(self.z), logits)

    def in_float32(self) -> "Outputs":
        """Returns them without the half precision of autocast."""
        return self._mapped(Tensor.float)

    def first(self, count: int) -> "Outputs":
        """Returns those of the first images."""
        return self._mapped(lambda tensor: tensor[:count])


def value_positions(attributes: Mapping[str, Sequence[str]]) -> dict[tuple[str, str], int]:
    """Returns where each attribute's name and value stands in a model's classifiers, and in its probabilities."""
    pairs = ((name, value) for name, values in attributes.items() for value in values)
    return {pair: position for position, pair in enumerate(pairs)}
