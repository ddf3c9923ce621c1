import pytest
import scipy.io
import torch

from reid_sparse.data.layouts import market1501
from reid_sparse.retrieval import score_attributes

VALUES = {"hat": ("no", "yes"), "upper": ("red", "green", "blue")}


def test_a_worked_example():
    labels = torch.tensor([[1, 0], [1, 1], [0, 1], [0, -1], [-1, -1]])
    scores = score_attributes(torch.tensor([[1, 0], [0, 0], [0, 1], [0, 2], [0, 0]]), labels, VALUES)
    assert scores.accuracy == pytest.approx((3 / 4 + 2 / 3 + 2 / 3 + 1) / 4)
    assert scores.majority_accuracy == pytest.approx((1 / 2 + 2 / 3 + 2 / 3 + 1) / 4)
    assert (scores.f1, scores.balanced_accuracy, scores.group_accuracy) == pytest.approx((2 / 3, 3 / 4, 5 / 8))
    assert list(vars(scores.by_attribute["upper"]).values()) == pytest.approx([3, 2 / 3, 2 / 3, 3 / 4, 2 / 3])
    assert score_attributes(labels, torch.full((5, 2), -1), VALUES) is None


def test_the_group_score_of_the_authors_example(annotations):
    """Their script counts a prediction as right where the raw field agrees with it, over all labelled images."""
    folder, spec = annotations / "market1501", market1501.LABELS
    raw = scipy.io.loadmat(folder / "market_attribute.mat", simplify_cells=True)["market_attribute"]["test"]
    example = scipy.io.loadmat(folder / "gallery_market.mat")["gallery"].astype(int)
    labels, rows = spec.read(folder / "market_attribute.mat"), {who: n for n, who in enumerate(raw["image_index"])}
    people = [name[:4] for name in sorted((folder / "bounding_box_test.list").read_text().split()) if name[:4] in rows]
    fields = ["gender", "hair", "age", "up", "down", "clothes", "hat", "backpack", "bag", "handbag"]
    colours = {
        "up": ["black", "white", "red", "purple", "gray", "blue", "green", "yellow"],
        "down": ["black", "white", "pink", "gray", "blue", "green", "brown", "yellow", "purple"],
    }
    right, predicted = 0, []
    for who, guess in zip(people, example.tolist(), strict=True):
        worn = {part: names[guess[10 + n] - 1] for n, (part, names) in enumerate(colours.items())}
        right += sum(int(raw[field][rows[who]] == guess[n]) for n, field in enumerate(fields))
        right += sum(int(raw[part + colour][rows[who]] == 2) for part, colour in worn.items())
        numbered = [guess[fields.index(field)] - 1 for field in spec.numbered]
        predicted.append(numbered + [spec.colours[part].values.index(colour) for part, colour in worn.items()])
    values = {attribute.name: attribute.values for attribute in spec.attributes}
    scores = score_attributes(torch.tensor(predicted), torch.tensor([labels[who] for who in people]), values)
    assert scores.group_accuracy == pytest.approx(right / 12 / 13115)
