"""Draws cartoon pedestrians as they walk past a fixed camera."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFilter

from reid_sparse.data.pedestrians import Camera, Person, draw_person

_STEPS_A_SECOND = 1.8
_NOBODY = 255
_LEAST_SEEN = 0.7  # the share of a person that must be in view for a box
_HORIZON = 0.42  # of the frame's height
_PILLAR = (0.45, 0.55)  # its left and right edges, as shares of the frame's width; people pass behind it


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
        height = round(0.42 * self.feet * size[1])
        width = height // 2
        first_left = -width if self.speed > 0 else size[0]
        left = round(first_left + self.speed * size[0] * (second - self.start))
        bottom = round(self.feet * size[1])
        return left, bottom - height, left + width, bottom

    def figure(self, second: float) -> Image.Image:
        phase = (1 + math.sin(2 * math.pi * _STEPS_A_SECOND * (second - self.start))) / 2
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
    draw.rectangle([0, _HORIZON * height, width, height], camera.ground)
    return image


def film(
    walks: Sequence[Walk], camera: Camera, seconds: Sequence[float], size: tuple[int, int] = (640, 360)
) -> Iterator[Shot]:
    """Yields a frame of this (width, height) for each of the seconds. It takes up to 255 walks."""
    blur = ImageFilter.GaussianBlur(camera.blur)
    backdrop = _backdrop(camera, size).filter(blur)
    pillar_left, pillar_right = (round(edge * size[0]) for edge in _PILLAR)
    far_to_near = sorted(enumerate(walks), key=lambda numbered: numbered[1].feet)
    light = [min(255, round(level * gain)) for gain in camera.gain for level in range(256)]
    for second in seconds:
        image = backdrop.copy()
        owners = Image.new("L", size, _NOBODY)  # the number of the walk that each pixel shows
        drawn = {}
        for number, walk in far_to_near:
            left, top, right, bottom = box = walk.box(second, size)
            if right > 0 and left < size[0]:
                figure = walk.figure(second).resize((right - left, bottom - top)).filter(blur)
                shape = figure.getchannel("A").point(lambda alpha: 255 * (alpha > 127))
                image.paste(figure, (left, top), figure)
                owners.paste(number, box, shape)
                drawn[number] = (box, shape.histogram()[255])
        pillar = (pillar_left, 0, pillar_right, size[1])
        image.paste(tuple(channel * 2 // 3 for channel in camera.wall), pillar)
        owners.paste(_NOBODY, pillar)
        seen = owners.histogram()
        boxes = {number: box for number, (box, pixels) in drawn.items() if seen[number] > _LEAST_SEEN * pixels}
        yield Shot(image.point(light), boxes)
