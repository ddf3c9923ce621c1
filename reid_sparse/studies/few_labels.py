"""Two ways with data that has no attribute labels: the paper's MoCo and 250 labelled images, and a model's labels."""

from dataclasses import replace
from pathlib import Path

from reid_sparse.data import Dataset
from reid_sparse.data.csv_dataset import load_labels
from reid_sparse.data.mixture import with_training_labels
from reid_sparse.errors import InputError
from reid_sparse.evaluation import mean_attribute_search
from reid_sparse.model import TwoStreamModel
from reid_sparse.report import Section
from reid_sparse.setting import Command
from reid_sparse.studies.lab import IDENTITY, SCORE_COLUMNS, Lab, Trial, percent, score_cells
from reid_sparse.training import Recipe, override
from reid_sparse.training.config import lasting_settings
from reid_sparse.training.pretraining import attribute_model, finetune_stream, pick_images, pretrain_stream
from reid_sparse.training.run_folder import ActiveRun
from reid_sparse.training.tasks.moco import MOCO_RATE_SHARE, MocoSettings

LABELS = 250
EPOCHS = 20


def _labelled(lab: Lab) -> Dataset:
    """Returns the user's labels, or the dataset's own on the images that `pretrain pick` would choose."""
    if lab.labels:
        return load_labels(lab.labels)
    known = {sample.path: sample for sample in lab.dataset.train if sample.labelled}
    picked = pick_images(list(known), attribute_model(lab.recipe, lab.device, {}), LABELS, lab.recipe.seed)
    return replace(lab.dataset, train=tuple(known[path] for path in picked), query=(), gallery=())


def model_labelled(lab: Lab) -> Dataset:
    """Returns the dataset with the model's labels in place of its own on the training images."""
    assert lab.model_labels
    labelled = load_labels(lab.model_labels)
    if not labelled.labelled_by:
        raise InputError(f"{lab.model_labels} is not model-labelled; give a table from `reid-sparse pretrain label`")
    dataset = with_training_labels(lab.dataset, labelled)
    if not dataset.has_attribute_labels:
        raise InputError(f"{lab.model_labels} labels none of the training images of {dataset.name}")
    return dataset


def _attribute_figures(trial: Trial) -> dict[str, float]:
    """Returns the figures of the last two columns, as far as the trial has them."""
    figures = {"f1": trial.metrics["attributes"]["f1"]} if trial.metrics["attributes"] else {}
    if precisions := trial.metrics.get("attribute_search"):
        figures["search_mAP"] = mean_attribute_search(precisions)
    return figures


def _moco(lab: Lab) -> TwoStreamModel:
    """Returns the one stream for all seeds, with as many epochs as the recipe has."""
    path = lab.file("moco", lasting_settings(lab.recipe)).with_suffix(".safetensors")
    recipe = replace(lab.recipe, learning_rate=MOCO_RATE_SHARE * lab.recipe.learning_rate)
    crops = [sample.path for sample in lab.dataset.train]
    return pretrain_stream(
        crops, recipe, MocoSettings(), lab.device, ActiveRun(Command.MOCO, recipe, path, resume=True)
    )


def _stream(lab: Lab, recipe: Recipe, labelled: Dataset, with_moco: bool) -> Path:
    path = lab.file("stream", lasting_settings(recipe), labelled.fingerprint(), with_moco).with_suffix(".safetensors")
    if not path.exists():
        start = _moco(lab) if with_moco else None
        run = ActiveRun(Command.FINETUNE, recipe, path, resume=True)
        finetune_stream(labelled, replace(recipe, epochs=EPOCHS), lab.device, run, start)
    return path


def study(lab: Lab) -> Section:
    labelled = _labelled(lab)
    hidden = lab.dataset.with_unknown_training_labels()  # the gallery keeps its own, to score the attributes
    start = {"imagenet": "ImageNet", "none": "random weights"}.get(lab.recipe.weights, "given weights")
    models = {"identity only": lab.trials(IDENTITY)}
    for name, with_moco in ((start, False), ("MoCo", True)):
        streams = {seed: _stream(lab, override(lab.recipe, {"seed": seed}), labelled, with_moco) for seed in lab.seeds}
        models[f"{name} + {len(labelled.train)} labels"] = [
            lab.trial({"seed": seed, "attribute_weights": str(file)}, dataset=hidden) for seed, file in streams.items()
        ]
    if lab.model_labels:
        models["model-labelled, trained together"] = lab.trials(dataset=model_labelled(lab))
    if lab.dataset.has_attribute_labels:
        models["all labels, trained together"] = lab.trials()
    rows = [["attribute stream", *SCORE_COLUMNS, "attribute F1", "attribute search mAP"]]
    for name, trials in models.items():
        figures = list(map(_attribute_figures, trials))
        columns = ([one[key] for one in figures if key in one] for key in ("f1", "search_mAP"))
        rows.append([name, *score_cells(trials), *(percent(column) if column else "-" for column in columns)])
    return Section(
        "Few labels",
        "With MoCo v2 and 250 labelled images, the model still beats the identity stream alone on MSMT17 and CUHK03.",
        f"MoCo runs once, for {lab.recipe.epochs} epochs from {start}, on the training images. The stream is then "
        "fine-tuned on the labelled ones, and stays frozen while the identity stream and the fusion train. With "
        "--model-labels, one more model learns from a vision-language model's labels, and from none of the dataset's.",
        {
            name: [t.figures() | _attribute_figures(t) | {"attributes": t.metrics["attributes"]} for t in trials]
            for name, trials in models.items()
        },
        [rows],
    )
