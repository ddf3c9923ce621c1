"""The model that a run learns from, beside its labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from reid_sparse.data.dataset import joined_labellers
from reid_sparse.embedding import Features, embed_batches, model_hash, open_model
from reid_sparse.errors import InputError
from reid_sparse.model import Provenance, value_positions
from reid_sparse.precision import MixedPrecision
from reid_sparse.training.recipe.recipes import Recipe


class Teacher:
    """The recipe's teacher: a model that was trained here, or an ONNX file. It embeds in the precision of training."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        model, _ = open_model(recipe.teacher)
        self.hash = model_hash(model)[:16]
        self.attributes = model.attributes
        self.image_size = model.image_size
        self._file = recipe.teacher
        self._model = model.for_inference().to(device)
        self._device = device
        self._dtype = MixedPrecision(device, wanted=recipe.bfloat16).dtype

    def passed_on(self, provenance: Provenance) -> Provenance:
        """Returns a student's provenance. It learns of the people whom the teacher saw, so those are no test for it."""
        own = self._model.provenance
        return replace(
            provenance.with_pictures(own.pictures),
            has_unrecorded_pictures=provenance.has_unrecorded_pictures or own.has_unrecorded_pictures,
            labelled_by=joined_labellers(provenance.labelled_by, own.labelled_by),
        )

    def embed(self, batches: Iterable[Tensor]) -> Features:
        """Takes batches of uint8 pixels at `image_size`. Returns their features, on the device."""
        features = embed_batches(self._model, batches, self._device, dtype=self._dtype)
        if not all(tensor.isfinite().all() for tensor in features.tensors()):
            raise InputError(f"the teacher {self._file} gives NaN or infinity, so its weights are damaged")
        return features

    def columns_of(self, attributes: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
        """Returns the columns of its probabilities for each of these attributes that it has with the same values."""
        columns = value_positions(self.attributes)
        shared = [name for name, values in attributes.items() if set(values) == set(self.attributes.get(name, ()))]
        return {name: [columns[name, value] for value in attributes[name]] for name in shared}
