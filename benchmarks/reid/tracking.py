"""Scores `reid-sparse track` by IDF1 on sequences in MOTChallenge's layout, beside trackers that go by motion alone.

python -m benchmarks.reid.tracking runs/cpu/model.safetensors --imagenet PETS09-S2L1/frcnn.txt MOT16-09/det/det.txt
"""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from benchmarks.reid.sequences import add_detections_argument, open_tracking, sequence_of, workers_for
from benchmarks.reid.sighting_scores import read_box_rows
from reid_sparse.embedding.untrained import imagenet_model
from reid_sparse.extras import require, require_trackers
from reid_sparse.inference import Extractor
from reid_sparse.tracking import BoxFile
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.smoothing import boxes_in_gaps, smoothed
from reid_sparse.video import TrackingSettings
from reid_sparse.video.mot_text import lines_of
from reid_sparse.video.track_file import write_tracks
from reid_sparse.video.tracking_settings import OpenedVideo

_RIVALS = ("SORTTracker", "ByteTrackTracker", "OCSORTTracker")
_MIN_SCORES = (None, 0.3, 0.4, 0.5)  # that a rival is tried with; None hands it all boxes with their scores
_MOT15_COLUMNS = 10
_CLASS_COLUMN = 7
_PEDESTRIAN_CLASS = 1


def idf1(sequence: Path, tracks: Path) -> float:
    """Scores a file of tracks with the scorer of `trackers`, which follows TrackEval."""
    truth = read_box_rows(sequence / "gt" / "gt.txt")
    if truth.shape[1] == _MOT15_COLUMNS:  # it has a place in the world where later sets have the class
        truth[:, _CLASS_COLUMN] = _PEDESTRIAN_CLASS
    np.savetxt(tracks.with_name("truth.txt"), truth, delimiter=",", fmt="%.10g")
    require_trackers()
    result = require("trackers.eval").evaluate_mot_sequence(tracks.with_name("truth.txt"), tracks, ["Identity"])
    return 100 * result.Identity.IDF1


def _track_by_motion(tracking: OpenedVideo, rival: str, min_score: float | None) -> Boxes:
    """Runs a tracker with its own default settings, on the scores as we scale them."""
    tracker = getattr(require_trackers(), rival)(frame_rate=tracking.footage.frame_rate)
    assert isinstance(tracking.box_source, BoxFile)
    tables = []
    for frame in tracking.footage.frames():
        boxes = tracking.box_source.find(frame)
        boxes = replace(boxes, times=tracking.footage.times[boxes.frames - 1])
        if min_score is not None:
            boxes = replace(boxes, scores=np.ones(len(boxes)))[boxes.scores >= min_score]
        rows = {"row": np.arange(len(boxes))}
        tracked = tracker.update(require("supervision").Detections(boxes.corners, confidence=boxes.scores, data=rows))
        if len(tracked):
            tables.append(replace(boxes[tracked.data["row"]], tracks=tracked.tracker_id))
    boxes = Boxes.concatenated(tables)
    return boxes[boxes.tracks != NO_TRACK]


def _best_rivals(sequence: Path, tracking: OpenedVideo, out: Path) -> dict[str, float]:
    """Returns the best score of any tracker and any least score: as it is, and with its boxes smoothed and filled."""
    best = {"Motion alone": 0.0, "The same, smoothed and filled": 0.0}
    for rival, min_score in product(_RIVALS, _MIN_SCORES):
        plain = _track_by_motion(tracking, rival, min_score)
        smooth = smoothed(plain)
        filled = Boxes.concatenated([smooth, boxes_in_gaps(smooth)])
        for name, boxes in zip(best, (plain, filled), strict=True):
            if len(boxes):
                out.write_text("".join(lines_of(boxes)))
                best[name] = max(best[name], idf1(sequence, out))
    return best


def score_trackers(sequence: Path, detections: Path, extractors: dict[str, Extractor]) -> list[FigureRow]:
    settings = TrackingSettings(detections=[detections])
    rows: list[FigureRow] = []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "tracks.txt")
        for name, extractor in extractors.items():
            tracking = open_tracking(sequence, settings, extractor)
            with workers_for(tracking, extractor) as workers:
                write_tracks(tracking, workers, name, out, overwrite=True)
            rows.append({"model": name, "idf1": idf1(sequence, out)})
        rivals = _best_rivals(sequence, tracking, out)
    return [{"rival": rival, "idf1": score} for rival, score in rivals.items()] + rows


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    add_detections_argument(parser)
    parser.add_argument("--imagenet", action="store_true", help="also track with ImageNet's weights")
    args = parser.parse_args()
    extractors = {"ImageNet": Extractor(imagenet_model(), args.device)} if args.imagenet else {}
    extractors[model_label(args.model)] = Extractor.load(args.model, args.device)
    rows = []
    for detections in args.detections:
        sequence = sequence_of(detections)
        labels = {"sequence": sequence.name, "detections": detections.name}
        rows += [labels | row for row in score_trackers(sequence, detections, extractors)]
    report_rows(args, rows)


if __name__ == "__main__":
    main()
