"""The index follows its files, forgets on request, and outlives accidents."""

import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import numpy as np
import pytest
import torch
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.errors import InputError
from reid_sparse.index import Transaction, database
from reid_sparse.inference import Gallery
from reid_sparse.model import load_model, save_model
from reid_sparse.search import adding


@pytest.fixture
def crops(shared_crops, tmp_path):
    return shutil.copytree(shared_crops, tmp_path / "crops")


@pytest.fixture
def people(crops, model, tmp_path):
    """An index of `crops`, for a test that changes them."""
    gallery = Gallery(tmp_path / "index", model, "cpu")
    assert gallery.add(crops) == (48, [])
    return gallery


def add_until_killed(folder, model, crops):
    """Dies in its second transaction of 20 crops. It is for a forked process."""
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    adding._IMAGES_PER_TRANSACTION = 20
    put = Transaction.put
    calls = count(1)

    def put_or_die(self, *args):
        put(self, *args)
        self._execute("PRAGMA cache_size = 1")  # so that the file itself is changed before the commit
        if next(calls) > 30:
            os.kill(os.getpid(), signal.SIGKILL)

    Transaction.put = put_or_die
    Gallery(folder, model, "cpu").add(crops)


def hits_by_path(gallery):
    return {hit.path: hit for hit in gallery.search(attributes={"hat": "no"}, top=999).hits}


def bytes_on_disk(gallery):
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


def test_a_change_that_keeps_the_size_and_the_time_is_seen(gallery_copy, tiny_data, tmp_path):
    for sample in tiny_data.train[:2]:
        Image.open(sample.path).save(tmp_path / "a.bmp")
        os.utime(tmp_path / "a.bmp", (1, 1))
        assert gallery_copy.add(tmp_path / "a.bmp") == (1, [])


def test_moved_and_swapped_files_keep_their_items_unembedded(people, crops, tmp_path, monkeypatch):
    first, second = sorted(crops.iterdir())[:2]
    people.add(first, track=7)
    monkeypatch.setattr(people.extractor, "_model", None)
    moved = crops.rename(tmp_path / "renamed")
    (moved / first.name).rename(moved / "spare")
    (moved / second.name).rename(moved / first.name)
    (moved / "spare").rename(moved / second.name)
    assert people.add(moved) == (0, [])
    hits = hits_by_path(people)
    assert hits.keys() == set(moved.iterdir()) and {hit.file for hit in hits.values()} == {"present"}
    assert hits[moved / second.name].track == 7


def test_a_copy_is_an_item_of_its_own(people, crops, caplog):
    original = next(crops.iterdir())
    shutil.copy(original, crops / "copy.jpg")
    assert (people.add(crops), len(people)) == ((1, []), 49)
    assert people.erase(original) == 1 and "under other names" in caplog.text


def test_an_item_whose_file_is_gone_or_changed_is_marked_and_not_shown(people, crops, tiny_data, tmp_path, capsys):
    gone, changed = sorted(crops.iterdir())[:2]
    gone.unlink()
    shutil.copy(tiny_data.train[0].path, changed)
    hits = hits_by_path(people)
    assert [(hits[path].file, hits[path].picture) for path in (gone, changed)] == [("gone", b""), ("changed", b"")]
    page = tmp_path / "x.html"
    assert main(["search", "query", str(people.folder), "--attributes=hat=no", "--top=99", f"--html={page}"]) == 0
    for text in (capsys.readouterr().out, page.read_text()):
        assert text.count("the file is gone") == text.count("the file has changed") == 1
    assert main(["search", "erase", str(people.folder), "--missing"]) == 0
    assert hits_by_path(people).keys() == hits.keys() - {gone, changed}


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
    assert sum(trace in bytes_on_disk(people) for trace in traces) == 6  # the replaced embedding has gone already
    assert people.erase(path, in_memory.path) == 2
    assert not any(trace in bytes_on_disk(people) for trace in traces)
    assert len(other) == 47
    assert not any(traces[5] in piece.numpy().tobytes() for piece in other.index._cache.column_blocks("coarse_u"))
    assert path not in hits_by_path(other)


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
    assert list(hits_by_path(people)) == [tmp_path / "crops2/x.jpg"]
    assert people.erase(tmp_path) == 1 and people.search(tiny_data.query[0].path).status == "absent"


def test_threads_search_while_another_gallery_adds_and_erases(gallery_copy, tiny_data):
    def churn():
        writer = Gallery(gallery_copy.folder)
        for sample in tiny_data.train[:10]:
            writer.add(sample.path)
            assert gallery_copy.search(sample.path).hits[0].path == sample.path
            writer.erase(sample.path)

    with ThreadPoolExecutor(3) as threads:
        writing = threads.submit(churn)
        assert set(threads.map(lambda _: len(hits_by_path(gallery_copy)), range(40))) <= {48, 49}
        writing.result()
    assert len(hits_by_path(gallery_copy)) == 48


def test_an_open_gallery_follows_a_backup_that_is_put_back(gallery_copy, shared_crops, tiny_data, tmp_path):
    backup = shutil.copytree(gallery_copy.folder, tmp_path / "backup")
    gallery_copy.add(tiny_data.train[0].path)
    assert len(hits_by_path(gallery_copy)) == 49
    Gallery(backup).erase(next(shared_crops.iterdir()))  # as many commits, but other ones
    shutil.copy(backup / "items.sqlite", gallery_copy.folder)
    assert len(hits_by_path(gallery_copy)) == 47


@pytest.mark.parametrize("keep", [None, 0, 100, 40_000])
def test_a_lost_or_cut_file_gets_a_message_with_the_way_out(gallery_copy, tiny_data, keep):
    hits_by_path(gallery_copy)
    path = gallery_copy.folder / "items.sqlite"
    if keep is None:
        path.unlink()
    else:
        os.truncate(path, keep)
    for use in (lambda: gallery_copy.search(tiny_data.query[0].path), lambda: Gallery(gallery_copy.folder)):
        with pytest.raises(InputError, match=r"is damaged.*from a backup; or index the crops again"):
            use()


def test_a_kill_keeps_every_finished_batch(shared_crops, model, tmp_path):
    fork = multiprocessing.get_context("fork")
    killed = fork.Process(target=add_until_killed, args=(tmp_path / "index", model, shared_crops), daemon=True)
    killed.start()
    killed.join(timeout=120)
    assert killed.exitcode == -signal.SIGKILL and (tmp_path / "index/items.sqlite-journal").exists()
    reopened = Gallery(tmp_path / "index")
    assert reopened.info().not_covered == [(shared_crops, "is only partly indexed")]
    assert (len(reopened), reopened.add(shared_crops), len(hits_by_path(reopened))) == (20, (28, []), 48)
    assert not reopened.info().not_covered


def test_a_full_disk_keeps_every_finished_batch(gallery_copy, tiny_data, monkeypatch):
    monkeypatch.setattr(adding, "_IMAGES_PER_TRANSACTION", 16)
    images = [np.array(Image.open(sample.path)) for sample in tiny_data.train]
    size = (gallery_copy.folder / "items.sqlite").stat().st_size
    with disk_full_at(size + 100_000), pytest.raises(OSError, match="Nothing that it already held is lost"):
        gallery_copy.add(images)
    assert 48 < len(gallery_copy) == len(hits_by_path(gallery_copy)) < 48 + 144 and len(gallery_copy) % 16 == 0
    gallery_copy.add(images)
    assert len(gallery_copy) == 48 + 144


def test_only_its_owner_can_read_an_index(shared_gallery):
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in shared_gallery.folder.iterdir())
    assert stat.S_IMODE(shared_gallery.folder.stat().st_mode) == 0o700


def test_an_index_is_tied_to_its_model(gallery_copy, model, shared_crops, tmp_path):
    other = load_model(model)
    other.mean += 0.1
    save_model(other, tmp_path / "other")
    with pytest.raises(InputError, match="made by another model"):
        Gallery(gallery_copy.folder, tmp_path / "other")
    shutil.copy(tmp_path / "other", gallery_copy.folder / "index-model.safetensors")
    with pytest.raises(InputError, match=r"made by another model.*--model"):
        Gallery(gallery_copy.folder).search(attributes={"hat": "no"})
    assert len(Gallery(gallery_copy.folder, model)) == len(Gallery(gallery_copy.folder)) == 48
    with pytest.raises(InputError, match="neither an index nor an empty folder"):
        Gallery(shared_crops, model)


def test_the_model_file_may_change_before_the_first_addition(model, shared_crops, tmp_path):
    gallery = Gallery(tmp_path / "index", shutil.copy(model, tmp_path / "model"))
    (tmp_path / "model").write_bytes(b"retrained")
    gallery.add(shared_crops)
    assert len(hits_by_path(Gallery(tmp_path / "index"))) == 48


def test_erasing_and_listing_need_no_model(people, crops, capsys):
    (people.folder / "index-model.safetensors").write_bytes(b"damaged")
    first, second = sorted(crops.iterdir())[:2]
    second.unlink()
    for words in (["erase", first], ["erase", "--missing"], ["info"], ["list"]):
        assert main(["search", words[0], str(people.folder), *map(str, words[1:])]) == 0
    assert capsys.readouterr().out.endswith("46 item(s).\n") and first.name.encode() not in bytes_on_disk(people)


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
    assert not people.info().not_covered and b"broken" not in bytes_on_disk(people)


def test_a_search_never_writes(gallery_copy, tiny_data):
    before = bytes_on_disk(gallery_copy)
    with closing(sqlite3.connect(gallery_copy.folder / "items.sqlite", isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")  # a search that wrote would wait for this
        gallery = Gallery(gallery_copy.folder)
        assert len(gallery.search(tiny_data.train[0].path).hits) == 10 and gallery.info().items == 48
    assert bytes_on_disk(gallery_copy) == before


def test_a_wait_for_another_process_is_said_and_ends_with_its_lock(gallery_copy, monkeypatch, caplog):
    monkeypatch.setattr(database, "_WARN_AFTER_SECONDS", 0)
    path = gallery_copy.folder / "items.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with monkeypatch.context() as patch, pytest.raises(OSError, match="is locked"):
            patch.setattr(database, "_MAX_WAIT_SECONDS", 0)
            len(gallery_copy)
        threading.Timer(1, holder.rollback).start()
        assert len(gallery_copy) == 48
    assert caplog.text.count("Another process has locked") == 1
