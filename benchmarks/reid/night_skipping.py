"""Whether skipping loses people who are 48 pixels tall and in view for 2 seconds, at several keyframe intervals.

People are cut out of a sequence along their outlines, and shown one at a time at random places of its empty scene. Half
walk, and half appear, stand still and vanish. One is lost if the detector is shown their place in under two looks.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.reid.night_footage import BIT_RATES, RATE, SIZE, Film, Scene
from benchmarks.reid.sequences import open_tracking, workers_for
from benchmarks.reid.sighting_scores import true_people
from reid_sparse.cli.options import positive
from reid_sparse.inference import Extractor
from reid_sparse.tracking import Boxes, BoxFile, Journal, Segment, Tracker, scan
from reid_sparse.tracking.activity.change import cells_of, changed_cells
from reid_sparse.video import TrackingSettings

_HEIGHT_PIXELS = 48
_FRAMES = 2 * RATE  # for which a person is in view
_PERIOD_FRAMES = 7 * RATE + 4  # from one person to the next, so that they come at all distances from a keyframe
_LEAD_IN_FRAMES = 12 * RATE  # after which the clock is known
_STEP_PIXELS = 2.5  # of a walker in each frame, which is 1.4 m/s
_OUTLINE_LEVELS = 25  # by which a person differs from the empty scene


class Visit(NamedTuple):
    cutout: Image.Image  # RGBA
    boxes: Boxes  # in each of its frames


def visits_of(scene: Scene, count: int, seed: int) -> list[Visit]:
    rng = np.random.default_rng(seed)
    clear = scene.truth[(scene.truth.overlaps() == 0) & (scene.truth.corners[:, 3] < SIZE[1])]
    visits = []
    for number, row in enumerate(rng.choice(len(clear), count)):
        box = tuple(clear.corners[row].round().astype(int).tolist())
        cutout = scene.picture(int(clear.frames[row])).crop(box)
        difference = ImageChops.difference(cutout, scene.background.crop(box)).convert("L")
        cutout.putalpha(difference.point(lambda level: 255 if level > _OUTLINE_LEVELS else 0))
        cutout = cutout.crop(cutout.getbbox())
        cutout = cutout.resize((round(_HEIGHT_PIXELS * cutout.width / cutout.height), _HEIGHT_PIXELS))
        left, top = rng.integers(100, np.subtract(SIZE, 150))
        steps = np.round(np.arange(_FRAMES) * _STEP_PIXELS * (number % 2))
        corners = [[left + step, top, left + step + cutout.width, top + _HEIGHT_PIXELS] for step in steps]
        boxes = Boxes.of_frame(0, 0, np.array(corners), np.ones(_FRAMES), np.full(_FRAMES, number))
        first = _LEAD_IN_FRAMES + number * _PERIOD_FRAMES
        visits.append(Visit(cutout, replace(boxes, frames=first + 1 + np.arange(_FRAMES))))
    return visits


def pictures_of(scene: Scene, visits: Sequence[Visit]) -> Iterator[Image.Image]:
    shown = {
        frame: (visit.cutout, tuple(corners[:2].astype(int).tolist()))
        for visit in visits
        for frame, corners in zip(visit.boxes.frames.tolist(), visit.boxes.corners, strict=True)
    }
    for frame in range(1, _LEAD_IN_FRAMES + len(visits) * _PERIOD_FRAMES + 1):
        picture = scene.background.copy()
        if frame in shown:
            cutout, place = shown[frame]
            picture.paste(cutout, place, cutout)
        yield picture


def measure(video: Path, truth: Boxes, settings: TrackingSettings, extractor: Extractor) -> tuple[int, int]:
    """Returns how many people skipping loses, and how many get a sighting."""
    tracking = open_tracking(video, settings, extractor)
    segment = Segment(tracking.footage)
    with tempfile.TemporaryDirectory() as folder, workers_for(tracking, extractor) as workers:
        _, source = next(scan([tracking.reading(segment, Journal(Path(folder)))], workers))
        assert not isinstance(source, BoxFile)
        spans = list(source)
        tracker = Tracker(workers, SIZE, settings.cadence)
        stretches = [*tracker.read(segment, spans), *tracker.finish()]
    shown_looks = np.zeros(truth.tracks.max() + 1, int)
    references = {request.frame: request.reference for span in spans for request in span.requests}
    for frame in tracking.footage.frames():
        person = truth[truth.frames == frame.number]
        if len(person) and (reference := references.get(frame.number)) and frame.thumbnail is not None:
            changed = changed_cells(reference.thumbnail, frame.thumbnail, reference.ignored)
            shown_looks[person.tracks[0]] += changed[cells_of(person.corners[0], SIZE, changed.shape)].any()
    people = true_people(Boxes.concatenated([stretch.tracked for stretch in stretches]), truth)
    return int(np.count_nonzero(shown_looks < 2)), len(np.unique(people[people >= 0]))


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a run's model.safetensors")
    add("folder", type=Path, help="where the footage is kept, for this run and for later ones")
    add("sequence", type=Path, help="a folder with img1/, gt/ and seqinfo.ini")
    add("--detector", help="as for `search index`")
    add("--people", type=positive, default=12, metavar="N", help="in each video (default: 12)")
    add("--keyframe-seconds", type=positive, nargs="+", default=[1, 2, 4, 10, 100], metavar="S")
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    scene = Scene(args.sequence)
    rows = [["bit rate", "keyframes, s", "people", "lost by skipping", "with a sighting"]]
    kinds = [(bit_rate, seconds) for bit_rate in BIT_RATES for seconds in args.keyframe_seconds]
    for seed, (bit_rate, seconds) in enumerate(kinds):
        visits = visits_of(scene, args.people, seed)
        film = Film(scene, bit_rate, seconds, args.folder)
        video = film.path_of(f"visits-{args.people}-{seed}", pictures_of(scene, visits))
        truth = Boxes.concatenated([visit.boxes for visit in visits])
        counts = measure(video, truth, TrackingSettings(detector=args.detector), extractor)
        rows.append([bit_rate, *map(str, (seconds, args.people, *counts))])
    print_table(f"People of {_HEIGHT_PIXELS} pixels, for {_FRAMES // RATE} s", rows)
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
