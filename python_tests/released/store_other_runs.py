"""Stores stopped runs of `adapt`, `pretrain moco` and `pretrain finetune`, with the history that each went on to have.

It runs under 0.3.0 alone, in python_tests: python -m released.store_other_runs released/0.3.0
"""

import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from reid_sparse.cli.main import main

from .store_more import draw_crop

MODEL = Path(__file__).with_name("0.2.0") / "models/tucker.safetensors"
STREAM = ["--recipe", "demo", "--set", "image_size=16,8", "last_stage=0", "bfloat16=false", "--epochs", "3"]
FOLDERS = {"adapt": "adapt", "moco": "moco.run", "finetune": "finetune.run"}
STOPS = {"adapt": 2, "moco": 3, "finetune": 3}  # steps; `adapt` has then finished one epoch


def draw_inputs(root):
    """Draws crops and a table of labels. Returns the words of each run's command."""
    rows = ["path,hat"]
    for person in range(40):
        for view in range(4):
            name = f"crops/{person:04d}_c{view // 2 + 1}_{view}.bmp"
            draw_crop(root / name, person, view)
            rows.append(f"{name},{'yes' if person % 2 else 'no'}")
    (root / "labels.csv").write_text("\n".join(rows[:65]))
    crops = str(root / "crops")
    model = str(shutil.copy(MODEL, root))
    commands = {
        "adapt": ["adapt", model, "--data", crops, "--epochs", "2", "--set", "bfloat16=false"],
        "moco": ["pretrain", "moco", "--crops", crops, "--batch", "80", "--queue", "80", *STREAM],
        "finetune": ["pretrain", "finetune", str(root / "labels.csv"), *STREAM],
    }
    return {name: [*words, "--device", "cpu"] for name, words in commands.items()}


def store(out, root):
    from reid_sparse.training.loop import Trainer  # where that release had it

    step = Trainer.step
    histories = {}
    for name, words in draw_inputs(root).items():

        def step_and_stop(trainer, batch, name=name):
            step(trainer, batch)
            if trainer.steps == STOPS[name]:
                signal.raise_signal(signal.SIGTERM)

        command = [*words, "--out", str(root / "runs" / name)]
        (root / "runs").mkdir(exist_ok=True)
        with patch.object(Trainer, "step", step_and_stop):
            assert main(command) == 128 + signal.SIGTERM
        folder = root / "runs" / FOLDERS[name]
        shutil.copytree(folder, out / "runs" / folder.name, ignore=shutil.ignore_patterns("tensorboard", ".lock"))
        assert main([*command, "--resume"]) == 0
        histories[name] = json.loads((folder / "metrics.json").read_text())["history"]
    (out / "other_runs.json").write_text(json.dumps(histories) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]).absolute(), Path(scratch))
