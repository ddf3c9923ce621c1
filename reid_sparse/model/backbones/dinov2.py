"""DINOv2's small vision transformer (Oquab et al. 2023), cut into stages: 0 makes the tokens, and 1 to 4 are blocks."""

import math
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones.base import Backbone, Stages, download_weights, fill_streams, refuse_extra
from reid_sparse.model.backbones.transformer import Block, Blocks, LastBlocks, Patches

_REPOSITORY = "timm/vit_small_patch14_dinov2.lvd142m"
_WIDTH = 384
_PATCH_SIZE = 14
_DEPTH = 12
# The blocks of stages 1 to 4. The last is short, so that two streams can part there at little cost.
_BLOCKS = (range(3), range(3, 7), range(7, 11), range(11, _DEPTH))


class Dinov2(Backbone):
    """Its parameters have timm's names."""

    stage_count = 1 + len(_BLOCKS)
    has_drop_path = True

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        height, width = architecture.image_size
        if height % _PATCH_SIZE or width % _PATCH_SIZE:
            raise InputError(
                f"with the backbone {architecture.backbone}, each side of image_size must be a multiple of "
                f"{_PATCH_SIZE}, as in 112,56; got {height},{width}"
            )
        self._grid = (height // _PATCH_SIZE, width // _PATCH_SIZE)

    def stages(self, first: int = 0) -> list[nn.Module]:
        return [self._stage(number) for number in range(first, self.stage_count)]

    def channels(self, stages: Stages) -> int:
        return _WIDTH

    def load(self, streams: Sequence[Stages], weights: str) -> list[str]:
        path = download_weights(_REPOSITORY) if weights == "imagenet" else Path(weights)
        tensors, _ = read_tensors(path)
        if "pos_embed" in tensors:
            tensors["pos_embed"] = self._resized_positions(tensors["pos_embed"], path)
        placed = fill_streams(streams, tensors, str(path))
        refuse_extra(list(tensors.keys() - placed), str(path))
        return []

    def layers(self, stages: Stages) -> list[list[nn.Parameter]]:
        """What makes the tokens, and each block. The last norm goes with the last block."""
        blocks = [module for stage in stages for module in stage.modules() if isinstance(module, Block)]
        layers = [list(module.parameters()) for module in (stages[0], *blocks)]
        layers[-1] += stages[-1].get_submodule("norm").parameters()
        return layers

    def _stage(self, number: int) -> nn.Module:
        if number == 0:
            return Patches(_WIDTH, _PATCH_SIZE, self._grid)
        skipped_per_block = self.architecture.drop_path / (_DEPTH - 1)
        blocks = {place: Block(_WIDTH, skipped_per_block * place) for place in _BLOCKS[number - 1]}
        return LastBlocks(blocks, _WIDTH, self._grid) if number == len(_BLOCKS) else Blocks(blocks)

    def _resized_positions(self, positions: Tensor, path: Path) -> Tensor:
        """Takes position embeddings for the class token and a square grid of patches."""
        from timm.layers import resample_abs_pos_embed

        side = math.isqrt(max(0, positions.numel() // _WIDTH - 1))
        if not side or positions.shape != (1, 1 + side * side, _WIDTH):
            raise InputError(f"{path} does not fit this backbone: its pos_embed is not for a square image")
        return resample_abs_pos_embed(positions, list(self._grid))
