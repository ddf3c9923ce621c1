"""xDeepFM of deepctr-torch, on as many fields as the Criteo data has."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.op.peer_models.workload import Bilinear, Workload, replaced_einsums, replaced_forwards

FIELDS = 39
VALUES_PER_FIELD = 1000
EMBEDDING_SIZE = 16
BATCH = 1024

_EMBEDDING_STD = 0.3  # at the package's 1e-4 the products vanish beside their bias, and a wrong one would not show


def _import_offline() -> ModuleType:
    """Imports deepctr_torch with a stand-in for its `utils`, which would ask PyPI for a newer version."""
    utils = ModuleType("deepctr_torch.utils")
    vars(utils)["check_version"] = lambda version: None
    sys.modules.setdefault(utils.__name__, utils)
    return import_module("deepctr_torch")


@dataclass(frozen=True)
class _UnformedOuterProduct:
    """Carries the two factors, each [batch, fields, embedding], from the package's einsum to its convolution."""

    hidden: Tensor
    fields: Tensor

    def reshape(self, *sizes: int) -> Self:
        return self


def build(device: torch.device) -> Workload:
    deepctr = _import_offline()
    columns = [deepctr.inputs.SparseFeat(f"field{n}", VALUES_PER_FIELD, EMBEDDING_SIZE) for n in range(FIELDS)]
    model = deepctr.models.xDeepFM(columns, columns, init_std=_EMBEDDING_STD, device=str(device))
    for parameter in model.dnn.parameters():  # that deviation is also theirs, and would saturate the sigmoid
        nn.init.normal_(parameter, std=0.05)
    values = torch.randint(VALUES_PER_FIELD, (BATCH, FIELDS), device=device).float()
    clicks = torch.randint(2, (BATCH, 1), device=device).float()

    def forward() -> dict[str, Tensor]:
        probabilities = model(values)
        return {"probabilities": probabilities, "loss": functional.binary_cross_entropy(probabilities, clicks)}

    @contextmanager
    def using(bilinear: Bilinear) -> Iterator[None]:
        def convolve(convolution: nn.Conv1d, outer: _UnformedOuterProduct) -> Tensor:
            weight = convolution.weight.view(convolution.out_channels, -1, FIELDS)
            return bilinear(outer.hidden.mT, outer.fields.mT, weight, convolution.bias).mT

        with (
            replaced_einsums(torch, {"bhd,bmd->bhmd": _UnformedOuterProduct}),
            replaced_forwards(model.cin.conv1ds, convolve),
        ):
            yield

    return Workload(model, forward, using)
