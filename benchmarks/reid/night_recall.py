"""How many people get a sighting with default settings, against the default detector on all of every frame.

The footage is that of night.py. A person counts once in each event. They have a sighting if they are in two or more
boxes of some track, and in over half of its boxes that show any true person. The rival is run on the events alone, and
its tracks are kept in FOLDER.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.reid.night_footage import RATE, Film, add_film_arguments, films_of, write_video
from benchmarks.reid.sequences import open_tracking, stretches_of
from benchmarks.reid.sighting_scores import true_people
from reid_sparse.inference import Extractor
from reid_sparse.tracking import NO_TRACK, Boxes, Journal
from reid_sparse.video import TrackingSettings

_STAY_SECONDS = 2
_RIVAL = "every frame"


def tracks_in(video: Path, settings: TrackingSettings, extractor: Extractor) -> Boxes:
    stretches = stretches_of(open_tracking(video, settings, extractor), extractor)
    return Boxes.concatenated([stretch.tracked.without_embeddings() for stretch in stretches])


def count_people(tracked: Boxes, truth: Boxes) -> Counter:
    """Counts the people of one event, those of them who stay, and those of each kind who have a sighting."""
    tracked = tracked[(tracked.frames >= truth.frames.min()) & (tracked.frames <= truth.frames.max())]
    people = true_people(tracked, truth)
    counts: Counter = Counter()
    found = set()
    for rows in tracked.by_track():
        shown = Counter(person for person in people[rows].tolist() if person != NO_TRACK)
        person, box_count = max(shown.items(), key=lambda item: item[1], default=(NO_TRACK, 0))
        is_a_person = box_count > max(1, shown.total() / 2)
        counts["sightings" if is_a_person else "other tracks"] += 1
        found |= {person} if is_a_person else set()
    everyone, frame_counts = np.unique(truth.tracks, return_counts=True)
    staying = set(everyone[frame_counts >= _STAY_SECONDS * RATE].tolist())
    counts.update(people=len(everyone), found=len(found), staying=len(staying), staying_found=len(found & staying))
    return counts


def rival_counts(film: Film, extractor: Extractor) -> Iterator[Counter]:
    for number, event in enumerate(film.scene.events):
        video = film.event_path(number)
        journal = Journal(video.parent)
        if journal.read("rival", number) is None:
            journal.write("rival", number, tracks_in(video, TrackingSettings(every=1, whole_frames=True), extractor))
        tracked, _ = journal.read("rival", number) or (Boxes.empty(), 0)
        yield count_people(tracked, film.scene.truth_of(event, 0))


def our_counts(film: Film, settings: TrackingSettings, extractor: Extractor) -> Iterator[Counter]:
    gops, truths = film.night(has_people=True)
    video = film.folder / "night.mp4"
    write_video(gops, video)
    tracked = tracks_in(video, settings, extractor)
    video.unlink()
    return (count_people(tracked, truth) for truth in truths)


def main() -> None:
    parser = make_parser(__doc__)
    add_film_arguments(parser)
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    settings = {"default": TrackingSettings()} | {path.name: TrackingSettings(detector=path) for path in args.onnx}
    results: dict[str, dict[str, Counter]] = {}
    rows = [
        ["sequence", "detector", "with a sighting", f"of those in view for {_STAY_SECONDS} s", "sightings", "others"]
    ]
    for film in films_of(args, args.bit_rates[0]):
        events = {_RIVAL: rival_counts(film, extractor)}
        events |= {name: our_counts(film, one, extractor) for name, one in settings.items()}
        results[film.scene.sequence.name] = {name: sum(counts, Counter()) for name, counts in events.items()}
    results["all"] = {name: sum((one[name] for one in results.values()), Counter()) for name in (_RIVAL, *settings)}
    for sequence, by_detector in results.items():
        for name, counts in by_detector.items():
            found = f"{counts['found']} of {counts['people']}", f"{counts['staying_found']} of {counts['staying']}"
            rows.append([sequence, name, *found, str(counts["sightings"]), str(counts["other tracks"])])
    print_table("People", rows)
    write_json(args, counts=results)


if __name__ == "__main__":
    main()
