"""Speed and peak memory of `reid-sparse search index` on a sequence in MOTChallenge's layout, and on a longer one."""

import tempfile
from pathlib import Path

import av

from benchmarks.harness.command_cost import cost_of_command
from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import describe
from benchmarks.reid.sequences import encode
from reid_sparse.cli.options import positive
from reid_sparse.data.footage import frame_files
from reid_sparse.tracking import FrameFolder
from reid_sparse.video.mot_text import read_rows


def repeat(video: Path, detections: Path, frames: FrameFolder, times: int) -> tuple[Path, Path]:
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
    add("model", type=Path, help="a run's model.safetensors")
    add("sequence", type=Path, help="a folder with img1/ and seqinfo.ini")
    add("detections", type=Path, help="its detections")
    add("--times", type=positive, nargs="+", default=[1, 10], help="how often it is played (default: 1 10)")
    args = parser.parse_args()
    frames = FrameFolder(args.sequence, frame_files(args.sequence))
    results = []
    rows = [["frames", "footage, s", "command, s", "times real time", "peak memory, GB"]]
    with tempfile.TemporaryDirectory() as folder:
        encode(frames, Path(folder, "once.mp4"))
        for times in args.times:
            video, detections = repeat(Path(folder, "once.mp4"), args.detections, frames, times)
            words = ["search", "index", video.with_suffix(""), video, "--detections", detections]
            seconds, _, _, peak = cost_of_command(*words, "--model", args.model, "--device", args.device)
            count = times * frames.frame_count
            length = count / frames.frame_rate
            results.append({"frames": count, "seconds": seconds, "peak_bytes": peak})
            rows.append([str(count), f"{length:.0f}", f"{seconds:.0f}", f"{length / seconds:.1f}", f"{peak / 1e9:.2f}"])
    print_table(f"{describe(args.device)}; detections given", rows)
    write_json(args, runs=results)


if __name__ == "__main__":
    main()
