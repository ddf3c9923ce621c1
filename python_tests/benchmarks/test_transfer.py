import json
import sys

import pytest

from benchmarks.reid import transfer
from reid_sparse.embedding.export import export_onnx


def test_a_model_and_its_onnx_file_get_the_runs_own_flat_score(tiny_run, tiny_flags, tmp_path, monkeypatch):
    run, folder = tiny_run
    export_onnx(run.model, tmp_path / "model.onnx", "boxmot")
    models = [folder / "model.safetensors", tmp_path / "model.onnx"]
    arguments = [*models, *tiny_flags[:2], "--device", "cpu", "--json", tmp_path / "x.json"]
    monkeypatch.setattr(sys, "argv", ["transfer.py", *map(str, arguments)])
    transfer.main()
    own, exported = json.loads((tmp_path / "x.json").read_text())["rows"]
    for row in (own, exported):
        assert row["scores"][0]["mAP"] == pytest.approx(run.metrics["flat"]["mAP"], abs=1e-3)
