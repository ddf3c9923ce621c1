"""Footage as it lies on the disk: a folder of frames, or a video file and its packets. Nothing is decoded here."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.data.listing import SUFFIXES
from reid_sparse.errors import UnreadableFootageError
from reid_sparse.extras import require

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

MAX_PIXELS = 64_000_000  # of a frame

_VIDEO_SUFFIX = re.compile(
    r"\.(mp4_?|m4v|mov|3g[p2]|mkv|webm|avi|m?ts|m2ts|mpe?g|vob|flv|wmv|asf|ogv|mxf|dv|dav_?|ifv|h?26[45]|hevc|ivf|y4m"
    r"|mjpe?g)",
    re.IGNORECASE,
)
# Only formats that hold their own frames. A playlist names other files or addresses, which FFmpeg would open.
_CONTAINER_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,ivf,yuv4mpegpipe,dhav,ifv"
RAW_FORMATS = ("h264", "hevc", "m4v", "mpegvideo", "mjpeg", "jpeg_pipe", "mpjpeg")  # these hold no times
_CONTAINER_OPTIONS = {"format_whitelist": ",".join([_CONTAINER_FORMATS, *RAW_FORMATS]), "protocol_whitelist": "none"}
_SAMPLED_PACKETS = 200  # that tell a video stream from a preview


def has_video_suffix(path: Path) -> bool:
    return bool(_VIDEO_SUFFIX.fullmatch(path.suffix))


def videos_under(folder: Path) -> list[Path]:
    """Returns the video files at any depth in `folder`, sorted. Hidden files and folders are left out."""
    videos = (path for path in folder.rglob("*") if has_video_suffix(path) and path.is_file())
    return sorted(path for path in videos if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def recording_path(path: Path) -> Path:
    """Returns the one path that footage is indexed under, whether a sequence or its `img1` was named."""
    path = path.resolve()
    return path.parent if path.name == "img1" else path


def counting_order(name: str) -> list[int | str]:
    """Returns a key that sorts frame2 before frame10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name))]


def frames_folder(folder: Path) -> Path:
    """Returns the folder that holds the frames. In a sequence of MOTChallenge, that is `img1`."""
    return folder / "img1" if (folder / "img1").is_dir() else folder


def frame_files(folder: Path) -> list[Path]:
    """Returns the frames of a folder or a sequence, in the order of the numbers in their names."""
    folder = frames_folder(folder)
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.name.lower().endswith(SUFFIXES)]
    return [folder / name for name in sorted(names, key=counting_order) if not name.startswith(".")]


@contextmanager
def _open_container(path: Path, is_quick: bool = False) -> Iterator["InputContainer"]:
    av = require("av")
    with path.open("rb") as file:
        try:
            options = {"max_pixels": str(MAX_PIXELS)}  # for the frames that FFmpeg decodes to learn the streams
            options |= {"skip_frame": "all"} if is_quick else {}
            container = av.open(file, options=options, container_options=_CONTAINER_OPTIONS, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise UnreadableFootageError(
                f"cannot read {path}: it is no video, is a playlist, or is cut off before its table of frames"
            ) from error
        with container:
            yield container


def _main_stream(path: Path, streams: list["VideoStream"]) -> "VideoStream":
    """Returns the largest of the streams that are more than one picture. Of equal ones, it is the default."""
    if len(streams) == 1:
        return streams[0]
    with _open_container(path) as container:
        counts = Counter(packet.stream.index for packet in islice(all_packets(container), _SAMPLED_PACKETS))
    default = require("av").stream.Disposition.default

    def preference(stream: "VideoStream") -> tuple[bool, int, bool]:
        return counts[stream.index] > 1, stream.width * stream.height, default in stream.disposition

    return max(streams, key=preference)


@contextmanager
def open_video(path: Path, is_quick: bool = False) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Yields a local file's container, and its main video stream.

    If it `is_quick`, no frame is decoded to learn about the stream, so it is not known whether that has B-frames.
    """
    with _open_container(path, is_quick) as container:
        cover_art = require("av").stream.Disposition.attached_pic
        streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
        streams = [stream for stream in streams if stream.codec_context]
        if not streams:
            raise UnreadableFootageError(f"cannot read {path}: it holds no video that can be decoded")
        stream = _main_stream(path, streams)
        if stream.width * stream.height > MAX_PIXELS:
            raise UnreadableFootageError(f"cannot read {path}: its frames pass the limit of {MAX_PIXELS:,} pixels")
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        yield container, stream


def all_packets(container: "InputContainer") -> Iterator["Packet"]:
    """Yields the packets of all streams, up to where the file is too damaged to go on."""
    try:
        yield from (packet for packet in container.demux() if packet.size)
    except (require("av").FFmpegError, IndexError):  # PyAV raises the second for a stream that begins in mid-file
        return
    except OSError as error:
        raise UnreadableFootageError(f"cannot read {container.name}: {error.strerror}") from error
