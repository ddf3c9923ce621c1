"""Says which camera made each recording. Two recorders may each have a camera of one name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data.cameras import camera_key
from reid_sparse.index import Label, Recording
from reid_sparse.tracking import Naming

NUMBERED_SEGMENTS = "numbered segments"  # the name of their layout

_COUNTED_NAME = re.compile(r"(.*?)[-_ .(]*\d+\)?")
_NAME_OF_A_CAMERA = re.compile(r"(.*[^a-z])?(c|d|cam|camera|ch|channel|view)", re.IGNORECASE)
_NAME_OF_A_PIECE = re.compile(r"|seg(ment)?|part|chunk|clip|out(put)?|rec(ording)?|vid(eo)?|file", re.IGNORECASE)


class Camera(NamedTuple):
    label: Label
    reason: str


def series_of(path: Path) -> str | None:
    """Returns what precedes the number at the end of a video's name, unless that is the number of a camera."""
    match = _COUNTED_NAME.fullmatch(path.stem)
    return match[1] if match and not _NAME_OF_A_CAMERA.fullmatch(match[1]) else None


def as_segments(namings: Mapping[Path, Naming]) -> dict[Path, Naming]:
    """Returns new namings for those videos that are counted through in one folder, as ffmpeg's segments are."""
    series = {path: series_of(path) for path, naming in namings.items() if naming.layout is None and path.is_file()}
    counts = Counter((path.parent, prefix) for path, prefix in series.items())
    segments = {}
    for path, prefix in series.items():
        if prefix is not None and _NAME_OF_A_PIECE.fullmatch(prefix):
            segments[path] = Naming(NUMBERED_SEGMENTS, path.parent.name, path.parent.parent)
        elif prefix is not None and counts[path.parent, prefix] > 1:
            segments[path] = Naming(NUMBERED_SEGMENTS, prefix, path.parent)
    return segments


def kept_camera(recording: Recording, naming: Naming) -> Label | None:
    """Returns a recording's camera, unless that is only the name of a file whose camera and start were not read."""
    was_not_read = naming.clock is not None and recording.start is None and recording.camera == recording.path.stem
    return None if was_not_read else recording.camera


def _told_apart(name: str, home: Path, other_homes: Collection[Path]) -> str:
    """Puts before a camera's name as much of its recorder's folder as tells it from the others."""
    for depth in range(1, len(home.parts)):
        if all(other.parts[-depth:] != home.parts[-depth:] for other in other_homes):
            return "/".join((*home.parts[-depth:], name))
    return str(home / name)


def cameras_of(
    namings: Collection[Naming], indexed: Collection[tuple[Recording, Naming]]
) -> dict[tuple[Path, str], Camera]:
    """Returns the camera for the home and the name of each naming. One that is `indexed` already keeps its label."""
    latest = {
        (naming.home, naming.camera): (recording, naming)
        for recording, naming in indexed
        if kept_camera(recording, naming) is not None
    }
    wanted = {(naming.home, naming.camera): naming for naming in namings}
    homes = defaultdict(set)  # by the camera's key
    for home, name in wanted:
        homes[camera_key(name)].add(home)
    for (home, name), (recording, naming) in latest.items():
        may_have_moved = naming.clock is not None and not (home.exists() or recording.path.parent.exists())
        if not may_have_moved:
            homes[camera_key(name)].add(home)
    cameras = {}
    for (home, name), naming in wanted.items():
        reason = "its path" if naming.layout else "its name"
        if (home, name) in latest and (label := latest[home, name][0].camera) is not None:
            cameras[home, name] = Camera(label, reason if label == name else "as its other videos")
        elif others := homes[camera_key(name)] - {home}:
            cameras[home, name] = Camera(_told_apart(name, home, others), f"{reason}, which another folder has too")
        else:
            cameras[home, name] = Camera(name, reason)
    return cameras
