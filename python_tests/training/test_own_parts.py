"""A run with another backbone, a head or a loss of one's own, and the settings that transformers want."""

import json
import signal
from dataclasses import replace
from functools import partial

import pytest
import timm
import torch
from torch import nn

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.embedding.export import export_onnx
from reid_sparse.errors import InputError, Stopped
from reid_sparse.inference import Gallery
from reid_sparse.model import load_model
from reid_sparse.model.backbones.timm import TimmBackbone
from reid_sparse.model.heads import HEADS, Head
from reid_sparse.precision import MixedPrecision
from reid_sparse.training import override, train
from reid_sparse.training.engine.optimizers import make_optimizers
from reid_sparse.training.initialization import new_model

from .test_run import assert_same_weights, signal_after

FAMILIES = {
    "with an activation in its norms": {"backbone": "timm:test_efficientnet"},
    "a transformer with drop-path": {"backbone": "timm:test_vit", "drop_path": 0.3, "optimizer": "adamw"},
    "with unsaved buffers": {"backbone": "timm:test_vit_relpos", "shared_stages": 1},
}


def train_with_a_stop(data, recipe, out, make_losses=dict):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        signal_after(patch, 3, signal.SIGTERM)
        train(data, recipe, out, "cpu", losses=make_losses())
    return train(data, recipe, out, "cpu", resume=True, losses=make_losses())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_timm_backbone_from_training_to_search_and_onnx(family, tiny_data, tiny_recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if "vit" in FAMILIES[family]["backbone"]:  # the time of an export grows with the blocks
        monkeypatch.setattr(timm, "create_model", partial(timm.create_model, depth=2))
    common = {"image_size": (64, 64), "epochs": 2, "layer_decay": 0.9, "clip_gradients": 5}
    recipe = override(tiny_recipe, FAMILIES[family], common)
    run = train(tiny_data, recipe, tmp_path / "whole", "cpu")
    torch.manual_seed(1)  # the state of the caller's random numbers must not count
    train_with_a_stop(tiny_data, recipe, tmp_path / "stopped")
    assert_same_weights(tmp_path / "whole", tmp_path / "stopped")

    file = tmp_path / "whole/model.safetensors"
    paths = [sample.path for sample in tiny_data.gallery]
    extractor = Extractor.load(file, "cpu")
    torch.testing.assert_close(extractor.embed(paths), run.evaluation.gallery.flat)
    assert extractor.embed([]).shape == (0, 6)
    gallery = Gallery(tmp_path / "index", file, "cpu")
    gallery.add(paths[0].parent)
    scores = [hit.score for hit in gallery.search(tiny_data.query[0].path, top=3).hits]
    query, items = run.evaluation.query.two_part, run.evaluation.gallery.two_part
    cosines = (items.u @ query.u[0]) * (items.v @ query.v[0])
    assert scores == pytest.approx(cosines.topk(3).values.tolist(), abs=5e-3)
    assert export_onnx(load_model(file), tmp_path / "model.onnx") < 1e-4


def test_a_transformer_cannot_be_fine_tuned_at_another_size(tiny_data, tiny_recipe, tmp_path):
    recipe = override(tiny_recipe, {"backbone": "timm:test_vit", "epochs": 1})
    train(tiny_data, recipe, tmp_path / "first", "cpu")
    larger = override(recipe, {"finetune": str(tmp_path / "first/model.safetensors"), "image_size": (64, 32)})
    with pytest.raises(InputError, match=r"pos_embed .* does not fit another image_size"):
        train(tiny_data, larger, tmp_path / "second", "cpu")


@pytest.mark.parametrize(
    ("licence", "weights", "notice"),
    [
        ("cc-by-nc-4.0", "imagenet", "test_vit is cc-by-nc-4.0. It forbids commercial use."),
        ("apple-amlr", "imagenet", "test_vit is apple-amlr. Check that"),
        (None, "imagenet", "test_vit is unknown. Check that"),
        ("cc-by-nc-4.0", "none", ""),
        ("apache-2.0", "imagenet", ""),
    ],
)
def test_a_run_names_a_licence_with_limits(licence, weights, notice, tiny_flags, tmp_path, monkeypatch, caplog):
    config = replace(timm.get_pretrained_cfg("test_vit"), license=licence)
    monkeypatch.setattr("reid_sparse.model.backbones.timm._pretrained_config", lambda _: config)
    monkeypatch.setattr(TimmBackbone, "_download", lambda _, network: network.state_dict())
    signal_after(monkeypatch, 1, signal.SIGTERM)
    options = ["--weights", weights, "--set", "backbone=timm:test_vit", "--out", str(tmp_path)]
    assert main(["train", *tiny_flags, *options]) == 128 + signal.SIGTERM
    notices = [message for message in caplog.messages if "pretrained weights for" in message]
    assert [notice in message for message in notices] == ([True] if notice else [])


def test_an_unknown_backbone_is_refused_before_any_work(tiny_flags, tmp_path, capsys):
    assert main(["train", *tiny_flags, "--set", "backbone=timm:vit_smol", "--out", str(tmp_path / "run")]) == 1
    assert "timm has no network 'vit_smol'" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_export_is_checked_against_a_model_that_was_not_sped_up(tiny_run, tmp_path, monkeypatch):
    def lose_the_activations(self, stage):
        for parent in list(stage.modules()):
            if hasattr(parent, "relu"):
                parent.relu = nn.Identity()

    monkeypatch.setattr(type(tiny_run[0].model.backbone), "speed_up", lose_the_activations)
    with pytest.raises(InputError, match="onnxruntime differs"):
        export_onnx(tiny_run[0].model, tmp_path / "model.onnx")


class CentreLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres = nn.Parameter(torch.zeros(12, 12))

    def forward(self, out, identities):
        return (out.z - self.centres[identities]).square().mean()


def test_a_loss_of_ones_own_is_trained_and_resumed(tiny_run, tiny_data, tiny_recipe, tmp_path):
    loss = CentreLoss()
    run = train(tiny_data, tiny_recipe, tmp_path / "whole", "cpu", losses={"centre": loss})
    assert "centre" in run.metrics["history"][0]["losses"] and loss.centres.abs().max() > 0.01
    assert not torch.equal(run.model.fusion.core, tiny_run[0].model.fusion.core)
    train_with_a_stop(tiny_data, tiny_recipe, tmp_path / "stopped", lambda: {"centre": CentreLoss()})
    assert_same_weights(tmp_path / "whole", tmp_path / "stopped")
    with pytest.raises(InputError, match=r"losses was \['centre'\] and is now \[\]"):
        train(tiny_data, tiny_recipe, tmp_path / "stopped", "cpu", resume=True)


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        ({"mine": lambda out, _: out.z.sum(1)}, r"'mine' must return a tensor of one number.*shape \[32\]"),
        ({"identity": lambda out, _: out.z.sum()}, "has a loss named 'identity' already"),
    ],
)
def test_a_wrong_loss(losses, message, tiny_data, tiny_recipe, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tiny_data, tiny_recipe, tmp_path, "cpu", losses=losses)


class SumHead(Head):
    def __init__(self, width):
        super().__init__()
        self.projection = nn.Linear(width, 10)

    @classmethod
    def build(cls, architecture, width, classes):
        return cls(width)

    def embed(self, f, g):
        return f, g, self.projection(f + g)


def test_a_new_head_is_a_class_and_a_line_in_the_table(tiny_flags, tiny_data, tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "sum", SumHead)
    assert main(["train", *tiny_flags, "--set", "fusion=sum", "--epochs", "8", "--out", str(tmp_path)]) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["flat"]["mAP"] > metrics["untrained_mAP"] + 0.1
    assert Extractor.load(tmp_path / "model.safetensors", "cpu").embed(tiny_data.query[0].path).shape == (1, 10)
    assert main(["export", str(tmp_path / "model.safetensors")]) == 0


def test_adamw_with_a_rate_for_each_layer(tiny_recipe):
    settings = {"backbone": "timm:test_vit", "optimizer": "adamw", "layer_decay": 0.5, "weight_decay": 0.05}
    model = new_model(override(tiny_recipe, settings), 4, {})
    adam, _ = make_optimizers(model, model, override(tiny_recipe, settings, {"learning_rate": 1, "head_rate": 3}), 10)
    groups = {parameter: group for group in adam.param_groups for parameter in group["params"]}
    network = model.attribute_stream[0].network
    layers = network.patch_embed.proj, *(block.mlp.fc1 for block in network.blocks)
    assert type(adam) is torch.optim.AdamW
    assert [groups[layer.weight]["lr"] for layer in layers] == [0.5**depth for depth in reversed(range(len(layers)))]
    assert groups[model.fusion.factor_u]["lr"] == 3
    assert [groups[tensor]["weight_decay"] for tensor in (layers[1].weight, layers[1].bias)] == [0.05, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_clipping_takes_the_gradients_of_all_optimizers_together(dtype, monkeypatch):
    monkeypatch.setattr("reid_sparse.precision.fastest_dtype", lambda _: dtype)
    first, second = (torch.zeros(1, requires_grad=True) for _ in range(2))
    optimizers = [torch.optim.SGD([weight], lr=1) for weight in (first, second)]
    MixedPrecision(torch.device("cpu")).backward_and_step((3 * first + 4 * second).sum(), optimizers, clip=1)
    assert [first.item(), second.item()] == pytest.approx([-0.6, -0.8])
