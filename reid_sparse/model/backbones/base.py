"""What a model asks of its backbone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor, nn

from reid_sparse.errors import InputError
from reid_sparse.hub import download
from reid_sparse.model.architecture import Architecture

RGB = tuple[float, float, float]
Stages = Sequence[nn.Module]  # of one stream, from the images on

MAX_STAGES = 5  # a stem and four more, as a ResNet has


class Backbone(ABC):
    """Builds a stream as a list of stages, and knows their weights. It holds no tensors itself."""

    mean: RGB = (0.485, 0.456, 0.406)  # of the pixels that its pretrained weights expect; these are ImageNet's
    std: RGB = (0.229, 0.224, 0.225)
    stage_count: int
    has_drop_path = False

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    @abstractmethod
    def stages(self, first: int = 0) -> list[nn.Module]:
        """Makes new stages, from number `first` on. The last gives maps [n, channels, h, w]."""

    @abstractmethod
    def channels(self, stages: Stages) -> int:
        """Returns how many channels the last stage gives."""

    @abstractmethod
    def load(self, streams: Sequence[Stages], weights: str) -> list[str]:
        """Fills each stream from `weights`: "imagenet" or a file. Returns the file's parts that no stage has."""

    def layers(self, stages: Stages) -> list[list[nn.Parameter]]:
        """Returns the parameters in groups, from the images on. `layer_decay` slows each against the next."""
        return [list(stage.parameters()) for stage in stages]

    def frozen_parameters(self, stages: Stages, frozen_stages: int) -> list[nn.Parameter]:
        """Returns the parameters that the setting `frozen_stages` holds still."""
        return [parameter for stage in stages[:frozen_stages] for parameter in stage.parameters()]

    def whole_frozen_stages(self, frozen_stages: int) -> int:
        """Returns how many stages that setting holds still as a whole."""
        return frozen_stages

    def licence_notice(self) -> str:
        """Returns what a user must know of its pretrained weights' licence. Empty if that allows any use."""
        return ""

    def speed_up(self, stage: nn.Module) -> None:  # noqa: B027
        """May change a stage in eval mode to a faster one with the same outputs."""


def download_weights(repository: str) -> Path:
    """Returns a repository's model.safetensors, from the Hugging Face hub or its local cache."""
    try:
        return download(repository, "model.safetensors")
    except Exception as error:  # the hub's errors have no common base
        raise InputError(
            f"cannot download model.safetensors from huggingface.co/{repository} ({type(error).__name__}); "
            "fetch it elsewhere and pass --weights FILE"
        ) from error


def fill_exactly(module: nn.Module, weights: Mapping[str, Tensor], source: str) -> set[str]:
    """Copies every tensor of the module from `weights`, or refuses. Returns the names that it has."""
    state: dict[str, Tensor] = module.state_dict()
    for name, tensor in state.items():
        if name.endswith("num_batches_tracked"):
            continue
        if name not in weights or weights[name].shape != tensor.shape:
            raise InputError(f"{source} does not fit this backbone: it has no {name} of shape {list(tensor.shape)}")
        tensor.copy_(weights[name])
    return set(state)


def fill_streams(streams: Sequence[Stages], weights: Mapping[str, Tensor], source: str) -> set[str]:
    """Fills every stage as `fill_exactly` does. Returns the names that the stages have."""
    return set().union(*(fill_exactly(stage, weights, source) for stages in streams for stage in stages))


def refuse_extra(names: Sequence[str], source: str) -> None:
    """Refuses weights that have tensors with no place in the backbone."""
    if names:
        raise InputError(f"{source} does not fit this backbone, which has no place for {min(names)}")
