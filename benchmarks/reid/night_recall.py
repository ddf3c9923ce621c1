"""Counts the people who get a sighting with default settings, against the default detector on all of every frame.

    python -m benchmarks.reid.night_recall runs/cpu/model.safetensors films PETS09-S2L1 MOT16-09 --onnx picodet.onnx

The footage is that of night.py. A person counts once in each event. They have a sighting if they are in two or more
boxes of some track, and in over half of its boxes that show any true person. The rival is run on the events alone, and
its tracks are kept in FOLDER.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.night_footage import (
    DEFAULT_DETECTOR_LABEL,
    FRAME_RATE,
    Film,
    add_film_arguments,
    films_of,
    write_video,
)
from benchmarks.reid.sequences import tracked_boxes
from benchmarks.reid.sighting_scores import true_people
from reid_sparse.inference import Extractor
from reid_sparse.tracking import NO_TRACK, Boxes, Journal
from reid_sparse.video import TrackingSettings

_STAY_SECONDS = 2  # in view, for a person to count as staying
_RIVAL_LABEL = f"{DEFAULT_DETECTOR_LABEL} on every frame"
_COUNTS = "people", "people_with_sighting", "staying", "staying_with_sighting", "sightings", "other_tracks"


def count_people(tracked: Boxes, truth: Boxes) -> Counter:
    """Counts the people of one event, those of them who stay, and those of each kind who have a sighting."""
    tracked = tracked[(tracked.frames >= truth.frames.min()) & (tracked.frames <= truth.frames.max())]
    people = true_people(tracked, truth)
    counts: Counter = Counter()
    sighted = set()
    for rows in tracked.by_track():
        boxes_by_person = Counter(person for person in people[rows].tolist() if person != NO_TRACK)
        person, box_count = max(boxes_by_person.items(), key=lambda item: item[1], default=(NO_TRACK, 0))
        if box_count > max(1, boxes_by_person.total() / 2):
            counts["sightings"] += 1
            sighted.add(person)
        else:
            counts["other_tracks"] += 1
    everyone, frame_counts = np.unique(truth.tracks, return_counts=True)
    staying = set(everyone[frame_counts >= _STAY_SECONDS * FRAME_RATE].tolist())
    counts.update(people=len(everyone), people_with_sighting=len(sighted))
    counts.update(staying=len(staying), staying_with_sighting=len(sighted & staying))
    return counts


def rival_counts(film: Film, extractor: Extractor) -> Iterator[Counter]:
    for number, event in enumerate(film.scene.events):
        video = film.event_path(number)
        journal = Journal(video.parent)
        if journal.read("rival", number) is None:
            journal.write(
                "rival", number, tracked_boxes(video, TrackingSettings(every=1, whole_frames=True), extractor)
            )
        tracked, _ = journal.read("rival", number) or (Boxes.empty(), 0)
        yield count_people(tracked, film.scene.truth_of(event, 0))


def our_counts(film: Film, settings: TrackingSettings, extractor: Extractor) -> Iterator[Counter]:
    gops, truths = film.night(has_people=True)
    video = film.folder / "night.mp4"
    write_video(gops, video)
    tracked = tracked_boxes(video, settings, extractor)
    video.unlink()
    return (count_people(tracked, truth) for truth in truths)


def main() -> None:
    parser = make_parser(__doc__)
    add_film_arguments(parser)
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    detectors = {DEFAULT_DETECTOR_LABEL: TrackingSettings()}
    detectors |= {path.name: TrackingSettings(detector=path) for path in args.onnx}
    counts: dict[tuple[str, str], Counter] = {}  # by sequence and detector
    totals: dict[tuple[str, str], Counter] = defaultdict(Counter)
    for film in films_of(args, args.bit_rates[0]):
        counts_by_event = {_RIVAL_LABEL: rival_counts(film, extractor)}
        counts_by_event |= {name: our_counts(film, settings, extractor) for name, settings in detectors.items()}
        for detector, events in counts_by_event.items():
            counts[film.scene.sequence.name, detector] = sum(events, Counter())
            totals["all", detector] += counts[film.scene.sequence.name, detector]
    rows = [
        {"model": model_label(args.model), "sequence": sequence, "detector": detector}
        | {name: counter[name] for name in _COUNTS}
        for (sequence, detector), counter in (counts | totals).items()
    ]
    report_rows(args, rows)


if __name__ == "__main__":
    main()
