"""DimeNet of torch-geometric at its paper's size, trained on the energies and forces of ethanol, as on MD17."""

import itertools
from contextlib import AbstractContextManager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn.models import dimenet

from benchmarks.op.peer_models.workload import Bilinear, Workload, replaced_einsums

MOLECULES = 32

_ETHANOL = [  # the atomic number, and the position in angstroms
    (6, (1.17, -0.40, 0.00)),
    (6, (0.00, 0.56, 0.00)),
    (8, (-1.19, -0.23, 0.00)),
    (1, (-1.95, 0.38, 0.00)),
    (1, (2.12, 0.14, 0.00)),
    (1, (1.13, -1.04, 0.89)),
    (1, (1.13, -1.04, -0.89)),
    (1, (0.04, 1.21, 0.89)),
    (1, (0.04, 1.21, -0.89)),
]
_VIBRATION_ANGSTROMS = 0.05
_FORCE_WEIGHT = 100
_BILINEAR_SCALE = 0.1  # at 1, messages grow about fourfold in each block, and rounding spoils the gradients


def _graph(device: torch.device) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Returns what the package's `radius_graph` and `triplets` would, both of which need compiled extensions.

    All atoms of one molecule are within the cutoff of each other.
    """
    size = len(_ETHANOL)
    molecules = [range(first, first + size) for first in range(0, MOLECULES * size, size)]
    edges = [(j, i) for atoms in molecules for i, j in itertools.permutations(atoms, 2)]
    edge_numbers = {edge: number for number, edge in enumerate(edges)}
    paths = [path for atoms in molecules for path in itertools.permutations(atoms, 3)]
    triplets = [(i, j, k, edge_numbers[k, j], edge_numbers[j, i]) for i, j, k in paths]
    edge_index = torch.tensor(edges, device=device).T.contiguous()
    sources, targets = edge_index
    return edge_index, (targets, sources, *torch.tensor(triplets, device=device).T.contiguous())


def build(device: torch.device) -> Workload:
    model = dimenet.DimeNet(
        hidden_channels=128,
        out_channels=1,
        num_blocks=6,
        num_bilinear=8,
        num_spherical=7,
        num_radial=6,
        output_initializer="glorot_orthogonal",  # with the default zeros, no gradient would reach the products
    ).to(device)
    for block in model.interaction_blocks:
        block.W.data *= _BILINEAR_SCALE
    atomic_numbers = torch.tensor([number for number, _ in _ETHANOL] * MOLECULES, device=device)
    at_rest = torch.tensor([position for _, position in _ETHANOL] * MOLECULES, device=device)
    positions = (at_rest + _VIBRATION_ANGSTROMS * torch.randn_like(at_rest)).requires_grad_()
    molecule_of_atom = torch.arange(MOLECULES, device=device).repeat_interleave(len(_ETHANOL))
    true_energies = torch.randn(MOLECULES, 1, device=device)
    true_forces = torch.randn_like(at_rest)
    edge_index, triplets = _graph(device)

    def forward() -> dict[str, Tensor]:
        with (
            patch.object(dimenet, "radius_graph", lambda *args, **kwargs: edge_index),
            patch.object(dimenet, "triplets", lambda *args, **kwargs: triplets),
        ):
            energies = model(atomic_numbers, positions, molecule_of_atom)
        (slopes,) = torch.autograd.grad(energies.sum(), positions, create_graph=True)
        forces = -slopes
        loss = functional.mse_loss(energies, true_energies) + _FORCE_WEIGHT * functional.mse_loss(forces, true_forces)
        return {"energies": energies, "forces": forces, "loss": loss}

    def using(bilinear: Bilinear) -> AbstractContextManager:
        def interact(basis: Tensor, messages: Tensor, weight: Tensor) -> Tensor:
            return bilinear(basis, messages, weight, None)

        return replaced_einsums(torch, {"wj,wl,ijl->wi": interact})

    return Workload(model, forward, using, second_derivatives=True)
