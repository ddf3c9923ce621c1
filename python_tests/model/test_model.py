from dataclasses import replace

import pytest
import torch
import torchvision
from safetensors.torch import save_file

from reid_sparse import LiveSlices
from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors
from reid_sparse.model import Architecture, TwoStreamModel, load_model, losses
from reid_sparse.model.streams import build_stage, load_stage_weights
from reid_sparse.retrieval import TwoPart, similarity
from reid_sparse.training import RECIPES

SMALL = {"backbone": "resnet10_narrow", "image_size": (32, 16), "last_stage": 2, "ranks": (8, 4, 4)}
PEOPLE = torch.tensor([0, 0, 1, 1])


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50"])
def test_streams_are_torchvisions_resnets(tmp_path, backbone):
    theirs = getattr(torchvision.models, backbone)().eval()
    theirs.fc = torch.nn.Identity()
    save_file(theirs.state_dict(), tmp_path / "w")
    stages = [build_stage(backbone, n, stride) for n, stride in enumerate((2, 1, 2, 2, 2))]
    load_stage_weights(stages, tmp_path / "w")
    images = torch.rand(2, 3, 64, 32)
    torch.testing.assert_close(torch.nn.Sequential(*stages).eval()(images).mean((2, 3)), theirs(images))
    with pytest.raises(InputError, match="does not fit this backbone"):
        load_stage_weights([build_stage("resnet10_narrow", 0, 2)], tmp_path / "w")


def test_weights_with_more_blocks_are_refused_and_other_parts_are_named(tmp_path):
    save_file(torchvision.models.resnet34().state_dict(), tmp_path / "w")
    assert load_stage_weights([build_stage("resnet18", 0, 2)], tmp_path / "w") == ["fc", *(f"layer{n}" for n in "1234")]
    with pytest.raises(InputError, match=r"has no place for layer1\.2"):
        load_stage_weights([build_stage("resnet18", 1, 1)], tmp_path / "w")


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
    terms = paper.objective.terms(model, model(torch.rand(4, 3, 32, 16)), PEOPLE, PEOPLE[:, None])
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
    fusion, objective = model.fusion, losses.Objective(rescale_logits=rescale)
    with torch.no_grad():
        fusion.core.fill_(0.1)
        fusion.factor_out.copy_(torch.arange(4.0)[:, None])
    out, found = model(torch.rand(4, 3, 32, 16)), []
    for half in (torch.ones(4, dtype=torch.bool), torch.arange(4) < 2):
        fusion.prune(LiveSlices.from_masks(half, half, fusion.live_2))
        z = fusion.fuse(torch.ones(4, 4), torch.ones(4, 2))
        found.append(objective.terms(model, out._replace(z=z), PEOPLE, torch.empty(4, 0))["classification"])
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
    cosines = losses.pair_cosines(features.requires_grad_(), features)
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
        (lambda tensors, metadata: metadata.update(version="3"), "format version 3"),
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


def test_a_wrong_architecture():
    with pytest.raises(InputError, match="backbone must be one of"):
        Architecture(backbone="vgg")
    with pytest.raises(InputError, match="image_size must be from 32"):
        Architecture(image_size=(64, 16), last_stride=2)
