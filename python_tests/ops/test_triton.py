"""The Triton launcher against a stand-in driver. The other files check its values, in Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from . import machine_code

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@pytest.fixture(scope="module")
def compiled():
    """What compile_triton.py prints."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
    return json.loads(subprocess.check_output([sys.executable, HERE / "compile_triton.py"], env=environment))


@pytest.fixture(params=["80", "90", "100"])
def cases(request, compiled):
    cases = compiled["cases"][request.param]
    assert len(cases) == 6
    return cases


def test_all_products_use_tensor_cores_and_nothing_spills(cases):
    for case in cases:
        for binary in case["binaries"]:
            multiplies = binary["name"] in ("slabs_kernel", "core_grad_kernel", "contraction_kernel")
            assert binary["tensor_cores"] == multiplies, binary
            assert binary["spilled"] == 0, binary


def test_no_register_is_written_while_its_wgmma_is_in_flight(cases):
    assert not [binary for case in cases for binary in case["binaries"] if binary["hazards"]]


@pytest.mark.parametrize(
    ("write", "in_flight", "is_hazard"),
    [
        ("FMUL R5, R0, R1 ;", 1, True),
        ("FMUL R5, R0, R1 ;", 0, False),
        ("@P1 LDS.128 R52, [R2] ;", 1, True),
        ("LDSM.16.M88.4 R4, [R2] ;", 1, True),
        ("LDS.128 R0, [R4] ;", 1, False),
        ("STS [R2], R5 ;", 1, False),
    ],
)
def test_the_search_for_such_registers_follows_a_loop(write, in_flight, is_hazard):
    lines = [
        ".L_x_0",
        write,
        "HGMMA.64x64x8.F32.TF32 R24, R4, gdesc[UR4], R24, gsb0 ;",
        f"WARPGROUP.DEPBAR.LE gsb0, {in_flight:#x} ;",
        "@P0 BRA `(.L_x_0) ;",
        "EXIT ;",
    ]
    assert machine_code.wgmma_hazards(lines) == ([write] if is_hazard else [])


def test_the_sweeps_candidates_compile_for_sm90_with_no_such_register(compiled):
    binaries = compiled["candidates"]
    assert len(binaries) >= 14
    assert not [binary for binary in binaries if binary["hazards"] or not binary["tensor_cores"]]
    assert all(binary["hazards_without_waits"] for binary in binaries)  # so the search does understand this code


def test_only_masks_bring_a_launch_that_packs_and_a_plan_repeats_its_launches(cases):
    for case in cases:
        packing = ["pack_kernel"] if case["has_masks"] else []
        forward = [*packing, "slabs_kernel"]
        backward = [*packing, "slabs_kernel", "core_grad_kernel"]
        launches = case["launches"]
        assert [name for name, _, _ in launches] == forward * 2 + backward * 2
        assert launches[: len(forward)] == launches[len(forward) : 2 * len(forward)]
        assert launches[-len(backward) :] == launches[-2 * len(backward) : -len(backward)]


def test_no_other_batch_size_compiles_anything_nor_the_alignment_of_packed_inputs(cases):
    assert [case["compiled_later"] for case in cases] == [0] * len(cases)


def test_a_plan_does_not_replay_an_aligned_kernel_on_a_shifted_core(compiled):
    assert compiled["alignment"] == [0, 1, 0, 1]


def test_the_main_loops_are_mostly_tensor_core_work(cases):
    (case,) = (case for case in cases if case["dtype"] == "torch.bfloat16" and case["has_masks"])
    if case["architecture"] > 80:
        pytest.skip("there one instruction multiplies a whole tile")
    for binary in case["binaries"]:
        if binary["name"] in ("slabs_kernel", "core_grad_kernel"):
            main = max(binary["inner_loops"], key=lambda loop: loop["on_tensor_cores"])
            print(f"\n{binary['name']}: {main}")
            assert main["instructions"] <= 4 * main["on_tensor_cores"], binary
