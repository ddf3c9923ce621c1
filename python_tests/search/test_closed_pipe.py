"""A command whose reader has gone, as in `reid-sparse search query ... | head -1`, ends quietly."""

import os
from contextlib import contextmanager, redirect_stdout

import pytest

from reid_sparse.cli.main import main
from reid_sparse.inference import Gallery


@contextmanager
def closed_pipe(buffering=-1):
    """Makes stdout a pipe that nobody reads. Closing it flushes it, as Python does at exit."""
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w", buffering) as pipe, redirect_stdout(pipe):
        yield


@pytest.mark.parametrize(("buffering", "status"), [(1, 141), (1 << 16, 0)], ids=["while it prints", "at its end"])
def test_a_query_ends_quietly_and_writes_its_page(buffering, status, shared_gallery, tmp_path, capsys):
    words = shared_gallery.folder, "--attributes", "hat=no", "--html", tmp_path / "a.html"
    with closed_pipe(buffering):
        assert main(["search", "query", *map(str, words)]) == status
    assert capsys.readouterr().err == ""
    assert (tmp_path / "a.html").exists()


def test_help_ends_quietly(capsys):
    with closed_pipe(), pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert capsys.readouterr().err == ""


def test_an_error_is_still_reported(tmp_path, capsys):
    with closed_pipe():
        assert main(["search", "info", str(tmp_path)]) == 1
    assert "is not an index" in capsys.readouterr().err


def test_another_broken_pipe_is_an_error(shared_gallery, monkeypatch, capfd):
    def write_to_a_dead_worker(gallery):
        raise BrokenPipeError("Broken pipe")

    monkeypatch.setattr(Gallery, "info", write_to_a_dead_worker)
    assert main(["search", "info", str(shared_gallery.folder)]) == 1
    assert capfd.readouterr().err == "error: Broken pipe\n"
