import csv
import json
import signal
from dataclasses import replace

import pytest
import torch

from reid_sparse.cli.main import main
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.views import VIEW_DRAWS, random_view
from reid_sparse.evaluation.scoring import Evaluation, read_test_images
from reid_sparse.files import read_tensors
from reid_sparse.model import load_model, read_model
from reid_sparse.processes import World
from reid_sparse.setting import Command
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.training.pretraining import attribute_model, finetune_stream
from reid_sparse.training.run_folder import ActiveRun
from reid_sparse.training.tasks.moco import MocoSettings, MocoTask

from .test_run import signal_after

CPU = torch.device("cpu")


def test_views_vary_and_stay_in_range():
    images = torch.rand(1, 3, 32, 16).expand(200, -1, -1, -1)
    views = random_view(images, torch.rand(200, VIEW_DRAWS))
    assert views.shape == images.shape and views.min() > -1e-6 and views.max() < 1 + 1e-6
    assert 25 < (views.std(1).amax((1, 2)) < 1e-6).sum() < 55  # a fifth are grey
    whole = torch.tensor([[1, 0.5, 0.5, 0.5, 0, 0.9, 0, 0, 0, 0, 0.9, 0, 0.9]])  # no crop, flip, colour change or blur
    torch.testing.assert_close(random_view(images[:1], whole), images[:1])


def moco_task(recipe, data):
    images = ImageStore([sample.path for sample in data.train[:32]], recipe.architecture.image_size)
    return MocoTask(attribute_model(recipe, CPU, {}), recipe, World(), images, MocoSettings(batch=16, queue=40)).train()


def test_a_query_and_its_key_see_other_batch_statistics(tiny_recipe, tiny_data):
    task = moco_task(tiny_recipe, tiny_data)
    batch = next(task.batches(0, 0))
    pixels = batch["query_pixels"]
    draws = batch["draws"][0]
    assert torch.equal(batch["key_pixels"], pixels[batch["key_order"]])
    queries = task._encode_all(task._query_encoder(), pixels, draws).detach()
    for order, gives_away in ((torch.arange(16), True), (batch["key_order"], False)):
        task(pixels, pixels[order], torch.stack([draws, draws[order]]), batch["rows"], order)
        distances = (task.keys[:16] - queries).norm(dim=1)
        assert distances.max() < 1e-4 if gives_away else distances.min() > 0.01
        assert (torch.cdist(task.keys[:16], queries).argmin(1) == torch.arange(16)).sum() >= 12  # back in order
    assert task.owners[task.is_filled].tolist() == batch["rows"].tolist() * 2


def test_the_key_encoder_follows_by_momentum(tiny_recipe, tiny_data):
    task = moco_task(tiny_recipe, tiny_data)
    slow = task.key_encoder.module.projector[0].weight
    before = slow.clone()
    task.projector[0].weight.data += 1
    task.after_step()
    torch.testing.assert_close(slow, before + 0.1)


def test_a_few_labels_teach_the_stream(crowd, tiny_recipe, tmp_path):
    labelled = replace(crowd, train=crowd.train[::3])
    recipe = replace(tiny_recipe, epochs=12)
    model = finetune_stream(labelled, recipe, CPU, ActiveRun(Command.FINETUNE, recipe, tmp_path / "stream"))
    scores = Evaluation(model, crowd, read_test_images(crowd, model, World()), World()).metrics()["attributes"]
    assert scores["balanced_accuracy"] > 0.6  # a guess, and the training set's frequencies, give 0.5


@pytest.mark.parametrize("step", ["moco", "finetune"])
def test_a_stopped_run_goes_on_to_the_same_weights(step, tiny_flags, label_table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = [*tiny_flags[:2], "--batch", "36", "--queue", "72"] if step == "moco" else [str(label_table)]
    command = ["pretrain", step, *data, *tiny_flags[2:], "--epochs", "3"]
    assert main([*command, "--out", "whole"]) == 0
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, 5, signal.SIGTERM)
        assert main([*command, "--out", "stopped"]) == 128 + signal.SIGTERM
    assert main([*command, "--out", "stopped"]) == 1
    assert main([*command, "--out", "stopped", "--resume", "--seed", "1"]) == 1
    assert "seed was 0 and is now 1" in capsys.readouterr().err
    assert main([*command, "--out", "stopped", "--resume"]) == 0
    torch.testing.assert_close(*(read_tensors(tmp_path / name)[0] for name in ("whole", "stopped")), rtol=0, atol=0)
    assert any((tmp_path / "stopped.run/tensorboard").iterdir())

    written = (tmp_path / "stopped").stat().st_mtime_ns
    assert main([*command, "--out", "stopped", "--resume"]) == 0
    assert (tmp_path / "stopped").stat().st_mtime_ns == written


def test_moco_writes_its_file_after_each_epoch_with_no_checkpoint(tiny_flags, tmp_path, monkeypatch):
    def step(trainer, batch):
        seen.append(sorted(path.name for path in tmp_path.rglob("*.safetensors")))
        real_step(trainer, batch)

    seen = []
    real_step = Trainer.step
    monkeypatch.setattr(Trainer, "step", step)
    flags = "--batch", "72", "--queue", "72", "--epochs", "2", "--out", str(tmp_path / "moco.safetensors")
    assert main(["pretrain", "moco", *tiny_flags, *flags]) == 0
    assert seen == [[], [], ["moco.safetensors"], ["moco.safetensors"]]


def test_from_unlabelled_crops_to_a_model_that_names_attributes(tiny_data, tiny_flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    recipe = tiny_flags[2:]
    assert (
        main(["pretrain", "moco", *tiny_flags, "--epochs", "12", "--batch", "36", "--queue", "36", "--out", "moco"])
        == 0
    )
    losses = read_model("moco")[1]["moco"]["losses"]
    assert losses[-1] < losses[0] - 0.1

    crops = str(tiny_data.train[0].path.parent)
    pick = ["pretrain", "pick", "--crops", crops, *recipe, "--stream", "moco", "--count", "30", "--out", "labels.csv"]
    assert main([*pick, "--columns", "sleeves", "=1+1"]) == 0
    header, *rows = csv.reader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines())
    assert header == ["path", "sleeves", "'=1+1"] and len({row[0] for row in rows}) == 30
    finetune = ["pretrain", "finetune", "labels.csv", *recipe, "--stream", "moco", "--epochs", "3", "--out", "stream"]
    assert main(finetune) == 1 and "has no attribute labels" in capsys.readouterr().err
    truth = {sample.path.name: ("long", "short")[sample.labels[3]] for sample in tiny_data.train}
    filled = "path;sleeves\n" + "".join(f"{path};{truth[path.rpartition('/')[2]]}\n" for path, *_ in rows)
    (tmp_path / "labels.csv").write_text(filled)
    assert main(pick) == 1 and (tmp_path / "labels.csv").read_text() == filled
    assert main(finetune) == 0

    train = ["train", *tiny_flags, "--no-attributes", "--attribute-weights", "stream", "--epochs", "1"]
    assert main([*train, "--set", "shared_stages=2", "--out", "run"]) == 0
    images, model = torch.rand(3, 3, 32, 16), load_model("run/model.safetensors")
    assert model.attributes == {"sleeves": ("long", "short")}
    torch.testing.assert_close(model(images).attribute_logits, load_model("stream")(images).attribute_logits)
    assert json.loads((tmp_path / "run/config.json").read_text())["recipe"]["architecture"]["shared_stages"] == 0
    assert main([*train, "--set", "stripes=1"]) == 1 and "has stripes 2" in capsys.readouterr().err


def test_setting_the_epochs_brings_no_warning(tiny_data, tmp_path, caplog):
    moco = ["pretrain", "moco", "--crops", str(tiny_data.query[0].path.parent), "--out", str(tmp_path / "moco")]
    small = ["--weights", "none", "--set", "backbone=resnet10_narrow", "image_size=32,32"]
    assert main([*moco, "--recipe", "default", "--device", "cpu", "--epochs", "1", *small]) == 0
    assert "MoCo for 1 epochs" in caplog.text
    assert "Left out" not in caplog.text
