"""Stores one small file of each format, beside what this release makes of them.

After a format's version is raised and released: python python_tests/released/store.py python_tests/released/NAME
"""

import json
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from reid_sparse.data import load_dataset
from reid_sparse.errors import Stopped
from reid_sparse.inference import Gallery
from reid_sparse.training import RECIPES, override, train
from reid_sparse.training.engine.loop import Trainer

SETTINGS = {"image_size": (16, 8), "last_stage": 1, "shared_stages": 1, "frozen_stages": 1, "ranks": (12, 8, 4)}
SETTINGS |= {"epochs": 10, "batch_identities": 4, "sparsity": 0.25, "bfloat16": False}
STOP = 6  # some slices are dead by this step, and others are still to be chosen


def draw_crop(path, person, view):
    """Blocks of colour in an uncompressed format, so that the files are the same everywhere."""
    path.parent.mkdir(parents=True, exist_ok=True)
    colours = (np.arange(1, 25) ** 2 * (37 * person + 11) + np.arange(24) * 3 * view) % 256
    Image.fromarray(colours.astype(np.uint8).reshape(4, 2, 3).repeat(4, 0).repeat(4, 1)).save(path)


def draw_people(root):
    """Returns their table."""
    rows = ["path,identity,split,hat"]
    for person in range(12):
        for view in range(4):
            name = f"{'strangers' if person > 9 else 'known'}/{person}-{view}.bmp"
            draw_crop(root / name, person, view)
            rows.append(f"{name},{person},{'train' if person < 8 else 'test'},{'yes' if person % 2 else 'no'}")
    (root / "people.csv").write_text("\n".join(rows))
    return root / "people.csv"


def answers(gallery, root):
    """What an index, its model and its calibration give for one query."""
    query = root / "known" / "9-0.bmp"
    found = gallery.search(query, top=3, false_accept_rate=0.2)
    return {
        "flat": gallery.extractor.embed([query])[0].tolist(),
        "names": [hit.path.name for hit in found.hits],
        "scores": [hit.score for hit in found.hits],
        "threshold": found.threshold,
        "hat": [hit.score for hit in gallery.search(attributes={"hat": "yes"}, top=3).hits],
    }


def store(out, root):
    data, recipe, step = load_dataset(draw_people(root)), override(RECIPES["demo"], SETTINGS), Trainer.step

    def step_and_stop(trainer, batch):
        step(trainer, batch)
        if trainer.steps == STOP:
            signal.raise_signal(signal.SIGTERM)

    with patch.object(Trainer, "step", step_and_stop), suppress(Stopped):
        train(data, recipe, root / "run", "cpu")
    shutil.copytree(root / "run", out / "run", ignore=shutil.ignore_patterns("tensorboard", ".lock"))
    history = train(data, recipe, root / "run", "cpu", resume=True).metrics["history"]
    gallery = Gallery(out / "index", root / "run" / "model.safetensors", "cpu")
    gallery.add(root / "known")
    for person in range(20, 40):
        draw_crop(root / f"others/{person}/0.bmp", person, 0)
    gallery.calibrate(root / "others")
    (out / "index" / ".lock").unlink(missing_ok=True)
    (out / "expected.json").write_text(json.dumps(answers(gallery, root) | {"history": history}) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]), Path(scratch))
