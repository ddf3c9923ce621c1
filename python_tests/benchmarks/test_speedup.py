import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import speedup
from benchmarks.harness.timing import extra_bytes

QUICK = "--batch", 8, "--seconds", 0, "--no-compile", "--fresh-memory", "--precision", "float32", "--device", "cpu"


def run(monkeypatch, tmp_path, *flags):
    flags = *QUICK, "--json", tmp_path / "x.json", *flags
    monkeypatch.setattr(sys, "argv", ["speedup.py", *map(str, flags)])
    speedup.main()
    return json.loads((tmp_path / "x.json").read_text())["rows"]


def test_the_table_the_json_and_the_plot(monkeypatch, tmp_path, capsys):
    rows = run(monkeypatch, tmp_path, "--ranks", 31, 20, 9, "--plot", tmp_path / "x.png")
    assert [row["paper_speedup"] for row in rows] == [3.4, 4.2, 3.9] * 2
    assert rows[-1]["sparsity"] == [7 / 31, 5 / 20, 2 / 9]
    assert f"{rows[-1]['speedup']['stock pruned']:.2f}x" in capsys.readouterr().out
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


def test_a_models_own_masks(monkeypatch, tmp_path, tiny_run):
    rows = run(monkeypatch, tmp_path, "--model", tiny_run[1] / "model.safetensors")
    assert [(row["ranks"], row["sparsity"]) for row in rows] == [([16, 12, 8], [0.25, 0.5, 0.25])] * 2


def test_a_wrong_kernel_is_not_timed(monkeypatch, tmp_path):
    monkeypatch.setattr("reid_sparse.ops.backends.native.mask_addresses", lambda masks: [0, 0, 0])
    with pytest.raises(SystemExit, match="backend auto computes a wrong z"):
        run(monkeypatch, tmp_path, "--ranks", 10, 10, 10)


def test_memory_counts_temporaries_but_not_results():
    assert extra_bytes(lambda: torch.ones(1000, 10)[:, 0].clone(), torch.device("cpu")) == 40_000


COUNT_PAGE_FAULTS = """
import resource
from reid_sparse import allocator

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(b"x") * (200 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

faults()
fresh = faults()
allocator.keep_freed_memory()
faults()
print(fresh, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_stock_gets_its_freed_memory_back_without_page_faults():
    output = subprocess.check_output([sys.executable, "-c", COUNT_PAGE_FAULTS], cwd=Path(speedup.__file__).parents[1])
    fresh, reused = map(int, output.split())
    if fresh == 0:
        pytest.skip("this system counts no page faults")
    assert reused < fresh / 10
