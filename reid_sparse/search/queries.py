"""Checks what a search is asked for: its images, its attributes and its filters."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from PIL import Image

from reid_sparse.data.images import crop_of, has_shape_of_a_frame
from reid_sparse.embedding import Picture, Pictures, as_rgb, each_picture
from reid_sparse.errors import InputError
from reid_sparse.index import AttributeCondition, Box, Filter, Index, Label
from reid_sparse.search.image_sources import checked_box, checked_label
from reid_sparse.search.time_filters import TimeBound, bound_in_seconds

LabelFilter = Label | Iterable[Label] | None


def _query_crop(picture: Picture, box: Box | None) -> Image.Image:
    image = as_rgb(picture)
    name = picture if isinstance(picture, str | os.PathLike) else "the image"
    description = f"{name} ({image.width} x {image.height} pixels)"
    if box is None:
        if has_shape_of_a_frame(*image.size):
            raise InputError(
                f"{description} looks like a whole frame, and a query must show one person; "
                "say where they are in it with --box X1,Y1,X2,Y2"
            )
        return image
    if crop := crop_of(image, box):
        return crop
    raise InputError(f"the box {','.join(f'{edge:g}' for edge in box)} is empty, or lies outside {description}")


def query_crops(images: Pictures, box: Sequence[float] | None) -> list[Image.Image]:
    """Returns the crops to search by: the images, or what the box holds of one."""
    pictures = list(each_picture(images))
    if not pictures:
        raise InputError("the list of images to search by is empty")
    if box is not None and len(pictures) > 1:
        raise InputError("a box goes with one image only; to search by several, crop each to the person first")
    return [_query_crop(picture, checked_box("box", box)) for picture in pictures]


def attribute_conditions(
    attributes: Mapping[str, str], model_attributes: Mapping[str, Sequence[str]]
) -> list[AttributeCondition]:
    """Finds each asked attribute and value among the columns of the model's probabilities."""
    columns_and_values = {}
    first_column = 0
    for name, values in model_attributes.items():
        columns = range(first_column, first_column + len(values))
        columns_and_values[name.lower()] = (columns, values)
        first_column = columns.stop
    conditions = []
    for name, value in attributes.items():
        if name.lower() not in columns_and_values:
            raise InputError(f"the model has no attribute {name!r}; it has {', '.join(columns_and_values) or 'none'}")
        columns, values = columns_and_values[name.lower()]
        if value.lower() not in values:
            raise InputError(f"{name} must be one of {', '.join(values)}; got {value!r}")
        conditions.append((columns, columns[values.index(value.lower())]))
    return conditions


def _checked_labels(argument: str, given: Any) -> list[Label] | None:
    """Returns one camera or track, or several, as a checked list."""
    if given is None:
        return None
    is_many = isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
    labels = [checked_label(argument, label) for label in (given if is_many else [given])]
    return [label for label in labels if label is not None]


def make_filter(
    index: Index,
    camera: LabelFilter = None,
    track: LabelFilter = None,
    after: TimeBound | None = None,
    before: TimeBound | None = None,
    region: Any = None,
) -> Filter:
    cameras = _checked_labels("camera", camera)
    return Filter(
        cameras=cameras,
        tracks=_checked_labels("track", track),
        after=bound_in_seconds(index, "after", after, cameras),
        before=bound_in_seconds(index, "before", before, cameras),
        region=checked_box("region", region),
    )
