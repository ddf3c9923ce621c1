"""Footage as it lies on the disk: a folder of frames, or a video file and its packets. Nothing is decoded here."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.data.listing import SUFFIXES
from reid_sparse.errors import UnreadableFootageError
from reid_sparse.extras import require

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

_VIDEO_SUFFIX = re.compile(
    r"\.(mp4|m4v|mov|3gp|mkv|webm|avi|m?ts|m2ts|mpe?g|flv|wmv|asf|ogv|mxf|dv|dav|h?26[45]|hevc|ivf|y4m)", re.IGNORECASE
)
# Only formats that hold their own frames. A playlist names other files or addresses, which FFmpeg would open.
_ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,h264,hevc,m4v,ivf,yuv4mpegpipe,dhav",
    "protocol_whitelist": "none",
}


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


def _counting_order(name: str) -> list[int | str]:
    """Sorts frame2 before frame10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def frames_folder(folder: Path) -> Path:
    """Returns the folder that holds the frames. In a sequence of MOTChallenge, that is `img1`."""
    return folder / "img1" if (folder / "img1").is_dir() else folder


def frame_files(folder: Path) -> list[Path]:
    """Returns the frames of a folder or a sequence, in the order of the numbers in their names."""
    folder = frames_folder(folder)
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.name.lower().endswith(SUFFIXES)]
    return [folder / name for name in sorted(names, key=_counting_order) if not name.startswith(".")]


@contextmanager
def open_video(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Yields a local file's container, and its first video stream."""
    av = require("av")
    with path.open("rb") as file:
        try:
            container = av.open(file, container_options=_ONLY_THIS_FILE, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise UnreadableFootageError(
                f"cannot read {path}: it is no video, is a playlist, or is cut off before its table of frames"
            ) from error
        with container:
            cover = av.stream.Disposition.attached_pic
            streams = [one for one in container.streams.video if one.codec_context and not one.disposition & cover]
            if not streams:
                raise UnreadableFootageError(f"cannot read {path}: it holds no video that can be decoded")
            yield container, streams[0]


def all_packets(container: "InputContainer") -> Iterator["Packet"]:
    """Yields the packets of all streams, as far as they can be read."""
    with suppress(require("av").FFmpegError):
        yield from (packet for packet in container.demux() if packet.size)
