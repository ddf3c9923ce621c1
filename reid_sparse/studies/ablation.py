"""Tables IV and V: the model without each of its parts."""

import statistics

import numpy as np

from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.model import decompose, save_model
from reid_sparse.report import Section
from reid_sparse.studies.lab import (
    ATTRIBUTES,
    FULL,
    IDENTITY,
    NO_SSL,
    SCORE_COLUMNS,
    Lab,
    Trial,
    best_concatenation,
    percent,
    score_cells,
)

_CLAIMED = {"Market-1501": "98.38 / 90.16", "DukeMTMC-reID": "95.42 / 84.74"}
_WHOLE = "whole model"
_CONCAT = "concatenated, no fusion layer"
_SAMPLE = 256  # images that set the scale of the decomposed layer


def _decomposed(lab: Lab, full: Trial, seed: int) -> Trial:
    start = lab.file("decomposed", full.folder.name).with_suffix(".safetensors")
    if not start.exists():
        rows = np.random.default_rng(seed).permutation(len(lab.dataset.train))[:_SAMPLE]
        store = ImageStore([lab.dataset.train[n].path for n in rows], lab.recipe.architecture.image_size)
        r1, r2, _ = lab.recipe.architecture.ranks
        model = decompose(full.model(), (r1, r2), to_model_input(store[range(len(store))]))
        save_model(model, start, data={"fingerprint": lab.fingerprint})
    return lab.trial({"finetune": str(start), "seed": seed})


def _parameters(trial: Trial) -> tuple[int, int]:
    """Counts the live ones: of the fusion layer, and of all that an embedding needs."""
    model = trial.model().for_inference()
    fusion = sum(parameter.numel() for parameter in model.fusion.parameters())
    return fusion, fusion + sum(parameter.numel() for stage in model.stages for parameter in stage.parameters())


def study(lab: Lab) -> Section:
    models = {"identity only": lab.trials(IDENTITY)}
    if lab.dataset.has_attribute_labels:
        models["attributes only"] = lab.trials(ATTRIBUTES)
    models[_CONCAT] = lab.trials({"fusion": "concat"})
    models["without SSL"] = lab.trials(NO_SSL)
    models["without decomposition"] = lab.trials(FULL)
    models["without both"] = lab.trials(FULL, NO_SSL)
    models[_WHOLE] = lab.trials()
    fulls = zip(models["without both"], lab.seeds, strict=True)
    models["'without both', then HOOI, then SSL"] = [_decomposed(lab, full, seed) for full, seed in fulls]

    rows = [["model", *SCORE_COLUMNS, "fusion", "all", "minutes", "paper"]]
    results = {}
    for name, trials in models.items():
        fusion, total = _parameters(trials[0])
        minutes = statistics.mean(trial.metrics["seconds"] for trial in trials) / 60
        claimed = _CLAIMED.get(lab.dataset.name, "-") if name == _WHOLE else "-"
        rows.append(
            [name, *score_cells(trials), f"{fusion / 1e6:.2f}M", f"{total / 1e6:.2f}M", f"{minutes:.1f}", claimed]
        )
        results[name] = {"fusion_parameters": fusion, "parameters": total, "runs": [t.figures() for t in trials]}
    controls = [["f and g side by side, of", "best weight of g", "rank-1", "mAP"]]
    concatenations = {}
    for name in (_CONCAT, _WHOLE):
        weight, scores = best_concatenation(models[name])
        controls.append([name, weight, *(percent(seed[key] for seed in scores) for key in ("rank1", "mAP"))])
        concatenations[name] = {"weight": float(weight), "runs": scores}
    return Section(
        "Ablation (Tables IV and V)",
        "The whole model beats each stream alone by a wide margin, and gains from both SSL and decomposition. "
        "We hold its rank-1 / mAP for the whole model only, with two ResNet-50s.",
        "All have the same recipe and length, except the last, which trains twice. 'fusion' and 'all' count live "
        "parameters. The paper has no concatenated control. In the second table it gets its best weight on the test "
        "set, which favours it.",
        {"models": results, "best_concatenation": concatenations},
        [rows, controls],
    )
