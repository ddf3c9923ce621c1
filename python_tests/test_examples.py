"""Each example learns its task."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", ["biaffine.py", "regions.py"])
def test_on_generated_data(name):
    assert runpy.run_path(EXAMPLES / name)["main"]() > 0.95


def test_link_prediction_is_as_good_as_with_einsum(knowledge_graph, monkeypatch, capsys):
    def mean_reciprocal_rank(*flags):
        small = "--size", "24", "--relation-size", "8", "--batch", "32", "--rate", "0.02", "--epochs", "40"
        monkeypatch.setattr(sys, "argv", ["link_prediction.py", str(knowledge_graph), *small, *flags])
        runpy.run_path(EXAMPLES / "link_prediction.py", run_name="__main__")
        output = capsys.readouterr().out
        return float(re.search(r"test MRR ([\d.]+)", output)[1]), re.findall(r"live (\(.*\))", output)[-1]

    ours, _ = mean_reciprocal_rank()
    assert ours > 0.9
    assert mean_reciprocal_rank("--einsum")[0] == pytest.approx(ours, abs=0.03)
    pruned, live = mean_reciprocal_rank("--dead", "0.25")
    assert pruned > 0.9 and live == "(6, 18, 18)"


def test_known_answers_are_left_out_of_a_rank_and_ties_count_against_it(tmp_path):
    for split, facts in {"train": "a r b\nc r d\n", "valid": "", "test": "a r c\n"}.items():
        (tmp_path / f"{split}.txt").write_text(facts.replace(" ", "\t"))
    example = runpy.run_path(EXAMPLES / "link_prediction.py")

    class Model(torch.nn.Module):
        def forward(self, questions):  # of a, b, c and d: as the tail of (a, r), and as the head of (r, c)
            return torch.tensor([[0.0, 9, 5, 5], [1, 2, 3, 0]])

    found = example["mean_reciprocal_rank"](Model(), example["Graph"](tmp_path), "test")
    assert found == pytest.approx((1 / 2 + 1 / 3) / 2)
