"""benchmarks/op/peers.py on a stand-in model. The packages that it measures are not installed for the tests."""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch import nn

from benchmarks.op import peers
from benchmarks.op.peer_models import outer_product_mean, stock, xdeepfm
from benchmarks.op.peer_models.workload import Workload, replaced_einsums
from reid_sparse import bilinear

CPU = torch.device("cpu")


def stand_in(device=CPU):
    """A product between two layers, with dropout. Its loss holds a derivative, as in training on forces."""
    model = nn.ModuleDict({"embed": nn.Linear(3, 9), "product": nn.Bilinear(4, 5, 6), "unused": nn.Linear(1, 1)})
    positions = torch.randn(20, 3, requires_grad=True)

    def forward():
        narrow, wide = nn.functional.dropout(model["embed"](positions).tanh()).split([4, 5], dim=1)
        energies = torch.einsum("bi,bj,kij->bk", narrow, wide, model["product"].weight)
        (slopes,) = torch.autograd.grad(energies.square().sum(), positions, create_graph=True)
        return {"energies": energies, "loss": slopes.square().sum()}

    def using(product):
        return replaced_einsums(torch, {"bi,bj,kij->bk": lambda *operands: product(*operands, None)})

    return Workload(model, forward, using, second_derivatives=True)


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(stock, "_TRIAL_SECONDS", 0)


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "benchmarks.op.peer_models.stand_in", SimpleNamespace(build=stand_in))
    monkeypatch.setitem(peers.PEERS, "stand-in", peers.Peer("Stand-in", "torch", "stand_in"))

    def run(*models):
        flags = "--device", "cpu", "--seconds", "0", "--fresh-memory", "--json", str(tmp_path / "x.json")
        monkeypatch.setattr(sys, "argv", ["peers.py", *flags, "--models", *models])
        peers.main()

    return run


def test_rows_hold_each_contenders_time_and_memory(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(outer_product_mean, "SEQUENCES", 16)
    monkeypatch.setattr(outer_product_mean, "RESIDUES", 12)
    run("stand-in", "outer-product-mean")
    printed = capsys.readouterr().out
    rows = json.loads((tmp_path / "x.json").read_text())["rows"]
    assert [row["name"] for row in rows] == ["Stand-in", "AlphaFold's outer product mean"]
    for row in rows:
        assert torch.__version__.startswith(row["version"])
        assert list(row["milliseconds"]) == list(row["peak_bytes"]) == ["package", "stock", "ours"]
        assert row["form"] == row["products"][0]["form"]
        assert row["form"] in printed
    assert rows[1]["peak_bytes"]["ours"] >= 16 * 12 * 12 * 128 * 4  # a product for each sequence and pair


def with_reversed_outputs(input1, input2, weight, bias):
    return bilinear(input1, input2, weight.flip(0), bias)


def with_a_wrong_weight_gradient(input1, input2, weight, bias):
    return bilinear(input1, input2, 1.01 * weight - 0.01 * weight.detach(), bias)


def with_no_weight_gradient(input1, input2, weight, bias):
    return bilinear(input1, input2, weight.detach(), bias)


def with_nan(input1, input2, weight, bias):
    return bilinear(input1, input2, weight, bias) * torch.nan


@pytest.mark.parametrize(
    ("product", "message"),
    [
        (with_reversed_outputs, "ours computes a wrong energies"),
        (with_a_wrong_weight_gradient, "ours computes a wrong gradient of product.weight"),
        (with_no_weight_gradient, "only one of ours and the package has: gradient of product.weight"),
        (with_nan, "ours computes a wrong energies"),
    ],
)
def test_a_wrong_product_is_not_timed(run, tmp_path, monkeypatch, product, message):
    monkeypatch.setattr(peers, "bilinear", product)
    with pytest.raises(SystemExit, match=message):
        run("stand-in")
    assert json.loads((tmp_path / "x.json").read_text())["rows"] == []


def test_a_wrong_stock_form_is_not_timed(run, monkeypatch):
    monkeypatch.setattr(stock.BestStock, "__call__", staticmethod(with_reversed_outputs))
    with pytest.raises(SystemExit, match="stock computes a wrong energies"):
        run("stand-in")


def test_a_swap_that_reaches_no_product_is_not_timed():
    workload = replace(stand_in(), using=lambda product: nullcontext())
    with pytest.raises(peers.NotTimedError, match="no product was swapped"):
        peers.measure(workload, CPU, seconds=0)


@pytest.mark.parametrize("leading", [((7, 2), (7, 2)), ((3, 2, 1), (3, 1, 7))], ids=["rows", "all pairs"])
@pytest.mark.parametrize("features", [(4, 5), (5, 4)])
def test_every_stock_form_gives_the_product_and_its_gradients(leading, features, monkeypatch):
    shapes = stock.Shapes((*leading[0], features[0]), (*leading[1], features[1]), (6, *features))
    operands = [torch.randn(shape, requires_grad=True) for shape in (*shapes, (6,))]

    def results(output):
        return output, *torch.autograd.grad(output.square().sum(), operands)

    expected = results(torch.einsum("...i,...j,kij->...k", *operands[:3]) + operands[3])
    for name in stock._forms(shapes, CPU):
        monkeypatch.setattr(stock, "_fastest_form", lambda *arguments, name=name: name)
        product = stock.BestStock([shapes], CPU, second_derivatives=False)
        torch.testing.assert_close(results(product(*operands)), expected, atol=1e-3, rtol=1e-4)


def test_a_missing_package_is_named_after_the_other_models_have_run(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deepctr_torch", None)
    monkeypatch.setitem(sys.modules, "deepctr_torch.utils", None)
    with pytest.raises(SystemExit, match=r"xDeepFM is not timed.*pip install deepctr-torch"):
        run("xdeepfm", "stand-in")
    assert [row["name"] for row in json.loads((tmp_path / "x.json").read_text())["rows"]] == ["Stand-in"]


def test_deepctr_is_imported_without_its_version_check(tmp_path, monkeypatch):
    package = tmp_path / "deepctr_torch"
    package.mkdir()
    (package / "__init__.py").write_text("from .utils import check_version\ncheck_version('1')\nimported = True\n")
    (package / "utils.py").write_text("def check_version(version):\n    raise AssertionError('it asks PyPI')\n")
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(sys.modules):
        assert xdeepfm._import_offline().imported
