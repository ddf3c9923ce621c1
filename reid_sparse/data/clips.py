"""Draws cartoon pedestrians as they walk past a fixed camera."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFilter

from reid_sparse.data.pedestrians import Camera, Person, draw_person

_STEPS_PER_SECOND = 1.8
_BACKGROUND_LABEL = 255
_MIN_VISIBLE_SHARE = 0.7  # of a person that must be in view for a box
_HORIZON_SHARE = 0.42  # of the frame's height
_PILLAR_EDGE_SHARES = (0.45, 0.55)  # left and right, of the frame's width; people pass behind it


@dataclass(frozen=True)
class Walk:
    """One person's way across the frame."""

    person: Person
    start: float  # the second at which the person comes in
    speed: float  # in frame widths a second; negative from right to left
    feet: float  # where they tread, as a share of the frame's height; those lower down are nearer and larger
    view: str = "side"

    def box(self, second: float, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Returns x1, y1, x2, y2 in a frame of this (width, height). It may lie outside."""
        frame_width, frame_height = size
        height = round(0.42 * self.feet * frame_height)
        width = height // 2
        first_left = -width if self.speed > 0 else frame_width
        left = round(first_left + self.speed * frame_width * (second - self.start))
        bottom = round(self.feet * frame_height)
        return left, bottom - height, left + width, bottom

    def figure(self, second: float) -> Image.Image:
        phase = (1 + math.sin(2 * math.pi * _STEPS_PER_SECOND * (second - self.start))) / 2
        widest_stride = 12 if self.view == "side" else 4
        figure = draw_person(self.person, self.view, stride=phase * widest_stride, swing=phase * 6)
        return figure if self.speed > 0 else figure.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


@dataclass(frozen=True)
class Shot:
    """One frame, and the boxes of the people of whom most can be seen, by the number of their walk."""

    image: Image.Image
    boxes: dict[int, tuple[int, int, int, int]]


def _backdrop(camera: Camera, size: tuple[int, int]) -> Image.Image:
    width, height = size
    image = Image.new("RGB", size, camera.wall)
    draw = ImageDraw.Draw(image)
    glass = tuple(min(255, channel + 35) for channel in camera.wall)
    for left in range(width // 16, width, width // 5):
        draw.rectangle([left, height // 12, left + width // 9, height // 3], glass)
    draw.rectangle([0, _HORIZON_SHARE * height, width, height], camera.ground)
    return image


def film(
    walks: Sequence[Walk], camera: Camera, seconds: Sequence[float], size: tuple[int, int] = (640, 360)
) -> Iterator[Shot]:
    """Yields a frame of this (width, height) for each of the seconds. It takes up to 255 walks."""
    frame_width, frame_height = size
    blur = ImageFilter.GaussianBlur(camera.blur)
    backdrop = _backdrop(camera, size).filter(blur)
    pillar_left, pillar_right = (round(edge * frame_width) for edge in _PILLAR_EDGE_SHARES)
    far_to_near = sorted(enumerate(walks), key=lambda numbered: numbered[1].feet)
    gain_table = [min(255, round(level * gain)) for gain in camera.gain for level in range(256)]
    for second in seconds:
        image = backdrop.copy()
        label_map = Image.new("L", size, _BACKGROUND_LABEL)  # the number of the walk that each pixel shows
        drawn = {}
        for number, walk in far_to_near:
            left, top, right, bottom = box = walk.box(second, size)
            if right > 0 and left < frame_width:
                figure = walk.figure(second).resize((right - left, bottom - top)).filter(blur)
                mask = figure.getchannel("A").point(lambda alpha: 255 if alpha > 127 else 0)
                image.paste(figure, (left, top), figure)
                label_map.paste(number, box, mask)
                drawn[number] = (box, mask.histogram()[255])
        pillar = (pillar_left, 0, pillar_right, frame_height)
        image.paste(tuple(channel * 2 // 3 for channel in camera.wall), pillar)
        label_map.paste(_BACKGROUND_LABEL, pillar)
        visible_pixels = label_map.histogram()
        boxes = {
            number: box
            for number, (box, pixels) in drawn.items()
            if visible_pixels[number] > _MIN_VISIBLE_SHARE * pixels
        }
        yield Shot(image.point(gain_table), boxes)
