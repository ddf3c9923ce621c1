"""What `store_more.py` stored under 0.2.0."""

import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.data import load_dataset
from reid_sparse.errors import InputError
from reid_sparse.index.store import Transaction
from reid_sparse.inference import Gallery
from reid_sparse.training import RECIPES, override, train
from reid_sparse.training.settings import read_settings

from .store_more import FUSIONS, draw_crop, draw_unsplit

STORED = Path(__file__).with_name("0.2.0")
EXPECTED = json.loads((STORED / "more.json").read_text())
TUCKER = STORED / "models/tucker.safetensors"


def evaluate(model, data, out, *flags):
    code = main(["evaluate", *map(str, (model, "--data", data, "--json", out, "--overwrite", *flags))])
    return None if code else json.loads(out.read_text())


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


@pytest.mark.parametrize("newcomers", [0, 5])
def test_an_older_model_is_not_scored_on_its_training_people(tmp_path, newcomers):
    _, table = draw_unsplit(tmp_path, range(1, 16 + newcomers))
    recipe = override(RECIPES["demo"], {"finetune": str(TUCKER), "epochs": 1})
    run = train(load_dataset(table), recipe, tmp_path / "run", "cpu")
    held_out_then = {"7", "8", "15"}
    scored = {sample.identity for sample in run.evaluation.dataset.test}
    assert run.metrics["left_out_people"] and scored <= held_out_then | set(map(str, range(16, 21)))
    assert evaluate(TUCKER, table, tmp_path / "x.json")["mAP"] == pytest.approx(run.metrics["before"]["mAP"])


def test_an_older_model_is_refused_where_its_training_people_cannot_be_found(tmp_path, capsys):
    _, table = draw_unsplit(tmp_path, range(2, 18))
    assert evaluate(TUCKER, table, tmp_path / "x.json") is None
    assert "it is not known whom the model was trained on" in capsys.readouterr().err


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
