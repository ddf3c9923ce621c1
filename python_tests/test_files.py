import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

from reid_sparse.errors import InputError
from reid_sparse.files import Format, check_output, read_tensors, write_atomically


def test_writers_of_one_file_never_mix_their_content(tmp_path):
    def write_and_read(number):
        write_atomically(tmp_path / "file", bytes([number]) * 200_000, durable=False)
        content = (tmp_path / "file").read_bytes()
        return len(content), len(set(content))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(100))) == {(200_000, 1)}
    assert os.listdir(tmp_path) == ["file"]  # noqa: PTH208


def test_a_file_that_came_during_the_work_is_kept_and_so_is_the_result(tmp_path):
    check_output(tmp_path / "scores.json", overwrite=False)
    (tmp_path / "scores.json").write_text("theirs")
    with pytest.raises(InputError, match="this result is in"):
        write_atomically(tmp_path / "scores.json", "ours", overwrite=False)
    assert sorted(path.read_text() for path in tmp_path.glob("scores*.json")) == ["ours", "theirs"]


def test_an_input_is_never_the_output(tmp_path):
    (tmp_path / "model").touch()
    (tmp_path / "link").symlink_to("model")
    with pytest.raises(InputError, match="is an input of this command"):
        check_output(tmp_path / "model", overwrite=True, inputs=[None, tmp_path / "link"])


def test_tensors_do_not_change_with_their_file(tmp_path):
    save_file({"x": torch.ones(100_000)}, tmp_path / "file")
    tensors, _ = read_tensors(tmp_path / "file")
    (tmp_path / "file").write_bytes(b"cut")
    assert tensors["x"].sum() == 100_000


def test_tied_weights_are_written_under_each_name(tmp_path):
    weight = torch.arange(4.0)
    Format("toy").write(tmp_path / "file", {"first": weight, "second": weight}, {})
    torch.testing.assert_close(Format("toy").read(tmp_path / "file")[0], {"first": weight, "second": weight})
