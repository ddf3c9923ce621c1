"""Backbones, with random weights: nothing here downloads."""

import copy

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, TwoStreamModel, load_model, register_backbone, save_model
from reid_sparse.model.backbones import BACKBONES, find_backbone
from reid_sparse.processes import World
from reid_sparse.training import RECIPES, override
from reid_sparse.training.engine.memory import check_batch_fits
from reid_sparse.training.initialization import new_model

SMALL = {"image_size": (64, 32), "ranks": (8, 4, 4), "stripes": 2}
UNSHARED = override(RECIPES["default"], SMALL, {"shared_stages": 0})


def with_trained_norms(network):
    """Fresh batch norms are all alike, so they would not show whether they were loaded."""
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (norm.bias, norm.running_mean):
                nn.init.uniform_(tensor, -0.2, 0.2)
    return network.eval()


def model_from(tmp_path, network, **settings):
    save_file(network.state_dict(), tmp_path / "weights")
    recipe = override(UNSHARED, settings, {"weights": str(tmp_path / "weights")})
    return new_model(recipe, 4, {}).eval()


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_both_streams_are_torchvisions_resnet(tmp_path, name):
    theirs = with_trained_norms(getattr(torchvision.models, name)())
    model = model_from(tmp_path, theirs, backbone=name, last_stride=2, shared_stages=2)
    theirs.fc = nn.Identity()
    images = torch.rand(2, 3, 64, 32)
    for stream in model.streams:
        found = nn.Sequential(*model.stages_of(stream))(images).mean((2, 3))
        torch.testing.assert_close(found, theirs(images), rtol=1e-4, atol=1e-3)


def test_a_resnets_other_parts_are_named(tmp_path):
    save_file(torchvision.models.resnet34().state_dict(), tmp_path / "w")
    stem = find_backbone(Architecture("resnet18", last_stage=0))
    assert stem.load([stem.stages()], str(tmp_path / "w")) == ["fc", "layer1", "layer2", "layer3", "layer4"]


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ("resnet18", "resnet34", r"has no place for layer1\.2"),
        ("resnet10_narrow", "resnet18", "it has no conv1.weight of shape"),
        ("timm:resnet18", "resnet34", r"has no place for layer1\.2"),
        ("timm:resnet34", "resnet18", r"it has no layer1\.2"),
        ("timm:test_vit", "resnet18", "does not fit this backbone"),
    ],
)
def test_weights_that_do_not_fit_exactly_are_refused(tmp_path, ours, theirs, message):
    with pytest.raises(InputError, match=message):
        model_from(tmp_path, timm.create_model(theirs), backbone=ours)


def test_timms_weights_come_with_their_own_normalisation(tmp_path):
    theirs = with_trained_norms(timm.create_model("tf_mobilenetv3_small_minimal_100"))
    model = model_from(tmp_path, theirs, backbone="timm:tf_mobilenetv3_small_minimal_100.in1k")
    images = torch.rand(2, 3, 64, 32)
    maps = theirs.forward_features(2 * images - 1)
    torch.testing.assert_close(model.pooled_streams(images), model.pool(maps).repeat(1, 2))


def test_a_transformers_patches_become_a_map_and_its_positions_are_resized(tmp_path):
    theirs = timm.create_model("test_vit")
    model = model_from(tmp_path, theirs, backbone="timm:test_vit")
    network = model.identity_stream[0].network
    assert network.pos_embed.shape[1] == 1 + 4 * 2 < theirs.pos_embed.shape[1]
    assert torch.equal(network.blocks[0].attn.qkv.weight, theirs.blocks[0].attn.qkv.weight)
    images = torch.rand(2, 3, 64, 32)
    (expected,) = network.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
    torch.testing.assert_close(model.identity_stream(images), expected)


def test_pretrained_weights_are_asked_of_timm_once(monkeypatch):
    def create_model(name, pretrained, **options):
        network = create(name, **options)
        if pretrained:
            downloads.append(with_trained_norms(network))
        return network

    downloads = []
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", create_model)
    model = new_model(override(UNSHARED, {"backbone": "timm:test_efficientnet"}), 4, {})
    (download,) = downloads
    for stream in (model.identity_stream, model.attribute_stream):
        torch.testing.assert_close(stream[0].network.state_dict(), download.state_dict())


@pytest.mark.parametrize("name", ["test_efficientnet", "test_byobnet", "resnetv2_18", "swin_tiny_patch4_window7_224"])
def test_the_inference_copy_and_the_loaded_model_give_the_same_outputs(name, tmp_path):
    """The first three hold an activation in their norms, or have them first. Swin has buffers that are not saved."""
    model = with_trained_norms(TwoStreamModel(Architecture(f"timm:{name}", shared_stages=1, **SMALL), 4, {}))
    images = torch.rand(2, 3, 64, 32)
    save_model(model, tmp_path / "model")
    state = torch.random.get_rng_state()
    for twin in (model.for_inference(), load_model(tmp_path / "model")):
        torch.testing.assert_close(twin(images).z, model(images).z, rtol=1e-3, atol=1e-3)
    assert torch.equal(torch.random.get_rng_state(), state)


def test_frozen_stages_are_fifths_of_a_whole_network():
    model = TwoStreamModel(Architecture("timm:test_resnet", **SMALL), 4, {})
    before = copy.deepcopy(model.state_dict())
    model.freeze(stages=2)
    model.train()(torch.rand(4, 3, 64, 32)).z.sum().backward()
    network = model.identity_stream[0].network
    trained = [name for name, child in network.named_children() if any(p.grad is not None for p in child.parameters())]
    assert trained == ["layer2", "layer3", "layer4"]
    moved = [name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])]
    assert {name.split(".")[3] for name in moved if name.startswith("identity_stream")} == set(trained)


def test_a_network_that_keeps_tensors_in_eval_mode_can_be_frozen_and_copied():
    recipe = override(RECIPES["small"], SMALL, {"backbone": "timm:levit_128s", "weights": "none"})
    model = new_model(recipe, 4, {})
    model.freeze(recipe.frozen_stages)
    check_batch_fits(model, recipe, World())
    images = torch.rand(2, 3, 64, 32)
    torch.testing.assert_close(model.for_inference()(images).z, model.eval()(images).z)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "vgg"}, "backbone must be one of .*timm:NAME"),
        ({"backbone": "timm:resnet_18"}, "no network 'resnet_18'; did you mean timm:resnet18"),
        ({"backbone": "timm:resnet18.nothing"}, "no weights 'resnet18.nothing'; it has resnet18.a1_in1k"),
        ({"backbone": "timm:hf-hub:timm/resnet18.a1_in1k"}, "timm has no network"),
        ({"backbone": "timm:densenet121", "image_size": (8, 8)}, "cannot take images of 8 x 8"),
        ({"backbone": "timm:vgg11", "drop_path": 0.1}, "cannot build vgg11"),
        ({"image_size": (64, 16), "last_stride": 2}, "image_size must be from 32"),
    ],
)
def test_a_backbone_that_cannot_be_built(settings, message):
    with pytest.raises(InputError, match=message):
        TwoStreamModel(Architecture(**SMALL | settings), 4, {})


def test_a_module_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "mine", None)  # so that it goes again
    register_backbone("mine", mean=(0, 0, 0), std=(2, 2, 2))(lambda: nn.Conv2d(3, 6, 8, stride=8))
    theirs = nn.Conv2d(3, 6, 8, stride=8)
    model = model_from(tmp_path, theirs, backbone="mine")
    images = torch.rand(2, 3, 64, 32)
    torch.testing.assert_close(model(images).pooled, model.pool(theirs(images / 2)))
    save_model(model, tmp_path / "model")
    torch.testing.assert_close(load_model(tmp_path / "model")(images), model(images))

    register_backbone("mine")(nn.Flatten)
    with pytest.raises(InputError, match=r"must give maps \[n, channels, h, w\], but gives \[2, 6144\]"):
        load_model(tmp_path / "model")
    del BACKBONES["mine"]
    with pytest.raises(InputError, match=r"got 'mine'.*register_backbone"):
        load_model(tmp_path / "model")
    with pytest.raises(InputError, match="is taken"):
        register_backbone("resnet18")


@pytest.mark.parametrize("size", [(8, 6), (7, 6), (2, 2)])
def test_the_stem_pools_bfloat16_as_torch_does(size):
    pool = BACKBONES["resnet18"](Architecture("resnet18")).stages()[0].maxpool
    maps = torch.randn(3, 5, *size).bfloat16()
    assert torch.equal(pool(maps), torch.max_pool2d(maps, kernel_size=3, stride=2, padding=1))


def test_the_frozen_front_stands_in_for_the_frozen_stages():
    model = TwoStreamModel(Architecture("resnet10_narrow", (32, 16), 2, shared_stages=2, ranks=(8, 4, 4)), 4, {})
    images = torch.rand(4, 3, 32, 16)
    model(images)  # the batch norms' statistics leave their start
    model.freeze(1)
    front = model.frozen_trunk()
    assert len(front) == 1
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in front[0].modules())
    torch.testing.assert_close(model.pooled_streams(images, front), model.pooled_streams(images), rtol=0, atol=1e-4)
