"""Counts the frames of exported clips that show a bystander, by a sequence's true boxes.

    python -m benchmarks.reid.exports runs/cpu/model.safetensors PETS09-S2L1 PETS09-S2L1/frcnn.txt

A sighting's subject is the person that the most of its boxes are on. A sighting that is on nobody is left out.

A frame shows a bystander if more than half of their true box is unmasked. They are `apart` if that box does not touch
the subject's. A frame is `listed` if the export tells the user to check it. `subject_shown` is the mean share of the
subject's true box that is unmasked, in percent.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from benchmarks.reid.sequences import sequence_of
from benchmarks.reid.sighting_scores import person_in_box, read_truth
from reid_sparse.data.images import pixels_in
from reid_sparse.index import SightingEntry, find_sightings
from reid_sparse.inference import Gallery
from reid_sparse.tracking import Boxes, covered_shares
from reid_sparse.video import Clip, TrackingSettings, add_videos, export_sightings

_COUNTS = ("clips", "frames", "apart", "overlapping", "overlapping_unlisted", "listed")


def _shown_share(is_shown: np.ndarray, box: np.ndarray) -> float:
    """Returns the unmasked share of the part of a box that is in the frame."""
    height, width = is_shown.shape
    if pixels := pixels_in(box, (width, height)):
        left, top, right, bottom = pixels
        return float(is_shown[top:bottom, left:right].mean())
    return 0


def subject_of(entry: SightingEntry, truth: Boxes) -> int | None:
    votes = Counter(person_in_box(box, frame, truth) for frame, box in entry.sighting.boxes.items())
    del votes[None]
    return max(votes, key=votes.__getitem__, default=None)


def score_clip(clip: Clip, subject: int, truth: Boxes) -> tuple[Counter, list[float]]:
    """Returns the counts of a clip's frames, and the share of the subject that each shows."""
    red = Image.new("RGB", clip.entry.sighting.frame_size, "red")
    counts = Counter({"clips": 1})
    subject_shares = []
    for frame in clip.frames():
        is_shown = np.asarray(clip.masked(red, frame.boxes).getchannel("G")) == 0
        people = truth[truth.frames == frame.number]
        shares = np.array([_shown_share(is_shown, box) for box in people.corners])
        is_subject = people.tracks == subject
        touches_subject = covered_shares(people.corners)[is_subject].any(0)
        is_exposed = ~is_subject & (shares > 0.5)
        is_overlapping = bool((is_exposed & touches_subject).any())
        holds = {
            "frames": True,
            "apart": (is_exposed & ~touches_subject).any(),
            "overlapping": is_overlapping,
            "overlapping_unlisted": is_overlapping and not frame.boxes.has_overlap,
            "listed": frame.boxes.has_overlap,
        }
        counts.update(name for name, is_true in holds.items() if is_true)
        subject_shares += shares[is_subject].tolist()
    return counts, subject_shares


def score_index(gallery: Gallery, truth: Boxes) -> FigureRow:
    counts = Counter[str]()
    subject_shares = []
    for entry in find_sightings(gallery.index.store, [hit.key for hit in gallery.items()]):
        if (subject := subject_of(entry, truth)) is not None:
            clip_counts, shares = score_clip(Clip(gallery.index, entry), subject, truth)
            counts += clip_counts
            subject_shares += shares
    return {name: counts[name] for name in _COUNTS} | {"subject_shown": 100 * float(np.mean(subject_shares))}


def frames_per_second(gallery: Gallery, folder: Path) -> float:
    """Exports every sighting, and returns the speed."""
    started = time.perf_counter()
    export = export_sightings(gallery, [hit.key for hit in gallery.items()], folder)
    frames = sum(source.last_frame - source.first_frame + 1 for clip in export.clips for source in clip.sources)
    return frames / (time.perf_counter() - started)


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    described = "files of detections, each in its sequence's folder or in its det/; or sequences, for the detector"
    parser.add_argument("sources", type=Path, nargs="+", help=described)
    args = parser.parse_args()
    rows = []
    for source in args.sources:
        box_files = [] if source.is_dir() else [source]
        sequence = sequence_of(source) if box_files else source.resolve()
        row: FigureRow = {"model": model_label(args.model), "sequence": sequence.name}
        row["detections"] = source.name if box_files else "DETR"
        with tempfile.TemporaryDirectory() as folder:
            gallery = Gallery(Path(folder, "index"), args.model, args.device)
            add_videos(gallery, [sequence], TrackingSettings(detections=box_files))
            row |= score_index(gallery, read_truth(sequence))
            row["frames_per_second"] = frames_per_second(gallery, Path(folder, "export"))
        rows.append(row)
    report_rows(args, rows)


if __name__ == "__main__":
    main()
