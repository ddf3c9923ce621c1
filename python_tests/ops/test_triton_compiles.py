import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SMALLEST_SHARED_MEMORY = 99 * 1024  # a block's limit on sm_86 and sm_89


def test_kernels_compile_for_sm80_and_sm90_on_tensor_cores_without_spills():
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    output = subprocess.check_output([sys.executable, Path(__file__).with_name("compile_triton.py")], env=environment)
    reports = [json.loads(line) for line in output.splitlines()]
    assert len(reports) == 2 * (4 * 4 + 5)
    for report in reports:
        exact_float32 = (report["dtype"], report["precision"]) == ("fp32", "ieee")
        assert report["tensor_cores"] == (report["precision"] is not None and not exact_float32), report
        assert report["spilled"] == 0, report
        assert report["shared"] <= SMALLEST_SHARED_MEMORY, report
