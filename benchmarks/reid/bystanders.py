"""Counts the pictures of sightings that show a bystander, and scores how well sightings find each other.

    python -m benchmarks.reid.bystanders runs/cpu/model.safetensors PETS09-S2L1/frcnn.txt MOT16-09/det/det.txt

It needs true tracks. A picture shows a bystander if more than half of their true box is in it, unmasked. `in_view`
leaves out the part of that box which is behind the true box of the sighting's person. For retrieval each track is cut
into pieces of 3 seconds, and a piece looks for the other pieces of its person, except those next to it in time.
"""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument, mean_embedding
from benchmarks.reid.sequences import add_detections_argument, open_tracking, sequence_of, stretches_of
from benchmarks.reid.sighting_scores import person_in_box, read_truth
from reid_sparse.index.sightings import Box, Sighting
from reid_sparse.inference import Extractor
from reid_sparse.retrieval import concatenated, similarity
from reid_sparse.tracking import Boxes, Chunk, FrameCrops, Size
from reid_sparse.video import TrackingSettings
from reid_sparse.video.stills import sightings_of

_PIECE_SECONDS = 3
_BOTTOM_COLUMN = 3  # of a box's corners
_RED_LEVELS = 128  # by which red exceeds green in an unmasked pixel of a red frame


def _area(box: Box | np.ndarray) -> float:
    left, top, right, bottom = box
    return max(0, right - left) * max(0, bottom - top)


def _bystander_counts(jpeg: bytes, region: Box, true_boxes: Boxes, person: int) -> Iterator[str]:
    """Yields the counts to which a picture of this person adds. It is of a red frame, so what is red is unmasked."""
    red, green, _ = np.asarray(Image.open(io.BytesIO(jpeg)), int).transpose(2, 0, 1)
    is_unmasked = red - green > _RED_LEVELS
    height, width = is_unmasked.shape
    x, y = np.meshgrid(np.linspace(*region[::2], width), np.linspace(*region[1::2], height))
    pixel_area = _area(region) / is_unmasked.size

    def pixels_in(box: np.ndarray) -> np.ndarray:
        left, top, right, bottom = box
        return (left <= x) & (x <= right) & (top <= y) & (y <= bottom)

    subject = true_boxes.corners[true_boxes.tracks == person][0]
    for box in true_boxes.corners[true_boxes.tracks != person]:
        is_shown = is_unmasked & pixels_in(box)
        is_behind = subject[_BOTTOM_COLUMN] > box[_BOTTOM_COLUMN]
        is_in_view = is_shown & ~pixels_in(subject) if is_behind else is_shown
        for name, pixels in {"with_bystander": is_shown, "with_bystander_in_view": is_in_view}.items():
            if np.count_nonzero(pixels) * pixel_area > _area(box) / 2:
                yield name


def count_bystanders(stretch: Chunk, size: Size, truth: Boxes) -> dict[str, int]:
    """Counts the pictures of true people, and those of them that show a bystander."""
    red = Image.new("RGB", size, "red")
    detections = stretch.detections
    views = {frame: FrameCrops.of(red, detections.corners[detections.frames == frame], size) for frame in stretch.crops}
    whole_frame: Box = (0, 0, *size)
    endings = "", "_with_bystander", "_with_bystander_in_view"
    counts = {kind + ending: 0 for kind in ("scenes", "stills") for ending in endings}
    for sighting in sightings_of(replace(stretch, crops=views), size, {}).values():
        pictures = [("scenes", sighting.scene, whole_frame, sighting.best)]
        pictures += [("stills", still.jpeg, still.box, still) for still in sighting.stills]
        for kind, jpeg, region, still in pictures:
            if (person := person_in_box(still.box, still.frame, truth)) is not None:
                counts[kind] += 1
                for name in set(_bystander_counts(jpeg, region, truth[truth.frames == still.frame], person)):
                    counts[f"{kind}_{name}"] += 1
    return counts


def pieces_of(stretch: Chunk, size: Size) -> list[Sighting]:
    """Returns a sighting for each track in each span of _PIECE_SECONDS."""
    pieces: list[Sighting] = []
    for span in np.unique(stretch.tracked.times // _PIECE_SECONDS):
        tracked, detections = (
            boxes[boxes.times // _PIECE_SECONDS == span] for boxes in (stretch.tracked, stretch.detections)
        )
        pieces += sightings_of(replace(stretch, tracked=tracked, detections=detections), size, {}).values()
    return pieces


def score_retrieval(pieces: list[Sighting], truth: Boxes, extractor: Extractor) -> dict[str, float]:
    """Returns rank-1 and mAP in percent. A piece is of the person that most of its boxes are on."""
    people = []
    spans = []
    piece_embeddings = []
    for piece in pieces:
        votes = Counter(person_in_box(box, frame, truth) for frame, box in piece.boxes.items())
        if (person := votes.most_common(1)[0][0]) is not None:
            stills = extractor.embed_two_part([Image.open(io.BytesIO(still.jpeg)) for still in piece.stills])
            piece_embeddings.append(mean_embedding(stills))
            people.append(person)
            spans.append(piece.first_second // _PIECE_SECONDS)
    embeddings = concatenated(piece_embeddings)
    first_ranks = []
    precisions = []
    for person, span, scores in zip(people, spans, similarity(embeddings, embeddings).numpy(), strict=True):
        is_same = np.equal(people, person)
        is_ranked = ~is_same | (np.abs(np.subtract(spans, span)) > 1)
        ranks = 1 + np.flatnonzero(is_same[is_ranked][np.argsort(-scores[is_ranked])])
        if len(ranks):
            first_ranks.append(ranks[0])
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    if not first_ranks:
        return {"queries": 0}
    queries = len(first_ranks)
    return {"queries": queries, "rank1": 100 * first_ranks.count(1) / queries, "mAP": 100 * float(np.mean(precisions))}


def track_as_one_stretch(sequence: Path, detections: Path, extractor: Extractor) -> tuple[Chunk, Size]:
    """Returns all of a sequence as one stretch, and the size of its frames."""
    tracking = open_tracking(sequence, TrackingSettings(detections=[detections]), extractor)
    stretches = list(stretches_of(tracking, extractor))
    whole = replace(
        stretches[0],
        tracked=Boxes.concatenated([stretch.tracked for stretch in stretches]),
        detections=Boxes.concatenated([stretch.detections for stretch in stretches]),
        ahead=Boxes.empty(),
        crops={frame: view for stretch in stretches for frame, view in stretch.crops.items()},
    )
    return whole, tracking.footage.size


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    add_detections_argument(parser)
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    rows = []
    for detections in args.detections:
        sequence = sequence_of(detections)
        truth = read_truth(sequence)
        stretch, size = track_as_one_stretch(sequence, detections, extractor)
        row: FigureRow = {"model": model_label(args.model), "sequence": sequence.name, "detections": detections.name}
        row |= count_bystanders(stretch, size, truth)
        row |= score_retrieval(pieces_of(stretch, size), truth, extractor)
        rows.append(row)
    report_rows(args, rows)


if __name__ == "__main__":
    main()
