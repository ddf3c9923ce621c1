"""Counts who gets a sighting at few looks a second, the sightings of two people, and those that segments change.

    python -m benchmarks.reid.sightings runs/cpu/model.safetensors PETS09-S2L1/gt/gt.txt PETS09-S2L1/frcnn.txt

A file of boxes lies in its sequence's folder or in its det/. gt/gt.txt stands for the true boxes, without their tracks.
"""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import av
import numpy as np

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from benchmarks.reid.sequences import encode_h264, sequence_of, tracked_boxes
from benchmarks.reid.sighting_scores import (
    FRAME_COLUMN,
    frame_rate_of,
    read_box_rows,
    read_truth,
    score_sequence,
    write_moving_copy,
)
from reid_sparse.data.footage import frame_files
from reid_sparse.inference import Extractor, Gallery
from reid_sparse.tracking import FrameFolder
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.mot_text import lines_of

_LOOKS_PER_SECOND = (2, 1, 0.5)
_SEGMENT_SECONDS = 10
_START_TIME = datetime(2026, 5, 1, 9, 30)


def score_paces(sequence: Path, detections: Path, extractor: Extractor) -> list[FigureRow]:
    """Tracks at each pace. Returns a row of people for each, and one of the tracks of all paces."""
    frames_per_look = {"Every frame": 1}
    frames_per_look |= {f"{looks:g} a second": round(frame_rate_of(sequence) / looks) for looks in _LOOKS_PER_SECOND}
    rows: list[FigureRow] = []
    totals = {"mixed_tracks": 0, "tracks": 0}
    for pace, every in frames_per_look.items():
        tracked = tracked_boxes(sequence, TrackingSettings(detections=[detections], every=every), extractor)
        scores = score_sequence(tracked, sequence, every)
        rows.append(
            {
                "pace": pace,
                "people": scores.people,
                "people_with_sighting": scores.people_with_sighting,
                "sightings_per_person": scores.tracks_per_person,
            }
        )
        totals["mixed_tracks"] += scores.mixed_tracks
        totals["tracks"] += scores.tracks
    return [*rows, totals]


def _cut_into_segments(video: Path, detections: Path, folder: Path) -> list[Path]:
    """Cuts a video at its keyframes without encoding it again. Returns the segments; their boxes lie beside them."""
    rows = read_box_rows(detections)
    segments = []
    with av.open(video) as source:
        packets = [packet for packet in source.demux() if packet.size]
        starts = [place for place, packet in enumerate(packets) if packet.is_keyframe]
        for number, (first, end) in enumerate(zip(starts, [*starts[1:], len(packets)], strict=True)):
            start = _START_TIME + timedelta(seconds=number * _SEGMENT_SECONDS)
            segments.append(folder / f"door_{start:%Y%m%d%H%M%S}.ts")
            with av.open(segments[-1], "w") as container:
                stream = container.add_stream_from_template(source.streams.video[0])
                for packet in packets[first:end]:
                    packet.stream = stream
                    container.mux(packet)
            inside = rows[(rows[:, FRAME_COLUMN] > first) & (rows[:, FRAME_COLUMN] <= end)]
            inside[:, FRAME_COLUMN] -= first
            np.savetxt(segments[-1].with_suffix(".txt"), inside, delimiter=",", fmt="%.10g")
    return segments


def _sighting_contents(gallery: Gallery) -> set[tuple]:
    """Returns the times, boxes and stills of each sighting."""
    contents = set()
    for hit in gallery.items():
        if hit.sighting:
            times = round(hit.time or 0, 3), round(hit.last_time or 0, 3)
            contents.add((*times, *hit.sighting.boxes.values(), *(still.jpeg for still in hit.sighting.stills)))
    return contents


def compare_segments(sequence: Path, detections: Path, model: Path, device: str, folder: Path) -> FigureRow:
    """Indexes a sequence whole and in segments. Counts the sightings, and those that are the same in both."""

    def index(name: str, videos: list[Path], box_files: list[Path]) -> set[tuple]:
        gallery = Gallery(folder / name, model, device)
        add_videos(gallery, videos, TrackingSettings(detections=box_files))
        return _sighting_contents(gallery)

    video = folder / f"door_{_START_TIME:%Y%m%d%H%M%S}.mp4"
    encode_h264(FrameFolder(sequence, frame_files(sequence)), video, _SEGMENT_SECONDS)
    segments = _cut_into_segments(video, detections, folder)
    whole = index("whole", [video], [detections])
    in_segments = index("in segments", segments, [segment.with_suffix(".txt") for segment in segments])
    counts = {"whole": len(whole), "in_segments": len(in_segments), "in_both": len(whole & in_segments)}
    return {"segment_seconds": str(_SEGMENT_SECONDS), **counts}


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("boxes", type=Path, nargs="+", help="files of detections, or a sequence's gt/gt.txt")
    parser.add_argument("--moving", action="store_true", help="film each sequence again with a moving camera first")
    parser.add_argument("--segments", action="store_true", help="only compare the whole with segments of 10 s")
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    rows = []
    for boxes in args.boxes:
        sequence = sequence_of(boxes)
        camera = "moving" if args.moving else "fixed"
        labels = {"model": model_label(args.model), "sequence": sequence.name, "camera": camera, "boxes": boxes.name}
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if args.moving:
                write_moving_copy(sequence, folder / "moving")
                boxes = folder / "moving" / boxes.resolve().relative_to(sequence)
                sequence = folder / "moving"
            if boxes.name == "gt.txt":
                boxes = folder / "true.txt"
                boxes.write_text("".join(lines_of(read_truth(sequence))))
            if args.segments:
                rows.append(labels | compare_segments(sequence, boxes, args.model, args.device, folder))
            else:
                rows += [labels | row for row in score_paces(sequence, boxes, extractor)]
    report_rows(args, rows)


if __name__ == "__main__":
    main()
