"""Any network of the timm library as a backbone: "timm:NAME"."""

import difflib
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors
from reid_sparse.hub import download
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones.base import Stages, fill_exactly, refuse_extra
from reid_sparse.model.backbones.whole import WholeNetwork

_OPEN_CLIP_FILE = "open_clip_model.safetensors"
_PERMISSIVE_LICENCES = ("apache-2.0", "mit", "bsd-3-clause")


class _Maps(nn.Module):
    """Gives a timm network's features as [n, channels, h, w], whichever way the network lays them out."""

    def __init__(self, network: nn.Module, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.network: Any = network
        self._aspect = image_size[0] / image_size[1]

    def forward(self, images: Tensor) -> Tensor:
        features = self.network.forward_features(images)
        if not isinstance(features, Tensor):
            raise ValueError("its features are not one tensor")
        if features.dim() == 3:
            return self._from_tokens(features)
        return features.permute(0, 3, 1, 2) if self._has_channels_last(features) else features

    def _has_channels_last(self, features: Tensor) -> bool:
        channels = self.network.num_features
        return getattr(self.network, "output_fmt", "") == "NHWC" or features.shape[1] != channels == features.shape[3]

    def _from_tokens(self, tokens: Tensor) -> Tensor:
        patches = tokens[:, getattr(self.network, "num_prefix_tokens", 0) :]
        count = patches.shape[1]
        rows = round(math.sqrt(count * self._aspect))
        stated_grid = getattr(getattr(self.network, "patch_embed", None), "grid_size", None)
        for grid in (stated_grid, (rows, count // rows)):  # some networks pool their tokens after they state it
            if grid and math.prod(grid) == count:
                return patches.mT.unflatten(2, tuple(grid))
        raise ValueError(f"its {count} tokens do not form a grid")


def _pretrained_config(name: str) -> Any:
    """Returns what timm knows of a network's weights. Only names in its own table count, so nothing is downloaded."""
    import timm

    if not timm.is_model(name):
        near = difflib.get_close_matches(name.partition(".")[0], timm.list_models(), n=1)
        raise InputError(f"timm has no network {name!r}" + (f"; did you mean timm:{near[0]}?" if near else ""))
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:  # the tag after the dot is unknown
        known = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise InputError(f"timm has no weights {name!r}; it has {', '.join(known) or 'none'}") from error


class TimmBackbone(WholeNetwork):
    has_drop_path = True

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._name = architecture.backbone.partition(":")[2]
        self._config = _pretrained_config(self._name)
        self.mean = tuple(self._config.mean)
        self.std = tuple(self._config.std)

    def _create(self, pretrained: bool) -> nn.Module:
        import timm

        options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
        if self._config.fixed_input_size:
            options["img_size"] = self.architecture.image_size
        if self.architecture.drop_path:
            options["drop_path_rate"] = self.architecture.drop_path
        return timm.create_model(self._name, **options)

    def make_network(self) -> nn.Module:
        try:
            return _Maps(self._create(pretrained=False), self.architecture.image_size)
        except (AssertionError, TypeError, ValueError) as error:
            raise InputError(f"timm cannot build {self._name} with this image_size and drop_path: {error}") from error

    def load(self, streams: Sequence[Stages], weights: str) -> list[str]:
        networks = [maps.get_submodule("network") for (maps,) in streams]
        tensors = self._download(networks[0]) if weights == "imagenet" else self._read(Path(weights), networks[0])
        classifiers = self._config.classifier or ()
        classifiers = (classifiers,) if isinstance(classifiers, str) else classifiers
        dropped = {name: name.rpartition(".")[0] for name in tensors if name.rpartition(".")[0] in classifiers}
        for network in networks:
            placed = fill_exactly(network, tensors, weights)
            refuse_extra(list(tensors.keys() - placed - dropped.keys()), weights)
        return sorted(set(dropped.values()))

    def _download(self, network: nn.Module) -> dict[str, Tensor]:
        if not self._config.has_weights:
            raise InputError(f"timm has no pretrained weights for {self._name}; use --weights none, or name a file")
        try:
            if self._name.startswith("vit_") and self._config.tag == "openai":  # timm would look for a pickle
                return self._read(download(self._config.hf_hub_id, _OPEN_CLIP_FILE), network)
            with torch.random.fork_rng(devices=[]):
                return self._create(pretrained=True).state_dict()
        except Exception as error:  # the hub's errors have no common base
            raise InputError(
                f"cannot download the weights of {self._name} from huggingface.co/{self._config.hf_hub_id} "
                f"({type(error).__name__}); fetch them elsewhere and pass --weights FILE"
            ) from error

    @staticmethod
    def _read(path: Path, network: nn.Module) -> dict[str, Tensor]:
        """As with its own downloads, timm renames the tensors, and resizes position embeddings to the image's size."""
        tensors, _ = read_tensors(path)
        convert = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
        try:
            return convert(tensors, network) if convert else tensors
        except (AssertionError, AttributeError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(f"{path} does not fit this backbone: {error}") from error

    def licence_notice(self) -> str:
        licence = self._config.license or "unknown"
        if licence in _PERMISSIVE_LICENCES or not self._config.has_weights:
            return ""
        is_non_commercial = "-nc-" in licence or "noncommercial" in licence
        limit = "It forbids commercial use." if is_non_commercial else "Check that it allows your use."
        return (
            f"The licence of timm's pretrained weights for {self._name} is {licence}. {limit} "
            "A model that is trained from them may be bound by it too."
        )

    def layers(self, stages: Stages) -> list[list[nn.Parameter]]:
        """The stem, each block, and what follows them, as timm groups them for its own layer-wise rates."""
        from timm.models import group_parameters

        network: Any = stages[0].get_submodule("network")
        if not hasattr(network, "group_matcher"):
            return [list(network.parameters())]
        return list(group_parameters(network, network.group_matcher(coarse=False), return_values=True).values())
