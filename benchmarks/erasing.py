"""Whether erased people stay erased, and others stay, when a sequence is tracked again with other boxes.

Every other sighting is erased, and then the rest in a second trial. The sequence's true tracks say who is in a still.
"""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from bystanders import Truth, person_in, read_truth
from command_line import make_parser, print_table, write_json

from reid_sparse.cli.options import positive
from reid_sparse.inference import Gallery, Sighting, Still
from reid_sparse.video import TrackingSettings, add_videos


def _sightings(gallery: Gallery) -> dict[object, Sighting]:
    return {hit.track: hit.sighting for hit in gallery.items() if hit.sighting}


def _people_by_frame(sighting: Sighting, truth: Truth) -> set[tuple[int | None, int]]:
    """Returns each true person whom the sighting follows from one of its boxes to the next, with those frames."""
    frames = sorted(sighting.boxes)
    people = [person_in(Still(frame, 0, sighting.boxes[frame], 0, b""), truth) for frame in frames]
    steps = zip(people, people[1:], frames, frames[1:], strict=False)
    return {
        (one, frame) for one, other, first, last in steps if one and one == other for frame in range(first, last + 1)
    }


def measure(model: Path, sequence: Path, first: TrackingSettings, second: TrackingSettings, folder: Path) -> Counter:
    """Counts the sightings of the second tracking: those that show an erased passage, and the others."""
    truth = read_truth(sequence)
    galleries = [Gallery(folder / name, model, "cpu") for name in ("first", "second")]
    for gallery, settings in zip(galleries, (first, second), strict=True):
        add_videos(gallery, [sequence], settings)
    before, with_nobody_erased = map(_sightings, galleries)
    counts: Counter = Counter()
    for trial in (0, 1):
        gallery = Gallery(shutil.copytree(folder / "first", folder / str(trial)), device="cpu")
        erased = list(before)[trial::2]
        gallery.erase_sightings(*(f"{sequence}:{track}" for track in erased))
        add_videos(gallery, [sequence], second, overwrite=True)
        kept = _sightings(gallery)
        passages = set().union(*(_people_by_frame(before[track], truth) for track in erased))
        for track, sighting in with_nobody_erased.items():
            shows_erased = any((person_in(still, truth), still.frame) in passages for still in sighting.stills)
            kind, wrong = ("of the erased", "came back") if shows_erased else ("of others", "were lost")
            counts[kind] += 1
            counts[wrong] += 1 if (track in kept) == shows_erased else 0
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
    names = ["of the erased", "came back", "of others", "were lost"]
    print_table(f"{args.sequence.name}: sightings", [names, [str(counts[name]) for name in names]])
    write_json(args, sightings={name: counts[name] for name in names})


if __name__ == "__main__":
    main()
