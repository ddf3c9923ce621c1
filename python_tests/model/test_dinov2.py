"""Our vision transformer against timm's, with random weights: nothing here downloads."""

import copy

import onnx
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from reid_sparse.embedding.export import export_onnx
from reid_sparse.errors import InputError
from reid_sparse.model import load_model, save_model
from reid_sparse.model.backbones.transformer import Block
from reid_sparse.training import RECIPES, override
from reid_sparse.training.initialization import new_model

SMALL = {"image_size": (42, 28), "ranks": (8, 4, 4), "stripes": 2}
NAME = "vit_small_patch14_dinov2"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Fresh scales, norms and biases are all alike, so they would not show whether they were loaded."""
    torch.manual_seed(0)
    network = timm.create_model(NAME, img_size=70)
    for name, parameter in network.named_parameters():
        if parameter.dim() == 1 or name == "cls_token":
            nn.init.uniform_(parameter, -0.5, 1)
    path = tmp_path_factory.mktemp("dinov2") / "model.safetensors"
    save_file(network.state_dict(), path)
    return path


@pytest.fixture(scope="module")
def model(weights):
    recipe = override(RECIPES["cpu"], SMALL, {"weights": str(weights)})
    return new_model(recipe, 4, {"hat": ("no", "yes")}).eval()


def test_both_streams_are_timms_network_with_its_positions_resized(model, weights):
    source = {"file": str(weights)}
    theirs = timm.create_model(NAME, pretrained=True, pretrained_cfg_overlay=source, img_size=SMALL["image_size"])
    images = torch.rand(2, 3, *SMALL["image_size"])
    (expected,) = theirs.eval().forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
    for stream in model.streams:
        found = nn.Sequential(*model.stages_of(stream))(images)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_tokens_stay_in_half_precision(model):
    images = torch.rand(2, 3, *SMALL["image_size"])
    with torch.autocast("cpu", torch.bfloat16):
        found = model.pooled_streams(images)
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.float(), model.pooled_streams(images), rtol=0, atol=0.1)


def test_every_parameter_is_in_one_layer(model):
    stages = model.stages_of("identity")
    layers = model.backbone.layers(stages)
    assert len(layers) == 13
    grouped = [id(parameter) for layer in layers for parameter in layer]
    assert grouped == [id(parameter) for stage in stages for parameter in stage.parameters()]


def test_a_saved_model_gives_the_same_embeddings(model, tmp_path):
    save_model(model, tmp_path / "model")
    images = torch.rand(2, 3, *SMALL["image_size"])
    torch.testing.assert_close(load_model(tmp_path / "model").for_inference()(images).z, model(images).z)


def test_its_export_needs_nothing_that_opencv_4_lacks(model, tmp_path):
    model = copy.deepcopy(model)
    for stage in model.stages_of("identity")[1:-1]:  # their blocks are like the last stage's
        stage.blocks.clear()
    assert export_onnx(model, tmp_path / "x.onnx") < 1e-4
    operators = {node.op_type for node in onnx.load(tmp_path / "x.onnx").graph.node}
    assert not operators & {"Expand", "Where", "Shape", "Gather", "GatherND", "Einsum"}


def test_a_block_skips_its_share_of_images_and_makes_up_for_it():
    block = Block(64, skipped=0.25)
    tokens = torch.randn(8, 5, 64)
    whole_update = block.eval()(tokens) - tokens
    update = block.train()(tokens) - tokens
    is_updated = update.flatten(1).any(1)
    assert is_updated.sum() == 6
    torch.testing.assert_close(update[is_updated], whole_update[is_updated] * 8 / 6)


def test_an_image_size_that_the_patches_do_not_fill_is_refused():
    with pytest.raises(InputError, match="multiple of 14, as in 112,56; got 128,64"):
        override(RECIPES["cpu"], {"image_size": (128, 64)})


@pytest.mark.parametrize(("positions", "message"), [(1 + 12, "not for a square image"), (1 + 9, "has no cls_token")])
def test_weights_that_do_not_fit_are_refused(tmp_path, positions, message):
    save_file({"pos_embed": torch.zeros(1, positions, 384)}, tmp_path / "weights")
    with pytest.raises(InputError, match=message):
        new_model(override(RECIPES["cpu"], SMALL, {"weights": str(tmp_path / "weights")}), 4, {})
