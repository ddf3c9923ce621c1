"""ResNet streams as lists of stages: 0 is the stem, and 1 to 4 are torchvision's layer1 to layer4."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models.resnet import BasicBlock, Bottleneck

from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors

# Block, blocks in each stage, and width of the stem.
BACKBONES = {
    "resnet10_narrow": (BasicBlock, (1, 1, 1, 1), 32),
    "resnet18": (BasicBlock, (2, 2, 2, 2), 64),
    "resnet34": (BasicBlock, (3, 4, 6, 3), 64),
    "resnet50": (Bottleneck, (3, 4, 6, 3), 64),
}
_ON_HUB = ("resnet18", "resnet34", "resnet50")


def stage_channels(backbone: str, stage: int) -> int:
    block, _, width = BACKBONES[backbone]
    return width if stage == 0 else width * 2 ** (stage - 1) * block.expansion


def build_stage(backbone: str, stage: int, stride: int) -> nn.Sequential:
    """One stage, under torchvision's parameter names."""
    block, depths, width = BACKBONES[backbone]
    if stage == 0:
        conv, pool = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.MaxPool2d(3, 2, 1)
        # Pooling before the ReLU gives the same values for a quarter of its work.
        layers = OrderedDict(conv1=conv, bn1=nn.BatchNorm2d(width), maxpool=pool, relu=nn.ReLU(inplace=True))
    else:
        before, after = stage_channels(backbone, stage - 1), stage_channels(backbone, stage)
        planes, shortcut = after // block.expansion, None
        if before != after:
            shortcut = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))
        blocks = [block(before, planes, stride, shortcut), *(block(after, planes) for _ in range(1, depths[stage - 1]))]
        layers = OrderedDict({f"layer{stage}": nn.Sequential(*blocks)})
    module = nn.Sequential(layers)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return module


def imagenet_file(backbone: str) -> Path:
    """torchvision's first ImageNet weights, from the Hugging Face hub or its local cache."""
    from huggingface_hub import hf_hub_download

    if backbone not in _ON_HUB:
        raise InputError(f"{backbone} has no ImageNet weights; use --weights none, or name a file")
    repository = f"timm/{backbone}.tv_in1k"
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's errors have no common base
        raise InputError(
            f"cannot download model.safetensors from huggingface.co/{repository} ({type(error).__name__}); "
            "fetch it elsewhere and pass --weights FILE"
        ) from error


def _part_of(name: str) -> str:
    return name.partition(".")[0]


def load_stage_weights(stages: Sequence[nn.Module], path: Path) -> list[str]:
    """Fills every stage from a safetensors file with torchvision's names. Returns the file's other parts, such as fc.

    A stage whose tensors are not exactly the file's is an error.
    """
    weights, _ = read_tensors(path)
    placed: set[str] = set()
    for stage in stages:
        state: dict[str, Tensor] = stage.state_dict()
        placed.update(state)
        for name, tensor in state.items():
            if name.endswith("num_batches_tracked"):
                continue
            if name not in weights or weights[name].shape != tensor.shape:
                raise InputError(f"{path} does not fit this backbone: it has no {name} of shape {list(tensor.shape)}")
            tensor.copy_(weights[name])
    parts = set(map(_part_of, placed))
    if extra := sorted(name for name in weights.keys() - placed if _part_of(name) in parts):
        raise InputError(f"{path} does not fit this backbone, which has no place for {extra[0]}")
    return sorted(set(map(_part_of, weights)) - parts)


def fold_batch_norms(module: nn.Module) -> None:
    """Merges each batch norm into the convolution before it, in place. `module` must be in eval mode."""
    for parent in list(module.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
