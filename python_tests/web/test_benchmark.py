from benchmarks.reid import serving
from python_tests.benchmarks.reid_scripts import assert_fills_the_page, run_script


def test_serving_runs_at_a_toy_size_with_the_real_commands(tiny_run, clips, monkeypatch, tmp_path):
    monkeypatch.setattr(serving, "write_demo", lambda folder: [clips / "door.mp4", clips / "door.txt"])
    words = tiny_run[1] / "model.safetensors", "--items", 480
    rows = run_script(monkeypatch, tmp_path, "serving", *words, _ROUNDS=1)["rows"]
    assert {row.get("load") for row in rows} == {"Alone", "While indexing", None}
    assert rows[-1]["erased"] == 48
    assert_fills_the_page("serving", rows)
