"""Whether erased people stay erased, and others stay, when a sequence is tracked again with other boxes.

Each sighting in turn is erased from a copy of the index. The sequence's true tracks say who is in a still. The person
comes back if a new sighting has a still from the erased passage. A sighting is lost if it is left out, and shows only
others.
"""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.reid.bystanders import Truth, person_in, read_truth
from benchmarks.reid.sequences import open_tracking, workers_for
from reid_sparse.cli.options import positive
from reid_sparse.inference import Gallery, Sighting, Still
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.track_file import write_tracks


def _sightings(gallery: Gallery) -> dict[object, Sighting]:
    return {hit.track: hit.sighting for hit in gallery.items() if hit.sighting}


def _people_in(sighting: Sighting, truth: Truth) -> set[tuple[int | None, int]]:
    """Returns the true person and the frame of each still that shows one."""
    return {(person, still.frame) for still in sighting.stills if (person := person_in(still, truth))}


def _people_by_frame(sighting: Sighting, truth: Truth) -> set[tuple[int | None, int]]:
    """Returns each true person whom the sighting follows from one of its boxes to the next, with those frames."""
    frames = sorted(sighting.boxes)
    people = [person_in(Still(frame, 0, sighting.boxes[frame], 0, b""), truth) for frame in frames]
    steps = zip(people, people[1:], frames, frames[1:], strict=False)
    return {
        (one, frame) for one, other, first, last in steps if one and one == other for frame in range(first, last + 1)
    }


def measure(model: Path, sequence: Path, first: TrackingSettings, second: TrackingSettings, folder: Path) -> Counter:
    """Counts the erasures, and those after which the person comes back, or somebody else is lost."""
    truth = read_truth(sequence)
    gallery = Gallery(folder / "first", model, "cpu")
    add_videos(gallery, [sequence], first)
    tracking = open_tracking(sequence, second, gallery.extractor)
    with workers_for(tracking, gallery.extractor) as workers:
        write_tracks(tracking, workers, "", folder / "tracks.txt")
    again = TrackingSettings(tracks=[folder / "tracks.txt"])  # so that it is not linked anew in each trial
    with_nobody_erased = Gallery(folder / "second", model, "cpu")
    add_videos(with_nobody_erased, [sequence], again)
    stills = {track: _people_in(one, truth) for track, one in _sightings(with_nobody_erased).items()}
    counts: Counter = Counter()
    for track, erased in _sightings(gallery).items():
        trial = Gallery(shutil.copytree(folder / "first", folder / str(track)), device="cpu")
        trial.erase_sightings(f"{sequence}:{track}")
        add_videos(trial, [sequence], again, overwrite=True)
        kept = _sightings(trial)
        people = {person for person, _ in _people_in(erased, truth)}
        passage = {(person, frame) for person, frame in _people_by_frame(erased, truth) if person in people}
        left_out = [{person for person, _ in shown} for other, shown in stills.items() if other not in kept]
        counts["erasures"] += 1
        if any(stills[other] & passage for other in kept):
            counts["came back"] += 1
        if any(others and not others & people for others in left_out):
            counts["lost another"] += 1
    return counts


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a run's model.safetensors")
    parser.add_argument("sequence", type=Path, help="a folder in MOTChallenge's layout")
    parser.add_argument("detections", type=Path, nargs=2, help="the files for the first and the second tracking")
    parser.add_argument("--every", type=positive, default=1, help="of the second tracking (default: 1)")
    args = parser.parse_args()

    first = TrackingSettings(args.detections[0])
    second = TrackingSettings(args.detections[1], every=args.every)
    with tempfile.TemporaryDirectory() as folder:
        counts = measure(args.model, args.sequence.resolve(), first, second, Path(folder))
    names = ["erasures", "came back", "lost another"]
    print_table(args.sequence.name, [names, [str(counts[name]) for name in names]])
    write_json(args, counts={name: counts[name] for name in names})


if __name__ == "__main__":
    main()
