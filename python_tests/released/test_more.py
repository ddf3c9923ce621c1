"""What `store_more.py` stored under 0.2.0."""

import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.data import holdout, load_dataset
from reid_sparse.errors import InputError
from reid_sparse.index.store import Transaction
from reid_sparse.inference import Gallery
from reid_sparse.migrations import dataset_of_run, reading_1
from reid_sparse.training import RECIPES, override, train
from reid_sparse.training.recipe.overrides import read_settings

from .store_more import FUSIONS, draw_crop, draw_unsplit

STORED = Path(__file__).with_name("0.2.0")
EXPECTED = json.loads((STORED / "more.json").read_text())
TUCKER = STORED / "models/tucker.safetensors"


def assert_same_losses(history, name):
    for point, then in zip(history, EXPECTED["runs"][name], strict=True):
        assert point["losses"] == pytest.approx(then["losses"], rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_every_kind_of_model_gives_the_same_embedding(fusion, tmp_path):
    draw_crop(tmp_path / "a.bmp", 1, 0)
    flat = Extractor.load(STORED / f"models/{fusion}.safetensors", "cpu").embed(tmp_path / "a.bmp")
    assert flat[0].tolist() == pytest.approx(EXPECTED["models"][fusion]["flat"], abs=1e-4)


@pytest.mark.parametrize("name", ["table", "validation", "finetune"])
def test_a_stopped_run_on_unsplit_data_goes_on_with_the_same_losses(name, tmp_path):
    crops, table = draw_unsplit(tmp_path)
    out = shutil.copytree(STORED / "runs" / name, tmp_path / "run")
    start = ["--finetune", str(TUCKER)] if name == "finetune" else []
    data = table if name == "table" else crops
    assert main(["train", "--resume", "--out", str(out), "--data", str(data), "--device", "cpu", *start]) == 0
    assert_same_losses(json.loads((out / "metrics.json").read_text())["history"], name)


def test_such_a_run_goes_on_from_python_too(tmp_path):
    out = shutil.copytree(STORED / "runs/table", tmp_path / "run")
    recipe = override(RECIPES["demo"], read_settings(out / "config.json"))
    run = train(load_dataset(draw_unsplit(tmp_path)[1]), recipe, out, "cpu", resume=True)
    assert_same_losses(run.metrics["history"], "table")
    assert {sample.camera for sample in run.evaluation.dataset.test} == {1, 2}


def test_such_a_run_can_be_stopped_again_and_is_scored_when_it_is_finished(tmp_path):
    out = shutil.copytree(STORED / "runs/validation", tmp_path / "run")
    recipe = override(RECIPES["demo"], read_settings(out / "config.json"))
    data = holdout(load_dataset(draw_unsplit(tmp_path)[0]))
    train(data, recipe, out, "cpu", resume=True)
    (out / "model.safetensors").unlink()  # which leaves a checkpoint in today's format
    assert_same_losses(train(data, recipe, out, "cpu", resume=True).metrics["history"], "validation")
    finished = train(data, recipe, out, "cpu", resume=True)
    assert finished.evaluation.metrics()["mAP"] == pytest.approx(finished.metrics["mAP"])


def test_such_a_run_refuses_other_data(tmp_path, capsys):
    out = shutil.copytree(STORED / "runs/table", tmp_path / "run")
    _, table = draw_unsplit(tmp_path, range(2, 17))
    assert main(["train", "--resume", "--out", str(out), "--data", str(table)]) != 0
    assert "fingerprint was" in capsys.readouterr().err


@pytest.fixture
def shards(tmp_path):
    return shutil.copytree(STORED / "shards", tmp_path / "index")


def assert_whole(gallery, tmp_path):
    draw_crop(tmp_path / "query.bmp", 2, 0)
    hits = gallery.search(tmp_path / "query.bmp", top=100).hits
    assert [hit.path.name for hit in hits] == EXPECTED["shards"]["names"]
    assert [hit.score for hit in hits] == pytest.approx(EXPECTED["shards"]["scores"], abs=1e-4)


def test_shards_move_whole_into_a_private_store(shards, tmp_path):
    (shards / ".items-000004.safetensors.partial").write_text("cut")
    gallery = Gallery(shards, device="cpu")
    assert_whole(gallery, tmp_path)
    assert {path.name for path in shards.iterdir()} == {".lock", "items.sqlite", "index-model.safetensors"}
    assert not shards.stat().st_mode & 0o077
    assert gallery.erase(EXPECTED["shards"]["root"] + "/crops/0001") == 4
    assert b"0001_c" not in (shards / "items.sqlite").read_bytes()


@pytest.mark.parametrize(("owner", "step"), [(Transaction, "put"), (Path, "replace"), (Path, "unlink")])
def test_a_migration_that_is_cut_off_loses_nothing(shards, tmp_path, owner, step):
    works = getattr(owner, step)

    def fail(self, *args, **options):
        if step != "unlink" or self.name == "items-000002.safetensors":
            raise sqlite3.OperationalError("database or disk is full") if owner is Transaction else OSError
        return works(self, *args, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError):
        patch.setattr(owner, step, fail)
        Gallery(shards)
    assert_whole(Gallery(shards, device="cpu"), tmp_path)
    assert not list(shards.glob("items-*"))


def test_shards_that_cannot_be_written_to_are_searched_as_they_are(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    before = set(shards.iterdir())
    gallery = Gallery(shards, device="cpu")
    assert_whole(gallery, tmp_path)
    with pytest.raises(InputError, match="cannot be written to"):
        gallery.erase("/")
    assert set(shards.iterdir()) == before


def test_a_lost_shard_gets_a_message_and_nothing_is_moved(shards):
    (shards / "items-000002.safetensors").unlink()
    with pytest.raises(InputError, match=r"items-000002\.safetensors is lost.*from a backup"):
        Gallery(shards)
    assert (shards / "items-000001.safetensors").exists()


def test_files_that_moved_before_the_migration_keep_one_item_each_and_stay_erased(shards, tmp_path):
    crops, _ = draw_unsplit(tmp_path)
    draw_crop(crops / "0001/0001_c1_0.bmp", 99, 0)
    gallery = Gallery(shards, device="cpu")
    assert gallery.erase(EXPECTED["shards"]["root"] + "/crops/0003", crops / "0004") == 8
    assert (gallery.add(crops), len(gallery), gallery.erase_missing()) == ((0, []), 52, 0)


def test_the_split_of_a_run_on_a_holdout_of_a_holdout_is_found(tmp_path):
    _, table = draw_unsplit(tmp_path, range(1, 41))
    then = reading_1.read(table, attributes=True, holdouts=[0.3, 0.2])
    data = {"fingerprint": then.fingerprint(), "attributes": then.attributes}
    found, is_same = dataset_of_run(data, holdout(holdout(load_dataset(table), 0.3), 0.2))
    assert is_same and found.train == then.train
