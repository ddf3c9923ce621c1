"""How many pictures of sightings show a bystander, and how well sightings find each other. It needs true tracks.

A picture shows a bystander if more than half of their true box is in it, unmasked. `in view` leaves out the part of
that box which is behind the true box of the sighting's person. For retrieval each track is cut into pieces of 3
seconds, and a piece looks for the other pieces of its person, except those next to it in time.
"""

import io
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.reid.sequences import open_tracking, sequence_of, stretches_of
from reid_sparse.index.sightings import Box, Sighting, Still
from reid_sparse.inference import Extractor
from reid_sparse.retrieval import TwoPart, similarity
from reid_sparse.retrieval.embeddings import pooled
from reid_sparse.tracking import Boxes, Size, Stretch, View
from reid_sparse.video import TrackingSettings
from reid_sparse.video.stills import sightings_of

_PIECE_SECONDS = 3
_MIN_IOU = 0.4  # with a true box, for a still to be of that person

Truth = dict[int, dict[int, np.ndarray]]  # boxes by frame and person


def read_truth(sequence: Path) -> Truth:
    truth: Truth = {}
    for frame, person, left, top, width, height, flag, *_ in np.loadtxt(sequence / "gt/gt.txt", delimiter=","):
        if flag:
            truth.setdefault(int(frame), {})[int(person)] = np.array([left, top, left + width, top + height])
    return truth


def _area(box: Box | np.ndarray) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def _iou(box: Box, other: np.ndarray) -> float:
    common = _area(np.r_[np.maximum(box[:2], other[:2]), np.minimum(box[2:], other[2:])])
    return common / (_area(box) + _area(other) - common)


def person_in(still: Still, truth: Truth) -> int | None:
    ious = {person: _iou(still.box, box) for person, box in truth.get(still.frame, {}).items()}
    return max(ious, key=lambda person: ious[person]) if max(ious.values(), default=0) >= _MIN_IOU else None


def _shows_bystander(jpeg: bytes, region: Box, still: Still, truth: Truth) -> dict[str, bool]:
    """Looks at a picture that was made of a red frame, so that what is still red was not masked."""
    pixels = np.asarray(Image.open(io.BytesIO(jpeg)), int)
    is_unmasked = pixels[..., 0] - pixels[..., 1] > 128
    x = np.linspace(region[0], region[2], pixels.shape[1])
    y = np.linspace(region[1], region[3], pixels.shape[0])[:, None]
    pixel_area = _area(region) / is_unmasked.size

    def inside(box: np.ndarray) -> np.ndarray:
        return (box[0] <= x) & (x <= box[2]) & (box[1] <= y) & (y <= box[3])

    others = dict(truth[still.frame])
    subject = others.pop(max(others, key=lambda person: _iou(still.box, others[person])))
    shows = {"by box": False, "in view": False}
    for box in others.values():
        shown = is_unmasked & inside(box)
        in_view = shown & ~inside(subject) if subject[3] > box[3] else shown
        shows["by box"] |= bool(shown.sum() * pixel_area > _area(box) / 2)
        shows["in view"] |= bool(in_view.sum() * pixel_area > _area(box) / 2)
    return shows


def count_bystanders(stretch: Stretch, size: Size, truth: Truth) -> dict[str, int]:
    """Counts the pictures of true people, and those of them that show a bystander."""
    red = Image.new("RGB", size, "red")
    found = stretch.found
    views = {frame: View.of(red, found.corners[found.frames == frame], size) for frame in stretch.views}
    whole_frame: Box = (0, 0, *size)
    counts: dict[str, int] = Counter()
    for sighting in sightings_of(replace(stretch, views=views), size, {}).values():
        pictures = [("scenes", sighting.scene, whole_frame, sighting.best)]
        pictures += [("stills", still.jpeg, still.box, still) for still in sighting.stills]
        for kind, jpeg, region, still in pictures:
            if person_in(still, truth) is not None:
                counts[kind] += 1
                for rule, shows in _shows_bystander(jpeg, region, still, truth).items():
                    counts[f"{kind} with a bystander, {rule}"] += 1 if shows else 0
    return counts


def pieces_of(stretch: Stretch, size: Size) -> list[Sighting]:
    """Returns a sighting for each track in each span of _PIECE_SECONDS."""
    pieces: list[Sighting] = []
    for span in np.unique(stretch.tracked.times // _PIECE_SECONDS):
        tracked, found = (boxes[boxes.times // _PIECE_SECONDS == span] for boxes in (stretch.tracked, stretch.found))
        pieces += sightings_of(replace(stretch, tracked=tracked, found=found), size, {}).values()
    return pieces


def retrieval(pieces: list[Sighting], truth: Truth, extractor: Extractor) -> dict[str, float]:
    """Returns rank-1 and mAP in percent. A piece is of the person that most of its boxes are on."""
    people, spans, rows = [], [], []
    for piece in pieces:
        votes = Counter(person_in(Still(frame, 0, box, 0, b""), truth) for frame, box in piece.boxes.items())
        if (person := votes.most_common(1)[0][0]) is not None:
            stills = extractor.embed_two_part([Image.open(io.BytesIO(still.jpeg)) for still in piece.stills])
            rows.append(pooled(stills, torch.ones(1, len(stills))))
            people.append(person)
            spans.append(piece.first_second // _PIECE_SECONDS)
    embeddings = TwoPart(torch.cat([row.u for row in rows]), torch.cat([row.v for row in rows]))
    firsts, precisions = [], []
    for person, span, scores in zip(people, spans, similarity(embeddings, embeddings).numpy(), strict=True):
        is_same = np.equal(people, person)
        is_ranked = ~is_same | (np.abs(np.subtract(spans, span)) > 1)
        ranks = 1 + np.flatnonzero(is_same[is_ranked][np.argsort(-scores[is_ranked])])
        if len(ranks):
            firsts.append(ranks[0] == 1)
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    if not firsts:
        return {"queries": 0}
    return {"queries": len(firsts), "rank-1": 100 * float(np.mean(firsts)), "mAP": 100 * float(np.mean(precisions))}


def track(sequence: Path, detections: Path, extractor: Extractor) -> tuple[Stretch, Size]:
    """Returns all of a sequence as one stretch, and the size of its frames."""
    tracking = open_tracking(sequence, TrackingSettings(detections=[detections]), extractor)
    stretches = list(stretches_of(tracking, extractor))
    whole = replace(
        stretches[0],
        tracked=Boxes.concatenated([stretch.tracked for stretch in stretches]),
        found=Boxes.concatenated([stretch.found for stretch in stretches]),
        ahead=Boxes.empty(),
        views={frame: view for stretch in stretches for frame, view in stretch.views.items()},
    )
    return whole, tracking.footage.size


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a run's model.safetensors")
    parser.add_argument(
        "detections", type=Path, nargs="+", help="files of detections, each in its sequence's folder or in its det/"
    )
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    results = {}
    for detections in args.detections:
        sequence = sequence_of(detections)
        truth = read_truth(sequence)
        stretch, size = track(sequence, detections, extractor)
        figures: dict[str, float] = dict(count_bystanders(stretch, size, truth))
        figures |= retrieval(pieces_of(stretch, size), truth, extractor)
        title = f"{sequence.name}, {detections.name}"
        print_table(title, [[name, f"{round(value, 1):g}"] for name, value in figures.items()])
        results[title] = figures
    write_json(args, results=results)


if __name__ == "__main__":
    main()
