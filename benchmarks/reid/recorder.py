"""Times `reid-sparse search index` on a Frigate tree of tiny, empty segments: the first run, and one with nothing new.

    python -m benchmarks.reid.recorder runs/cpu/model.safetensors

Its detector is a tiny one that finds nobody, so the first run shows what each file costs besides detecting.
"""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import av
import numpy as np
import transformers

from benchmarks.harness.command_cost import cost_of_command
from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from reid_sparse.cli.options import positive

_CAMERAS = 4
_SEGMENT_SECONDS = 10
_START_TIME = datetime(2026, 5, 1, tzinfo=UTC)


def write_detector(folder: Path) -> None:
    config = transformers.YolosConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=[32, 32],
        num_detection_tokens=1,
        id2label={0: "person"},
    )
    network = transformers.YolosForObjectDetection(config).requires_grad_(False)
    network.class_labels_classifier.layers[-1].bias[0] = -20
    network.save_pretrained(folder)
    transformers.YolosImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def write_tree(root: Path, count: int) -> None:
    """Writes so many segments of one frame a second. Each has its own picture."""
    rng = np.random.default_rng(0)
    for number in range(count):
        turn, camera = divmod(number, _CAMERAS)
        path = (
            root / f"{_START_TIME + timedelta(seconds=turn * _SEGMENT_SECONDS):%Y-%m-%d/%H/camera_{camera}/%M.%S.mp4}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (32, 32, 3), np.uint8)
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", 1, {"preset": "ultrafast", "threads": "1"}, width=32, height=32)
            for _ in range(_SEGMENT_SECONDS):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("--segments", type=positive, default=35_000, help="how many there are (default: %(default)s)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_detector(folder / "detector")
        write_tree(folder / "recordings", args.segments)
        words = ["search", "index", folder / "index", folder / "recordings", "--model", args.model]
        words += ["--detector", folder / "detector", "--every", _SEGMENT_SECONDS, "--device", args.device]
        first_run = cost_of_command(*words)
        rerun = cost_of_command(*words)
    labels: FigureRow = {"model": model_label(args.model), "segments": f"{args.segments:,}"}
    figures = {"milliseconds_per_file": 1e3 * first_run.seconds / args.segments, "rerun_seconds": rerun.seconds}
    report_rows(args, [labels | figures])


if __name__ == "__main__":
    main()
