"""What is particular to the `matmul` backend. The tests of every backend run on it too."""

from functools import partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from reid_sparse import LiveSlices, core_product
from reid_sparse.ops.backends import matmul, tables
from reid_sparse.ops.jobs import Backward, Forward

from .helpers import check_mode_product, check_product, entries, mode_operands, operands, random_live, with_gradients

RANKS = (32, 48, 16)


def product(live):
    return partial(core_product, live=live, backend="matmul")


def flops(launcher, masks):
    tensors = operands(10, RANKS)
    with FlopCounterMode(display=False) as counter:
        for job, given in ((Forward(), tensors[:3]), (Backward(for_inputs=True, for_core=True), tensors)):
            job.plan(launcher, given, masks)(given, masks)
    return counter.get_total_flops()


def test_dead_slices_are_not_multiplied():
    assert flops(matmul.LAUNCHER, []) / flops(matmul.LAUNCHER, random_live(RANKS, dead=0.5).masks) > 7


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_form_for_graphs_keeps_the_contract(monkeypatch, dtype):
    monkeypatch.setattr(matmul, "LAUNCHER", matmul.MASKING_LAUNCHER)
    live = random_live(RANKS)
    clean = operands(7, RANKS, dtype=dtype)
    expected = check_product(product(live), clean, live)
    masks = live.masks[0], entries(live), live.masks[2], live.masks[1]
    dirty = [tensor.where(mask, torch.nan) for tensor, mask in zip(clean, masks, strict=True)]
    assert all(map(torch.equal, with_gradients(product(live), *dirty), expected))
    assert all(tensor.isnan().any() for tensor in dirty)
    for mode in range(3):
        check_mode_product(mode_operands(5, RANKS, mode, dtype=dtype), mode, live, "matmul")


def test_it_runs_on_a_device_that_the_host_cannot_read():
    tensors = operands(7, RANKS, "meta")
    masks = random_live(RANKS, "meta").masks
    job = Backward(for_inputs=True, for_core=True)
    grads = job.plan(matmul.LAUNCHER, tensors, masks)(tensors, masks)
    assert [grad.shape for grad in grads] == [(7, 32), (7, 16), RANKS]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_long_batch_is_taken_in_pieces(monkeypatch, dtype):
    monkeypatch.setattr(matmul, "_MOST_ENTRIES", 3000)
    live = random_live(RANKS)
    check_product(product(live), operands(100, RANKS, dtype=dtype), live)


def test_backward_under_autocast_keeps_the_precision_of_forward():
    u, core, v, dz = operands(7, RANKS)
    expected = with_gradients(product(None), u, core, v, dz)[2]
    z = core_product(u, core.requires_grad_(), v, backend="matmul")
    with torch.autocast("cpu", torch.bfloat16):
        z.backward(dz)
    assert torch.equal(core.grad, expected)


class SlowCopy:
    """Stands in for the event that follows a copy to the host."""

    has_arrived = False

    def record(self):
        SlowCopy.has_arrived = False

    def query(self):
        return SlowCopy.has_arrived


@pytest.fixture
def slow_copies(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Event", SlowCopy)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)


def live_counts(live):
    found = tables.downloaded_tables(live.masks)
    return found and tuple(table.live for table in found)


@pytest.mark.usefixtures("slow_copies")
@pytest.mark.parametrize("alias", [lambda mask: mask, lambda mask: mask.data, lambda mask: mask.numpy()])
def test_downloaded_tables_are_never_stale_and_never_waited_for(alias):
    live = LiveSlices.from_masks(*(torch.ones(rank, dtype=torch.bool) for rank in RANKS))
    for expected in ((32, 48, 16), (32, 45, 16)):
        assert [live_counts(live), live_counts(live)] == [None, None]
        SlowCopy.has_arrived = True
        assert [live_counts(live), live_counts(live)] == [expected, expected]
        alias(live.masks[1])[:3] = False


@pytest.mark.usefixtures("slow_copies")
def test_a_write_that_the_host_cannot_see_is_an_error():
    live = random_live(RANKS, dead=0)
    earlier_address = live.masks[0].numpy()  # as a CUDA graph holds one
    live_counts(live)
    SlowCopy.has_arrived = True
    earlier_address[0] = False
    with pytest.raises(RuntimeError, match="a CUDA graph wrote to the masks"):
        live_counts(live)
