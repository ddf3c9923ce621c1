"""Settings that were changed, and that a run has no use for."""

from collections.abc import Iterator

from reid_sparse.data import Dataset
from reid_sparse.model import TwoStreamModel
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.settings import changed_settings

_OF_THE_FUSION = ("ranks", "constant_weight", "core_rate", "sparsity", "shrink", "threshold", "refit")
_FUSION_LOSSES = ("contrastive", "ssl", "agreement", "rescale_logits", "isolate_contrastive")
_IDENTITY_LOSSES = ("identity", "triplet", "softmax_pairs", "temperature", "label_smoothing")


def _idle_settings(recipe: Recipe, dataset: Dataset, model: TwoStreamModel) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields groups of settings that have no effect in this run, each with the reason."""
    kind = recipe.architecture.fusion
    if model.fusion is None:
        yield (*_OF_THE_FUSION, *_FUSION_LOSSES), "the model has no fusion layer"
    elif recipe.sparsity is None:
        yield ("shrink",), "the sparsity is not steered"
    else:
        yield ("threshold",), "the sparsity is steered"
        modes = zip(model.fusion.live.sparsity, recipe.sparsity, model.fusion.ranks, strict=True)
        if any(dead > wanted + 1 / rank for dead, wanted, rank in modes):
            yield ("sparsity",), "slices that are dead at the start stay dead"
    if kind != "concat":
        yield ("concat_weight",), "the streams are not concatenated"
    if kind == "attributes":
        yield _IDENTITY_LOSSES, "the model has no identity stream"
    if not dataset.taught or kind == "identity":
        yield ("attributes",), "no attributes are trained"
    if not recipe.objective.softmax_pairs:
        yield ("temperature",), "softmax_pairs is 0"
    if not recipe.objective.contrastive:
        yield ("isolate_contrastive",), "contrastive is 0"
    if recipe.architecture.last_stage < 4:
        yield ("last_stride",), "the streams end before stage 4"
    if recipe.finetune:
        yield ("weights",), "fine-tuning starts from its model's"


def unused_settings(recipe: Recipe, dataset: Dataset, model: TwoStreamModel) -> list[str]:
    """Returns a sentence for each group of changed settings that the run leaves out."""
    changed = changed_settings(recipe)
    notes = []
    for names, reason in _idle_settings(recipe, dataset, model):
        if unused := [name for name in names if name in changed]:
            notes.append(f"Left out, since {reason}: {', '.join(unused)}.")
    return notes
