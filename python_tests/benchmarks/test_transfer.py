from statistics import fmean

import pytest

from python_tests.benchmarks.reid_scripts import assert_fills_the_page, rows_where, run_script
from reid_sparse.embedding.export import export_onnx


def test_a_model_and_its_onnx_file_get_the_runs_own_flat_score(tiny_run, tiny_flags, tmp_path, monkeypatch):
    run, folder = tiny_run
    export_onnx(run.model, tmp_path / "model.onnx", "boxmot")
    models = [folder / "model.safetensors", tmp_path / "model.onnx"]
    rows = run_script(monkeypatch, tmp_path, "transfer", *models, *tiny_flags[:2], TIMED_BATCHES=1)["rows"]
    scores = [row["mAP"] for row in rows if "mAP" in row]
    assert scores == pytest.approx([100 * run.metrics["flat"]["mAP"]] * 2, abs=0.1)
    assert_fills_the_page("transfer", rows)


def test_int8_is_scored_beside_the_runs_own_scores(tiny_run, tiny_data, tiny_flags, tmp_path, monkeypatch):
    run, folder = tiny_run
    flags = *tiny_flags[:2], "--crops", tiny_data.query[0].path.parent
    scores, *timings = rows = run_script(monkeypatch, tmp_path, "int8", folder / "model.safetensors", *flags)["rows"]
    assert scores["float32_mAP"] == pytest.approx(100 * run.metrics["mAP"], abs=0.1)
    assert scores["float32_flat_mAP"] == pytest.approx(100 * run.metrics["flat"]["mAP"], abs=0.1)
    assert 0.98 < scores["cosine"] < 1 - 1e-6
    assert [row["crops"] for row in timings] == ["24", "24"]
    assert_fills_the_page("int8", rows)


def test_a_search_by_attributes_gets_the_runs_own_scores(tiny_run, tiny_data, tiny_flags, tmp_path, monkeypatch):
    run, folder = tiny_run
    rows = run_script(monkeypatch, tmp_path, "attribute_search", folder / "model.safetensors", *tiny_flags[:2])["rows"]
    chance, model = rows_where(rows, attribute="hat")
    assert chance["mAP"] == pytest.approx(100 * fmean(sample.labels[5] for sample in tiny_data.query))
    assert model["mAP"] == pytest.approx(100 * run.metrics["attribute_search"]["hat"], abs=0.1)
    assert_fills_the_page("attribute_search", rows, but=["seconds_per_crop"])
