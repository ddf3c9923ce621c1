import pytest

from python_tests.benchmarks.reid_scripts import assert_fills_the_page, run_script
from reid_sparse.embedding.export import export_onnx


def test_a_model_and_its_onnx_file_get_the_runs_own_flat_score(tiny_run, tiny_flags, tmp_path, monkeypatch):
    run, folder = tiny_run
    export_onnx(run.model, tmp_path / "model.onnx", "boxmot")
    models = [folder / "model.safetensors", tmp_path / "model.onnx"]
    rows = run_script(monkeypatch, tmp_path, "transfer", *models, *tiny_flags[:2], TIMED_BATCHES=1)["rows"]
    scores = [row["mAP"] for row in rows if "mAP" in row]
    assert scores == pytest.approx([100 * run.metrics["flat"]["mAP"]] * 2, abs=0.1)
    assert_fills_the_page("transfer", rows)
