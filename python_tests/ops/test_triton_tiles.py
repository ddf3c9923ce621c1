"""The values of the Triton kernels under other tiles and with operands in place, and the sweep that chooses tiles."""

import json
import sys
from dataclasses import replace
from functools import partial
from itertools import permutations

import pytest
import torch

pytest.importorskip("triton")

from benchmarks.op import tiles
from reid_sparse import core_product
from reid_sparse.ops.backends.triton import launch, replay
from reid_sparse.ops.backends.triton.tiles import TILES, CoreGradTile, SlabTile
from reid_sparse.ops.jobs import Backward

from .helpers import TRITON, check_product, operands, random_live

((_, DEVICE),) = TRITON


def check(tensors, live=None):
    check_product(partial(core_product, live=live, backend="triton"), tensors, live)


@pytest.mark.parametrize(("dtype", "dead"), [(torch.float16, 0), (torch.float16, 0.3), (torch.float32, 0)])
@pytest.mark.parametrize(
    ("slab_tile", "core_grad_tile", "batch", "ranks"),
    [
        (SlabTile(128, 8, 32, 32, 8, 2), CoreGradTile(256, 2, 64, 32, 8, 3), 130, (16, 16, 48)),
        (SlabTile(16, 32, 2, 64, 4, 2), CoreGradTile(16, 16, 16, 128, 4, 2), 17, (112, 48, 16)),
        (SlabTile(32, 4, 64, 16, 4, 3), CoreGradTile(32, 4, 32, 16, 4, 3), 33, (16, 16, 80)),
    ],
)
def test_other_tiles(monkeypatch, slab_tile, core_grad_tile, batch, ranks, dtype, dead):
    table = {key: core_grad_tile if key[0] == "core grad" else slab_tile for key in TILES}
    monkeypatch.setattr(launch, "LAUNCHER", launch.TritonLauncher(table))
    blocks = set()
    start = replay.Replay.__init__

    def record(self, launches, *others):
        sizes = [kernel_launch.numbers for kernel_launch in launches]
        blocks.update((numbers["BLOCK_B"], numbers["BLOCK_J"]) for numbers in sizes if "BLOCK_D" in numbers)
        start(self, launches, *others)

    monkeypatch.setattr(replay.Replay, "__init__", record)
    check(operands(batch, ranks, DEVICE, dtype), random_live(ranks, DEVICE, dead) if dead else None)
    assert blocks == {(slab_tile.samples, slab_tile.j)}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_core_with_permuted_modes_in_place(order):
    u, core, v, dz = operands(5, (16, 16, 16), DEVICE)
    check((u, core.permute(order), v, dz))


def test_any_strides_in_place_and_nothing_beside_the_operands_is_used():
    u, core, v, dz = operands(7, (5, 9, 6), DEVICE)

    def among_nan(tensor):
        memory = tensor.new_full([2 * size + 1 for size in reversed(tensor.shape)], torch.nan)
        return memory[(slice(1, None, 2),) * tensor.dim()].permute(*reversed(range(tensor.dim()))).copy_(tensor)

    check([among_nan(tensor) for tensor in (u, core, v, dz)])
    check((u[:1].expand_as(u), core[:, :1].expand_as(core), v[:, :1].expand_as(v), dz[:1, :1].expand_as(dz)))


def test_with_no_masks_the_only_workspace_is_the_parts_of_dv(monkeypatch):
    parts = []
    monkeypatch.setattr(replay.Replay, "__call__", lambda self, _: parts.append(list(self._workspace.offsets)))
    u, core, v, dz = operands(3, (4, 5, 6), DEVICE)
    launch.LAUNCHER.plan_forward((u, core, v), ())((u, core, v), ())
    launch.LAUNCHER.plan_backward(Backward(True, True), (u, core, v, dz), ())((u, core, v, dz), ())
    assert parts == [[], ["dv_parts"]]


@pytest.fixture
def sweep(monkeypatch, tmp_path):
    """Runs the sweep on the forward pass in place, with these candidates. Gives its exit message and its figures."""
    key = "forward", 32, "in place"

    def run(others, *flags):
        monkeypatch.setattr(tiles, "round_robin", lambda: [(key, tile) for tile in (TILES[key], *others)])
        flags = "--device", DEVICE, "--small", "--seconds", "0", "--json", str(tmp_path / "x.json"), *flags
        monkeypatch.setattr(sys, "argv", ["tiles.py", *flags])
        message = None
        try:
            tiles.main()
        except SystemExit as stop:
            message = str(stop)
        return message, json.loads((tmp_path / "x.json").read_text())

    return run


GOOD = SlabTile(samples=16, slabs=16, j=16, depth=16, warps=4, stages=2)


def test_the_sweep_skips_a_tile_that_fails_and_prints_the_fastest_as_source(sweep):
    message, found = sweep([replace(GOOD, slabs=3), GOOD])
    present, broken, good = found["rows"]
    assert message is None
    assert broken["milliseconds"] is None and "Error" in broken["skipped"]
    fastest = min(present, good, key=lambda row: row["milliseconds"])
    assert eval("{" + "".join(found["lines"]) + "}") == {tuple(fastest["key"]): SlabTile(**fastest["tile"])}


def test_the_sweep_does_not_time_a_wrong_result(sweep, monkeypatch):
    monkeypatch.setattr("reid_sparse.ops.backends.triton.passes.precision", lambda *_: "tf32")
    message, found = sweep([GOOD])
    assert "wrong results" in message
    assert [row["skipped"] for row in found["rows"]] == ["wrong"] * 2
    assert found["lines"] == []


def test_the_sweep_keeps_to_its_budget(sweep):
    message, found = sweep([GOOD], "--budget", "0")
    assert message is None
    assert [row["skipped"] for row in found["rows"]] == ["no time left"] * 2


def test_the_sweep_tries_every_tile_in_use_before_any_other():
    assert dict(list(tiles.round_robin())[: len(TILES)]) == TILES
