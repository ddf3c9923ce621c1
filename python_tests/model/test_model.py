from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from reid_sparse import LiveSlices
from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors
from reid_sparse.model import Architecture, Objective, TwoStreamModel, load_model, loss_terms, losses
from reid_sparse.model.heads.side_by_side import side_by_side
from reid_sparse.retrieval import TwoPart, similarity
from reid_sparse.training import RECIPES

SMALL = {"backbone": "resnet10_narrow", "image_size": (32, 16), "last_stage": 2, "ranks": (8, 4, 4)}
PEOPLE = torch.tensor([0, 0, 1, 1])


def test_the_same_input_twice_gives_the_same_output_and_is_unchanged(tiny_run):
    model, images = tiny_run[0].model, torch.rand(3, 3, 32, 16)
    before = images.clone()
    assert torch.equal(model(images).z, model(images).z)
    assert torch.equal(images, before)


def test_the_inference_copy_holds_live_channels_and_ranks_alike(tiny_run):
    model, images = tiny_run[0].model, torch.rand(5, 3, 32, 16)
    full, small = model(images), model.for_inference()(images)
    assert (small.u.shape[1], small.z.shape[1], small.v.shape[1]) == (12, 6, 6)
    for pick in (lambda out: TwoPart(out.u, out.v), lambda out: out.z):
        torch.testing.assert_close(similarity(pick(small), pick(small)), similarity(pick(full), pick(full)))


def test_the_papers_terms_train_what_the_paper_says():
    paper = RECIPES["paper"]
    model = TwoStreamModel(replace(paper.architecture, **SMALL), 4, {"hat": ("no", "yes")})
    torch.nn.init.normal_(model.attribute_weight)
    terms = loss_terms(paper.objective, model, model(torch.rand(4, 3, 32, 16)), PEOPLE, PEOPLE[:, None])
    reached = {}
    for name, term in terms.items():
        model.zero_grad()
        term.backward(retain_graph=True)
        names = [name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()]
        reached[name] = {name.removeprefix("fusion.").split(".")[0] for name in names}
    assert reached == {
        "classification": {"identity_stream", "factor_u", "factor_v", "factor_out", "core"},
        "contrastive": {"factor_u", "factor_v"},
        "ssl": {"core"},
        "attributes": {"attribute_stream", "attribute_weight", "attribute_bias"},
    }


@pytest.mark.parametrize("rescale", [True, False])
def test_dead_slices_do_not_soften_the_classifier(rescale):
    """Every slice adds the same to a logit, and then half of them die."""
    model = TwoStreamModel(Architecture(**SMALL | {"ranks": (4, 4, 2)}), 4, {})
    fusion, objective = model.fusion, Objective(rescale_logits=rescale)
    with torch.no_grad():
        fusion.core.fill_(0.1)
        fusion.factor_out.copy_(torch.arange(4.0)[:, None])
    out, found = model(torch.rand(4, 3, 32, 16)), []
    for half in (torch.ones(4, dtype=torch.bool), torch.arange(4) < 2):
        fusion.prune(LiveSlices.from_masks(half, half, fusion.live.masks[2]))
        z = fusion.fuse(torch.ones(4, 4), torch.ones(4, 2))
        found.append(loss_terms(objective, model, out._replace(z=z), PEOPLE, None)["classification"])
    assert torch.isclose(*found) == rescale


def test_pair_losses_on_worked_examples():
    places = torch.tensor([0, 0.4, 0.5, 2])
    distances = losses.euclidean_distances(places[:, None])
    assert float(losses.triplet_loss(distances, PEOPLE)) == pytest.approx((0.2 + 0.6 + 1.7 + 0.2) / 4, abs=1e-5)
    expected = ((0.4**2 + 1.5**2) / 2 + (0.5**2 + 0.9**2) / 4) / 2
    assert float(losses.contrastive_loss(distances, PEOPLE)) == pytest.approx(expected, abs=1e-5)
    cosines = (PEOPLE[:, None] == PEOPLE).float()
    expected = torch.nn.functional.cross_entropy(torch.tensor([2.0, 0, 0]), torch.tensor(0))
    torch.testing.assert_close(losses.softmax_pair_loss(cosines, PEOPLE, 0.5), expected)


def test_duplicates_zeros_and_large_halves_give_finite_gradients():
    features = torch.full((4, 2048), 6.0, dtype=torch.float16)
    features[3] = 0
    cosines = losses.batch_cosines(features.requires_grad_(), features)
    total = losses.contrastive_loss(losses.unit_distances(cosines), PEOPLE)
    total += losses.triplet_loss(losses.euclidean_distances(features), PEOPLE)
    total += losses.softmax_pair_loss(cosines, PEOPLE, 0.1)
    assert total.isfinite() and torch.autograd.grad(total, features)[0].isfinite().all()


def test_unknown_labels_are_masked():
    logits = torch.randn(3, 4)
    expected = torch.nn.functional.cross_entropy(logits[1], torch.tensor(2))
    torch.testing.assert_close(losses.attribute_loss([logits], torch.tensor([[-1], [2], [-1]])), expected)
    assert losses.attribute_loss([logits], torch.full((3, 1), -1)) == 0


def test_a_renamed_file_loads_the_same_model(tiny_run, tmp_path):
    run, out = tiny_run
    (tmp_path / "resnet50.pth").write_bytes((out / "model.safetensors").read_bytes())
    model, images = load_model(tmp_path / "resnet50.pth"), torch.rand(2, 3, 32, 16)
    assert (model.architecture, model.attributes) == (run.model.architecture, run.model.attributes)
    torch.testing.assert_close(model(images), run.model(images))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors, metadata: tensors.pop("fusion.live_1"), "lacks the tensor fusion.live_1"),
        (lambda tensors, metadata: tensors.pop("record/pictures"), "record/pictures"),
        (lambda tensors, metadata: tensors.update(extra=torch.ones(1)), "no place for: extra"),
        (lambda tensors, metadata: tensors.update(mean=torch.ones(3)), "the tensor mean is"),
        (lambda tensors, metadata: metadata.update(version="99"), "format version 99"),
        (lambda tensors, metadata: metadata.update(header="{}"), "does not describe a model"),
        (lambda tensors, metadata: metadata.pop("format"), "not a reid_sparse model"),
    ],
)
def test_loading_is_strict(tiny_run, tmp_path, damage, message):
    tensors, metadata = read_tensors(tiny_run[1] / "model.safetensors")
    damage(tensors, metadata)
    save_file(tensors, tmp_path / "model", metadata)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model")


def test_a_pickle_or_a_wrong_path_is_refused(tmp_path):
    torch.save({}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not a safetensors file"):
        load_model(tmp_path / "model.pt")
    with pytest.raises(InputError, match="is not a file"):
        load_model(tmp_path / "typo")


def test_side_by_side_on_a_worked_example():
    found = side_by_side(torch.tensor([[3.0, 4]]), torch.tensor([[0, -10.0]]), weight=0.5)
    torch.testing.assert_close(found, torch.tensor([[0.6, 0.8, 0, -0.5]]))


def test_a_stream_that_is_left_out_gives_none():
    images = torch.rand(2, 3, 32, 16)
    identity = TwoStreamModel(Architecture(**SMALL, fusion="identity"), 4, {"hat": ("no", "yes")})(images)
    attributes = TwoStreamModel(Architecture(**SMALL, fusion="attributes"), 4, {"hat": ("no", "yes")})(images)
    assert (identity.g, identity.attribute_logits, attributes.f, attributes.pooled) == (None, (), None, None)
    torch.testing.assert_close(attributes.z, torch.nn.functional.normalize(attributes.g))
