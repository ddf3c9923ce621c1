"""What can be added to an index: files, folders and images in memory, each with its tags."""

import logging
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from reid_sparse.data.listing import images_under, left_out_of
from reid_sparse.embedding import Picture, is_one_picture
from reid_sparse.errors import InputError
from reid_sparse.index import Box, Label, Tags

log = logging.getLogger(__name__)

Time = float | datetime


@dataclass(frozen=True)
class Crop:
    """An image, or a folder of them, with what is known of it. All but the image may be left out.

    `time` is in seconds, or is a datetime. `box` is x1, y1, x2, y2 in the frame. `name` is what an image in memory is
    listed and erased by; slashes make folders of such names.
    """

    image: Picture
    _: KW_ONLY
    name: str | None = None
    camera: Label | None = None
    time: Time | None = None
    track: Label | None = None
    box: Sequence[float] | None = None


ImageSource = Picture | Crop | Iterable["ImageSource"]


def checked_label(argument: str, label: Any) -> Label | None:
    """Returns a camera or a track as a whole number or a name. An error calls it `argument`."""
    if isinstance(label, np.generic | Tensor):
        label = label.item()
    if isinstance(label, float) and label.is_integer():  # trackers give their numbers as floats
        return int(label)
    if label is not None and (not isinstance(label, int | str) or label == ""):
        raise InputError(f"{argument} must be a whole number or a name; got {label!r}")
    return label


def checked_time(argument: str, time: Any) -> float | None:
    """Returns a time in seconds. An error calls it `argument`."""
    if time is None:
        return None
    if isinstance(time, datetime):
        return time.timestamp()
    if not (isinstance(time, numbers.Real) and math.isfinite(time)):
        raise InputError(f"{argument} must be a number of seconds or a datetime; got {time!r}")
    return float(time)


def checked_box(argument: str, box: Any) -> Box | None:
    """Returns a box as four floats. An error calls it `argument`."""
    if box is None:
        return None
    try:
        left, top, right, bottom = map(float, box)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument} must be four numbers, x1, y1, x2, y2; got {box!r}") from error
    if not (math.isfinite(left + top + right + bottom) and left <= right and top <= bottom):
        raise InputError(f"{argument} must be finite, with x1 <= x2 and y1 <= y2; got {box!r}")
    return left, top, right, bottom


def checked_tags(camera: Any, time: Any, track: Any, box: Any) -> Tags:
    """Returns what a caller gave as tags, or raises InputError."""
    return Tags(
        checked_label("camera", camera),
        checked_time("time", time),
        checked_label("track", track),
        checked_box("box", box),
    )


@dataclass(frozen=True)
class PendingImage:
    """One image that is to be added."""

    image: Picture  # a file is an absolute Path
    tags: Tags
    name: str | None = None
    folder: Path | None = None  # that was given for it


def image_files(source: str | os.PathLike) -> list[Path]:
    """Returns the file, or the images at any depth in the folder. It logs what else the folder holds."""
    path = Path(source).expanduser().resolve()
    if path.is_file():
        return [path]
    paths = images_under(path) if path.is_dir() else []
    if not paths:
        raise InputError(f"there are no images in {path}")
    for note in left_out_of(path, paths):
        log.warning(note)
    return paths


def pending_images(source: ImageSource, tags: Tags, name: str | None = None) -> Iterator[PendingImage]:
    """Yields each image of a source. A `Crop`'s own tags win over `tags`."""
    if isinstance(source, Crop):
        crop_tags = checked_tags(source.camera, source.time, source.track, source.box)
        yield from pending_images(source.image, crop_tags.with_defaults(tags), source.name or name)
    elif isinstance(source, str | os.PathLike):
        if name is not None:
            raise InputError(f"a name is for an image in memory; the file {source} is listed by its path")
        resolved = Path(source).expanduser().resolve()
        folder = resolved if resolved.is_dir() else None
        yield from (PendingImage(path, tags, folder=folder) for path in image_files(source))
    elif is_one_picture(source):
        yield PendingImage(source, tags, os.path.normpath(name) if name else None)  # type: ignore[arg-type]
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for element in source:
            yield from pending_images(element, tags, name)
    else:
        raise TypeError(f"cannot add a {type(source).__name__}: give a path, an image, a Crop, or a list of them")
