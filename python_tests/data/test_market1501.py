import numpy as np
import pytest
import scipy.io

from reid_sparse.data import UNKNOWN, load_dataset, market1501
from reid_sparse.errors import InputError

FOLDERS = ("bounding_box_train", "query", "bounding_box_test")


@pytest.fixture(scope="module")
def market(annotations, tmp_path_factory):
    """Empty files under all the real names, one folder down."""
    root = tmp_path_factory.mktemp("run-3_c1") / "Market-1501-v15.09.15"
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
        for name in (annotations / "market1501" / f"{folder}.list").read_text().split():
            (root / folder / name).touch()
    (root / "market_attribute.mat").symlink_to(annotations / "market1501" / "market_attribute.mat")
    return load_dataset(root.parent)


def named(sample):
    pairs = zip(market1501.ATTRIBUTES, sample.labels, strict=True)
    return {attribute.name: attribute.values[label] for attribute, label in pairs if label != UNKNOWN}


def test_standard_counts(market):
    assert [len(split) for split in market.splits] == [12936, 3368, 15913]
    assert len(market.train_identities) == 751
    assert {sample.camera for sample in market.train} == set(range(1, 7))
    assert sum(bool(named(sample)) for sample in market.gallery) == 13115
    market.check()


def test_attributes_are_read_by_name(market, annotations):
    people = [named(sample) for sample in {sample.identity: sample for sample in market.train}.values()]
    assert [sum(part not in person for person in people) for part in ("upper", "lower")] == [78, 30]
    raw = scipy.io.loadmat(annotations / "market1501/market_attribute.mat", simplify_cells=True)["market_attribute"]
    test = {sample.identity: named(sample) for sample in market.query}
    for n, identity in enumerate(raw["test"]["image_index"]):
        assert (test[identity]["backpack"] == "yes") == (raw["test"]["backpack"][n] == 2)
        assert (test[identity].get("upper") == "red") == (raw["test"]["upred"][n] == 2)


def test_holdout_takes_its_people_from_the_training_set_alone(market):
    split = market.holdout(0.1)
    split.check()
    assert len(split.train_identities) == 676
    assert sorted(s.path for s in split.train + split.gallery) == sorted(s.path for s in market.train)


def test_a_zero_no_colour_and_two_colours_are_unknown(tmp_path):
    fields = {name: np.array([1, 0]) for name in market1501._NUMBERED}
    fields |= {part + colour: np.array([1, 1]) for part, of in market1501._COLOURS.items() for colour in of.values}
    fields |= {"upred": np.array([2, 2]), "upblue": np.array([1, 2]), "image_index": np.array(["01", "02"], object)}
    scipy.io.savemat(tmp_path / "a.mat", {"market_attribute": {"train": fields, "test": fields}})
    assert market1501.read_labels(tmp_path / "a.mat") == {"01": (0,) * 10 + (2, UNKNOWN), "02": (UNKNOWN,) * 12}


def test_stray_files_and_odd_names(market_folder):
    for name in ("Thumbs.db", "._0900_c1s1_0_0.jpg", "0900_c12s1_0_0.JPG", "0901_c2s1_0_0.jpg.jpg", "-1_c1s1_0_0.jpg"):
        (market_folder / "bounding_box_test" / name).touch()
    gallery = load_dataset(market_folder, attributes=False).gallery
    assert [(sample.identity, sample.camera) for sample in gallery[48:]] == [("0900", 12), ("0901", 2)]


def test_errors_name_the_cause(market_folder, tmp_path):
    with pytest.raises(InputError, match=r"get it from https.*--no-attributes"):
        load_dataset(market_folder)
    (market_folder / "market_attribute.mat").write_text("<html>")
    with pytest.raises(InputError, match="is not Market-1501's attribute file"):
        load_dataset(market_folder)
    with pytest.raises(InputError, match="looked for Market-1501: the folders bounding_box_train"):
        load_dataset(market_folder / "query")
    with pytest.raises(InputError, match="is not a folder"):
        load_dataset(tmp_path / "typo")
    (market_folder / "query" / "holiday.jpg").touch()
    with pytest.raises(InputError, match=r"holiday\.jpg is not named like"):
        load_dataset(market_folder)
