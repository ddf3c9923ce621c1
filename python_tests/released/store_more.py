"""Stores the files of 0.2.0 that `store.py` leaves out: every kind of model, and work on data with no split.

It runs under 0.2.0 alone: python store_more.py python_tests/released/0.2.0
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.errors import Stopped
from reid_sparse.inference import Gallery

FUSIONS = ("tucker", "full", "concat", "identity", "attributes")
SHAPE = ["image_size=16,8", "last_stage=0", "ranks=12,16,4"]
RECIPE = ["--recipe", "demo", "--device", "cpu", "--epochs", "3", "--set", "batch_identities=4", "bfloat16=false"]
STOP = 4  # steps


def draw_crop(path, person, view):
    """Seeded blocks of colour in an uncompressed format, so that the file is the same everywhere."""
    clothes = np.random.RandomState(person).randint(40, 216, (8, 4, 3))
    light = np.random.RandomState([person, view]).randint(-40, 40, (8, 4, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((clothes + light).astype(np.uint8).repeat(2, 0).repeat(2, 1)).save(path)


def draw_unsplit(root, people=range(1, 16)):
    """Draws folders, and a table of them, that 0.2.0 read otherwise than later releases do. Returns both."""
    rows = ["path,identity,hat,umbrella"]
    for person in people:
        for view in range(4):
            name = f"crops/{person:04d}/{person:04d}_c{view // 2 + 1}_{view}.bmp"
            draw_crop(root / name, person, view)
            rows.append(f"{name},{person}.0,{person % 3 - 1}.0,{'x' * (person % 2)}")
    (root / "unsplit.csv").write_text("\n".join(rows))
    return root / "crops", root / "unsplit.csv"


def store_stopped_run(out, scratch, flags):
    """Keeps a run as it was stopped. Returns its history once it has been finished."""
    from reid_sparse.training.loop import Trainer  # where those releases had it

    step = Trainer.step

    def step_and_stop(trainer, batch):
        step(trainer, batch)
        if trainer.steps == STOP:
            signal.raise_signal(signal.SIGTERM)

    with patch.object(Trainer, "step", step_and_stop), suppress(Stopped):
        main(["train", *RECIPE, *flags, "--out", str(scratch)])
    shutil.copytree(scratch, out, ignore=shutil.ignore_patterns("tensorboard", ".lock"))
    assert main(["train", "--resume", "--out", str(scratch)]) == 0
    return json.loads((scratch / "metrics.json").read_text())["history"]


def store_models(out, root, table):
    """Returns each model's embedding of one crop, and its mAP."""
    (out / "models").mkdir()
    expected = {}
    for fusion in FUSIONS:
        run = root / fusion
        assert main(["train", *RECIPE, *SHAPE, f"fusion={fusion}", "--data", str(table), "--out", str(run)]) == 0
        model = shutil.copy(run / "model.safetensors", out / "models" / f"{fusion}.safetensors")
        flat = Extractor.load(model, "cpu").embed(root / "crops/0001/0001_c1_0.bmp")
        expected[fusion] = {"flat": flat[0].tolist(), "mAP": json.loads((run / "metrics.json").read_text())["mAP"]}
    return expected


def store_shards(out, root, crops):
    """An index of three shards, the last of which replaces a row of the first. Returns its answer to one query."""
    gallery = Gallery(out / "shards", out / "models/tucker.safetensors", "cpu")
    gallery.add(*sorted(crops.iterdir())[:8])
    gallery.add(crops)
    draw_crop(crops / "0001/0001_c1_0.bmp", 99, 0)
    os.utime(crops / "0001/0001_c1_0.bmp", (1, 1))
    gallery.add(crops)
    (out / "shards/.lock").unlink(missing_ok=True)
    hits = gallery.search(crops / "0002/0002_c1_0.bmp", top=100).hits
    return {"root": str(root), "names": [hit.path.name for hit in hits], "scores": [hit.score for hit in hits]}


def store(out, root):
    crops, table = draw_unsplit(root)
    expected = {"models": store_models(out, root, table)}
    runs = {
        "table": [*SHAPE, "--data", str(table)],
        "validation": [*SHAPE, "--data", str(crops), "--validate"],
        "finetune": ["--data", str(crops), "--finetune", str(root / "tucker/model.safetensors")],
    }
    expected["runs"] = {name: store_stopped_run(out / "runs" / name, root / name, runs[name]) for name in runs}
    expected["shards"] = store_shards(out, root, crops)
    (out / "more.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]), Path(scratch))
