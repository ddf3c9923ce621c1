"""Films a night from a sequence: 1080p H.264 at 15 frames a second, with sensor noise and a burnt-in clock.

The empty scene is the median of the sequence's frames. The sequence itself is cut into events, which are put into it.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, cycle, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from benchmarks.reid.model_and_data import add_model_argument
from benchmarks.reid.sighting_scores import clip_to_frame, frame_rate_of, read_truth
from reid_sparse.cli.options import positive
from reid_sparse.data.footage import frame_files
from reid_sparse.tracking import Boxes

FRAME_SIZE = (1920, 1080)
FRAME_RATE = 15
DEFAULT_DETECTOR_LABEL = "DETR"
BIT_RATES = {
    "constant": {"b": "4M", "maxrate": "4M", "bufsize": "4M", "nal-hrd": "cbr", "bf": "0"},
    "variable": {"crf": "24", "bf": "0"},
}

_NOISE_LEVELS = 3  # the standard deviation, of 255
_EVENT_SECONDS = 12
_LOOP_SECONDS = 120  # of the empty scene, which is played over and over
_BUSY_SHARE = 0.05  # of the time
_DUSK_SECONDS = 20  # of fading light, and as many of infrared
_MEDIAN_FRAMES = 31
_CLOCK_FONT = ImageFont.load_default(48)

Gop = list[bytes]  # a group of pictures: the packets from one keyframe to the next


def with_clock(picture: Image.Image, frame: int) -> Image.Image:
    """Returns a copy that shows the time of this frame."""
    minutes, seconds = divmod(frame // FRAME_RATE % _LOOP_SECONDS, 60)
    picture = picture.copy()
    text = f"2026-05-01 22:{minutes:02}:{seconds:02}"
    ImageDraw.Draw(picture).text((40, 30), text, "white", _CLOCK_FONT, stroke_width=2, stroke_fill="black")
    return picture


def _gops_of(packets: Iterable[av.Packet]) -> list[Gop]:
    gops: list[Gop] = []
    for packet in packets:
        if packet.is_keyframe:
            gops.append([])
        gops[-1].append(bytes(packet))
    return gops


def encode_pictures(pictures: Iterable[Image.Image], bit_rate: str, keyframe_seconds: int) -> list[Gop]:
    """Adds the clock and the noise, and encodes the pictures."""
    encoder = av.VideoCodecContext.create("libx264", "w")
    encoder.width, encoder.height = FRAME_SIZE
    encoder.pix_fmt = "yuv420p"
    encoder.framerate = Fraction(FRAME_RATE)
    encoder.time_base = Fraction(1, FRAME_RATE)
    encoder.options = {"preset": "veryfast", "g": str(keyframe_seconds * FRAME_RATE), "sc_threshold": "0"}
    encoder.options |= BIT_RATES[bit_rate]
    rng = np.random.default_rng(0)
    noise = rng.normal(0, _NOISE_LEVELS, 3 * FRAME_SIZE[0] * FRAME_SIZE[1]).round().astype(np.int16)
    packets = []
    for number, picture in enumerate(pictures):
        planes = av.VideoFrame.from_image(with_clock(picture, number)).to_ndarray(format="yuv420p")
        noisy = planes + noise[rng.integers(planes.size) :][: planes.size].reshape(planes.shape)
        frame = av.VideoFrame.from_ndarray(noisy.clip(0, 255).astype(np.uint8), format="yuv420p")
        frame.pts = number
        packets += encoder.encode(frame)
    return _gops_of(packets + encoder.encode(None))


def write_video(gops: Iterable[Gop], path: Path) -> None:
    """Writes encoded frames as an MP4 file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_mux_stream("h264", FRAME_RATE, width=FRAME_SIZE[0], height=FRAME_SIZE[1])
        frames = ((content, place == 0) for gop in gops for place, content in enumerate(gop))
        for number, (content, is_keyframe) in enumerate(frames):
            packet = av.Packet(content)
            packet.stream = stream
            packet.time_base = Fraction(1, FRAME_RATE)
            packet.pts = packet.dts = number
            packet.duration = 1
            packet.is_keyframe = is_keyframe
            container.mux(packet)


def read_video(path: Path) -> list[Gop]:
    """Returns the encoded frames of a file from `write_video`."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        to_start_codes = av.BitStreamFilterContext("h264_mp4toannexb", stream)
        return _gops_of(chain.from_iterable(map(to_start_codes.filter, container.demux(stream))))


@dataclass(frozen=True)
class Scene:
    """A sequence in MOTChallenge's layout, enlarged to the width of 1080p. It is cut off at the bottom."""

    sequence: Path

    @cached_property
    def _files(self) -> list[Path]:
        return frame_files(self.sequence)

    @cached_property
    def _zoom(self) -> float:
        with Image.open(self._files[0]) as image:
            return FRAME_SIZE[0] / image.width

    def _enlarged(self, image: Image.Image) -> Image.Image:
        return image.resize(FRAME_SIZE, Image.Resampling.BICUBIC, box=(0, 0, image.width, FRAME_SIZE[1] / self._zoom))

    def picture(self, frame: int) -> Image.Image:
        """Returns a frame of the sequence, counted from 1."""
        with Image.open(self._files[frame - 1]) as image:
            return self._enlarged(image)

    @cached_property
    def background(self) -> Image.Image:
        samples = [np.asarray(Image.open(file)) for file in self._files[:: max(1, len(self._files) // _MEDIAN_FRAMES)]]
        return self._enlarged(Image.fromarray(np.median(samples, axis=0).astype(np.uint8)))

    @cached_property
    def truth(self) -> Boxes:
        """The true boxes, as far as they are in the picture. Those that are more than half outside are left out."""
        truth = read_truth(self.sequence)
        corners, is_in_view = clip_to_frame(truth.corners * self._zoom, FRAME_SIZE)
        return replace(truth, corners=corners)[is_in_view]

    @cached_property
    def events(self) -> list[np.ndarray]:
        """For each event, the frame of the sequence that each of its frames shows."""
        step = frame_rate_of(self.sequence) / FRAME_RATE
        frames = np.arange(0, len(self._files), step).astype(int) + 1
        return np.array_split(frames, max(1, round(len(frames) / (_EVENT_SECONDS * FRAME_RATE))))

    def truth_of(self, event: np.ndarray, frames_before: int) -> Boxes:
        """Returns the true boxes of an event that follows so many frames."""
        shown = (self.truth[self.truth.frames == frame] for frame in event)
        numbered = enumerate(shown, start=frames_before + 1)
        return Boxes.concatenated([replace(boxes, frames=np.full(len(boxes), number)) for number, boxes in numbered])

    def dusk(self) -> Iterator[Image.Image]:
        """Yields the empty scene as the light fades, then under infrared from the camera, and then as it was."""
        for brightness in np.linspace(1, 0.4, _DUSK_SECONDS * FRAME_RATE):
            yield ImageEnhance.Brightness(self.background).enhance(brightness)
        beam = 1.2 - np.asarray(Image.radial_gradient("L").resize(FRAME_SIZE)) / 255
        infrared = Image.fromarray((np.asarray(self.background)[..., 0] * beam).clip(0, 255).astype(np.uint8))
        yield from [infrared.convert("RGB")] * (_DUSK_SECONDS * FRAME_RATE)


@dataclass(frozen=True)
class Film:
    """The encoded pieces of a scene. They are kept in `folder`, and taken from there if they were made before."""

    scene: Scene
    bit_rate: str
    keyframe_seconds: int
    folder: Path

    def path_of(self, piece: str, pictures: Iterable[Image.Image]) -> Path:
        """Returns the file of a piece, after encoding its pictures if need be."""
        path = self.folder / f"{self.scene.sequence.name}-{self.bit_rate}-{self.keyframe_seconds}" / f"{piece}.mp4"
        if not path.exists():
            draft = path.with_stem("draft")
            write_video(encode_pictures(pictures, self.bit_rate, self.keyframe_seconds), draft)
            draft.rename(path)
        return path

    def event_path(self, number: int) -> Path:
        return self.path_of(f"event-{number}", map(self.scene.picture, self.scene.events[number]))

    def night(self, has_people: bool) -> tuple[list[Gop], list[Boxes]]:
        """Returns footage in which people are in view for 5% of the time, or never; and the truth of each event."""
        loop = (self.scene.background for _ in range(_LOOP_SECONDS * FRAME_RATE))
        empty = cycle(read_video(self.path_of("empty", loop)))
        gops = [next(empty), *read_video(self.path_of("dusk", self.scene.dusk()))]
        truths = []
        frames_wanted = 0.0
        for number, event in enumerate(self.scene.events):
            frames_wanted += len(event) / _BUSY_SHARE
            missing_frames = frames_wanted - frame_count(gops) - (len(event) if has_people else 0)
            gops += islice(empty, max(1, round(missing_frames / (self.keyframe_seconds * FRAME_RATE))))
            if has_people:
                truths.append(self.scene.truth_of(event, frame_count(gops)))
                gops += read_video(self.event_path(number))
        return [*gops, *islice(empty, 2)], truths


def frame_count(gops: Sequence[Gop]) -> int:
    return sum(map(len, gops))


def add_model_and_folder_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("folder", type=Path, help="where the footage is kept, for this run and for later ones")


def add_film_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_folder_arguments(parser)
    add = parser.add_argument
    add("sequences", type=Path, nargs="+", metavar="SEQUENCE", help="folders with img1/, gt/ and seqinfo.ini")
    add("--onnx", type=Path, action="append", default=[], metavar="FILE", help="a detector to measure as well")
    add("--bit-rates", nargs="+", choices=BIT_RATES, default=list(BIT_RATES), help="(default: both)")
    add("--keyframe-seconds", type=positive, default=2, metavar="S", help="from one to the next (default: 2)")


def films_of(args: argparse.Namespace, bit_rate: str) -> list[Film]:
    return [Film(Scene(sequence), bit_rate, args.keyframe_seconds, args.folder) for sequence in args.sequences]
