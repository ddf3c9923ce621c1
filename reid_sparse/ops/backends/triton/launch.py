"""Makes the plans of the `triton` backend."""

from functools import partial

from torch import Tensor

from reid_sparse.ops.backends import matmul
from reid_sparse.ops.backends.triton.contraction import contract
from reid_sparse.ops.backends.triton.passes import Pass
from reid_sparse.ops.backends.triton.tiles import TILES, TileTable
from reid_sparse.ops.jobs import Backward, Contraction, Pairs, Plan, Tensors


class TritonLauncher:
    """`tiles` has the keys of `TILES`."""

    def __init__(self, tiles: TileTable = TILES) -> None:
        self._tiles = tiles

    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        replay = Pass(None, operands, bool(masks), self._tiles).replay()
        z_shape = len(operands[0]), operands[1].shape[1]

        def forward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            z = operands[0].new_empty(*z_shape)
            replay((*operands, z, *masks))
            return [z]

        return forward

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        replay = Pass(job, operands, bool(masks), self._tiles).replay()

        def backward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            grads = job.new_results(operands)
            replay((*operands, *grads, *masks))
            return grads

        return backward

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        return partial(contract, job)

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        return matmul.LAUNCHER.plan_pairs(job, operands, masks)


LAUNCHER = TritonLauncher()
