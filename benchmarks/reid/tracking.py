"""IDF1 of `reid-sparse track` on sequences in MOTChallenge's layout, beside trackers that go by motion alone."""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.reid.sequences import open_tracking, sequence_of, workers_for
from reid_sparse.embedding.untrained import imagenet_model
from reid_sparse.extras import require, require_trackers
from reid_sparse.inference import Extractor
from reid_sparse.model import load_model
from reid_sparse.tracking import BoxFile
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.smoothing import boxes_in_gaps, smoothed
from reid_sparse.video import TrackingSettings
from reid_sparse.video.mot_text import lines_of
from reid_sparse.video.settings import Tracking
from reid_sparse.video.track_file import write_tracks

_RIVALS = ("SORTTracker", "ByteTrackTracker", "OCSORTTracker")
_LEAST_SCORES = (None, 0.3, 0.4, 0.5)  # that a rival is tried with; None hands it all boxes with their scores
_MOT15_COLUMNS = 10


def idf1(sequence: Path, tracks: Path) -> float:
    """Scores a file of tracks with the scorer of `trackers`, which follows TrackEval."""
    truth = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",", ndmin=2)
    if truth.shape[1] == _MOT15_COLUMNS:  # its eighth column is a place in the world, which would be read as a class
        truth[:, 7] = 1
    np.savetxt(tracks.with_name("truth.txt"), truth, delimiter=",", fmt="%.10g")
    require_trackers()
    result = require("trackers.eval").evaluate_mot_sequence(tracks.with_name("truth.txt"), tracks, ["Identity"])
    return 100 * result.Identity.IDF1


def _by_motion(tracking: Tracking, rival: str, least_score: float | None) -> Boxes:
    """Runs a tracker with its own default settings, on the scores as we scale them."""
    tracker = getattr(require_trackers(), rival)(frame_rate=tracking.footage.frame_rate)
    assert isinstance(tracking.source, BoxFile)
    tables = []
    for frame in tracking.footage.frames():
        boxes = tracking.source.find(frame)
        boxes = replace(boxes, times=tracking.footage.times[boxes.frames - 1])
        if least_score is not None:
            boxes = replace(boxes, scores=np.ones(len(boxes)))[boxes.scores >= least_score]
        rows = {"row": np.arange(len(boxes))}
        found = tracker.update(require("supervision").Detections(boxes.corners, confidence=boxes.scores, data=rows))
        if len(found):
            tables.append(replace(boxes[found.data["row"]], tracks=found.tracker_id))
    boxes = Boxes.concatenated(tables)
    return boxes[boxes.tracks != NO_TRACK]


def _best_rivals(sequence: Path, tracking: Tracking, out: Path) -> dict[str, float]:
    """Returns the best score of any tracker and any least score: as it is, and with our mending of its boxes."""
    best = {"motion alone": 0.0, "smoothed and filled": 0.0}
    for rival, least_score in product(_RIVALS, _LEAST_SCORES):
        plain = _by_motion(tracking, rival, least_score)
        smooth = smoothed(plain)
        mended = Boxes.concatenated([smooth, boxes_in_gaps(smooth)])
        for name, boxes in zip(best, (plain, mended), strict=True):
            if len(boxes):
                out.write_text("".join(lines_of(boxes)))
                best[name] = max(best[name], idf1(sequence, out))
    return best


def measure(sequence: Path, detections: Path, extractors: dict[str, Extractor]) -> dict[str, float]:
    settings = TrackingSettings(detections=[detections])
    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "tracks.txt")
        for name, extractor in extractors.items():
            tracking = open_tracking(sequence, settings, extractor)
            with workers_for(tracking, extractor) as workers:
                write_tracks(tracking, workers, name, out, overwrite=True)
            scores[name] = idf1(sequence, out)
        return _best_rivals(sequence, tracking, out) | scores


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a run's model.safetensors")
    parser.add_argument(
        "detections", type=Path, nargs="+", help="files of detections, each in its sequence's folder or in its det/"
    )
    parser.add_argument("--imagenet", action="store_true", help="also track with ImageNet's weights")
    args = parser.parse_args()
    extractors = {"ours, ImageNet": Extractor(imagenet_model(), args.device)} if args.imagenet else {}
    extractors["ours"] = Extractor(load_model(args.model), args.device)
    scores = {}
    for detections in args.detections:
        sequence = sequence_of(detections)
        scores[f"{sequence.name}, {detections.name}"] = measure(sequence, detections, extractors)
    rows = [["IDF1", *next(iter(scores.values()))]]
    rows += [[name, *(f"{score:.1f}" for score in own.values())] for name, own in scores.items()]
    print_table("", rows)
    write_json(args, idf1=scores)


if __name__ == "__main__":
    main()
