"""Settings that were changed, and that a run has no use for."""

from reid_sparse.data import Dataset
from reid_sparse.model import TwoStreamModel
from reid_sparse.training.recipe.overrides import changed_settings
from reid_sparse.training.recipe.recipes import Recipe

_IDENTITY_LOSSES = ("identity", "triplet", "softmax_pairs", "temperature", "label_smoothing")


def _idle_settings(recipe: Recipe, dataset: Dataset, model: TwoStreamModel) -> dict[str, tuple[str, ...]]:
    """Returns the settings that have no effect in this run, by the reason."""
    idle = model.fusion.idle_settings(recipe.core_training) | model.backbone.idle_settings()
    if not model.has_identity_stream:
        idle["the model has no identity stream"] = _IDENTITY_LOSSES
    if not (dataset.has_attribute_labels and model.has_attribute_stream):
        idle["no attributes are trained"] = ("attributes",)
    if not recipe.objective.softmax_pairs:
        idle["softmax_pairs is 0"] = ("temperature",)
    if not recipe.objective.contrastive:
        idle["contrastive is 0"] = ("isolate_contrastive",)
    if recipe.finetune:
        idle["fine-tuning starts from its model's"] = ("weights",)
    return idle


def unused_settings(recipe: Recipe, dataset: Dataset, model: TwoStreamModel) -> list[str]:
    """Returns a sentence for each group of changed settings that the run leaves out."""
    changed = changed_settings(recipe)
    notes = []
    for reason, names in _idle_settings(recipe, dataset, model).items():
        if unused := [name for name in names if name in changed]:
            notes.append(f"Left out, since {reason}: {', '.join(unused)}.")
    return notes
