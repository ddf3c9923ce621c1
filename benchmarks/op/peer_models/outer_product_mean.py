"""AlphaFold's outer product mean, in plain PyTorch. It sums over sequences before its weight, which is cheaper."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from benchmarks.op.peer_models.workload import Bilinear, Workload, replaced_forwards

SEQUENCES = 128
RESIDUES = 64

_ALIGNMENT_CHANNELS = 256
_HIDDEN_CHANNELS = 32
_PAIR_CHANNELS = 128


class _OuterProductMean(nn.Module):
    """Maps an alignment [sequences, residues, channels] to a vector for each pair of residues."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_ALIGNMENT_CHANNELS)
        self.left = nn.Linear(_ALIGNMENT_CHANNELS, _HIDDEN_CHANNELS)
        self.right = nn.Linear(_ALIGNMENT_CHANNELS, _HIDDEN_CHANNELS)
        self.output = nn.Linear(_HIDDEN_CHANNELS**2, _PAIR_CHANNELS)

    def project(self, alignment: Tensor) -> tuple[Tensor, Tensor]:
        normalized = self.norm(alignment)
        return self.left(normalized), self.right(normalized)

    def forward(self, alignment: Tensor) -> Tensor:
        left, right = self.project(alignment)
        mean = torch.einsum("spi,sqj->pqij", left, right) / len(alignment)
        return self.output(mean.flatten(2))


def build(device: torch.device) -> Workload:
    model = _OuterProductMean().to(device)
    alignment = torch.randn(SEQUENCES, RESIDUES, _ALIGNMENT_CHANNELS, device=device)

    def forward() -> dict[str, Tensor]:
        pairs = model(alignment)
        return {"pairs": pairs, "loss": pairs.square().mean()}

    @contextmanager
    def using(bilinear: Bilinear) -> Iterator[None]:
        def product_then_mean(module: _OuterProductMean, alignment: Tensor) -> Tensor:
            left, right = module.project(alignment)
            weight = module.output.weight.view(_PAIR_CHANNELS, _HIDDEN_CHANNELS, _HIDDEN_CHANNELS)
            return bilinear(left[:, :, None], right[:, None], weight, None).mean(0) + module.output.bias

        with replaced_forwards([model], product_then_mean):
            yield

    return Workload(model, forward, using)
