"""The paper's way with data that has no attribute labels: MoCo, and 250 labelled images."""

from dataclasses import replace
from pathlib import Path

from reid_sparse.data import Dataset
from reid_sparse.data.csv_dataset import load_labels
from reid_sparse.model import TwoStreamModel
from reid_sparse.report import Section
from reid_sparse.setting import Command
from reid_sparse.studies.lab import IDENTITY, SCORE_COLUMNS, Lab, percent, score_cells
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
    if lab.dataset.has_attribute_labels:
        models["all labels, trained together"] = lab.trials()
    rows = [["attribute stream", *SCORE_COLUMNS, "attribute F1"]]
    for name, trials in models.items():
        f1 = [trial.metrics["attributes"]["f1"] for trial in trials if trial.metrics["attributes"]]
        rows.append([name, *score_cells(trials), percent(f1) if f1 else "-"])
    return Section(
        "Few labels",
        "With MoCo v2 and 250 labelled images, the model still beats the identity stream alone on MSMT17 and CUHK03.",
        f"MoCo runs once, for {lab.recipe.epochs} epochs from {start}, on the training images. The stream is then "
        "fine-tuned on the labelled ones, and stays frozen while the identity stream and the fusion train.",
        {
            name: [t.figures() | {"attributes": t.metrics["attributes"]} for t in trials]
            for name, trials in models.items()
        },
        [rows],
    )
