"""Figure 5: where the attribute stream looks."""

from collections import defaultdict

import torch
from torch import Tensor

from reid_sparse.data.dataset import Attribute, Split
from reid_sparse.data.images import THUMBNAIL_SIZE, open_image, to_model_input
from reid_sparse.model import TwoStreamModel
from reid_sparse.report import Section, overlay
from reid_sparse.studies.lab import Lab

_EXAMPLES = 4


def activation_maps(model: TwoStreamModel, images: Tensor, attribute: int, values: Tensor) -> Tensor:
    """Returns [n, height, width]: each place's part in the lead of `values` over the attribute's mean logit.

    The logits are affine in the last maps, so gradient times map is the class activation map, with stripes too.
    """
    maps = model.attribute_stream(model.shared_maps(images)).detach().requires_grad_()
    g = model.attribute_neck(model.pool(maps))
    logits = model.attribute_logits(g)[attribute]
    leads = logits.gather(1, values[:, None]) - logits.mean(1, keepdim=True)
    (slope,) = torch.autograd.grad(leads.sum(), maps)
    return (slope * maps.detach()).sum(1)


def _example_rows(gallery: Split, column: int, attribute: Attribute) -> list[int]:
    """Returns images of a few people who have the attribute, at even steps through the gallery."""
    least_label = 1 if attribute.values == ("no", "yes") else 0
    by_person = {sample.identity: row for row, sample in enumerate(gallery) if sample.labels[column] >= least_label}
    rows = list(by_person.values())
    step = max(1, len(rows) // _EXAMPLES)
    return rows[column::step][:_EXAMPLES] or rows[:1]  # each attribute starts at another person


def study(lab: Lab) -> Section:
    model = lab.trial().model()
    gallery = lab.scored.gallery
    pictures = defaultdict(list)
    results = defaultdict(list)
    for column, attribute in enumerate(lab.dataset.attributes):
        rows = _example_rows(gallery, column, attribute)
        if not rows:
            continue
        images = to_model_input(lab.test_images[[len(lab.scored.query) + row for row in rows]])
        labels = torch.tensor([gallery[row].labels[column] for row in rows])
        for row, activation in zip(rows, activation_maps(model, images, column, labels).numpy(), strict=True):
            path = gallery[row].path
            value = attribute.values[gallery[row].labels[column]]
            pictures[attribute.name].append((overlay(open_image(path).resize(THUMBNAIL_SIZE), activation), value))
            results[attribute.name].append({"image": path.name, "value": value, "map": activation.tolist()})
    return Section(
        "Class activation maps (Figure 5)",
        "The attribute network attends to the regions that show each attribute.",
        "Bright places speak for the true value, which is named under each crop. The people are taken at even steps "
        "through the gallery, whatever the model says of them.",
        results,
        pictures=pictures,
    )
