"""Stores an index of video, with erased sightings and unfinished work. It was run once, under release 0.3.0:

python python_tests/released/store_footage.py python_tests/released/0.3.0
"""

import json
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np

from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.inference import Crop, Gallery
from reid_sparse.video import TrackingSettings, add_videos

FRAMES = 60
PEOPLE = {  # by video: each person's seed, place, first frame and last frame
    "door": [(1, 10, 1, 30), (2, 60, 11, 50), (3, 110, 31, 60)],
    "hall": [(4, 10, 1, 60), (5, 110, 46, 60)],
    "gate": [(6, 10, 1, 60), (7, 60, 1, 60), (8, 110, 51, 60)],
    "yard": [(9, 60, 1, 60)],
    "roof": [],
}


def person(seed):
    rng = np.random.default_rng(seed)
    return np.asarray(photograph(Person.random(rng), Camera.random(rng), rng).resize((32, 64)))


def record(path, people):
    frames = np.full((FRAMES, 96, 160, 3), 90, np.uint8)
    rows = []
    for seed, left, first, last in people:
        frames[first - 1 : last, 16:80, left : left + 32] = person(seed)
        rows += [f"{frame},-1,{left},16,32,64,0.9\n" for frame in range(first, last + 1)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, width=160, height=96)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    path.with_suffix(".txt").write_text("".join(rows))


def add(gallery, video, **options):
    return add_videos(gallery, [video], TrackingSettings(detections=video.with_suffix(".txt")), **options)


def described(hit):
    fields = [hit.path.name, hit.camera, hit.track, hit.time, hit.last_time, list(hit.box or ())]
    if hit.sighting:
        fields += [[len(still.jpeg) for still in hit.sighting.stills], list(hit.sighting.seen_with)]
    return fields


def answers(gallery):
    queries = {
        "image": {"image": person(1)},
        "track": {"sighting": "door.mp4:1"},
        "camera": {"image": person(1), "camera": "front"},
        "time": {"attributes": {"hat": "yes"}, "after": 1777627804},
    }
    hits = {name: gallery.search(**query, top=99).hits for name, query in queries.items()}
    return {
        name: {"hits": [described(hit) for hit in found], "scores": [hit.score for hit in found]}
        for name, found in hits.items()
    }


def store(out, root):
    from reid_sparse.video.box_file import BoxFile

    from reid_sparse.video import stretches  # these two are of release 0.3.0

    for name, people in PEOPLE.items():
        record(root / f"{name}.mp4", people)
    gallery = Gallery(out / "sightings", out / "index/index-model.safetensors", "cpu")
    add(gallery, root / "door.mp4", camera="front", time=1777627800)
    add(gallery, root / "yard.mp4")
    add(gallery, root / "roof.mp4")
    find = BoxFile.find

    def find_until_killed(file, frame):
        if frame.number == 45:
            raise KeyboardInterrupt
        return find(file, frame)

    with patch.multiple(stretches, _MOST_FRAMES=30, _MOST_WAITING=6), patch.object(BoxFile, "find", find_until_killed):
        for name in ("hall", "gate"):
            with suppress(KeyboardInterrupt):
                add(gallery, root / f"{name}.mp4")
    gallery.add([Crop(person(seed), name=f"desk/{seed}", camera="camA", time=seed) for seed in (10, 11)])
    gallery.erase_sightings("door.mp4:2", "gate.mp4:1")
    gallery.erase(root / "yard.mp4", "desk/11")
    for lock in (out / "sightings").rglob(".lock"):
        lock.unlink()
    shutil.copytree(root, out / "footage")
    (out / "footage.json").write_text(json.dumps(answers(gallery)) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]), Path(scratch))
