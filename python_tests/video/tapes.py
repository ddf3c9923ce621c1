"""Small generated footage whose people are known, in files that grow and in several containers."""

import io
from functools import cache
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.video import TrackingSettings, add_videos

RATE = 4  # frames a second
FRAMES = 64
STEP = 8  # frames; people come and go, and keyframes lie, at multiples of it
LANES = (8, 64, 120)
QUICKLY = {"preset": "ultrafast", "threads": "1"}  # options of an encoder


class Passage(NamedTuple):
    left: int
    first: int
    last: int


@cache
def passages(tape):
    """Two people in each lane. Nobody comes soon after another has left, so any model keeps them apart."""
    rng = np.random.default_rng(tape)
    all_passages = []
    for left in LANES:
        first, last, return_time = (STEP * int(rng.choice(steps)) for steps in ((0, 1), (2, 3), (5, 6, 7)))
        all_passages += [Passage(left, first + 1, last), Passage(left, return_time + 1, FRAMES)]
    return sorted(all_passages)


@cache
def pictures(tape):
    rng = np.random.default_rng(tape)
    frames = rng.integers(86, 94, (FRAMES, 96, 160, 1), np.uint8).repeat(3, axis=3)
    for left, first, last in passages(tape):
        person = photograph(Person.random(rng), Camera.random(rng), rng).resize((32, 64))
        frames[first - 1 : last, 16:80, left : left + 32] = person
    return frames


@cache
def _encoded(tape, codec):
    content = io.BytesIO()
    options = {"g": str(STEP), "bf": "0", "crf": "18", "x265-params": "log-level=none:open-gop=0:pools=none"} | QUICKLY
    with av.open(content, "w", format="mp4") as container:
        stream = container.add_stream(codec, RATE, options, width=160, height=96)
        for pixels in pictures(tape):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return content.getvalue()


def write(path, tape, length=FRAMES, skip=0, codec="libx264"):
    """Writes the tape's frames after `skip` and up to `length`, as a recorder would: a folder if it has no suffix."""
    if not path.suffix:
        path.mkdir(exist_ok=True)
        for number in range(skip, length):
            Image.fromarray(pictures(tape)[number]).save(path / f"{number}.bmp")
        return path
    with av.open(io.BytesIO(_encoded(tape, codec))) as source, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size][skip:length]:
            packet.stream = stream
            container.mux(packet)
    return path


def settings(folder, tape, length=FRAMES, skip=0, every=1, as_tracks=False):
    """Returns settings with the true boxes of those frames."""
    rows = []
    for track, (left, first, last) in enumerate(passages(tape), start=1):
        frames = range(max(first, skip + 1), min(last, length) + 1)
        rows += [f"{frame - skip},{track},{left},16,32,64,0.9\n" for frame in frames]
    path = folder / f"boxes-{tape}-{skip}-{length}.txt"
    path.write_text("".join(rows))
    return TrackingSettings(**{"tracks" if as_tracks else "detections": path}, every=every, frame_rate=RATE)


def index(gallery, path, tape, length=FRAMES, skip=0, every=1, as_tracks=False, **options):
    its_settings = settings(gallery.folder.parent, tape, length, skip, every, as_tracks)
    return add_videos(gallery, [path], its_settings, **options)


def passage_of(hit, skip=0):
    """Returns the passage that a sighting shows. Its ends are rounded, since not every frame need be looked at."""
    return Passage(int(hit.box[0]), hit.sighting.first_frame + skip, -(-hit.sighting.last_frame // STEP) * STEP + skip)


def indexed_passages(gallery, skip=0, **filters):
    return sorted(passage_of(hit, skip) for hit in gallery.items(**filters))


def address(gallery, passage):
    """Returns the name of the first sighting that starts as this passage does."""
    hit = next(hit for hit in gallery.items() if passage_of(hit)[:2] == passage[:2])
    return f"{hit.path}:{hit.track}"
