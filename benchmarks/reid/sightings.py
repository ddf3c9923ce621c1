"""Who gets a sighting at few looks a second, how many sightings hold two people, and whether segments change any.

A file of boxes lies in its sequence's folder or in its det/. gt/gt.txt stands for the true boxes, without their tracks.
"""

import tempfile
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path

import av
import numpy as np

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.reid.sequences import encode, open_tracking, sequence_of, stretches_of
from benchmarks.reid.sighting_scores import SightingScores, frame_rate_of, read_truth, score_sequence, write_moving_copy
from reid_sparse.data.footage import frame_files
from reid_sparse.inference import Extractor, Gallery
from reid_sparse.tracking import Boxes, FrameFolder
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.mot_text import lines_of

_LOOKS_A_SECOND = (2, 1, 0.5)
_SEGMENT_SECONDS = 10
_START = datetime(2026, 5, 1, 9, 30)


def scores_at(sequence: Path, detections: Path, extractor: Extractor, every: int) -> SightingScores:
    tracking = open_tracking(sequence, TrackingSettings(detections=[detections], every=every), extractor)
    tracked = Boxes.concatenated(
        [stretch.tracked.without_embeddings() for stretch in stretches_of(tracking, extractor)]
    )
    return score_sequence(tracked, sequence, every)


def _cut(video: Path, detections: Path, folder: Path) -> list[Path]:
    """Cuts a video at its keyframes without encoding it again. Returns the segments; their boxes lie beside them."""
    rows = np.loadtxt(detections, delimiter=",", ndmin=2)
    segments = []
    frames_before = 0
    with av.open(video) as source:
        packets = [packet for packet in source.demux() if packet.size]
        starts = [place for place, packet in enumerate(packets) if packet.is_keyframe]
        for number, (first, end) in enumerate(zip(starts, [*starts[1:], len(packets)], strict=True)):
            start = _START + timedelta(seconds=number * _SEGMENT_SECONDS)
            segments.append(folder / f"door_{start:%Y%m%d%H%M%S}.ts")
            with av.open(segments[-1], "w") as container:
                stream = container.add_stream_from_template(source.streams.video[0])
                for packet in packets[first:end]:
                    packet.stream = stream
                    container.mux(packet)
            inside = rows[(rows[:, 0] > first) & (rows[:, 0] <= end)]
            inside[:, 0] -= frames_before
            np.savetxt(segments[-1].with_suffix(".txt"), inside, delimiter=",", fmt="%.10g")
            frames_before = end
    return segments


def compare_segments(sequence: Path, detections: Path, model: Path, device: str, folder: Path) -> dict[str, int]:
    """Indexes a sequence whole and in segments. Counts the sightings, and those that are the same in both."""
    whole = folder / f"door_{_START:%Y%m%d%H%M%S}.mp4"
    encode(FrameFolder(sequence, frame_files(sequence)), whole, _SEGMENT_SECONDS)
    segments = _cut(whole, detections, folder)
    found = {}
    for name, videos, files in (
        ("whole", [whole], [detections]),
        ("in segments", segments, [one.with_suffix(".txt") for one in segments]),
    ):
        gallery = Gallery(folder / name, model, device)
        add_videos(gallery, videos, TrackingSettings(detections=files))
        found[name] = {
            (
                round(hit.time or 0, 3),
                round(hit.last_time or 0, 3),
                *hit.sighting.boxes.values(),
                *(one.jpeg for one in hit.sighting.stills),
            )
            for hit in gallery.items()
            if hit.sighting
        }
    return {name: len(sightings) for name, sightings in found.items()} | {
        "the same": len(set.intersection(*found.values()))
    }


def _cell(scores: SightingScores) -> str:
    found = f"{scores.people_with_sighting}/{scores.people}"
    return f"{found}, {scores.tracks_per_person:.2f}, {scores.mixed_tracks}/{scores.tracks}"


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a run's model.safetensors")
    parser.add_argument("boxes", type=Path, nargs="+", help="files of detections, or a sequence's gt/gt.txt")
    parser.add_argument("--moving", action="store_true", help="film each sequence again with a moving camera first")
    parser.add_argument("--segments", action="store_true", help="only compare the whole with segments of 10 s")
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    results: dict[str, dict] = {}
    rows = []
    for boxes in args.boxes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            sequence = sequence_of(boxes)
            title = f"{sequence.name}, {boxes.name}"
            if args.moving:
                write_moving_copy(sequence, folder / "moving")
                boxes, sequence = folder / "moving" / boxes.resolve().relative_to(sequence), folder / "moving"
            if boxes.name == "gt.txt":
                boxes = folder / "true.txt"
                boxes.write_text("".join(lines_of(read_truth(sequence))))
            if args.segments:
                results[title] = compare_segments(sequence, boxes, args.model, args.device, folder)
                rows.append([title, *map(str, results[title].values())])
                continue
            steps = {"every frame": 1} | {
                f"{looks:g} a second": round(frame_rate_of(sequence) / looks) for looks in _LOOKS_A_SECOND
            }
            scores = {name: scores_at(sequence, boxes, extractor, every) for name, every in steps.items()}
            results[title] = {name: asdict(one) for name, one in scores.items()}
            rows.append([title, *map(_cell, scores.values())])
    heading = "Sightings" if args.segments else "People with a sighting; sightings for each; those with two people"
    print_table(heading, [["", *next(iter(results.values()))], *rows])
    write_json(args, results=results)


if __name__ == "__main__":
    main()
