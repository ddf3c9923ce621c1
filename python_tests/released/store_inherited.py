"""Stores a model and two stopped runs of 0.3.0 that descend from a model of 0.2.0.

It runs under 0.3.0 alone, in python_tests: python -m released.store_inherited released/0.3.0
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from reid_sparse.cli.main import main

from .store_more import RECIPE, draw_unsplit, store_stopped_run

LATER_PEOPLE = range(2, 40)


def store(out, root):
    crops, _ = draw_unsplit(root / "first")
    start = out.with_name("0.2.0") / "models/tucker.safetensors"
    assert main(["train", *RECIPE, "--data", str(crops), "--finetune", str(start), "--out", str(root / "run")]) == 0
    model = shutil.copy(root / "run/model.safetensors", root / "inherited.safetensors")
    shutil.copy(model, out)
    # In both runs the model has seen some test people. The table has the name of the first model's data.
    crops, table = draw_unsplit(root / "later", LATER_PEOPLE)
    runs = {"other_name": ["--data", str(crops), "--validate"], "same_name": ["--data", str(table)]}
    histories = {}
    for name, data_flags in runs.items():
        flags = [*data_flags, "--finetune", str(model)]
        histories[name] = store_stopped_run(out / "runs" / name, root / name, flags)
    (out / "inherited.json").write_text(json.dumps(histories) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]).absolute(), Path(scratch))
