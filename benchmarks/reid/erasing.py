"""Counts the erased people who come back, and the others who are lost, when a sequence is tracked with other boxes.

    python -m benchmarks.reid.erasing runs/cpu/model.safetensors SEQUENCE SEQUENCE/frcnn.txt SEQUENCE/det/det.txt

Each sighting in turn is erased from a copy of the index. The sequence's true tracks say who is in a still. The person
comes back if a new sighting has a still from the erased passage. A sighting is lost if it is left out, and shows only
others.
"""

import itertools
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from benchmarks.reid.sequences import open_tracking, workers_for
from benchmarks.reid.sighting_scores import person_in_box, read_truth
from reid_sparse.cli.options import positive
from reid_sparse.inference import Gallery, Sighting
from reid_sparse.tracking import Boxes
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.track_file import write_tracks


class PersonInFrame(NamedTuple):
    """A true person in one frame."""

    person: int
    frame: int


def _sightings_by_track(gallery: Gallery) -> dict[object, Sighting]:
    return {hit.track: hit.sighting for hit in gallery.items() if hit.sighting}


def _appearances_in_stills(sighting: Sighting, truth: Boxes) -> set[PersonInFrame]:
    people = {still.frame: person_in_box(still.box, still.frame, truth) for still in sighting.stills}
    return {PersonInFrame(person, frame) for frame, person in people.items() if person is not None}


def _appearances_along(sighting: Sighting, truth: Boxes) -> set[PersonInFrame]:
    """Returns each true person whom the sighting follows from one of its boxes to the next, in all those frames."""
    people = {frame: person_in_box(box, frame, truth) for frame, box in sorted(sighting.boxes.items())}
    return {
        PersonInFrame(person, frame)
        for (first_frame, person), (last_frame, next_person) in itertools.pairwise(people.items())
        if person is not None and person == next_person
        for frame in range(first_frame, last_frame + 1)
    }


def _people_of(appearances: set[PersonInFrame]) -> set[int]:
    return {appearance.person for appearance in appearances}


def count_erasures(
    model: Path, sequence: Path, first: TrackingSettings, second: TrackingSettings, folder: Path
) -> dict[str, int]:
    """Counts the erasures, and those after which the person comes back, or somebody else is lost."""
    truth = read_truth(sequence)
    gallery = Gallery(folder / "first", model, "cpu")
    add_videos(gallery, [sequence], first)
    tracking = open_tracking(sequence, second, gallery.extractor)
    with workers_for(tracking, gallery.extractor) as workers:
        write_tracks(tracking, workers, "", folder / "tracks.txt")
    second_tracks = TrackingSettings(tracks=[folder / "tracks.txt"])  # so that it is not linked anew in each trial
    with_nobody_erased = Gallery(folder / "second", model, "cpu")
    add_videos(with_nobody_erased, [sequence], second_tracks)
    second_sightings = _sightings_by_track(with_nobody_erased)
    stills = {track: _appearances_in_stills(sighting, truth) for track, sighting in second_sightings.items()}
    counts = {"erasures": 0, "came_back": 0, "lost_another": 0}
    for erased_track, erased in _sightings_by_track(gallery).items():
        copy = Gallery(shutil.copytree(folder / "first", folder / str(erased_track)), device="cpu")
        copy.erase_sightings(f"{sequence}:{erased_track}")
        add_videos(copy, [sequence], second_tracks, overwrite=True)
        indexed_tracks = _sightings_by_track(copy).keys()
        erased_people = _people_of(_appearances_in_stills(erased, truth))
        passage = {appearance for appearance in _appearances_along(erased, truth) if appearance.person in erased_people}
        people_left_out = [_people_of(stills[track]) for track in stills.keys() - indexed_tracks]
        counts["erasures"] += 1
        if any(stills[track] & passage for track in indexed_tracks):
            counts["came_back"] += 1
        if any(people and people.isdisjoint(erased_people) for people in people_left_out):
            counts["lost_another"] += 1
    return counts


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("sequence", type=Path, help="a folder in MOTChallenge's layout")
    parser.add_argument("detections", type=Path, nargs=2, help="the files for the first and the second tracking")
    parser.add_argument("--every", type=positive, default=1, help="of the second tracking (default: 1)")
    args = parser.parse_args()

    first_file, second_file = args.detections
    first = TrackingSettings(first_file)
    second = TrackingSettings(second_file, every=args.every)
    with tempfile.TemporaryDirectory() as folder:
        counts = count_erasures(args.model, args.sequence.resolve(), first, second, Path(folder))
    changes = [] if first_file.samefile(second_file) else ["another detector"]
    if args.every > 1:
        changes.append(f"`--every {args.every}`")
    labels = {"model": model_label(args.model), "sequence": file_label(args.sequence)}
    report_rows(args, [labels | {"tracked_again_with": " and ".join(changes) or "the same boxes"} | counts])


if __name__ == "__main__":
    main()
