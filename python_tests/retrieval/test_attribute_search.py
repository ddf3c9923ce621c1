from dataclasses import replace
from pathlib import Path

import pytest
import torch

from reid_sparse.data import UNKNOWN, Attribute, Dataset, Sample
from reid_sparse.evaluation import mean_attribute_search, score_attribute_search

ATTRIBUTES = (Attribute("hat"), Attribute("upper", ("red", "blue", "green")), Attribute("age", ("young", "old")))
LABELS = [(1, 0, 0), (0, 1, 0), (1, UNKNOWN, 1), (0, 0, 1)]
QUERIES = tuple(Sample(Path(), "", None, labels) for labels in LABELS)
DATASET = Dataset("four", (), QUERIES, (), ATTRIBUTES)


def test_the_scores_are_those_worked_out_by_hand():
    """Hats rank 1st and 3rd. Red ranks 1st and 2nd of the known ones; the model has no blue, and nobody wears green."""
    model = {"upper": ("pink", "red"), "hat": ("yes", "no")}
    red = torch.tensor([0.8, 0.1, 0.9, 0.7])
    hat = torch.tensor([0.9, 0.8, 0.7, 0.1])
    precisions = score_attribute_search(model, torch.stack([1 - red, red, hat, 1 - hat], dim=1), DATASET)
    assert precisions == pytest.approx({"hat": (1 + 2 / 3) / 2, "upper": (1 + 1 / 3) / 2})


@pytest.mark.parametrize("queries", [QUERIES, QUERIES[::-1]])
def test_equal_scores_give_chance_in_any_order(queries):
    precisions = score_attribute_search(DATASET.attribute_values, torch.zeros(4, 7), replace(DATASET, query=queries))
    assert precisions == pytest.approx({"hat": 0.5, "upper": 0.5, "age": 0.5})


def test_the_mean_is_over_the_common_attributes_if_there_are_any():
    assert mean_attribute_search({"hat": 0.2, "hair": 0.4, "age": 1}) == pytest.approx(0.3)
    assert mean_attribute_search({"age": 1, "vest": 0.5}) == 0.75
