"""Draws cartoon pedestrians as a street camera would crop them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from reid_sparse.data.dataset import Attribute

Colour = tuple[int, ...]

_CLOTH_COLOURS = {
    "black": (35, 35, 40),
    "white": (225, 225, 220),
    "red": (190, 45, 45),
    "yellow": (215, 190, 60),
    "green": (55, 140, 80),
    "blue": (55, 85, 175),
    "gray": (125, 125, 130),
    "brown": (120, 80, 50),
}
_SKIN_COLOURS = ((240, 200, 170), (205, 155, 115), (150, 100, 70), (95, 65, 45))
_HAIR_COLOURS = ((25, 20, 20), (85, 55, 30), (200, 170, 90), (170, 170, 170))
_WIDTH = 64
_HEIGHT = 128
_VIEWS = ("front", "back", "side")
_CLUTTER_RANGES = ((-10, 60), (-10, 100), (4, 24), (8, 50))  # of x, y, width and height, in pixels
_PATTERN_BARS = {"stripes": [(34, 36), (44, 46), (54, 56)], "band": [(42, 50)]}  # the top and bottom of each

ATTRIBUTES = (
    Attribute("upper", tuple(_CLOTH_COLOURS)),
    Attribute("lower", tuple(_CLOTH_COLOURS)),
    Attribute("lower_type", ("trousers", "shorts", "skirt")),
    Attribute("sleeves", ("long", "short")),
    Attribute("hair", ("short", "long")),
    Attribute("hat"),
    Attribute("backpack"),
)


def _jittered_colour(rng: np.random.Generator, colour: Colour, spread: float) -> Colour:
    noise = rng.normal(0, spread, 3).tolist()
    return tuple(int(min(max(level + change, 0), 255)) for level, change in zip(colour, noise, strict=True))


def _random_colour(rng: np.random.Generator, low: int = 20, high: int = 235) -> Colour:
    return tuple(rng.integers(low, high, 3).tolist())


@dataclass(frozen=True)
class Person:
    """Attributes, and the finer traits that tell apart two people who share them."""

    traits: dict[str, str]
    colours: dict[str, Colour]
    pattern: str
    build: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Person":
        traits = {attribute.name: str(rng.choice(attribute.values)) for attribute in ATTRIBUTES}
        colours = {part: _jittered_colour(rng, _CLOTH_COLOURS[traits[part]], 12) for part in ("upper", "lower")}
        colours |= {part: _random_colour(rng) for part in ("pattern", "shoes", "hat", "backpack")}
        colours |= {
            "skin": _SKIN_COLOURS[rng.integers(len(_SKIN_COLOURS))],
            "hair": _HAIR_COLOURS[rng.integers(len(_HAIR_COLOURS))],
        }
        pattern = str(rng.choice(("plain", "stripes", "band", "logo")))
        build = rng.uniform(0.85, 1.2)
        return cls(traits, colours, pattern, build)

    @property
    def labels(self) -> tuple[int, ...]:
        return tuple(attribute.values.index(self.traits[attribute.name]) for attribute in ATTRIBUTES)


@dataclass(frozen=True)
class Camera:
    """What all crops of one camera share."""

    wall: Colour
    ground: Colour
    gain: np.ndarray  # of red, green and blue: exposure and white balance
    blur: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Camera":
        gain = rng.uniform(0.8, 1.15) * rng.uniform(0.9, 1.1, 3)
        wall = _random_colour(rng, low=70, high=190)
        ground = _random_colour(rng, low=80, high=150)
        blur = rng.uniform(0.4, 1.1)
        return cls(wall, ground, gain, blur)


def _draw_legs(draw: ImageDraw.ImageDraw, person: Person, half_width: float, stride: float) -> None:
    kind = person.traits["lower_type"]
    colours = person.colours
    for side in (-1, 1):
        hip = (32 + side * half_width / 2, 64)
        foot = (32 + side * (half_width / 2 + stride), 116)
        knee = ((hip[0] + foot[0]) / 2, 90)
        draw.line([hip, foot], colours["lower" if kind == "trousers" else "skin"], round(8 * person.build))
        draw.line([hip, knee], colours["lower"], round(10 * person.build))
        draw.ellipse([foot[0] - 6, 113, foot[0] + 6, 121], colours["shoes"])
    if kind == "skirt":
        corners = [(32 - half_width, 64), (32 + half_width, 64), (38 + half_width, 94), (26 - half_width, 94)]
        draw.polygon(corners, colours["lower"])


def _draw_torso(draw: ImageDraw.ImageDraw, person: Person, half_width: float, view: str, swing: float) -> None:
    colours = person.colours
    left = 32 - half_width
    right = 32 + half_width
    draw.rounded_rectangle([left, 27, right, 67], 4, colours["upper"])
    for top, bottom in _PATTERN_BARS.get(person.pattern, []):
        draw.rectangle([left, top, right, bottom], colours["pattern"])
    if person.pattern == "logo" and view == "front":
        draw.ellipse([27, 37, 37, 48], colours["pattern"])
    visible_arms = (1,) if view == "side" else (-1, 1)
    for side in visible_arms:
        x = 32 if view == "side" else 32 + side * (half_width + 2)
        shoulder = (x, 30)
        elbow = (x + side * swing / 2, 46)
        hand = (x + side * swing, 66)
        draw.line([elbow, hand], colours["upper" if person.traits["sleeves"] == "long" else "skin"], 5)
        draw.line([shoulder, elbow], colours["upper"], 6)
    if person.traits["backpack"] == "yes":
        boxes: dict[str, list[tuple[float, float, float, float]]] = {
            "back": [(23, 32, 41, 58)],
            "side": [(left - 10, 32, left, 58)],
            "front": [(left + 2, 27, left + 5, 50), (right - 5, 27, right - 2, 50)],
        }
        for box in boxes[view]:
            draw.rounded_rectangle(box, 1, colours["backpack"])


def _draw_head(draw: ImageDraw.ImageDraw, person: Person, view: str) -> None:
    colours = person.colours
    if person.traits["hair"] == "long":
        draw.rounded_rectangle([23, 12, 33 if view == "side" else 41, 35], 3, colours["hair"])
    draw.ellipse([25, 8, 39, 27], colours["hair"])
    if view != "back":
        draw.ellipse([30 if view == "side" else 26, 13, 38, 28], colours["skin"])
    if person.traits["hat"] == "yes":
        draw.rectangle([25, 5, 39, 12], colours["hat"])
        draw.rectangle([22, 11, 42, 13], colours["hat"])


def draw_person(person: Person, view: str, stride: float, swing: float) -> Image.Image:
    """Draws the person on a clear ground of 128 x 64 pixels. `view` is front, back or side, which faces right."""
    figure = Image.new("RGBA", (_WIDTH, _HEIGHT))
    draw = ImageDraw.Draw(figure)
    half_width = person.build * (8 if view == "side" else 12)
    _draw_legs(draw, person, half_width, stride)
    _draw_torso(draw, person, half_width, view, swing)
    _draw_head(draw, person, view)
    return figure


def _posed_figure(person: Person, rng: np.random.Generator) -> Image.Image:
    """Draws the person on a clear ground: in a random view and pose, and loosely framed, as by a detector."""
    view = _VIEWS[rng.integers(len(_VIEWS))]
    stride = rng.uniform(-2, 14 if view == "side" else 5)
    figure = draw_person(person, view, stride, swing=rng.uniform(-3, 8))
    if rng.random() < 0.5:
        figure = figure.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    zoom = rng.uniform(0.92, 1.2)
    lean = rng.uniform(-0.07, 0.07)
    shift_x = rng.uniform(-6, 6)
    shift_y = rng.uniform(-6, 6)
    affine = (zoom, lean, 32 * (1 - zoom) - 64 * lean + shift_x, 0, zoom, 64 * (1 - zoom) + shift_y)
    return figure.transform(figure.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)


def _with_light_and_noise(image: Image.Image, camera: Camera, rng: np.random.Generator) -> Image.Image:
    """Applies the camera's gain, a shadow and noise. It works on planes, since NumPy is slow along an axis of 3."""
    shadow = np.linspace(rng.uniform(0.8, 1.15), rng.uniform(0.8, 1.15), _WIDTH)
    planes = np.asarray(image).transpose(2, 0, 1).astype(float, order="C")
    planes *= camera.gain[:, None, None]
    planes *= shadow
    planes += rng.normal(0, 5, (_HEIGHT, _WIDTH))
    planes.clip(0, 255, out=planes)
    return Image.fromarray(np.dstack(list(planes.astype(np.uint8))))


def photograph(person: Person, camera: Camera, rng: np.random.Generator) -> Image.Image:
    """Draws one 128 x 64 crop, with clutter, uneven light, blur and noise. One in five is partly hidden."""
    image = Image.new("RGB", (_WIDTH, _HEIGHT), _jittered_colour(rng, camera.wall, 12))
    draw = ImageDraw.Draw(image)
    draw.rectangle([0, int(rng.integers(50, 100)), _WIDTH, _HEIGHT], _jittered_colour(rng, camera.ground, 10))
    for _ in range(4):
        x, y, width, height = (int(rng.integers(low, high)) for low, high in _CLUTTER_RANGES)
        draw.rectangle([x, y, x + width, y + height], _jittered_colour(rng, camera.wall, 40))
    figure = _posed_figure(person, rng)
    image.paste(figure, mask=figure)
    if rng.random() < 0.2:
        x, y = rng.integers((-15, 60), (45, 100)).tolist()
        draw.rectangle([x, y, x + 34, _HEIGHT], _random_colour(rng))
    return _with_light_and_noise(image.filter(ImageFilter.GaussianBlur(camera.blur)), camera, rng)
