"""What a model's weights have been through. It stays with them when they are saved, loaded and trained on."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Provenance:
    pictures: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the training images' picture keys
    has_unrecorded_pictures: bool = False  # it was also trained on images whose keys are not known
    whitened: bool = False  # by a refit
    labelled_by: str = ""  # the model that made the attribute labels that it learned from, if no person did

    def with_pictures(self, pictures: np.ndarray) -> "Provenance":
        return replace(self, pictures=np.union1d(self.pictures, pictures))

    def describe(self) -> dict[str, Any]:
        """Returns all but the pictures, for a JSON header."""
        return {name: value for name, value in vars(self).items() if name != "pictures"}
