"""The layers of a vision transformer, with timm's names. They are arranged for speed on a CPU and for plain ONNX.

A token is one vector for a square patch of the image. The class token comes first, and stands for the whole image.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_HEAD_WIDTH = 64
_HIDDEN_FACTOR = 4
_NORM_EPS = 1e-6


class TokenLinear(nn.Linear):
    """On a CPU in float32, torch gives convolutions to oneDNN and matrix products to MKL, which is slow on AMD's."""

    def forward(self, input: Tensor) -> Tensor:
        is_plain_float = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (input.is_cpu and is_plain_float) or torch.compiler.is_exporting():
            return super().forward(input)
        maps = input[:, None].permute(0, 3, 1, 2)
        # There is one row, so its stride changes nothing. Without one, a single thread gives under 16 images to MKL.
        row_stride = 1 if torch.is_grad_enabled() else 2
        maps = functional.conv2d(maps, self.weight[:, :, None, None], self.bias, stride=(row_stride, 1))
        return maps.permute(0, 2, 3, 1)[:, 0]


class Patches(nn.Module):
    """Turns images into tokens [n, 1 + rows * columns, width]."""

    def __init__(self, width: int, patch_size: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, patch_size, stride=patch_size)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + math.prod(grid), width))

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embed["proj"](images).flatten(2).transpose(1, 2)
        offsets = torch.cat([self.pos_embed[:, :1] + self.cls_token, self.pos_embed[:, 1:]], dim=1)
        return functional.pad(patches, (0, 0, 1, 0)) + offsets.to(patches.dtype)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = TokenLinear(width, 3 * width)
        self.proj = TokenLinear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        _, count, width = tokens.shape
        heads = width // _HEAD_WIDTH
        by_head = self.qkv(tokens).reshape(-1, count, 3 * heads, _HEAD_WIDTH).transpose(1, 2)
        query, key, value = by_head.split(heads, dim=1)
        if tokens.is_cpu:  # with a few dozen tokens, torch's fused attention is several times slower there
            scores = query @ key.transpose(2, 3) / math.sqrt(_HEAD_WIDTH)
            mixed = scores.softmax(3) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value)
        return self.proj(mixed.transpose(1, 2).reshape(-1, count, width))


def _gelu(values: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # OpenCV 4 crashes on the order of factors that torch's exporter writes
        return values * (torch.erf(values / math.sqrt(2)) + 1) * 0.5
    return functional.gelu(values)


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = TokenLinear(width, _HIDDEN_FACTOR * width)
        self.fc2 = TokenLinear(_HIDDEN_FACTOR * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(_gelu(self.fc1(tokens)))


class ScaledSum(nn.Module):
    """Adds an update to the tokens, with a learned scale for each channel. Half precision stays half."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor, update: Tensor) -> Tensor:
        return torch.addcmul(tokens, update, self.gamma.to(tokens.dtype))


class Block(nn.Module):
    """In training, a random share `skipped` of the images goes round it, which also saves their work."""

    def __init__(self, width: int, skipped: float) -> None:
        super().__init__()
        self._skipped = skipped
        self.norm1 = nn.LayerNorm(width, _NORM_EPS)
        self.attn = Attention(width)
        self.ls1 = ScaledSum(width)
        self.norm2 = nn.LayerNorm(width, _NORM_EPS)
        self.mlp = Mlp(width)
        self.ls2 = ScaledSum(width)

    def forward(self, tokens: Tensor) -> Tensor:
        if not (self.training and self._skipped):
            return self._updated(tokens)
        count = math.ceil(len(tokens) * (1 - self._skipped))
        rows = torch.rand(len(tokens), device=tokens.device).argsort()[:count]
        chosen = tokens.index_select(0, rows)
        return tokens.index_add(0, rows, self._updated(chosen) - chosen, alpha=len(tokens) / count)

    def _updated(self, tokens: Tensor) -> Tensor:
        tokens = self.ls1(tokens, self.attn(self.norm1(tokens)))
        return self.ls2(tokens, self.mlp(self.norm2(tokens)))


class Blocks(nn.Module):
    """Some blocks in a row, by their numbers in the whole network."""

    def __init__(self, blocks: dict[int, Block]) -> None:
        super().__init__()
        self.blocks = nn.ModuleDict({str(number): block for number, block in blocks.items()})

    def forward(self, tokens: Tensor) -> Tensor:
        for block in self.blocks.values():
            tokens = block(tokens)
        return tokens


class LastBlocks(Blocks):
    """They end with a norm, and lay the patches' tokens out as maps [n, width, rows, columns]."""

    def __init__(self, blocks: dict[int, Block], width: int, grid: tuple[int, int]) -> None:
        super().__init__(blocks)
        self.norm = nn.LayerNorm(width, _NORM_EPS)
        self._shape = (width, *grid)

    def forward(self, tokens: Tensor) -> Tensor:
        patches = self.norm(super().forward(tokens))[:, 1:]
        return patches.transpose(1, 2).reshape(-1, *self._shape)
