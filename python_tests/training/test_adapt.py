import json
import signal
import subprocess

import pytest
import torch

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.data.images import open_image
from reid_sparse.files import read_tensors
from reid_sparse.inference import Crop, Gallery
from reid_sparse.model import read_model
from reid_sparse.retrieval import evaluate
from reid_sparse.training import adapting, override, train

from .test_processes import TORCHRUN
from .test_run import assert_same_weights, signal_after

ONE_SHORT_EPOCH = ["--epochs", "1", "--device", "cpu", "--set", "bfloat16=false"]
WITH_LOW_LIMITS = """
from reid_sparse.cli.main import main
from reid_sparse.training import adapting
adapting.LEAST_CROPS = adapting.LEAST_FOR_THE_REFIT = 100
raise SystemExit(main())
"""


@pytest.fixture
def adapt(tiny_run, tiny_data, tmp_path, monkeypatch):
    """Runs the command with the tiny model, on its own crops unless others are named."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(adapting, "LEAST_CROPS", 100)
    monkeypatch.setattr(adapting, "LEAST_FOR_THE_REFIT", 100)

    def run(*options, data=tiny_data.train[0].path.parent, model=tiny_run[1] / "model.safetensors"):
        start = [model] if model else []
        return main([*map(str, ["adapt", *start, "--data", data, *ONE_SHORT_EPOCH, *options])])

    return run


@pytest.fixture(scope="module")
def tinted(crowd, tmp_path_factory):
    """The crowd under other light on each camera. Returns the folder of the training crops, and the test crops."""
    folder = tmp_path_factory.mktemp("tinted")

    def relit(sample):
        gains = [0.5 if (sample.camera + channel) % 3 else 1 for channel in range(3)]
        return open_image(sample.path).point([round(gain * level) for gain in gains for level in range(256)])

    for number, sample in enumerate(crowd.train):
        relit(sample).save(folder / f"{number}_c{sample.camera}.png")
    return folder, [relit(sample) for sample in crowd.test]


def test_it_learns_new_cameras_and_keeps_the_attributes(adapt, crowd, tinted, tiny_recipe, tmp_path):
    train(crowd, override(tiny_recipe, {"epochs": 10, "ranks": (32, 24, 8)}), tmp_path / "start", device="cpu")
    folder, test_crops = tinted
    assert adapt("--out", "new", "--epochs", 4, data=folder, model="start/model.safetensors") == 0
    before, after = (Extractor.load(f"{run}/model.safetensors", "cpu").extract(test_crops) for run in ("start", "new"))
    border = len(crowd.query)
    for embedding in ("two_part", "flat"):
        old, new = (getattr(features, embedding) for features in (before, after))
        scores = [evaluate(rows[:border], rows[border:], *crowd.protocol()).mAP for rows in (old, new)]
        assert scores[1] > scores[0] + 0.1
    labels = torch.tensor([sample.labels for sample in crowd.test])
    sizes = [len(attribute.values) for attribute in crowd.attributes]
    guesses = [torch.stack([own.argmax(1) for own in run.probabilities.split(sizes, 1)], 1) for run in (before, after)]
    old_accuracy, new_accuracy = ((own == labels).float().mean() for own in guesses)
    assert new_accuracy > old_accuracy - 0.02

    start, start_header = read_model("start/model.safetensors")
    model, header = read_model("new/model.safetensors")
    assert "calibration" in start_header.keys() - header.keys()
    assert set(model.provenance.pictures) > set(start.provenance.pictures)
    assert model.fusion.live.counts == start.fusion.live.counts
    assert str(tmp_path) not in json.dumps(header, default=str)


def test_few_crops_get_no_refit(adapt, tiny_run, monkeypatch):
    assert adapt("--out", "refitted") == 0
    monkeypatch.setattr(adapting, "LEAST_FOR_THE_REFIT", 145)
    assert adapt("--out", "plain") == 0
    refitted, plain = (read_model(f"{name}/model.safetensors")[0].fusion.core for name in ("refitted", "plain"))
    assert torch.equal(plain, tiny_run[0].model.fusion.core)
    assert not torch.equal(refitted, plain)


def test_identities_in_a_table_change_nothing(adapt, tiny_data, tmp_path):
    named = [f"{sample.path},{sample.camera},{sample.identity}" for sample in tiny_data.train]
    (tmp_path / "named.csv").write_text("\n".join(["path,camera,identity", *named]))
    (tmp_path / "plain.csv").write_text("\n".join(["path,camera", *(row.rpartition(",")[0] for row in named)]))
    for name in ("named", "plain"):
        assert adapt("--out", name, data=f"{name}.csv") == 0
    assert_same_weights(tmp_path / "named", tmp_path / "plain")


@pytest.mark.parametrize("steps", [2, 3], ids=["between epochs", "within one"])
def test_a_stopped_run_goes_on_to_the_same_weights(steps, adapt, tmp_path, capsys):
    assert adapt("--epochs", 3, "--out", "whole") == 0
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, steps, signal.SIGTERM)
        assert adapt("--epochs", 3, "--out", "stopped") == 128 + signal.SIGTERM
    assert adapt("--epochs", 3, "--out", "stopped") == 1
    assert adapt("--epochs", 4, "--out", "stopped", "--resume") == 1
    assert "epochs was 3 and is now 4" in capsys.readouterr().err
    assert adapt("--epochs", 3, "--out", "stopped", "--resume") == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "stopped")
    assert not (tmp_path / "stopped/checkpoint.safetensors").exists()

    written = (tmp_path / "stopped/model.safetensors").stat().st_mtime_ns
    assert adapt("--epochs", 3, "--out", "stopped", "--resume") == 0
    assert (tmp_path / "stopped/model.safetensors").stat().st_mtime_ns == written


def test_an_index_brings_its_model_and_its_tracks(adapt, crowd, tiny_run, tmp_path):
    gallery = Gallery("index", model=tiny_run[1] / "model.safetensors", device="cpu")
    for sample in crowd.train[:330]:
        gallery.add(Crop(open_image(sample.path), camera=sample.camera, track=sample.identity))
    assert adapt("--out", "index", data="index", model=None) == 1
    assert adapt("--out", "new", data="index", model=None) == 0
    metrics = json.loads((tmp_path / "new/metrics.json").read_text())
    assert (metrics["data"]["training_images"], metrics["data"]["tracks"]) == (330, 110)
    assert metrics["history"][-1]["groups"] <= 110
    assert read_model("new/model.safetensors")[0].architecture == tiny_run[0].model.architecture


def test_a_start_with_no_model_and_no_cameras(adapt, tiny_data, tmp_path, caplog):
    for number, sample in enumerate(tiny_data.train):
        (tmp_path / f"{number}.jpg").write_bytes(sample.path.read_bytes())
    small = ["backbone=resnet10_narrow", "image_size=32,16", "ranks=16,12,8", "last_stage=2", "shared_stages=2"]
    assert adapt("--out", "new", "--weights", "none", "--set", *small, data=tmp_path, model=None) == 0
    assert "If the crops come from several cameras" in caplog.text
    assert Extractor.load("new/model.safetensors", "cpu").embed(tiny_data.query[0].path).shape == (1, 12)


def test_bad_requests_are_refused_before_anything_is_written(adapt, tiny_data, tiny_run, tmp_path, capsys):
    rows = [f"{sample.path},1" for sample in tiny_data.train]
    (tmp_path / "tracks.csv").write_text("\n".join(["path,track", *rows]))
    (tmp_path / "lost.csv").write_text("\n".join(["path", "lost.jpg", *(str(s.path) for s in tiny_data.train)]))
    refusals = {
        "100 crops, and query has 24": {"data": tiny_data.query[0].path.parent},
        "20 tracks, and tracks has 6": {"data": "tracks.csv"},
        "there is no file": {"data": "lost.csv"},
        "is not a folder or a CSV": {"data": "nowhere"},
        "is not a safetensors file": {"model": "tracks.csv"},
    }
    for message, request in refusals.items():
        assert adapt("--out", "new", **request) == 1
        assert message in capsys.readouterr().err
    assert adapt("--out", "new", "--set", "stripes=3") == 1
    assert "no use for stripes" in capsys.readouterr().err
    assert adapt("--out", tiny_run[1], "--overwrite") == 1
    assert "this run's start" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_two_processes_adapt_as_one_does(adapt, tiny_data, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "command.py").write_text(WITH_LOW_LIMITS)
    options = [tiny_run[1] / "model.safetensors", "--data", tiny_data.train[0].path.parent, *ONE_SHORT_EPOCH]
    small_batch = "--set", "batch_identities=24"  # so that batch norm is synchronised
    command = [*TORCHRUN[:-2], "command.py", "adapt", *options, *small_batch, "--out", "two"]
    done = subprocess.run(command, timeout=240, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert adapt(*small_batch, "--out", "one") == 0
    one, two = (read_tensors(tmp_path / name / "model.safetensors")[0] for name in ("one", "two"))
    torch.testing.assert_close(one["attribute_weight"], two["attribute_weight"], rtol=0, atol=1e-4)
    histories = [json.loads((tmp_path / name / "metrics.json").read_text())["history"] for name in ("one", "two")]
    for alone, together in zip(*histories, strict=True):
        assert together["losses"] == pytest.approx(alone["losses"], rel=1e-2)
