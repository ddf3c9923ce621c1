"""Footage of red people in a noisy scene, and an ONNX detector that finds red. So the truth is known to the pixel."""

import warnings
from functools import cache, reduce
from typing import NamedTuple

import av
import numpy as np
import onnx
import torch
from PIL import Image, ImageDraw, ImageFont
from torch.nn import functional

RATE = 10
SIZE = (320, 160)
RED = (220, 20, 20)
SIDE = 256  # of the detector's input
# The fastest preset, with the B-frames and the loop filter that it would leave out.
_ENCODER_OPTIONS = {"preset": "ultrafast", "bf": "3", "deblock": "0:0", "sc_threshold": "0", "threads": "1"}


class Walk(NamedTuple):
    """Somebody's left edge at some times, between which they walk straight."""

    seconds: tuple
    lefts: tuple
    top: int = 56
    height: int = 48

    def box(self, second):
        if not self.seconds[0] <= second + 1e-6 < self.seconds[-1]:
            return None
        left = round(np.interp(second, self.seconds, self.lefts))
        return left, self.top, left + self.height // 3, self.top + self.height


@cache
def _clock(second):
    """Returns the mask of a burnt-in clock."""
    minutes, rest = divmod(second + 30, 60)
    mask = Image.new("L", (112, 32))
    ImageDraw.Draw(mask).text((8, 4), f"22:{minutes:02}:{rest:02}", 255, ImageFont.load_default(22))
    return mask


def pictures(seconds, walks=(), light=None, has_clock=True, rate=RATE):
    """Yields the frames. `light` changes the pixels of the scene, by the second."""
    rng = np.random.default_rng(0)
    scene = Image.fromarray(rng.integers(70, 150, (9, 16, 1), np.uint8).repeat(3, 2)).resize(SIZE)
    noise = rng.normal(0, 4, (2 * SIZE[1], SIZE[0], 1)).astype(np.float32).repeat(3, 2)
    for number in range(round(seconds * rate)):
        second = number / rate
        picture = scene.copy()
        for box in filter(None, (walk.box(second) for walk in walks)):
            picture.paste(RED, box)
        pixels = np.asarray(picture, np.float32)
        pixels = light(pixels, second) if light else pixels
        pixels = pixels + noise[rng.integers(SIZE[1]) :][: SIZE[1]]
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        if has_clock:
            picture.paste("white", (0, 0), _clock(int(second)))
        yield picture


def write(path, frames, keyframe_seconds=2, codec="libx264", rate=RATE, **options):
    """Writes a video, or a folder of frames if the path has no suffix."""
    path.parent.mkdir(exist_ok=True)
    if not path.suffix:
        path.mkdir()
        for number, picture in enumerate(frames):
            picture.save(path / f"{number}.jpg")
        (path / "seqinfo.ini").write_text(f"[Sequence]\nframeRate={rate}\n")
        return path
    defaults = _ENCODER_OPTIONS | {"g": str(round(keyframe_seconds * rate))}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, defaults | options, width=SIZE[0], height=SIZE[1])
        for picture in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def _run_lengths(is_red, dim):
    """Returns how many red pixels lie in a row from each one on."""
    places = torch.arange(SIDE, dtype=torch.float32).reshape([-1 if one == dim else 1 for one in range(4)])
    ends = functional.pad(
        torch.where(is_red, SIDE, places), (0, SIDE - 1) if dim == 3 else (0, 0, 0, SIDE - 1), value=SIDE
    )
    for step in (1, 4, 16, 64):  # the least of the next 4, 16, 64 and 256
        length = 2 * SIDE - 4 * step
        ends = reduce(torch.minimum, (ends.narrow(dim, start * step, length) for start in range(4)))
    return ends - places


class FindsRed(torch.nn.Module):
    """Gives the largest red rectangles, in either form. Class 0 is never found, and class 1 is the person."""

    def __init__(self, is_rows):
        super().__init__()
        self.is_rows = is_rows

    def forward(self, images):
        is_red = images[:, :1] - images[:, 2:] > 0.25
        widths, heights = _run_lengths(is_red, 3), _run_lengths(is_red, 2)
        areas = widths * heights
        largest_in_row = functional.max_pool2d(areas, (1, 9), stride=1, padding=(0, 4))
        is_corner = areas == functional.max_pool2d(largest_in_row, (9, 1), stride=1, padding=(4, 0))
        areas, places = (areas * is_corner).flatten(1).topk(16)
        left, top = (places % SIDE).float(), (places // SIDE).float()
        width, height = widths.flatten(1).gather(1, places), heights.flatten(1).gather(1, places)
        scores = 0.9 * (areas > 30).float()
        if self.is_rows:
            return torch.stack([left, top, left + width, top + height, scores, torch.ones_like(scores)], 2)
        return torch.stack([left + width / 2, top + height / 2, width, height, 0 * scores, scores], 1)


def export(module, path, example=None, names="{0: 'cat', 1: 'Person'}", **options):
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(1, 3, SIDE, SIDE) if example is None else example
        torch.onnx.export(module, (example,), path, input_names=["images"], dynamo=False, **options)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"names": names} if names else {})
    onnx.save(model, path)
    return path
