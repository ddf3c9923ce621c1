"""What a model's weights have been through. It stays with them when they are saved, loaded and trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Provenance:
    pictures: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the training images' picture keys
    earlier_runs: Sequence[Mapping[str, Any]] = ()  # the `data` of runs up to release 0.2.0, which recorded no keys
    whitened: bool = False  # by a refit

    def with_pictures(self, pictures: np.ndarray) -> "Provenance":
        return replace(self, pictures=np.union1d(self.pictures, pictures))

    def describe(self) -> dict[str, Any]:
        """Returns all but the pictures, for a JSON header."""
        return {"earlier_runs": list(self.earlier_runs), "whitened": self.whitened}
