"""Says which camera made each recording. Two recorders may each have a camera of one name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data.cameras import camera_key
from reid_sparse.index import Label, Recording
from reid_sparse.tracking import ParsedPath

NUMBERED_SEGMENTS = "numbered segments"  # the name of their layout

_NUMBERED_NAME = re.compile(r"(.*?)[-_ .(]*\d+\)?")
_CAMERA_PREFIX = re.compile(r"(.*[^a-z])?(c|d|cam|camera|ch|channel|view)", re.IGNORECASE)
_SEGMENT_PREFIX = re.compile(r"|seg(ment)?|part|chunk|clip|out(put)?|rec(ording)?|vid(eo)?|file", re.IGNORECASE)


class CameraChoice(NamedTuple):
    label: Label
    reason: str


class _IndexedVideo(NamedTuple):
    recording: Recording
    parsed_path: ParsedPath


def series_of(path: Path) -> str | None:
    """Returns what precedes the number at the end of a video's name, unless that is the number of a camera."""
    match = _NUMBERED_NAME.fullmatch(path.stem)
    return match[1] if match and not _CAMERA_PREFIX.fullmatch(match[1]) else None


def as_segments(parsed_paths: Mapping[Path, ParsedPath]) -> dict[Path, ParsedPath]:
    """Returns new cameras for the videos that are numbered in one folder, as ffmpeg's segments are."""
    series = {
        path: series_of(path)
        for path, parsed_path in parsed_paths.items()
        if parsed_path.layout is None and path.is_file()
    }
    counts = Counter((path.parent, prefix) for path, prefix in series.items())
    segments = {}
    for path, prefix in series.items():
        if prefix is not None and _SEGMENT_PREFIX.fullmatch(prefix):
            segments[path] = ParsedPath(NUMBERED_SEGMENTS, path.parent.name, path.parent.parent)
        elif prefix is not None and counts[path.parent, prefix] > 1:
            segments[path] = ParsedPath(NUMBERED_SEGMENTS, prefix, path.parent)
    return segments


def indexed_camera(recording: Recording, parsed_path: ParsedPath) -> Label | None:
    """Returns a recording's camera, unless that is only the name of a file whose camera and start were not read."""
    was_not_read = parsed_path.clock is not None and recording.start is None and recording.camera == recording.path.stem
    return None if was_not_read else recording.camera


def _qualified_name(name: str, folder: Path, other_folders: Collection[Path]) -> str:
    """Puts before a camera's name as much of its recorder's folder as tells it from the others."""
    for depth in range(1, len(folder.parts)):
        if all(other.parts[-depth:] != folder.parts[-depth:] for other in other_folders):
            return "/".join((*folder.parts[-depth:], name))
    return str(folder / name)


def cameras_of(
    parsed_paths: Collection[ParsedPath], indexed: Collection[tuple[Recording, ParsedPath]]
) -> dict[tuple[Path, str], CameraChoice]:
    """Returns each path's camera, by its recorder's folder and its name. One that is `indexed` keeps its label."""
    latest = {
        (parsed_path.recorder_folder, parsed_path.camera): _IndexedVideo(recording, parsed_path)
        for recording, parsed_path in indexed
        if indexed_camera(recording, parsed_path) is not None
    }
    wanted = {(parsed_path.recorder_folder, parsed_path.camera): parsed_path for parsed_path in parsed_paths}
    folders = defaultdict(set)  # by the camera's key
    for folder, name in wanted:
        folders[camera_key(name)].add(folder)
    for (folder, name), (recording, parsed_path) in latest.items():
        may_have_moved = parsed_path.clock is not None and not (folder.exists() or recording.path.parent.exists())
        if not may_have_moved:
            folders[camera_key(name)].add(folder)
    cameras = {}
    for (folder, name), parsed_path in wanted.items():
        reason = "its path" if parsed_path.layout else "its name"
        if (folder, name) in latest and (label := latest[folder, name].recording.camera) is not None:
            cameras[folder, name] = CameraChoice(label, reason if label == name else "as its other videos")
        elif others := folders[camera_key(name)] - {folder}:
            cameras[folder, name] = CameraChoice(
                _qualified_name(name, folder, others), f"{reason}, which another folder has too"
            )
        else:
            cameras[folder, name] = CameraChoice(name, reason)
    return cameras
