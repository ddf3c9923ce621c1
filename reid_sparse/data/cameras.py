"""Which camera took a crop: from a label, or else from the name of its file or folder."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.dataset import JUNK, CameraId, Sample, has_cameras
from reid_sparse.data.spelling import MISSING_VALUES, essence, group_spellings, normalize_text

# c1, Cam 02, cam_b
_CAMERA_PATTERN = r"(?:[cC]|(?i:cam|camera)[-_ ]?)(\d{1,4})|(?i:cam|camera)(?:[-_ ]([a-zA-Z])|([A-Z]))"
_CAMERA_NAME = re.compile(_CAMERA_PATTERN)
_FILE_NAME_PATTERNS = (
    re.compile(rf"(?<![a-zA-Z\d])(?:{_CAMERA_PATTERN})(?=$|[^a-zA-Z\d]|[sStTfF]\d)"),  # 0002_c1s1_000451_03
    re.compile(r"^\d{4}C(\d+)T\d+F\d+"),  # 0001C1T0001F001
    re.compile(r"^\d{4}_\d{3}_(\d{2})_\d{4}(?:morning|noon|afternoon)"),  # 0000_045_12_0303morning_0006_2
)
_MAX_PARENT_FOLDERS = 3  # that may name a crop's camera


def camera_from_text(text: str) -> CameraId | None:
    """Returns a number where the text is one, and None where it says that the camera is unknown."""
    text = normalize_text(text.strip())
    if text.lower() in MISSING_VALUES or text == JUNK:
        return None
    return int(text) if text.isdecimal() and len(text) < 10 else text


def camera_key(camera: CameraId) -> str:
    """Returns a text that is the same for every spelling of one camera, such as 2, "02", "c2" and "Camera 2"."""
    match = _CAMERA_NAME.fullmatch(str(camera).upper())
    return essence(_matched_camera(match) if match else str(camera))


def is_camera_name(name: str) -> bool:
    """Returns whether a folder's name looks like a camera's, such as c1, Cam 02 or camera_door."""
    return bool(_CAMERA_NAME.fullmatch(name) or re.match(r"cam(era)?[-_ ]", name, re.IGNORECASE))


def _matched_camera(match: re.Match) -> str:
    """Returns the camera's number or letter: the one group that has matched."""
    return next(filter(None, match.groups()))


def _camera_in_file_name(path: Path) -> CameraId | None:
    for pattern in _FILE_NAME_PATTERNS:
        match = pattern.search(path.stem)
        if match:
            return camera_from_text(_matched_camera(match).lower())
    return None


def _camera_in_folder_name(path: Path) -> CameraId | None:
    folders = path.parts[-1 - _MAX_PARENT_FOLDERS : -1]
    for name in reversed(folders):
        if is_camera_name(name):
            return name
    return None


def cameras_in_names(paths: Sequence[Path], folders: bool = True) -> list[CameraId | None]:
    """Returns the camera that each file's name holds, or else its folders. Most must hold one, or it may be chance."""
    readers = [_camera_in_file_name, _camera_in_folder_name] if folders else [_camera_in_file_name]
    for read in readers:
        cameras = [read(path) for path in paths]
        if 2 * cameras.count(None) <= len(cameras):
            return cameras
    return [None] * len(paths)


def _unify_camera_spellings(samples: Sequence[Sample]) -> list[Sample]:
    """Gives all samples of a camera the first of its spellings in sorted order."""
    cameras = {str(sample.camera): sample.camera for sample in samples if sample.camera is not None}
    respelt = {}
    for first, *others in group_spellings(cameras, camera_key).values():
        for other in others:
            respelt[cameras[other]] = cameras[first]
    return [
        replace(sample, camera=respelt[sample.camera]) if sample.camera in respelt else sample for sample in samples
    ]


def _count_people_on_two_cameras(samples: Sequence[Sample]) -> int:
    cameras_by_person = defaultdict(set)
    for sample in samples:
        cameras_by_person[sample.identity].add(sample.camera)
    return sum(1 for cameras in cameras_by_person.values() if len(cameras - {None}) > 1)


def with_cameras(samples: Sequence[Sample], prefer_file_names: bool = False) -> tuple[list[Sample], list[str]]:
    """Returns the samples, in order, with one spelling of each camera; and notes on what was decided.

    Cameras are read from names where the samples have none to tell apart. With `prefer_file_names`, those in file
    names are taken in any case: folders within a person's may be tracks or days.
    """
    given = _unify_camera_spellings(samples)
    is_labelled = has_cameras(given)
    if is_labelled and not prefer_file_names:
        return given, []
    cameras = cameras_in_names([sample.path for sample in samples], folders=not is_labelled)
    if len(set(cameras) - {None}) < 2:
        return given, []
    named = [replace(sample, camera=camera) for sample, camera in zip(samples, cameras, strict=True)]
    named = _unify_camera_spellings(named)
    if _count_people_on_two_cameras(named) < 2:
        return given, ["The names hold cameras, but under 2 people are seen by two of them, so they are left out."]
    return named, ["The cameras are read from the names of the files or their folders."]
