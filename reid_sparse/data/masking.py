"""Hides everyone but one person in a picture, so that somebody who is erased stays in nobody else's pictures."""

import io
import math
from collections.abc import Iterable, Sequence
from functools import partial

from PIL import Image

Box = Sequence[float]  # left, top, right, bottom

_MASK_COLOUR = (128, 128, 128)
_SCENE_JPEG_QUALITY = 75
BLUR_CELLS = 16  # along a picture's longer side
_LEVEL_FEET_SHARE = 0.02  # of a person's height; feet that are closer than this are level
_WITHIN_SHARE = 0.85  # of a box that another covers, for it to lie within that one
# Parts of a box, in shares of its width and height.
_BODY_PARTS = ((0.38, 0.02, 0.62, 0.18), (0.22, 0.18, 0.78, 0.55), (0.28, 0.55, 0.72, 1))  # head, trunk and legs
_HEAD_PART = (0, 0, 1, 0.2)
_MIDDLE_PART = (0.2, 0.1, 0.8, 0.8)


def _area(box: Box) -> float:
    left, top, right, bottom = box
    return max(0, right - left) * max(0, bottom - top)


def _box_part(box: Box, shares: Box) -> Box:
    left, top, right, bottom = box
    x1, y1, x2, y2 = shares
    width = right - left
    height = bottom - top
    return left + x1 * width, top + y1 * height, left + x2 * width, top + y2 * height


def _intersection(box: Box, other: Box) -> Box:
    lefts, tops, rights, bottoms = zip(box, other, strict=True)
    return max(lefts), max(tops), min(rights), min(bottoms)


def boxes_overlap(box: Box, other: Box) -> bool:
    """Returns whether two boxes share any area."""
    return _area(_intersection(box, other)) > 0


def _covered_share(box: Box, other: Box) -> float:
    intersection_area = _area(_intersection(box, other))
    return intersection_area / _area(box) if intersection_area else 0


def _has_lower_feet(box: Box, other: Box) -> bool:
    _, top, _, bottom = box
    *_, other_bottom = other
    return bottom - other_bottom > _LEVEL_FEET_SHARE * (bottom - top)


def _may_be_carried(box: Box, other: Box) -> bool:
    """Returns whether a box is small and lies within the other, as that of a child on somebody's arm does."""
    return _covered_share(box, other) >= _WITHIN_SHARE and _area(box) <= _area(other) / 2


def _may_be_one_person(box: Box, other: Box) -> bool:
    is_same_box = min(_covered_share(box, other), _covered_share(other, box)) >= _WITHIN_SHARE
    return is_same_box and not _has_lower_feet(other, box)


def _is_in_front(box: Box, other: Box) -> bool:
    return _has_lower_feet(box, other) and not _may_be_carried(other, box)


def hidden_share(subject: Box, other: Box) -> float:
    """Returns roughly how much of a view of the subject is lost by masking one other person, from 0 to 1."""
    share = max(_covered_share(subject, other), _covered_share(_box_part(subject, _MIDDLE_PART), other))
    return share / 2 if _is_in_front(subject, other) else share


def _blurred(image: Image.Image) -> Image.Image:
    """Returns the image with no colour, and with no detail that is finer than one of BLUR_CELLS."""
    cell_pixels = math.ceil(max(image.size) / BLUR_CELLS)
    cells = image.convert("L").reduce(cell_pixels)
    return cells.resize(image.size, Image.Resampling.BICUBIC).convert("RGB")


def jpeg_of(image: Image.Image, quality: int) -> bytes:
    content = io.BytesIO()
    image.save(content, "jpeg", quality=quality)
    return content.getvalue()


def region_of(box: Box, frame_size: tuple[int, int]) -> Box:
    """Returns the part of a box that lies in the frame."""
    return _intersection((0, 0, *frame_size), box)


def scene_of(
    backdrop: Image.Image, crop: bytes, subject: Box, others: Iterable[Box], frame_size: tuple[int, int]
) -> bytes:
    """Returns a JPEG of a whole frame that shows only the subject, whose `crop` is put on the backdrop."""
    scene = backdrop.convert("RGB")
    frame_width, frame_height = frame_size
    scales = (scene.width / frame_width, scene.height / frame_height) * 2
    left, top, right, bottom = (
        edge * scale for edge, scale in zip(region_of(subject, frame_size), scales, strict=True)
    )
    size = (max(1, math.ceil(right) - math.floor(left)), max(1, math.ceil(bottom) - math.floor(top)))
    # A wider filter would spread the others beyond their boxes.
    scene.paste(Image.open(io.BytesIO(crop)).resize(size, Image.Resampling.BOX), (math.floor(left), math.floor(top)))
    return jpeg_of(mask_bystanders(scene, (0, 0, *frame_size), subject, others), _SCENE_JPEG_QUALITY)


def _touched_pixels(image: Image.Image, region: Box, box: Box) -> tuple[int, int, int, int]:
    """Returns the pixels that a box touches in an image that shows `region` of a frame."""
    x1, y1, x2, y2 = region
    left, right = (min(max((x - x1) / (x2 - x1), 0), 1) * image.width for x in box[::2])
    top, bottom = (min(max((y - y1) / (y2 - y1), 0), 1) * image.height for y in box[1::2])
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def mask_frame(
    image: Image.Image, frame_size: tuple[int, int], subject: Box | None, others: Iterable[Box]
) -> Image.Image:
    """Returns a whole RGB frame, at any scale, that is blurred and grey but for the box `subject`.

    Within that box, those of the `others` are filled with grey, also where the subject stands in front of them.
    """
    masked = _blurred(image)
    if subject is not None:
        pixels = partial(_touched_pixels, image, (0, 0, *frame_size))
        masked.paste(image.crop(pixels(subject)), pixels(subject))
        for other in others:
            if boxes_overlap(subject, other):
                masked.paste(_MASK_COLOUR, pixels(_intersection(subject, other)))
    return masked


def mask_bystanders(picture: Image.Image | bytes, region: Box, subject: Box, others: Iterable[Box]) -> Image.Image:
    """Returns an RGB copy of the picture, of the same size, that shows only the person in the box `subject`.

    The picture is an image or the bytes of its file. It shows `region` of a frame, at any scale, and all boxes are in
    that frame's pixels. The boxes of the `others` are filled with grey, except for the subject's body where that is in
    front. All that is outside the subject's box is blurred and loses its colour, since not everyone has a box.
    """
    image = (Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else picture).convert("RGB")
    pixels = partial(_touched_pixels, image, region)
    others = list(others)
    greyed = image.copy()
    for other in others:
        greyed.paste(_MASK_COLOUR, pixels(other))
    for part in _BODY_PARTS:
        body = pixels(_box_part(subject, part))
        greyed.paste(image.crop(body), body)
    for other in others:
        if _is_in_front(subject, other):
            continue
        # Their whole box would leave no picture of a subject who may well be in plain view.
        is_face_only = _may_be_carried(subject, other) or _may_be_one_person(subject, other)
        greyed.paste(_MASK_COLOUR, pixels(_box_part(other, _HEAD_PART) if is_face_only else other))
    masked = _blurred(greyed)
    masked.paste(greyed.crop(pixels(subject)), pixels(subject))
    return masked
