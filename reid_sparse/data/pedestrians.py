"""Draws cartoon pedestrians as a street camera would crop them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from reid_sparse.data.dataset import Attribute

Colour = tuple[int, ...]

_CLOTH = {
    "black": (35, 35, 40),
    "white": (225, 225, 220),
    "red": (190, 45, 45),
    "yellow": (215, 190, 60),
    "green": (55, 140, 80),
    "blue": (55, 85, 175),
    "gray": (125, 125, 130),
    "brown": (120, 80, 50),
}
_SKIN = ((240, 200, 170), (205, 155, 115), (150, 100, 70), (95, 65, 45))
_HAIR = ((25, 20, 20), (85, 55, 30), (200, 170, 90), (170, 170, 170))
_WIDTH, _HEIGHT = 64, 128

ATTRIBUTES = (
    Attribute("upper", tuple(_CLOTH)),
    Attribute("lower", tuple(_CLOTH)),
    Attribute("lower_type", ("trousers", "shorts", "skirt")),
    Attribute("sleeves", ("long", "short")),
    Attribute("hair", ("short", "long")),
    Attribute("hat"),
    Attribute("backpack"),
)


def _near(rng: np.random.Generator, colour: Colour, spread: float) -> Colour:
    return tuple(np.clip(rng.normal(colour, spread), 0, 255).astype(int).tolist())


def _any_colour(rng: np.random.Generator, low: int = 20, high: int = 235) -> Colour:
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
        colours = {part: _near(rng, _CLOTH[traits[part]], 12) for part in ("upper", "lower")}
        colours |= {part: _any_colour(rng) for part in ("pattern", "shoes", "hat", "backpack")}
        colours |= {"skin": _SKIN[rng.integers(len(_SKIN))], "hair": _HAIR[rng.integers(len(_HAIR))]}
        return cls(traits, colours, str(rng.choice(("plain", "stripes", "band", "logo"))), rng.uniform(0.85, 1.2))

    @property
    def labels(self) -> tuple[int, ...]:
        return tuple(attribute.values.index(self.traits[attribute.name]) for attribute in ATTRIBUTES)


@dataclass(frozen=True)
class Camera:
    wall: Colour
    ground: Colour
    gain: np.ndarray  # of red, green and blue: exposure and white balance
    blur: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Camera":
        gain = rng.uniform(0.8, 1.15) * rng.uniform(0.9, 1.1, 3)
        return cls(_any_colour(rng, 70, 190), _any_colour(rng, 80, 150), gain, rng.uniform(0.4, 1.1))


def _draw_legs(draw: ImageDraw.ImageDraw, person: Person, half: float, stride: float) -> None:
    kind, colours = person.traits["lower_type"], person.colours
    for side in (-1, 1):
        hip, foot = (32 + side * half / 2, 64), (32 + side * (half / 2 + stride), 116)
        knee = ((hip[0] + foot[0]) / 2, 90)
        draw.line([hip, foot], colours["lower" if kind == "trousers" else "skin"], round(8 * person.build))
        draw.line([hip, knee], colours["lower"], round(10 * person.build))
        draw.ellipse([foot[0] - 6, 113, foot[0] + 6, 121], colours["shoes"])
    if kind == "skirt":
        draw.polygon([(32 - half, 64), (32 + half, 64), (38 + half, 94), (26 - half, 94)], colours["lower"])


def _draw_torso(draw: ImageDraw.ImageDraw, person: Person, half: float, view: str, swing: float) -> None:
    colours, left, right = person.colours, 32 - half, 32 + half
    draw.rounded_rectangle([left, 27, right, 67], 4, colours["upper"])
    for top, bottom in {"stripes": [(34, 36), (44, 46), (54, 56)], "band": [(42, 50)]}.get(person.pattern, []):
        draw.rectangle([left, top, right, bottom], colours["pattern"])
    if person.pattern == "logo" and view == "front":
        draw.ellipse([27, 37, 37, 48], colours["pattern"])
    for side in (1,) if view == "side" else (-1, 1):
        x = 32 if view == "side" else 32 + side * (half + 2)
        shoulder, elbow, hand = (x, 30), (x + side * swing / 2, 46), (x + side * swing, 66)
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


def _figure(person: Person, rng: np.random.Generator) -> Image.Image:
    """The person on a clear ground: in a random view and pose, and loosely framed, as by a detector."""
    figure = Image.new("RGBA", (_WIDTH, _HEIGHT))
    draw, view = ImageDraw.Draw(figure), str(rng.choice(("front", "back", "side")))
    half = person.build * (8 if view == "side" else 12)
    _draw_legs(draw, person, half, rng.uniform(-2, 14 if view == "side" else 5))
    _draw_torso(draw, person, half, view, rng.uniform(-3, 8))
    _draw_head(draw, person, view)
    if rng.random() < 0.5:
        figure = figure.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    zoom, lean, dx, dy = rng.uniform(0.92, 1.2), rng.uniform(-0.07, 0.07), rng.uniform(-6, 6), rng.uniform(-6, 6)
    affine = (zoom, lean, 32 * (1 - zoom) - 64 * lean + dx, 0, zoom, 64 * (1 - zoom) + dy)
    return figure.transform(figure.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)


def photograph(person: Person, camera: Camera, rng: np.random.Generator) -> Image.Image:
    """One 128 x 64 crop, with clutter, uneven light, blur and noise. One in five is partly hidden."""
    image = Image.new("RGB", (_WIDTH, _HEIGHT), _near(rng, camera.wall, 12))
    draw = ImageDraw.Draw(image)
    draw.rectangle([0, int(rng.integers(50, 100)), _WIDTH, _HEIGHT], _near(rng, camera.ground, 10))
    for _ in range(4):
        x, y, width, height = rng.integers((-10, -10, 4, 8), (60, 100, 24, 50)).tolist()
        draw.rectangle([x, y, x + width, y + height], _near(rng, camera.wall, 40))
    figure = _figure(person, rng)
    image.paste(figure, mask=figure)
    if rng.random() < 0.2:
        x, y = rng.integers((-15, 60), (45, 100)).tolist()
        draw.rectangle([x, y, x + 34, _HEIGHT], _any_colour(rng))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(camera.blur)))
    shadow = np.linspace(rng.uniform(0.8, 1.15), rng.uniform(0.8, 1.15), _WIDTH)[:, None]
    lit = pixels * camera.gain * shadow + rng.normal(0, 5, (_HEIGHT, _WIDTH, 1))
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))
