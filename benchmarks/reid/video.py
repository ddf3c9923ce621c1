"""Times `reid-sparse search index` with given boxes, with its peak memory, on a sequence and on repeats of it.

python -m benchmarks.reid.video runs/cpu/model.safetensors PETS09-S2L1 PETS09-S2L1/frcnn.txt
"""

import tempfile
from pathlib import Path

import av

from benchmarks.harness.command_cost import cost_of_command
from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from benchmarks.reid.sequences import encode_h264
from reid_sparse.cli.options import positive
from reid_sparse.data.footage import frame_files
from reid_sparse.tracking import FrameFolder
from reid_sparse.video.mot_text import read_rows


def write_repeats(video: Path, detections: Path, frames: FrameFolder, times: int) -> tuple[Path, Path]:
    """Writes a video that plays this one so many times, and its detections. Returns both paths."""
    longer = video.with_stem(f"{times}-times")
    with av.open(longer, "w") as container, longer.with_suffix(".txt").open("w") as text:
        for turn in range(times):
            with av.open(video) as once:
                source = once.streams.video[0]
                stream = container.streams.video[0] if turn else container.add_stream_from_template(source)
                shift = round(turn * frames.frame_count / frames.frame_rate / (source.time_base or 1))
                for packet in once.demux(source):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts += shift
                        packet.dts += shift
                        packet.stream = stream
                        container.mux(packet)
            for row in read_rows(detections):
                print(*row._replace(frame=row.frame + turn * frames.frame_count), sep=",", file=text)
    return longer, longer.with_suffix(".txt")


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add_model_argument(parser)
    add("sequence", type=Path, help="a folder with img1/ and seqinfo.ini")
    add("detections", type=Path, help="its detections")
    add("--times", type=positive, nargs="+", default=[1, 10], help="how often it is played (default: 1 10)")
    args = parser.parse_args()
    frames = FrameFolder(args.sequence, frame_files(args.sequence))
    labels: FigureRow = {
        "model": model_label(args.model),
        "sequence": file_label(args.sequence),
        "detections": args.detections.name,
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        encode_h264(frames, Path(folder, "once.mp4"))
        for times in args.times:
            video, detections = write_repeats(Path(folder, "once.mp4"), args.detections, frames, times)
            words = ["search", "index", video.with_suffix(""), video, "--detections", detections]
            cost = cost_of_command(*words, "--model", args.model, "--device", args.device)
            frame_count = times * frames.frame_count
            figures = {
                "footage_seconds": frame_count / frames.frame_rate,
                "seconds": cost.seconds,
                "peak_gb": cost.peak_bytes / 1e9,
            }
            rows.append(labels | {"frames": f"{frame_count:,}"} | figures)
    report_rows(args, rows)


if __name__ == "__main__":
    main()
