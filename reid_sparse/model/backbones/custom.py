"""A module of the user's own as a backbone."""

from collections.abc import Callable, Sequence
from pathlib import Path

from torch import nn

from reid_sparse.files import read_tensors
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones.base import RGB, Stages, fill_exactly, refuse_extra
from reid_sparse.model.backbones.whole import WholeNetwork


class CustomBackbone(WholeNetwork):
    """It starts with the weights that `make_network` gives it, unless a file is named."""

    def __init__(self, architecture: Architecture, make_network: Callable[[], nn.Module], mean: RGB, std: RGB):
        super().__init__(architecture)
        self._make_network = make_network
        self.mean = mean
        self.std = std

    def make_network(self) -> nn.Module:
        return self._make_network()

    def load(self, streams: Sequence[Stages], weights: str) -> list[str]:
        if weights != "imagenet":
            tensors, _ = read_tensors(Path(weights))
            for (network,) in streams:
                refuse_extra(list(tensors.keys() - fill_exactly(network, tensors, weights)), weights)
        return []

    def layers(self, stages: Stages) -> list[list[nn.Parameter]]:
        """The network's own parameters, and then those of each child."""
        (network,) = stages
        groups = [network.parameters(recurse=False), *(child.parameters() for child in network.children())]
        return [layer for layer in map(list, groups) if layer]
