"""Counts the people of 48 pixels, in view for 2 seconds, whom skipping loses at several keyframe intervals.

    python -m benchmarks.reid.night_skipping runs/cpu/model.safetensors films PETS09-S2L1

People are cut out of a sequence along their outlines, and shown one at a time at random places of its empty scene. Half
walk, and half appear, stand still and vanish. One is lost if the detector is shown their place in under two looks.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.night_footage import (
    BIT_RATES,
    DEFAULT_DETECTOR_LABEL,
    FRAME_RATE,
    FRAME_SIZE,
    Film,
    Scene,
    add_model_and_folder_arguments,
)
from benchmarks.reid.sequences import open_tracking, workers_for
from benchmarks.reid.sighting_scores import true_people
from reid_sparse.cli.options import positive
from reid_sparse.inference import Extractor
from reid_sparse.tracking import NO_TRACK, Boxes, BoxFile, Journal, Segment, Tracker, scan
from reid_sparse.tracking.activity.change import cells_of, changed_cells
from reid_sparse.video import TrackingSettings

_HEIGHT_PIXELS = 48
_VISIT_FRAMES = 2 * FRAME_RATE
_PERIOD_FRAMES = 7 * FRAME_RATE + 4  # from one person to the next, so that they come at all distances from a keyframe
_LEAD_IN_FRAMES = 12 * FRAME_RATE  # after which the clock is known
_MIN_LOOKS = 2  # in which the detector must be shown a person
_STEP_PIXELS = 2.5  # of a walker in each frame, which is 1.4 m/s
_OUTLINE_LEVELS = 25  # by which a person differs from the empty scene


class Visit(NamedTuple):
    cutout: Image.Image  # RGBA
    boxes: Boxes  # in each of its frames


def visits_of(scene: Scene, count: int, seed: int) -> list[Visit]:
    rng = np.random.default_rng(seed)
    clear_boxes = scene.truth[(scene.truth.overlaps() == 0) & (scene.truth.corners[:, 3] < FRAME_SIZE[1])]
    visits = []
    for number, row in enumerate(rng.choice(len(clear_boxes), count)):
        box = tuple(clear_boxes.corners[row].round().astype(int).tolist())
        cutout = scene.picture(int(clear_boxes.frames[row])).crop(box)
        difference = ImageChops.difference(cutout, scene.background.crop(box)).convert("L")
        cutout.putalpha(difference.point(lambda level: 255 if level > _OUTLINE_LEVELS else 0))
        cutout = cutout.crop(cutout.getbbox())
        cutout = cutout.resize((round(_HEIGHT_PIXELS * cutout.width / cutout.height), _HEIGHT_PIXELS))
        left, top = rng.integers(100, np.subtract(FRAME_SIZE, 150))
        is_walking = number % 2 == 1
        steps = np.round(np.arange(_VISIT_FRAMES) * (_STEP_PIXELS if is_walking else 0))
        corners = [[left + step, top, left + step + cutout.width, top + _HEIGHT_PIXELS] for step in steps]
        boxes = Boxes.of_frame(0, 0, np.array(corners), np.ones(_VISIT_FRAMES), np.full(_VISIT_FRAMES, number))
        frames_before = _LEAD_IN_FRAMES + number * _PERIOD_FRAMES
        visits.append(Visit(cutout, replace(boxes, frames=frames_before + 1 + np.arange(_VISIT_FRAMES))))
    return visits


def pictures_of(scene: Scene, visits: Sequence[Visit]) -> Iterator[Image.Image]:
    pastes = {
        frame: (visit.cutout, tuple(corners[:2].astype(int).tolist()))
        for visit in visits
        for frame, corners in zip(visit.boxes.frames.tolist(), visit.boxes.corners, strict=True)
    }
    for frame in range(1, _LEAD_IN_FRAMES + len(visits) * _PERIOD_FRAMES + 1):
        picture = scene.background.copy()
        if frame in pastes:
            cutout, place = pastes[frame]
            picture.paste(cutout, place, cutout)
        yield picture


def count_visitors(video: Path, truth: Boxes, settings: TrackingSettings, extractor: Extractor) -> dict[str, int]:
    """Counts the people, those whom skipping loses, and those who get a sighting."""
    tracking = open_tracking(video, settings, extractor)
    segment = Segment(tracking.footage)
    with tempfile.TemporaryDirectory() as folder, workers_for(tracking, extractor) as workers:
        _, source = next(scan([tracking.pending_segment(segment, Journal(Path(folder)))], workers))
        assert not isinstance(source, BoxFile)
        spans = list(source)
        tracker = Tracker(workers, FRAME_SIZE, settings.sampling)
        stretches = [*tracker.read(segment, spans), *tracker.finish()]
    shown_looks = np.zeros(truth.tracks.max() + 1, int)
    references = {request.frame: request.reference for span in spans for request in span.requests}
    for frame in tracking.footage.frames():
        person = truth[truth.frames == frame.number]
        if len(person) and (reference := references.get(frame.number)) and frame.thumbnail is not None:
            changed = changed_cells(reference.thumbnail, frame.thumbnail, reference.ignored)
            if changed[cells_of(person.corners[0], FRAME_SIZE, changed.shape)].any():
                shown_looks[person.tracks[0]] += 1
    people = true_people(Boxes.concatenated([stretch.tracked for stretch in stretches]), truth)
    return {
        "people": len(shown_looks),
        "lost": int(np.count_nonzero(shown_looks < _MIN_LOOKS)),
        "people_with_sighting": len(np.unique(people[people != NO_TRACK])),
    }


def main() -> None:
    parser = make_parser(__doc__)
    add_model_and_folder_arguments(parser)
    add = parser.add_argument
    add("sequence", type=Path, help="a folder with img1/, gt/ and seqinfo.ini")
    add("--detector", help="as for `search index`")
    add("--people", type=positive, default=12, metavar="N", help="in each video (default: 12)")
    add("--keyframe-seconds", type=positive, nargs="+", default=[1, 2, 4, 10, 100], metavar="S")
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    scene = Scene(args.sequence)
    labels: FigureRow = {
        "model": model_label(args.model),
        "sequence": file_label(args.sequence),
        "detector": Path(args.detector or DEFAULT_DETECTOR_LABEL).name,
    }
    rows = []
    totals: Counter = Counter()
    kinds = [(bit_rate, seconds) for bit_rate in BIT_RATES for seconds in args.keyframe_seconds]
    for seed, (bit_rate, seconds) in enumerate(kinds):
        visits = visits_of(scene, args.people, seed)
        film = Film(scene, bit_rate, seconds, args.folder)
        video = film.path_of(f"visits-{args.people}-{seed}", pictures_of(scene, visits))
        truth = Boxes.concatenated([visit.boxes for visit in visits])
        counts = count_visitors(video, truth, TrackingSettings(detector=args.detector), extractor)
        rows.append(labels | {"bit_rate": bit_rate, "keyframe_seconds": str(seconds)} | counts)
        totals.update(counts)
    report_rows(args, [*rows, labels | {"videos": str(len(kinds))} | dict(totals)])


if __name__ == "__main__":
    main()
