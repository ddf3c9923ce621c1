"""Tells footage from crops, and opens it. Nothing here needs the extra `video` until a video file is opened."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reid_sparse.data.footage import frames_folder, has_video_suffix, videos_under
from reid_sparse.data.images import is_whole_frame
from reid_sparse.data.listing import images_in, images_under
from reid_sparse.errors import InputError
from reid_sparse.search import is_index
from reid_sparse.tracking.footage.frames import Footage, FrameFolder
from reid_sparse.tracking.footage.video_file import VideoFile

_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]+:", re.IGNORECASE)


def check_local(path: Path) -> None:
    """Raises InputError unless this is a file or a folder."""
    if path.is_file() or path.is_dir():
        return
    if path.exists() or _ADDRESS.match(str(path)):
        raise InputError(f"cannot read {path}: only local files and folders are opened")
    raise InputError(f"there is no video and there are no images in {path}: it does not exist")


def _holds_frames(folder: Path) -> bool:
    """Whether it is a sequence of MOTChallenge, or its images have a shape that no crop of a person has."""
    images = images_in(frames_folder(folder))
    if not images:
        return False
    is_sequence = (frames_folder(folder).parent / "seqinfo.ini").is_file() and frames_folder(folder).name == "img1"
    return is_sequence or all(is_whole_frame(images[place]) for place in (0, len(images) // 2, -1))


def _footage_at(path: Path) -> list[Path]:
    """Returns the footage that a path stands for: itself, or the videos in it. For crops it returns none."""
    if not path.is_dir():
        return [path] if has_video_suffix(path) else []
    if _holds_frames(path):
        return [path]
    videos = videos_under(path)
    return [] if videos and images_under(path) else videos


@dataclass
class Sources:
    """What is to be added to an index, by kind."""

    footage: list[Path] = field(default_factory=list)
    crops: list[Path] = field(default_factory=list)
    indexes: list[Path] = field(default_factory=list)


def sort_sources(paths: Sequence[Path], all_are_footage: bool = False) -> Sources:
    """Says what each path is. With `all_are_footage`, what would be taken for crops is taken for footage."""
    sources = Sources()
    for path in paths:
        check_local(path)
        if path.is_dir() and is_index(path):
            sources.indexes.append(path)
        elif footage := _footage_at(path):
            sources.footage += footage
        elif all_are_footage:
            sources.footage.append(path)
        else:
            sources.crops.append(path)
    return sources


def open_footage(path: Path, frame_rate: float | None = None) -> Footage:
    """Opens a video file or a folder of frames. `frame_rate` is for a folder."""
    check_local(path)
    return FrameFolder(path, frame_rate) if path.is_dir() else VideoFile(path)


def camera_names(paths: Sequence[Path]) -> list[str]:
    """Names each video's camera after the video. Where two have one name, their folders' names are put before."""
    names = [path.name if path.is_dir() else path.stem for path in paths]
    counts = Counter(dict(zip(paths, names, strict=True)).values())  # a video that is given twice counts once
    in_folders = [f"{path.parent.name}/{name}" for path, name in zip(paths, names, strict=True)]
    return [name if counts[name] == 1 else longer for name, longer in zip(names, in_folders, strict=True)]
