"""Crops a second of `Extractor`, and frames a second of the detector, each from pixels in the host's memory."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import interleave
from reid_sparse import Extractor
from reid_sparse.extras import require
from reid_sparse.tracking.boxes.detector import Detector

_CROP_SHAPE = (128, 64, 3)  # Market-1501's
_FRAME_SHAPE = (400, 712, 3)  # the largest that it is given


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def crops_per_second(model: Path, device: torch.device, batches: list[int], seconds: float) -> dict[str, float]:
    """Returns the rate of `Extractor.embed`, resizing included, by the number of crops in a call."""
    extractor = Extractor.load(model, device)
    calls = {str(batch): partial(extractor.embed, list(_noise(batch, *_CROP_SHAPE))) for batch in batches}
    return {batch: 1e3 * int(batch) / timing.median for batch, timing in interleave(calls, device, seconds).items()}


def frames_per_second(configuration: Path, device: torch.device, seconds: float) -> float:
    """Times the detector that a folder describes, with random weights: its own are too large to travel."""
    transformers = require("transformers")
    config = transformers.AutoConfig.from_pretrained(configuration)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(configuration, folder, dirs_exist_ok=True)
        transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(folder)
        detector = Detector(folder, device)
        pictures = [Image.fromarray(_noise(*_FRAME_SHAPE))] * detector.batch_size
        timings = interleave({"detect": partial(detector.detect, pictures)}, device, seconds)
    return 1e3 * len(pictures) / timings["detect"].median


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("models", type=Path, nargs="*", metavar="MODEL", help="each is named by its folder")
    parser.add_argument("--detector", type=Path, required=True, metavar="DIR", help="holds its two JSON files")
    parser.add_argument("--small", action="store_true", help="a few small calls, to try the script out")
    args = parser.parse_args()
    batches = [1, 2] if args.small else [1, 16, 256]
    seconds = 0 if args.small else 2
    crops = {model.parent.name: crops_per_second(model, args.device, batches, seconds) for model in args.models}
    rows = [[name, *(f"{rate:.0f}" for rate in rates.values())] for name, rates in crops.items()]
    print_table("Crops a second", [["crops in a call", *map(str, batches)], *rows])
    write_json(args, crops_per_second=crops)  # these are kept if the detector fails
    frames = frames_per_second(args.detector, args.device, seconds)
    print(f"\nThe detector: {frames:.1f} frames a second")
    write_json(args, crops_per_second=crops, frames_per_second=frames)


if __name__ == "__main__":
    main()
