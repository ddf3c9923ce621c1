"""The attribute stream as a model of its own, which is also how it is saved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from reid_sparse.errors import InputError
from reid_sparse.model import TwoStreamModel
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.start import new_model


def attribute_model(
    recipe: Recipe, device: torch.device, attributes: Mapping[str, Sequence[str]], start: TwoStreamModel | None = None
) -> TwoStreamModel:
    """With new predictors. Its shape and weights are those of `start`'s attribute stream, or else the recipe's."""
    if start is not None and not len(start.attribute_stream):
        raise InputError("the model to start from has no attribute stream")
    architecture = replace((start or recipe).architecture, fusion="attributes", shared_stages=0)
    model = new_model(replace(recipe, architecture=architecture), 0, attributes, weights=start is None)
    if start is not None:
        for mine, theirs in zip(model.attribute_stream, [*start.shared, *start.attribute_stream], strict=True):
            mine.load_state_dict(theirs.state_dict())
        model.provenance = replace(start.provenance, whitened=False)
    model.freeze(recipe.frozen_stages)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
