"""The peak memory of one epoch of `adapt` on many generated crops, with the features of the recipe `small`."""

import io
import resource
import tempfile
from collections.abc import Iterator
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.harness.command_line import make_parser, write_json
from reid_sparse.cli.options import positive
from reid_sparse.data import Unlabelled
from reid_sparse.training import RECIPES, adapt, override, recipe_for_adapting
from reid_sparse.training.adaptation.gain import HeldOutScores

SIDE = 32  # small images save time, and change only the size of the image store
CAMERAS = 6
CROPS_OF_A_PERSON = 12
TARGET_GB = 4


def generated_crops(count: int) -> Iterator[tuple[bytes, int, None]]:
    """Yields image files, each with its camera. A person is eight blocks of colour."""
    rng = np.random.default_rng(0)
    for number in range(count):
        if number % CROPS_OF_A_PERSON == 0:
            person = rng.uniform(0, 255, (4, 2, 3))
        file = io.BytesIO()
        Image.fromarray(rng.normal(person, 10).clip(0, 255).astype(np.uint8)).save(file, "bmp")
        yield file.getvalue(), number % CAMERAS, None


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--crops", type=positive, default=100_000, metavar="N", help="default: 100000")
    args = parser.parse_args()
    crops = Unlabelled.of("generated", generated_crops(args.crops))
    small = {"epochs": 1, "weights": "none", "image_size": (SIDE, SIDE), "batch_identities": 128}
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(HeldOutScores, "require_gain"),
    ):  # one epoch may not gain
        result = adapt(crops, override(recipe_for_adapting(RECIPES["small"]), small), out, str(args.device))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    store = args.crops * SIDE * SIDE * 3 / 1e9
    print(f"{args.crops} crops: {peak - store:.2f} GB beside {store:.2f} GB of images (target: under {TARGET_GB}).")
    write_json(args, crops=args.crops, peak_gb=peak, store_gb=store, seconds=result.metrics["seconds"])


if __name__ == "__main__":
    main()
