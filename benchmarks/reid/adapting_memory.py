"""Measures the peak memory of one epoch of `adapt` on many generated crops, with the features of the recipe `small`.

python -m benchmarks.reid.adapting_memory
"""

import io
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.harness.command_line import make_parser
from benchmarks.harness.timing import peak_bytes
from benchmarks.reid.figure_rows import report_rows
from reid_sparse.cli.options import positive
from reid_sparse.data import Unlabelled
from reid_sparse.training import RECIPES, adapt, override, recipe_for_adapting
from reid_sparse.training.adaptation.gain import HeldOutScores

SIDE_PIXELS = 32  # small images save time, and change only the size of the image store
CAMERAS = 6
CROPS_PER_PERSON = 12


def generated_crops(count: int) -> Iterator[tuple[bytes, int, None]]:
    """Yields image files, each with its camera. A person is eight blocks of colour."""
    rng = np.random.default_rng(0)
    for number in range(count):
        if number % CROPS_PER_PERSON == 0:
            person = rng.uniform(0, 255, (4, 2, 3))
        file = io.BytesIO()
        Image.fromarray(rng.normal(person, 10).clip(0, 255).astype(np.uint8)).save(file, "bmp")
        yield file.getvalue(), number % CAMERAS, None


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--crops", type=positive, default=100_000, metavar="N", help="default: 100000")
    args = parser.parse_args()
    crops = Unlabelled.of("generated", generated_crops(args.crops))
    settings = {"epochs": 1, "image_size": (SIDE_PIXELS, SIDE_PIXELS), "batch_identities": 128}
    untrained = replace(RECIPES["small"], weights="none")  # `override` would also unfreeze its stages
    recipe = override(recipe_for_adapting(untrained), settings)
    # One epoch may not gain, and is not to be refused for that.
    with tempfile.TemporaryDirectory() as out, mock.patch.object(HeldOutScores, "require_gain"):
        result = adapt(crops, recipe, out, str(args.device))
    image_bytes = args.crops * SIDE_PIXELS * SIDE_PIXELS * 3
    row = {
        "crops": f"{args.crops:,}",
        "peak_gb": (peak_bytes() - image_bytes) / 1e9,  # beside the decoded images
        "images_gb": image_bytes / 1e9,
        "minutes": result.metrics["seconds"] / 60,
    }
    report_rows(args, [row])


if __name__ == "__main__":
    main()
