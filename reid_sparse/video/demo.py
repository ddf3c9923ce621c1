"""Generated clips, for a first try of video with no download."""

import io
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from reid_sparse.data.clips import Shot, Walk, film
from reid_sparse.data.masking import jpeg_of
from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.extras import require
from reid_sparse.files import check_output, write_atomically
from reid_sparse.tracking import Boxes
from reid_sparse.video.mot_text import lines_of

FRAME_RATE = 10

_CAMERAS = ("door", "hall")
_PEOPLE_COUNT = 12  # they all pass both cameras
_CLIP_SECONDS = 24
_SECONDS_APART = 1.5  # between two people's coming in
# With its macroblock tree, x264 gives other bytes on each run on a processor with AVX-512.
_ENCODER_OPTIONS = {"preset": "veryfast", "threads": "1", "mbtree": "0"}
_MISSED_SHARE = 0.05  # the share of boxes that the pretended detector misses
_JITTER_PIXELS = 1.5


def random_walks(people: Sequence[Person], rng: np.random.Generator) -> list[Walk]:
    """Returns a walk for each person. They come in one after another in a random order, from either side."""
    walks = []
    for person, turn in zip(people, rng.permutation(len(people)), strict=True):
        speed = rng.uniform(0.14, 0.2) * (1 if turn % 2 else -1)
        view = str(rng.choice(("front", "back", "side")))
        walks.append(Walk(person, turn * _SECONDS_APART, speed, feet=rng.uniform(0.65, 0.98), view=view))
    return walks


def record(shots: Iterable[Shot], rng: np.random.Generator) -> tuple[bytes, Boxes]:
    """Returns the shots as an MP4 file, and the boxes that a detector might find. Their tracks are the true ones."""
    av = require("av")
    content = io.BytesIO()
    tables = []
    with av.open(content, "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(FRAME_RATE), options=_ENCODER_OPTIONS)
        for number, shot in enumerate(shots, start=1):
            if number == 1:
                stream.width, stream.height = shot.image.size
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(shot.image), format="rgb24")))
            detected = [walk for walk in shot.boxes if rng.random() > _MISSED_SHARE]
            corners = rng.normal([shot.boxes[walk] for walk in detected], _JITTER_PIXELS)
            scores = rng.uniform(0.7, 1, len(detected))
            tables.append(Boxes.of_frame(number, (number - 1) / FRAME_RATE, corners, scores, np.array(detected) + 1))
        container.mux(stream.encode())
    return content.getvalue(), Boxes.concatenated(tables)


def write_demo(folder: Path, overwrite: bool = False) -> list[Path]:
    """Writes a clip and its detections for each camera, and a photograph of one of the people. Returns their paths.

    The second column of the detections, which tracking does not read, says who each box really is. The photograph is
    of person 1.
    """
    require("av")
    names = [f"{camera}.{suffix}" for camera in _CAMERAS for suffix in ("mp4", "txt")]
    paths = [folder / name for name in (*names, "someone.jpg")]
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        check_output(path, overwrite)
    rng = np.random.default_rng(1)
    people = [Person.random(rng) for _ in range(_PEOPLE_COUNT)]
    seconds = [number / FRAME_RATE for number in range(_CLIP_SECONDS * FRAME_RATE)]
    for name in _CAMERAS:
        video, boxes = record(film(random_walks(people, rng), Camera.random(rng), seconds), rng)
        write_atomically(folder / f"{name}.mp4", video, overwrite=overwrite)
        write_atomically(folder / f"{name}.txt", "".join(lines_of(boxes)), overwrite=overwrite)
    jpeg = jpeg_of(photograph(people[0], Camera.random(rng), rng), quality=90)
    write_atomically(folder / "someone.jpg", jpeg, overwrite=overwrite)
    return paths
