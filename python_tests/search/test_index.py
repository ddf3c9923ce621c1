"""The index follows its files, forgets on request, and outlives accidents."""

import os
import resource
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.errors import InputError
from reid_sparse.index import database
from reid_sparse.inference import Gallery
from reid_sparse.model import load_model, save_model
from reid_sparse.search import adding

DIE_IN_THE_SECOND_BATCH = """
import os, sys
from reid_sparse.inference import Gallery
from reid_sparse.search import adding
from reid_sparse.index.store import Transaction
adding._IMAGES_PER_TRANSACTION = 20
put, count = Transaction.put, iter(range(30))
def put_or_die(self, *args):
    put(self, *args)
    self._execute("PRAGMA cache_size = 1")  # so that the file itself is changed before the commit
    next(count, None) is None and os.kill(os.getpid(), 9)
Transaction.put = put_or_die
Gallery(*sys.argv[1:3], "cpu").add(sys.argv[3])
"""


def everything(gallery):
    return {hit.path: hit for hit in gallery.search(attributes={"hat": "no"}, top=999).hits}


def on_disk(gallery):
    return b"".join(path.read_bytes() for path in gallery.folder.iterdir())


@contextmanager
def disk_full_at(size):
    """No file of this process can grow past `size` bytes."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_only_new_and_changed_files_are_embedded(people, crops, tiny_data, caplog):
    changed = next(crops.iterdir())
    shutil.copy(tiny_data.train[0].path, changed)
    shutil.copy(tiny_data.train[50].path, crops / "new.JPG")
    (crops / "broken.jpg").touch()
    (crops / "phone.heic").touch()
    added, (broken,) = Gallery(people.folder).add(crops)
    assert added == 2 and "broken.jpg" in broken and "left out: phone.heic" in caplog.text
    hits = Gallery(people.folder).search(tiny_data.train[0].path, top=99).hits
    assert (len(hits), hits[0].path, hits[0].score) == (49, changed, pytest.approx(1, abs=1e-3))


def test_a_change_that_keeps_the_size_and_the_time_is_seen(people, tiny_data, tmp_path):
    for sample in tiny_data.train[:2]:
        Image.open(sample.path).save(tmp_path / "a.bmp")
        os.utime(tmp_path / "a.bmp", (1, 1))
        assert people.add(tmp_path / "a.bmp") == (1, [])


def test_moved_and_swapped_files_keep_their_items_unembedded(people, crops, tmp_path, monkeypatch):
    first, second = sorted(crops.iterdir())[:2]
    people.add(first, track=7)
    monkeypatch.setattr(people.extractor, "_model", None)
    moved = crops.rename(tmp_path / "renamed")
    (moved / first.name).rename(moved / "spare")
    (moved / second.name).rename(moved / first.name)
    (moved / "spare").rename(moved / second.name)
    assert people.add(moved) == (0, [])
    found = everything(people)
    assert found.keys() == set(moved.iterdir()) and {hit.file for hit in found.values()} == {"present"}
    assert found[moved / second.name].track == 7


def test_a_copy_is_an_item_of_its_own(people, crops, caplog):
    original = next(crops.iterdir())
    shutil.copy(original, crops / "copy.jpg")
    assert (people.add(crops), len(people)) == ((1, []), 49)
    assert people.erase(original) == 1 and "under other names" in caplog.text


def test_an_item_whose_file_is_gone_or_changed_is_marked_and_not_shown(people, crops, tiny_data, tmp_path, capsys):
    gone, changed = sorted(crops.iterdir())[:2]
    gone.unlink()
    shutil.copy(tiny_data.train[0].path, changed)
    found = everything(people)
    assert [(found[path].file, found[path].picture) for path in (gone, changed)] == [("gone", b""), ("changed", b"")]
    page = tmp_path / "x.html"
    assert main(["search", "query", str(people.folder), "--attributes=hat=no", "--top=99", f"--html={page}"]) == 0
    for text in (capsys.readouterr().out, page.read_text()):
        assert text.count("the file is gone") == text.count("the file has changed") == 1
    assert main(["search", "erase", str(people.folder), "--missing"]) == 0
    assert everything(people).keys() == found.keys() - {gone, changed}


def test_an_erased_item_is_gone_from_the_disk_and_from_every_gallery(people, crops, tiny_data):
    other = Gallery(people.folder)
    path = sorted(crops.iterdir())[5]
    traces = [path.name.encode()]

    def note_embedding():
        with people.index.store.transaction() as transaction:
            (row,) = transaction.rows(transaction.crops_at(str(path)), people.index.layout)
        traces.extend([row["u"].tobytes(), row["summary"]["coarse_u"].tobytes(), row["summary"]["v"].tobytes()])

    note_embedding()
    shutil.copy(tiny_data.train[0].path, path)
    people.add(crops, Image.open(tiny_data.train[20].path))
    note_embedding()
    in_memory = other.search(tiny_data.train[20].path).hits[0]
    traces += [in_memory.picture[-200:], in_memory.path.name.encode()]
    assert sum(trace in on_disk(people) for trace in traces) == 6  # the replaced embedding has gone already
    assert people.erase(path, in_memory.path) == 2
    assert not any(trace in on_disk(people) for trace in traces)
    assert len(other) == 47
    assert not any(traces[5] in piece.numpy().tobytes() for piece in other.index._cache.column_blocks("coarse_u"))
    assert path not in everything(other)


def test_erased_pictures_come_back_only_on_request(people, crops, tmp_path, caplog):
    first, second = sorted(crops.iterdir())[:2]
    assert main(["search", "erase", str(people.folder), str(first), str(second)]) == 0
    Image.open(second).save(crops / "converted.png")
    moved = crops.rename(tmp_path / "moved")
    assert (people.add(moved), len(people)) == ((0, []), 46)
    assert "3 image(s) were erased before" in caplog.text
    assert people.add(moved / first.name, restore=True) == (1, [])
    assert (people.add(moved), len(people)) == ((0, []), 47)


def test_erasing_by_any_name_of_a_folder(people, crops, tiny_data, tmp_path, monkeypatch):
    for name in ("crops2", "site/a/b", "old"):
        (tmp_path / name).mkdir(parents=True)
    for name, sample in zip(("crops2/x.jpg", "site/a/b/y.jpg", "old/z.jpg"), tiny_data.train, strict=False):
        people.add(shutil.copy(sample.path, tmp_path / name))
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("site")
    (tmp_path / "old").rename("new")
    (tmp_path / "link").symlink_to(crops)
    assert [people.erase(name) for name in ("site/", "new")] == [1, 1]
    with pytest.raises(InputError, match="holds nothing of cro, %; 48 other item"):
        people.erase("cro", "link", "%")
    assert list(everything(people)) == [tmp_path / "crops2/x.jpg"]
    assert people.erase(tmp_path) == 1 and people.search(tiny_data.query[0].path).status == "absent"


def test_threads_search_while_another_gallery_adds_and_erases(people, tiny_data):
    def churn():
        writer = Gallery(people.folder)
        for sample in tiny_data.train[:10]:
            writer.add(sample.path)
            assert people.search(sample.path).hits[0].path == sample.path
            writer.erase(sample.path)

    with ThreadPoolExecutor(3) as threads:
        writing = threads.submit(churn)
        assert set(threads.map(lambda _: len(everything(people)), range(40))) <= {48, 49}
        writing.result()
    assert len(everything(people)) == 48


def test_an_open_gallery_follows_a_backup_that_is_put_back(people, crops, tiny_data, tmp_path):
    backup = shutil.copytree(people.folder, tmp_path / "backup")
    people.add(tiny_data.train[0].path)
    assert len(everything(people)) == 49
    Gallery(backup).erase(next(crops.iterdir()))  # as many commits, but other ones
    shutil.copy(backup / "items.sqlite", people.folder)
    assert len(everything(people)) == 47


@pytest.mark.parametrize("keep", [None, 0, 100, 40_000])
def test_a_lost_or_cut_file_gets_a_message_with_the_way_out(people, tiny_data, keep):
    everything(people)
    path = people.folder / "items.sqlite"
    path.unlink() if keep is None else os.truncate(path, keep)
    for use in (lambda: people.search(tiny_data.query[0].path), lambda: Gallery(people.folder)):
        with pytest.raises(InputError, match=r"is damaged.*from a backup; or index the crops again"):
            use()


def test_a_kill_keeps_every_finished_batch(crops, model, tmp_path):
    killed = subprocess.run([sys.executable, "-c", DIE_IN_THE_SECOND_BATCH, tmp_path / "index", model, crops])
    assert killed.returncode == -signal.SIGKILL and (tmp_path / "index/items.sqlite-journal").exists()
    again = Gallery(tmp_path / "index")
    assert again.info().not_covered == [(crops, "is only partly indexed")]
    assert (len(again), again.add(crops), len(everything(again))) == (20, (28, []), 48)
    assert not again.info().not_covered


def test_a_full_disk_keeps_every_finished_batch(people, tiny_data, monkeypatch):
    monkeypatch.setattr(adding, "_IMAGES_PER_TRANSACTION", 16)
    images = [np.array(Image.open(sample.path)) for sample in tiny_data.train]
    size = (people.folder / "items.sqlite").stat().st_size
    with disk_full_at(size + 100_000), pytest.raises(OSError, match="Nothing that it already held is lost"):
        people.add(images)
    assert 48 < len(people) == len(everything(people)) < 48 + 144 and len(people) % 16 == 0
    people.add(images)
    assert len(people) == 48 + 144


def test_only_its_owner_can_read_an_index(people):
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in people.folder.iterdir())
    assert stat.S_IMODE(people.folder.stat().st_mode) == 0o700


def test_an_index_is_tied_to_its_model(people, model, crops, tmp_path):
    other = load_model(model)
    other.mean += 0.1
    save_model(other, tmp_path / "other")
    with pytest.raises(InputError, match="made by another model"):
        Gallery(people.folder, tmp_path / "other")
    shutil.copy(tmp_path / "other", people.folder / "index-model.safetensors")
    with pytest.raises(InputError, match=r"made by another model.*--model"):
        Gallery(people.folder).search(attributes={"hat": "no"})
    assert len(Gallery(people.folder, model)) == len(Gallery(people.folder)) == 48
    with pytest.raises(InputError, match="neither an index nor an empty folder"):
        Gallery(crops, model)


def test_the_model_file_may_change_before_the_first_addition(model, crops, tmp_path):
    gallery = Gallery(tmp_path / "index", shutil.copy(model, tmp_path / "model"))
    (tmp_path / "model").write_bytes(b"retrained")
    gallery.add(crops)
    assert len(everything(Gallery(tmp_path / "index"))) == 48


def test_erasing_and_listing_need_no_model(people, crops, capsys):
    (people.folder / "index-model.safetensors").write_bytes(b"damaged")
    first, second = sorted(crops.iterdir())[:2]
    second.unlink()
    for words in (["erase", first], ["erase", "--missing"], ["info"], ["list"]):
        assert main(["search", words[0], str(people.folder), *map(str, words[1:])]) == 0
    assert capsys.readouterr().out.endswith("46 item(s).\n") and first.name.encode() not in on_disk(people)


@pytest.mark.parametrize("left", ["nothing", "an empty folder", "another file"])
def test_nothing_is_erased_as_missing_while_a_whole_folder_is_away(people, crops, tiny_data, tmp_path, left):
    people.add(shutil.copy(tiny_data.train[0].path, tmp_path))
    crops.rename(tmp_path / "unmounted")
    if left != "nothing":
        crops.mkdir()
    if left == "another file":
        (crops / "NOT_MOUNTED").touch()
    with pytest.raises(InputError, match=f"all files are gone from {crops}.*--yes"):
        people.erase_missing()
    assert len(people) == 49
    assert main(["search", "erase", str(people.folder), "--missing", "--yes"]) == 0 and len(people) == 1


def test_a_file_that_was_skipped_is_named_until_it_is_added_or_erased(people, crops, tiny_data):
    for name in ("broken.jpg", "mended.jpg", "deleted.jpg", "clip.mp4"):
        (crops / name).touch()
    people.add(crops)
    answer = people.search(tiny_data.train[0].path)
    assert [phrase.split()[0] for phrase in answer.not_covered] == [
        "broken.jpg",
        "clip.mp4",
        "deleted.jpg",
        "mended.jpg",
    ]
    assert answer.status != "absent" and str(crops) not in answer.verdict
    people.add(shutil.copy(tiny_data.train[0].path, crops / "mended.jpg"))
    (crops / "deleted.jpg").unlink()
    assert people.erase_missing() == people.erase(crops / "broken.jpg", crops / "clip.mp4") == 0
    assert not people.info().not_covered and b"broken" not in on_disk(people)


def test_a_search_never_writes(people, tiny_data):
    before = on_disk(people)
    with closing(sqlite3.connect(people.folder / "items.sqlite", isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")  # a search that wrote would wait for this
        gallery = Gallery(people.folder)
        assert len(gallery.search(tiny_data.train[0].path).hits) == 10 and gallery.info().items == 48
    assert on_disk(people) == before


def test_a_wait_for_another_process_is_said_and_ends_with_its_lock(people, monkeypatch, caplog):
    monkeypatch.setattr(database, "_WARN_AFTER_SECONDS", 0)
    path = people.folder / "items.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with monkeypatch.context() as patch, pytest.raises(OSError, match="is locked"):
            patch.setattr(database, "_MAX_WAIT_SECONDS", 0)
            len(people)
        threading.Timer(1, holder.rollback).start()
        assert len(people) == 48
    assert caplog.text.count("Another process has locked") == 1
