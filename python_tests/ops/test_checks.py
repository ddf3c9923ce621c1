import numpy as np
import pytest
import torch

from reid_sparse import LiveSlices, core_product, mode_product
from reid_sparse.ops import describe_choice
from reid_sparse.ops.dispatch.library import backward_op, forward_op

from .helpers import operands, random_live

U, CORE, V, DZ = operands(2, (3, 4, 5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"u": U[0, 0]}, "^u must have 1 dim"),
        ({"u": U[:, :2]}, "^u has 2 columns"),
        ({"u": U.numpy()}, "^u must be a tensor"),
        ({"u": U.long()}, "^u has dtype torch.int64"),
        ({"u": U.half(), "v": V.half()}, "^u has dtype torch.float16, but core"),
        ({"u": U.to_sparse()}, "^u must be an ordinary dense"),
        ({"core": CORE[0]}, "^core must have 3 dim"),
        ({"core": CORE.cfloat()}, "^core has dtype"),
        ({"v": V.repeat(2, 1)}, r"^u of shape \[2, 3\] and v of shape \[4, 5\] do not broadcast"),
        ({"v": V.double()}, "^v has dtype torch.float64"),
        ({"v": V.to("meta")}, "^v is on meta"),
        ({"live": random_live((3, 4, 6))}, r"^live has masks of sizes \[3, 4, 6\]"),
        ({"live": random_live((3, 4, 5), "meta")}, "^live is on meta"),
        ({"live": random_live((3, 4, 5)).masks}, "^live must be a LiveSlices"),
        ({"backend": "fast"}, "^backend must be"),
    ],
)
def test_the_error_names_the_argument(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        core_product(**{"u": U, "core": CORE, "v": V} | change)


def test_the_registered_operators_check_too():
    with pytest.raises(ValueError, match="u has 2 columns"):
        forward_op(U[:, :2], CORE, V, [], "cpu")
    with pytest.raises(ValueError, match="dz has 3 columns"):
        backward_op(DZ[:, :3], U, CORE, V, [], "cpu", True, True)
    with pytest.raises(ValueError, match="three masks"):
        forward_op(U, CORE, V, [torch.ones(3, dtype=torch.bool)], "cpu")


@pytest.mark.parametrize("mode", [-1, 3, 1.0, True])
def test_a_wrong_mode(mode):
    with pytest.raises(ValueError, match="mode must be 0, 1 or 2"):
        mode_product(CORE, DZ, mode)


def test_a_mode_may_be_numpys():
    assert torch.equal(mode_product(CORE, DZ, np.int64(1)), mode_product(CORE, DZ, 1))


def test_a_wrong_factor():
    with pytest.raises(ValueError, match="factor has 4 columns, but mode 2"):
        mode_product(CORE, DZ, 2)


def test_backend_choice():
    assert describe_choice("auto", torch.device("cpu"), torch.float32) == "cpu"
    assert describe_choice("auto", torch.device("meta"), torch.float32) == "matmul"
    with pytest.raises(ValueError, match="'cpu' cannot run: it needs tensors on the CPU"):
        describe_choice("cpu", torch.device("meta"), torch.float32)
    for backend, dtype in (("triton", torch.float64), ("triton", torch.bfloat16), ("cuda", torch.float32)):
        with pytest.raises(ValueError, match=f"'{backend}' cannot run"):
            describe_choice(backend, torch.device("cpu"), dtype)


def test_live_slices_of_a_core():
    core = CORE.clone()
    core[1], core[:, 0], core[:, :, 3:] = 0, 0, 0
    core[0, 1, 0] = 0
    live = LiveSlices.of(core)
    assert [mask.int().tolist() for mask in live.masks] == [[1, 0, 1], [0, 1, 1, 1], [1, 1, 1, 0, 0]]
    assert live.counts == (2, 3, 3)
    assert live.sparsity == (1 / 3, 1 / 4, 2 / 5)
    assert LiveSlices.of(torch.full((1, 1, 1), 1e-40)).counts == (1, 1, 1)
    core[2, 2, 2] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        LiveSlices.of(core)


def test_masks_must_be_bool():
    with pytest.raises(TypeError, match="mask of mode 1 has dtype"):
        LiveSlices.from_masks(torch.ones(2).bool(), torch.ones(2), torch.ones(2).bool())
