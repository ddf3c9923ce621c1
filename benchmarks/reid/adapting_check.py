"""Counts how often `adapt` writes a model that gains and refuses one that loses, on generated, labelled people.

python -m benchmarks.reid.adapting_check runs/demo/model.safetensors
"""

import io
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, model_label
from benchmarks.reid.figure_rows import report_rows
from reid_sparse import Extractor
from reid_sparse.data import Unlabelled
from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.retrieval import evaluate
from reid_sparse.training import RECIPES, adapt, recipe_for_adapting
from reid_sparse.training.adaptation.gain import HeldOutScores

CAMERAS = 4
TEST_PEOPLE = 100
LEAST_CHANNEL_GAINS = {"the demo's": 1.0, "tinted": 0.75, "strongly tinted": 0.5}  # by kind of camera


class CropSet(NamedTuple):
    people: int
    cameras: int  # that see each person
    shots: int  # of a person on each camera
    are_near_copies: bool = False  # whether those shots are all made from one


CROP_SETS = (
    CropSet(3, 1, 60, are_near_copies=True),
    CropSet(8, 1, 40, are_near_copies=True),
    CropSet(40, 1, 5, are_near_copies=True),
    CropSet(6, 4, 9),
    CropSet(30, 2, 4),
    CropSet(40, 4, 2),
    CropSet(100, 1, 3),
    CropSet(75, 2, 2),
    CropSet(200, 2, 1),
    CropSet(100, 3, 2),
)


def make_cameras(kind: str, rng: np.random.Generator) -> list[Camera]:
    camera_rng = np.random.default_rng(0) if kind == "the demo's" else rng
    cameras = [Camera.random(camera_rng) for _ in range(CAMERAS)]
    return [replace(camera, gain=camera.gain * rng.uniform(LEAST_CHANNEL_GAINS[kind], 1, 3)) for camera in cameras]


def near_copy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    left, top, right, bottom = rng.uniform(0, 3, 4)
    return image.resize(image.size, box=(left, top, image.width - right, image.height - bottom))


def make_crops(cameras: Sequence[Camera], crop_set: CropSet, rng: np.random.Generator) -> Unlabelled:
    crops = []
    for person in [Person.random(rng) for _ in range(crop_set.people)]:
        for number, camera in enumerate(cameras):
            first_shot = photograph(person, camera, rng)
            for _ in range(crop_set.shots):
                shot = near_copy(first_shot, rng) if crop_set.are_near_copies else photograph(person, camera, rng)
                file = io.BytesIO()
                shot.save(file, "jpeg")
                crops.append((file.getvalue(), number, None))
    return Unlabelled.of("generated", crops)


def true_gain(start: Extractor, adapted: Extractor, cameras: Sequence[Camera], rng: np.random.Generator) -> float:
    """Returns the change in mAP on new people, in points."""
    people = [Person.random(rng) for _ in range(TEST_PEOPLE)]
    identities, views = zip(*itertools.product(range(TEST_PEOPLE), range(len(cameras))), strict=True)
    images = [photograph(people[person], cameras[view], rng) for person, view in zip(identities, views, strict=True)]
    embeddings = (model.embed_two_part(images) for model in (start, adapted))
    before, after = (evaluate(rows, rows, identities, identities, views, views).mAP for rows in embeddings)
    return 100 * (after - before)


def adapt_and_score(model: Path, kind: str, crop_set: CropSet, seed: int, device: str) -> dict[str, Any]:
    """Adapts the model to generated crops. Returns the outcome, and what the adapted model truly gains."""
    rng = np.random.default_rng([seed, *crop_set])
    cameras = make_cameras(kind, rng)
    crops = make_crops(cameras[: crop_set.cameras], crop_set, rng)
    trial: dict[str, Any] = {"kind": kind, "set": crop_set, "seed": seed}
    # The refusal is put off, so that a refused model can be scored too.
    with tempfile.TemporaryDirectory() as out, mock.patch.object(HeldOutScores, "require_gain"):
        try:
            result = adapt(crops, recipe_for_adapting(RECIPES["small"], model), out, device)
        except InputError:
            return trial | {"cameras": "any", "outcome": "refused before training"}
    models = Extractor.load(model, device), Extractor(result.model, device)
    trial |= result.metrics["held_out"]
    if crop_set.cameras == 1:
        trial["cameras"] = "one"
        trial["gain"] = true_gain(*models, [cameras[0], cameras[0]], rng)
        trial["gain_across"] = true_gain(*models, cameras[:2], rng)  # between that camera and another
    else:
        trial["cameras"] = "several"
        trial["gain"] = true_gain(*models, cameras[: crop_set.cameras], rng)
    try:
        HeldOutScores(**result.metrics["held_out"]).require_gain()
    except TrainingError:
        return trial | {"outcome": "refused"}
    return trial | {"outcome": "written"}


def summarise_trials(trials: Sequence[dict[str, Any]]) -> list[FigureRow]:
    """Returns a row for each outcome on one camera and on several, with the range of its gains."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial["cameras"], trial["outcome"]].append(trial)
    rows = []
    for (cameras, outcome), group in sorted(groups.items(), reverse=True):
        row: FigureRow = {"cameras": cameras, "outcome": outcome, "runs": len(group)}
        for key in ("gain", "gain_across"):
            if gains := [trial[key] for trial in group if key in trial]:
                row |= {f"least_{key}": min(gains), f"most_{key}": max(gains)}
        if "least_gain" in row:
            row["runs_that_lost"] = len([trial for trial in group if trial["gain"] < 0])
        rows.append(row)
    return rows


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="the demo's model.safetensors")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    args = parser.parse_args()
    trials = []
    for seed, kind, crop_set in itertools.product(args.seeds, LEAST_CHANNEL_GAINS, CROP_SETS):
        trials.append(adapt_and_score(args.model, kind, crop_set, seed, str(args.device)))
        print(*(f"{value:.2f}" if isinstance(value, float) else value for value in trials[-1].values()), flush=True)
    report_rows(args, [{"model": model_label(args.model)} | row for row in summarise_trials(trials)], trials=trials)


if __name__ == "__main__":
    main()
