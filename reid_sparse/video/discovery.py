"""Tells footage from crops, each file by itself. Nothing here needs the extra `video`."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reid_sparse.data.footage import frames_folder, has_video_suffix, recording_path
from reid_sparse.data.images import has_shape_of_a_frame, image_size, is_whole_frame
from reid_sparse.data.listing import SUFFIXES, images_in, is_litter
from reid_sparse.errors import InputError
from reid_sparse.search import is_index
from reid_sparse.tables import abbreviate
from reid_sparse.tracking import parse_path

_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]+:", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"(.*?)\d+")
_MIN_INNER_FRAMES = 10  # of a folder that is only found, and not given


def check_local(path: Path) -> None:
    """Raises InputError unless this is a file or a folder."""
    if path.is_file() or path.is_dir():
        return
    if path.exists() or _ADDRESS.match(str(path)):
        raise InputError(f"cannot read {path}: only local files and folders are opened")
    raise InputError(f"there is no video and there are no images in {path}: it does not exist")


def _is_sequence(folder: Path) -> bool:
    """Returns whether it is a sequence of MOTChallenge, or the folder of its frames."""
    frames = frames_folder(folder)
    return frames.name == "img1" and (frames.parent / "seqinfo.ini").is_file()


def _first_middle_last(images: Sequence[Path]) -> list[Path]:
    return [images[index] for index in (0, len(images) // 2, -1)]


def _looks_like_a_frame(image: Path) -> bool:
    size = image_size(image)
    return size is not None and has_shape_of_a_frame(*size)


def _are_numbered(images: Sequence[Path]) -> bool:
    """Returns whether their names differ only in a number at the end, which is no time."""
    matches = [_NUMBERED_NAME.fullmatch(image.stem) for image in images]
    has_one_prefix = all(matches) and len({match[1] for match in matches if match}) == 1
    return has_one_prefix and parse_path(Path(images[0].name)).clock is None


def _are_frames(images: Sequence[Path], is_all_that_was_given: bool) -> bool:
    """Returns whether the images of one folder are the frames of a video, and neither crops nor snapshots."""
    sizes = [size for size in map(image_size, _first_middle_last(images)) if size and has_shape_of_a_frame(*size)]
    if len(sizes) < 3:
        return False
    if is_all_that_was_given and all(map(is_whole_frame, _first_middle_last(images))):
        return True
    min_count = 2 if is_all_that_was_given else _MIN_INNER_FRAMES
    return len(images) >= min_count and len(set(sizes)) == 1 and _are_numbered(images)


@dataclass
class Sources:
    """What is to be added to an index, by kind."""

    footage: list[Path] = field(default_factory=list)  # by the paths that they are indexed under
    found_in_folders: set[Path] = field(default_factory=set)  # of these, those that were not named one by one
    crops: list[Path] = field(default_factory=list)
    indexes: list[Path] = field(default_factory=list)
    snapshots: list[Path] = field(default_factory=list)  # whole frames that belong to no video
    other_files: list[Path] = field(default_factory=list)
    unreadable: dict[Path, OSError] = field(default_factory=dict)  # folders
    folders: set[Path] = field(default_factory=set)  # that have been listed

    def extend(self, other: "Sources") -> None:
        self.footage += other.footage
        self.found_in_folders |= other.found_in_folders
        self.crops += other.crops
        self.snapshots += other.snapshots
        self.other_files += other.other_files
        self.unreadable |= other.unreadable
        self.folders |= other.folders

    def left_out(self, with_crops: bool = False) -> list[str]:
        """Returns a sentence for each kind of file that is not indexed."""
        kinds = {
            "snapshot(s) are left out, since they are whole frames and no video": self.snapshots,
            "image(s) are left out, since they are no footage": self.crops if with_crops else [],
            "other file(s) are left out": self.other_files,
        }
        return [f"{len(paths)} {description}: {abbreviate(paths, 3)}." for description, paths in kinds.items() if paths]


class _FolderWalk:
    """Sorts all that lies under one folder. `is_footage` says of a folder whether it is known to hold frames."""

    def __init__(self, root: Path, is_footage: Callable[[Path], bool]) -> None:
        self._root = root
        self._is_footage = is_footage
        self.sources = Sources()
        self._visit(root)

    def _visit(self, folder: Path) -> None:
        try:
            with os.scandir(folder) as listing:
                entries = sorted(
                    (entry for entry in listing if not is_litter(entry.name)), key=lambda entry: entry.name
                )
        except OSError as error:
            self.sources.unreadable[folder] = error
            return
        self.sources.folders.add(folder)
        if any(entry.name == "img1" for entry in entries) and self._holds_sequence(folder):
            self.sources.footage.append(folder)
            return
        videos, images, folders = [], [], []
        for entry in entries:
            path = folder / entry.name
            if entry.is_dir():
                folders.append(path.resolve() if entry.is_symlink() else path)
            elif has_video_suffix(path) and (entry.is_file() or not path.exists()):  # its disk may be away
                videos.append(path.resolve() if entry.is_symlink() else path)
            elif entry.name.lower().endswith(SUFFIXES):
                images.append(path)
            elif entry.name != "seqinfo.ini":
                self.sources.other_files.append(path)
        self.sources.footage += videos
        if images:
            self._sort_images(folder, images, videos)
        for inner in folders:
            if inner in self._root.parents:  # a link leads there
                self.sources.other_files.append(inner)
            elif inner not in self.sources.folders:
                self._visit(inner)

    def _holds_sequence(self, folder: Path) -> bool:
        images = images_in(frames_folder(folder))
        return bool(images) and (_is_sequence(folder) or self._is_footage(folder) or _are_frames(images, True))

    def _sort_images(self, folder: Path, images: list[Path], videos: list[Path]) -> None:
        is_given = folder == self._root and not videos
        if _are_frames(images, is_given) or (not videos and self._is_footage(recording_path(folder))):
            self.sources.footage.append(recording_path(folder))
        elif videos or any(map(_looks_like_a_frame, _first_middle_last(images))):
            video_stems = {video.stem for video in videos}
            for image in images:
                is_snapshot = image.stem in video_stems or _looks_like_a_frame(image)
                (self.sources.snapshots if is_snapshot else self.sources.crops).append(image)
        else:
            self.sources.crops += images


def sort_sources(paths: Sequence[Path], is_footage: Callable[[Path], bool] = lambda folder: False) -> Sources:
    """Says what each path is, and finds the footage at any depth in each folder.

    A folder's images are frames if they look so, or if `is_footage` says so of it.
    """
    sources = Sources()
    for path in paths:
        check_local(path)
        if path.is_file():
            is_image = not has_video_suffix(path) and (path.suffix.lower() in SUFFIXES or image_size(path))
            (sources.crops if is_image else sources.footage).append(path.resolve())
        elif is_index(path):
            sources.indexes.append(path)
        elif _is_sequence(path) and images_in(frames_folder(path)):
            sources.footage.append(recording_path(path))
        else:
            walked = _FolderWalk(path.resolve(), is_footage).sources
            if not (walked.footage or walked.crops) and walked.snapshots and is_whole_frame(walked.snapshots[0]):
                raise InputError(
                    f"{path} holds whole frames, and no video or crop; if they follow each other, add --frames"
                )
            walked.footage.sort(key=lambda video: video.parts)
            walked.found_in_folders.update(walked.footage)
            sources.extend(walked if walked.footage or walked.unreadable else Sources(crops=[path]))
    return sources
