import itertools
import json
import signal

import numpy as np
import pytest
import torch

from python_tests.forked import run_forked
from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.data.images import open_image
from reid_sparse.files import read_tensors
from reid_sparse.inference import Crop, Gallery
from reid_sparse.model import read_model
from reid_sparse.retrieval import evaluate
from reid_sparse.training import override, run_files, train
from reid_sparse.training.adaptation import adapting, gain
from reid_sparse.training.engine.checkpoint import CHECKPOINT_FORMAT

from .test_kept_work import Killed, kill_at, state_of
from .test_run import assert_same_weights, signal_after

ONE_SHORT_EPOCH = ["--epochs", "1", "--device", "cpu", "--set", "bfloat16=false"]


def main_with_low_limits(words):
    adapting.MIN_CROPS = adapting.MIN_REFIT_CROPS = 100
    gain.MIN_HELD_OUT_PEOPLE = 2
    gain.HeldOutScores.require_gain = lambda scores: None
    return main(words)


@pytest.fixture
def checked_adapt(tiny_run, tiny_data, tmp_path, monkeypatch):
    """Runs the command with the tiny model, on its own crops unless others are named."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(adapting, "MIN_REFIT_CROPS", 100)

    def run(*options, data=tiny_data.train[0].path.parent, model=tiny_run[1] / "model.safetensors"):
        start = [model] if model else []
        return main([*map(str, ["adapt", *start, "--data", data, *ONE_SHORT_EPOCH, *options])])

    return run


@pytest.fixture
def adapt(checked_adapt, monkeypatch):
    """The same for a short run on few crops, whose model is written whether or not it has gained."""
    monkeypatch.setattr(adapting, "MIN_CROPS", 100)
    monkeypatch.setattr(gain, "MIN_HELD_OUT_PEOPLE", 2)
    monkeypatch.setattr(gain.HeldOutScores, "require_gain", lambda scores: None)
    return checked_adapt


@pytest.fixture(scope="module")
def crowd_model(crowd, tiny_recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("start")
    train(crowd, override(tiny_recipe, {"epochs": 10, "ranks": (32, 24, 8)}), out, device="cpu")
    return out / "model.safetensors"


@pytest.fixture(scope="module")
def tinted(crowd, tmp_path_factory):
    """The crowd under other light on each camera. Returns the folder of the training crops, and the test crops."""
    crops = tmp_path_factory.mktemp("tinted")

    def relit(sample):
        gains = [0.5 if (sample.camera + channel) % 3 else 1 for channel in range(3)]
        return open_image(sample.path).point([round(gain * level) for gain in gains for level in range(256)])

    for number, sample in enumerate(crowd.train):
        relit(sample).save(crops / f"{number}_c{sample.camera}.png")
    return crops, [relit(sample) for sample in crowd.test]


def test_it_learns_new_cameras_and_keeps_the_attributes(checked_adapt, crowd, tinted, crowd_model, tmp_path):
    crops, test_crops = tinted
    assert checked_adapt("--out", "new", "--epochs", 4, data=crops, model=crowd_model) == 0
    before, after = (Extractor.load(file, "cpu").extract(test_crops) for file in (crowd_model, "new/model.safetensors"))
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

    start, start_header = read_model(crowd_model)
    model, header = read_model("new/model.safetensors")
    assert "calibration" in start_header.keys() - header.keys()
    assert set(model.provenance.pictures) > set(start.provenance.pictures)
    assert model.fusion.live.counts == start.fusion.live.counts
    assert str(tmp_path) not in json.dumps(header, default=str)


def test_a_model_that_got_worse_is_not_handed_back(checked_adapt, crowd, crowd_model, tmp_path, monkeypatch, capsys):
    request = {"data": crowd.train[0].path.parent, "model": crowd_model}
    too_fast = "--set", "learning_rate=0.03"
    assert checked_adapt(*too_fast, "--out", "new", **request) == 1
    assert "has not made the model better" in capsys.readouterr().err
    assert not state_of(tmp_path / "new")

    monkeypatch.setattr(gain.HeldOutScores, "require_gain", lambda scores: None)
    assert checked_adapt(*too_fast, "--out", "new", **request) == 0
    scores = []
    for file in (crowd_model, "new/model.safetensors"):
        rows = Extractor.load(file, "cpu").embed_two_part([sample.path for sample in crowd.test])
        scores.append(evaluate(rows[: len(crowd.query)], rows[len(crowd.query) :], *crowd.protocol()).mAP)
    assert scores[1] < scores[0] - 0.03


@pytest.mark.parametrize(("people", "copies"), [(3, 60), (8, 50), (12, 15)])
def test_many_crops_of_few_people_are_refused_before_training(
    people, copies, checked_adapt, crowd, crowd_model, tmp_path, capsys
):
    rng = np.random.default_rng(0)
    for number in range(people * copies):
        image = open_image(crowd.train[12 * (number % people)].path)
        left, top, right, bottom = rng.uniform(0, 3, 4)
        box = left, top, image.width - right, image.height - bottom
        image.resize(image.size, box=box).save(tmp_path / f"{number}.jpg")
    assert checked_adapt("--out", "new", data=tmp_path, model=crowd_model) == 1
    assert "too few people" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_held_out_people_are_never_trained_on(adapt, crowd, monkeypatch):
    held_out = []
    trained = []
    choose = gain._choose_people
    batches = adapting.ClusterTask.batches

    def recording_choose(*arguments):
        held_out.extend(choose(*arguments))
        return held_out

    def recording_batches(task, epoch, first):
        held_out_pixels = {image.numpy().tobytes() for image in task._images[torch.cat(held_out).numpy()]}
        for batch in batches(task, epoch, first):
            trained.extend(image.numpy().tobytes() in held_out_pixels for image in batch["pixels"])
            yield batch

    monkeypatch.setattr(gain, "_choose_people", recording_choose)
    monkeypatch.setattr(adapting.ClusterTask, "batches", recording_batches)
    assert adapt("--out", "new", data=crowd.train[0].path.parent) == 0
    assert len(trained) == len(crowd.train) // 64 * 64 and not any(trained)


def stop_in_the_second_epoch(adapt, *options, **request):
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, 3, signal.SIGTERM)
        assert adapt("--epochs", 2, *options, **request) == 128 + signal.SIGTERM


def assert_holds_nothing_of_a_crop(checkpoint, start):
    tensors, _ = CHECKPOINT_FORMAT.read(checkpoint)
    assert checkpoint.stat().st_mode & 0o077 == 0
    assert {name.partition("/")[0].partition(":")[0] for name in tensors} <= {"model", "adam", "start"}
    assert set(tensors["start/pictures"].tolist()) <= set(start.provenance.pictures.tolist())


def test_someone_erased_after_a_stop_is_in_no_checkpoint_and_not_trained_on(adapt, crowd, tiny_run, tmp_path, capsys):
    gallery = Gallery("index", model=tiny_run[1] / "model.safetensors", device="cpu")
    paths = [sample.path for sample in crowd.train[200:360]]
    gallery.add(paths)
    stop_in_the_second_epoch(adapt, "--out", "new", data="index")
    assert_holds_nothing_of_a_crop(tmp_path / "new" / run_files.CHECKPOINT, tiny_run[0].model)
    assert main(["search", "erase", "index", str(paths[0])]) == 0
    assert adapt("--epochs", 2, "--out", "new", "--resume", data="index") == 1
    assert "training_images was 160 and is now 159" in capsys.readouterr().err
    assert adapt("--epochs", 2, "--out", "new", "--overwrite", data="index") == 0
    assert not list(tmp_path.glob("new/**/*checkpoint*"))


def test_a_checkpoint_of_release_0_3_loses_its_crops_and_goes_on(adapt, tiny_data, tiny_run, tmp_path):
    stop_in_the_second_epoch(adapt, "--out", "old")
    path = tmp_path / "old" / run_files.CHECKPOINT
    tensors, header = CHECKPOINT_FORMAT.read(path)
    tensors |= {f"task/memory_{part}": torch.ones(len(tiny_data.train), 8) for part in "uv"}
    tensors |= {"start/pictures": torch.arange(len(tiny_data.train)), "pending/groups": torch.ones(())}
    CHECKPOINT_FORMAT.write(path, tensors, header | {"steps": 3, "tensors": len(tensors)})
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(path.read_bytes())
    path.chmod(0o644)
    assert adapt("--epochs", 3, "--out", "old", "--resume") == 1
    assert_holds_nothing_of_a_crop(path, tiny_run[0].model)
    assert not partial.exists()
    assert adapt("--epochs", 2, "--out", "old", "--resume") == 0
    assert adapt("--epochs", 2, "--out", "whole") == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "old")


def test_after_a_kill_at_any_write_resume_ends_with_a_model_and_no_checkpoint(adapt, tmp_path):
    assert adapt("--out", "whole") == 0
    for number in itertools.count():
        try:
            with kill_at(number, tmp_path):
                adapt("--out", number)
        except Killed:
            assert adapt("--out", number, "--resume") == 0
            assert_same_weights(tmp_path / "whole", tmp_path / str(number))
            assert not list(tmp_path.glob(f"{number}/*checkpoint*"))
        else:
            break
    assert number >= 5


def test_a_run_that_diverges_leaves_the_old_one_and_nothing_of_its_own(adapt, tmp_path, capsys):
    assert adapt("--out", "run") == 0
    before = state_of(tmp_path / "run")
    assert adapt("--out", "run", "--overwrite", "--epochs", 3, "--set", "learning_rate=1e30") == 1
    assert "not finite" in capsys.readouterr().err
    assert state_of(tmp_path / "run") == before


def test_few_crops_get_no_refit(adapt, tiny_run, monkeypatch):
    assert adapt("--out", "refitted") == 0
    monkeypatch.setattr(adapting, "MIN_REFIT_CROPS", 145)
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


def test_two_processes_adapt_as_one_does(adapt, tiny_data, tiny_run, tmp_path):
    options = [tiny_run[1] / "model.safetensors", "--data", tiny_data.train[0].path.parent, *ONE_SHORT_EPOCH]
    small_batch = "--set", "batch_identities=24"  # so that batch norm is synchronised
    words = [*map(str, ["adapt", *options, *small_batch, "--out", "two"])]
    assert run_forked(main_with_low_limits, words, processes=2) == [0, 0]
    assert adapt(*small_batch, "--out", "one") == 0
    one, two = (read_tensors(tmp_path / name / "model.safetensors")[0] for name in ("one", "two"))
    torch.testing.assert_close(one["attribute_weight"], two["attribute_weight"], rtol=0, atol=1e-4)
    histories = [json.loads((tmp_path / name / "metrics.json").read_text())["history"] for name in ("one", "two")]
    for alone, together in zip(*histories, strict=True):
        assert together["losses"] == pytest.approx(alone["losses"], rel=1e-2)
