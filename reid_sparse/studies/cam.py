"""Figure 5: where the attribute stream looks."""

import torch
from torch import Tensor

from reid_sparse.data.images import open_image, to_model_input
from reid_sparse.model import TwoStreamModel
from reid_sparse.report.heat import overlay
from reid_sparse.report.section import Section
from reid_sparse.studies.lab import Lab

_EXAMPLES = 4


def activation_maps(model: TwoStreamModel, images: Tensor, attribute: int, values: Tensor) -> Tensor:
    """[n, height, width]: each place's part in the lead of `values` over the attribute's mean logit.

    The logits are affine in the last maps, so gradient times map is the class activation map, with stripes too.
    """
    maps = model.attribute_stream(model.common_maps(images)).detach().requires_grad_()
    g = model.attribute_neck(model.pool(maps))
    logits = (g @ model.attribute_weight.T).split(model.attribute_sizes, 1)[attribute]
    (slope,) = torch.autograd.grad((logits.gather(1, values[:, None]) - logits.mean(1, True)).sum(), maps)
    return (slope * maps.detach()).sum(1)


def study(lab: Lab) -> Section:
    model, gallery, pictures, results = lab.trial().model(), lab.scored.gallery, {}, {}
    for n, attribute in enumerate(lab.dataset.attributes):
        by_person = {
            s.identity: row for row, s in enumerate(gallery) if s.labels[n] >= (attribute.values == ("no", "yes"))
        }
        rows = (
            list(by_person.values())[n :: max(1, len(by_person) // _EXAMPLES)][:_EXAMPLES]
            or list(by_person.values())[:1]
        )
        if not rows:
            continue
        images = to_model_input(lab.test_images[[len(lab.scored.query) + row for row in rows]])
        values = torch.tensor([gallery[row].labels[n] for row in rows])
        maps = activation_maps(model, images, n, values).numpy()
        shown = list(zip((gallery[row].path for row in rows), values.tolist(), maps, strict=True))
        pictures[attribute.name] = [
            (overlay(open_image(p).resize((64, 128)), m), attribute.values[v]) for p, v, m in shown
        ]
        results[attribute.name] = [
            {"image": p.name, "value": attribute.values[v], "map": m.tolist()} for p, v, m in shown
        ]
    return Section(
        "Class activation maps (Figure 5)",
        "The attribute network attends to the regions that show each attribute.",
        "Bright places speak for the true value, which is named under each crop. The people are taken at even steps "
        "through the gallery, whatever the model says of them.",
        results,
        pictures=pictures,
    )
