"""The Triton launcher against a stand-in driver. The other files check its values, in Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@pytest.fixture(scope="module", params=[80, 90, 100])
def cases(request):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "benchmarks"), *sys.path])
    output = subprocess.check_output([sys.executable, HERE / "compile_triton.py", str(request.param)], env=environment)
    found = [json.loads(line) for line in output.splitlines()]
    assert len(found) == 4
    return found


def test_products_use_tensor_cores_unless_they_are_exact_and_nothing_spills(cases):
    for case in cases:
        for binary in case["binaries"]:
            multiplies = binary["name"] in ("slabs_kernel", "core_grad_kernel", "contraction_kernel")
            assert binary["tensor_cores"] == (multiplies and not case["exact"]), binary
            assert binary["spilled"] == 0, binary


def test_two_launches_and_three_and_a_plan_repeats_them(cases):
    for case in cases:
        forward, backward = case["launches"][:4], case["launches"][4:]
        assert [name for name, _, _ in forward] == ["pack_kernel", "slabs_kernel"] * 2
        assert [name for name, _, _ in backward] == ["pack_kernel", "slabs_kernel", "core_grad_kernel"] * 2
        assert forward[:2] == forward[2:]
        assert backward[:3] == backward[3:]


def test_no_other_batch_size_or_alignment_compiles_anything(cases):
    assert [case["compiled_later"] for case in cases] == [0] * 4


def test_the_main_loops_are_mostly_tensor_core_work(cases):
    (case,) = (case for case in cases if case["dtype"] == "torch.bfloat16")
    if case["architecture"] > 80:
        pytest.skip("there one instruction multiplies a whole tile")
    for binary in case["binaries"]:
        if binary["name"] in ("slabs_kernel", "core_grad_kernel"):
            main = max(binary["inner_loops"], key=lambda loop: loop["on_tensor_cores"])
            print(f"\n{binary['name']}: {main}")
            assert main["instructions"] <= 4 * main["on_tensor_cores"], binary
