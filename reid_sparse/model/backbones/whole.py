"""A backbone that cannot be cut into stages."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from reid_sparse.errors import InputError
from reid_sparse.model.backbones.base import MAX_STAGES, Backbone, Stages


class WholeNetwork(Backbone):
    """The network is one stage, so the streams share all of it or none. `frozen_stages` counts fifths of its layers."""

    stage_count = 1

    @abstractmethod
    def make_network(self) -> nn.Module:
        """Makes a module from images to maps."""

    def stages(self, first: int = 0) -> list[nn.Module]:
        if first >= self.stage_count:
            return []
        with torch.device("cpu"):  # never on the meta device: it may compute tensors that no file holds
            return [self.make_network()]

    @torch.no_grad()
    def channels(self, stages: Stages) -> int:
        """Runs the network once, and so refuses an image size that it cannot take."""
        (network,) = stages
        name = self.architecture.backbone
        height, width = self.architecture.image_size
        network.eval()
        try:
            with torch.device("cpu"):
                maps = network(torch.zeros(2, 3, height, width))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(f"the backbone {name} cannot take images of {height} x {width}: {error}") from error
        network.train()
        if not isinstance(maps, Tensor) or maps.dim() != 4:
            found = list(maps.shape) if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
            raise InputError(f"the backbone {name} must give maps [n, channels, h, w], but gives {found}")
        return maps.shape[1]

    def frozen_parameters(self, stages: Stages, frozen_stages: int) -> list[nn.Parameter]:
        layers = self.layers(stages)
        count = len(layers) * frozen_stages // MAX_STAGES
        return [parameter for layer in layers[:count] for parameter in layer]

    def whole_frozen_stages(self, frozen_stages: int) -> int:
        return frozen_stages // MAX_STAGES
