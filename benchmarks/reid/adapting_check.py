"""Whether `adapt` keeps the models that gain and refuses those that lose, on generated people with known labels."""

import io
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.harness.command_line import make_parser, write_json
from reid_sparse import Extractor
from reid_sparse.data import Unlabelled
from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.retrieval import evaluate
from reid_sparse.training import RECIPES, adapt, recipe_for_adapting
from reid_sparse.training.adaptation.gain import HeldOutScores

CAMERAS = 4
TEST_PEOPLE = 100
LEAST_GAINS = {"the demo's": 1.0, "tinted": 0.75, "strongly tinted": 0.5}  # of a colour channel, by kind of camera
# People, cameras that see each, crops on each, and whether those crops are near copies of one.
SETS = (
    (3, 1, 60, True),
    (8, 1, 40, True),
    (40, 1, 5, True),
    (6, 4, 9, False),
    (30, 2, 4, False),
    (40, 4, 2, False),
    (100, 1, 3, False),
    (75, 2, 2, False),
    (200, 2, 1, False),
    (100, 3, 2, False),
)


def make_cameras(kind: str, rng: np.random.Generator) -> list[Camera]:
    source = np.random.default_rng(0) if kind == "the demo's" else rng
    cameras = [Camera.random(source) for _ in range(CAMERAS)]
    return [replace(camera, gain=camera.gain * rng.uniform(LEAST_GAINS[kind], 1, 3)) for camera in cameras]


def near_copy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    left, top, right, bottom = rng.uniform(0, 3, 4)
    return image.resize(image.size, box=(left, top, image.width - right, image.height - bottom))


def make_crops(
    cameras: Sequence[Camera], people: int, shots: int, copies: bool, rng: np.random.Generator
) -> Unlabelled:
    listed = []
    for person in [Person.random(rng) for _ in range(people)]:
        for number, camera in enumerate(cameras):
            first = photograph(person, camera, rng)
            for _ in range(shots):
                file = io.BytesIO()
                (near_copy(first, rng) if copies else photograph(person, camera, rng)).save(file, "jpeg")
                listed.append((file.getvalue(), number, None))
    return Unlabelled.of("generated", listed)


def true_gain(start: Extractor, adapted: Extractor, cameras: Sequence[Camera], rng: np.random.Generator) -> float:
    """Returns the change in mAP on new people, in points."""
    people = [Person.random(rng) for _ in range(TEST_PEOPLE)]
    identities, views = zip(*itertools.product(range(TEST_PEOPLE), range(len(cameras))), strict=True)
    images = [photograph(people[person], cameras[view], rng) for person, view in zip(identities, views, strict=True)]
    embeddings = (model.embed_two_part(images) for model in (start, adapted))
    before, after = (evaluate(rows, rows, identities, identities, views, views).mAP for rows in embeddings)
    return 100 * (after - before)


def trial(model: Path, kind: str, shape: tuple[int, int, int, bool], seed: int, device: str) -> dict[str, Any]:
    people, views, shots, copies = shape
    rng = np.random.default_rng([seed, *shape])
    cameras = make_cameras(kind, rng)
    crops = make_crops(cameras[:views], people, shots, copies, rng)
    row = {"cameras": kind, "set": shape, "seed": seed}
    # The refusal is put off, so that a refused model can be scored too.
    with tempfile.TemporaryDirectory() as out, mock.patch.object(HeldOutScores, "require_gain"):
        try:
            result = adapt(crops, recipe_for_adapting(RECIPES["small"], model), out, device)
        except InputError:
            return row | {"outcome": "too few people"}
    models = Extractor.load(model, device), Extractor(result.model, device)
    row |= result.metrics["held_out"]
    if views == 1:
        row["mAP_gain"] = true_gain(*models, [cameras[0], cameras[0]], rng)
        row["mAP_gain_with_another_camera"] = true_gain(*models, cameras[:2], rng)
    else:
        row["mAP_gain"] = true_gain(*models, cameras[:views], rng)
    try:
        HeldOutScores(**result.metrics["held_out"]).require_gain()
    except TrainingError:
        return row | {"outcome": "refused"}
    return row | {"outcome": "kept"}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="the demo's model.safetensors")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    args = parser.parse_args()
    rows = []
    for seed, kind, shape in itertools.product(args.seeds, LEAST_GAINS, SETS):
        rows.append(trial(args.model, kind, shape, seed, str(args.device)))
        print(*(f"{value:.2f}" if isinstance(value, float) else value for value in rows[-1].values()), flush=True)
    for outcome in ("too few people", "refused", "kept"):
        chosen = [row for row in rows if row["outcome"] == outcome]
        gains = [row["mAP_gain"] for row in chosen if "mAP_gain" in row]
        spread = (
            f"; mAP changes by {min(gains):+.1f} to {max(gains):+.1f}, median {np.median(gains):+.1f}" if gains else ""
        )
        print(f"{outcome}: {len(chosen)} runs{spread}")
    write_json(args, trials=rows)


if __name__ == "__main__":
    main()
