"""The model of a user who has trained none: ImageNet's weights, which have never been taught to tell people apart."""

import torch

from reid_sparse.embedding.models import Model
from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, TwoStreamModel

ROUGHNESS = (
    "This uses ImageNet's weights, which were never taught to tell people apart. They go by colour and background, and "
    "miss most people on another camera. Give --model, or let `reid-sparse adapt` learn from an index of your footage."
)

_ARCHITECTURE = Architecture("resnet18", image_size=(128, 64), last_stage=3, stripes=4, fusion="identity")


def imagenet_model() -> TwoStreamModel:
    """Returns the same model at every call. Its weights come from the Hugging Face hub, or from its local cache."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # for the classifier, which is not used but is part of a model's hash
        model = TwoStreamModel(_ARCHITECTURE, classes=1, attributes={})
    try:
        model.backbone.load([model.stages_of(stream) for stream in model.streams], "imagenet")
    except InputError as error:
        raise InputError("no --model is given, and ImageNet's weights cannot be fetched from the hub") from error
    return model.eval()


def is_untrained(model: Model) -> bool:
    """Returns whether this is the model that `imagenet_model` gives."""
    if not isinstance(model, TwoStreamModel):
        return False
    return model.architecture == _ARCHITECTURE and model.classes == 1 and not len(model.provenance.pictures)
