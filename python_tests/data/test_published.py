"""The published sets at full size: empty or tiny files under the real names."""

import os
import shutil
import tempfile

import h5py
import numpy as np
import pytest
import scipy.io

from reid_sparse.data import UNKNOWN, holdout, load_dataset
from reid_sparse.data.checks import find_problems
from reid_sparse.data.images import open_image, resized
from reid_sparse.data.layouts import cuhk03, market1501
from reid_sparse.errors import InputError, MissingLabelsError

FOLDERS = ("bounding_box_train", "query", "bounding_box_test")


def touch(root, names):
    """Makes empty files. They are links to one, which are several times quicker to make."""
    for folder in set(map(os.path.dirname, names)):
        (root / folder).mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=root) as empty:
        for name in names:
            os.link(empty.name, f"{root}/{name}")


def counts(dataset):
    assert not find_problems(dataset).errors
    return [*map(len, dataset.splits), len(dataset.train_identities)]


def attribute_values(dataset, sample):
    pairs = zip(dataset.attributes, sample.labels, strict=True)
    return {attribute.name: attribute.values[label] for attribute, label in pairs if label != UNKNOWN}


def attributes_by_person(dataset, split):
    return {identity: attribute_values(dataset, sample) for identity, sample in {s.identity: s for s in split}.items()}


def load_box_folders(source, root):
    for folder in FOLDERS:
        touch(root / folder, (source / f"{folder}.list").read_text().split())
    for labels in source.glob("*_attribute.mat"):
        (root / labels.name).symlink_to(labels)
    return load_dataset(root.parent)


@pytest.fixture(scope="module")
def market(annotations, tmp_path_factory):
    return load_box_folders(annotations / "market1501", tmp_path_factory.mktemp("run-3_c1") / "Market-1501-v15.09.15")


def test_market_counts(market):
    assert counts(market) == [12936, 3368, 15913, 751]
    assert {sample.camera for sample in market.train} == set(range(1, 7))
    assert sum(bool(attribute_values(market, sample)) for sample in market.gallery) == 13115


def test_market_attributes_are_read_by_name(market, annotations):
    train, test = attributes_by_person(market, market.train), attributes_by_person(market, market.query)
    assert [sum(part not in person for person in train.values()) for part in ("upper", "lower")] == [78, 30]
    raw = scipy.io.loadmat(annotations / "market1501/market_attribute.mat", simplify_cells=True)["market_attribute"]
    for n, identity in enumerate(raw["test"]["image_index"]):
        assert (test[identity]["backpack"] == "yes") == (raw["test"]["backpack"][n] == 2)
        assert (test[identity].get("upper") == "red") == (raw["test"]["upred"][n] == 2)


def test_holdout_takes_its_people_from_the_training_set_alone(market):
    split = holdout(market)
    assert 660 < counts(split)[3] < 692
    assert sorted(s.path for part in split.splits for s in part) == sorted(s.path for s in market.train)


def test_duke(annotations, tmp_path):
    duke = load_box_folders(annotations / "duke", tmp_path / "DukeMTMC-reID")
    assert counts(duke) == [16522, 2228, 17661, 702]
    train = attributes_by_person(duke, duke.train)
    assert [who for who, labels in train.items() if "upper_length" not in labels] == ["0370", "0679"]
    assert sum(1 if len(a.values) == 2 else len(a.values) for a in duke.attributes) == 23
    assert "withdrawn" in duke.notes[0]


def check_msmt17(root, train_folder, test_folder, expected_counts):
    with pytest.raises(InputError, match="neither train and test nor mask_train_v2"):
        load_dataset(root)
    (root / train_folder).mkdir()
    (root / test_folder).mkdir()
    data = load_dataset(root)
    assert counts(data) == expected_counts
    first = data.train[0]
    assert (first.path, first.camera) == (root / train_folder / "0000/0000_045_12_0303morning_0006_2.jpg", 12)
    assert data.query[0].path.parents[1].name == test_folder
    assert {sample.camera for sample in data.gallery} == set(range(1, 16))


def test_msmt17(annotations, tmp_path):
    for listing in (annotations / "msmt17").iterdir():
        (tmp_path / listing.name).symlink_to(listing)
    check_msmt17(tmp_path, "train", "test", [30248, 11659, 82161, 1041])


def test_msmt17_v2_has_the_same_lists_and_other_folders(annotations, tmp_path):
    lines = {}
    for split in ("train", "query", "gallery"):
        lines[split] = (annotations / f"msmt17/list_{split}.txt").read_text().splitlines()[::50]
        (tmp_path / f"list_{split}.txt").write_text("\n".join(lines[split]))
    train_people = {line.split()[1] for line in lines["train"]}
    check_msmt17(tmp_path, "mask_train_v2", "mask_test_v2", [*map(len, lines.values()), len(train_people)])


def test_peta_gives_one_split_in_both_layouts(annotations, tmp_path):
    peta = scipy.io.loadmat(annotations / "peta/PETA.mat", simplify_cells=True)["peta"]
    pairs = [line.split(",") for line in (annotations / "peta/peta_file_mapping.txt").read_text().splitlines()]
    touch(tmp_path / "subsets", [original for original, _ in pairs])
    lines = {}
    for original, numbered in pairs:
        path, row = tmp_path / "subsets" / original, peta["data"][int(numbered[-9:-4]) - 1]
        tags = " ".join(peta["attribute"][row[4:] == 1]).replace("footwearSneaker", "footwearSneakers")
        lines.setdefault(path.parent, {})[path.name.split("_")[0]] = tags
    for folder, tags in lines.items():
        (folder / "Label.txt").write_text("".join(f"{key} {words}\r\n" for key, words in tags.items()))
    (tmp_path / "mat/images").mkdir(parents=True)
    (tmp_path / "mat/PETA.mat").symlink_to(annotations / "peta/PETA.mat")

    from_mat, from_subsets = load_dataset(tmp_path / "mat"), load_dataset(tmp_path / "subsets")
    train, query, gallery, trained = counts(from_mat)
    assert (train + query + gallery, query, trained) == (19000, 423, 4558)
    assert len({sample.identity for split in from_mat.splits for sample in split}) == 8699
    for sample in from_mat.query:
        assert list(sample.labels) == peta["data"][int(sample.path.stem) - 1, 4:39].tolist()
    for mat_split, subset_split in zip(from_mat.splits, from_subsets.splits, strict=True):
        assert [(s.identity, s.labels) for s in mat_split] == [(s.identity, s.labels) for s in subset_split]
    assert load_dataset(tmp_path / "mat", attributes=False).train[0].labels == ()


def protocol_file(annotations, kind):
    return annotations / f"cuhk03/cuhk03_new_protocol_config_{kind}.mat"


def test_cuhk03_from_its_hdf5_file(annotations, tmp_path, monkeypatch):
    """Each image is 3 x 2 pixels, and its first holds its camera pair, person and slot. One in 50 is unpacked."""
    requested = {}
    unpack = cuhk03._unpack

    def unpack_some(archive, box_kind, paths):
        requested[box_kind] = paths
        unpack(archive, box_kind, paths[::50])

    monkeypatch.setattr(cuhk03, "_unpack", unpack_some)
    (tmp_path / "cuhk03_release").mkdir()
    with h5py.File(tmp_path / "cuhk03_release/cuhk-03.mat", "w", userblock_size=512) as file:
        empty = file.create_dataset("empty", data=np.zeros(2, np.uint64)).ref
        cells, images = [np.full((10, 900), empty, h5py.ref_dtype) for _ in range(5)], {}
        for kind in ("detected", "labeled"):
            for name in scipy.io.loadmat(protocol_file(annotations, kind), simplify_cells=True)["filelist"][::50]:
                pair, person, _, slot = map(int, name[:-4].split("_"))
                if (key := (pair, person % 7, slot)) not in images:
                    pixels = np.zeros((3, 2, 3), np.uint8)
                    pixels[0, 0] = key
                    images[key] = file.create_dataset(name, data=pixels.T).ref
                cells[pair - 1][slot - 1, person - 1] = images[key]
        pairs = [file.create_dataset(f"pair{n}", data=cell).ref for n, cell in enumerate(cells)]
        for kind in ("detected", "labeled"):
            file.create_dataset(kind, data=np.array([pairs], h5py.ref_dtype))
    with pytest.raises(InputError, match=r"get it from https://github\.com/zhunzhong07"):
        load_dataset(tmp_path)
    for kind in ("detected", "labeled"):
        (tmp_path / protocol_file(annotations, kind).name).symlink_to(protocol_file(annotations, kind))
    detected = load_dataset(tmp_path)
    assert counts(detected) == [7365, 1400, 5332, 767]
    assert counts(load_dataset(tmp_path / "cuhk03_new_protocol_config_labeled.mat")) == [7368, 1400, 5328, 767]
    samples = {sample.path: sample for sample in detected.train + detected.test}
    assert samples.keys() == set(requested["detected"])
    for sample in map(samples.get, requested["detected"][::50]):
        pair, person, view, slot = map(int, sample.path.stem.split("_"))
        assert resized(open_image(sample.path), (3, 2))[0, 0].tolist() == [pair, person % 7, slot]
        assert sample.camera == view


def test_cuhk03_np(annotations, tmp_path):
    for kind in ("detected", "labeled"):
        fields = scipy.io.loadmat(protocol_file(annotations, kind), simplify_cells=True)
        for folder, split in zip(FOLDERS, ("train", "query", "gallery"), strict=True):
            names = [f"{fields['labels'][n - 1]:04d}_c{fields['camId'][n - 1]}_{n}.png" for n in fields[f"{split}_idx"]]
            touch(tmp_path / "cuhk03-np" / kind / folder, names)
    detected = load_dataset(tmp_path)
    assert (detected.name, counts(detected)) == ("CUHK03 (detected)", [7365, 1400, 5332, 767])
    assert counts(load_dataset(tmp_path / "cuhk03-np/labeled")) == [7368, 1400, 5328, 767]


def test_a_zero_no_colour_and_two_colours_are_unknown(tmp_path):
    spec = market1501.LABELS
    fields = {name: np.array([1, 0]) for name in spec.numbered}
    fields |= {
        part + colour: np.array([1, 1]) for part, attribute in spec.colours.items() for colour in attribute.values
    }
    fields |= {"upred": np.array([2, 2]), "upblue": np.array([1, 2]), "image_index": np.array(["01", "02"], object)}
    halves = {"train": fields, "test": dict(reversed(fields.items()))}
    scipy.io.savemat(tmp_path / "a.mat", {"market_attribute": halves})
    assert spec.read(tmp_path / "a.mat") == {"01": (0,) * 10 + (2, UNKNOWN), "02": (UNKNOWN,) * 12}


def test_stray_files_and_odd_names(market_folder):
    names = "Thumbs.db", "._0900_c1s1_0_0.jpg", "0900_c12s1_0_0.JPG", "0901_c2s1_0_0.jpg.jpg", "-1_c1s1_0_0.jpg"
    touch(market_folder / "bounding_box_test", names)
    gallery = load_dataset(market_folder, attributes=False).gallery
    assert [(sample.identity, sample.camera) for sample in gallery[48:]] == [("0900", 12), ("0901", 2)]


def test_the_real_market_asks_for_its_attribute_file(market, tmp_path):
    for folder in FOLDERS:
        (tmp_path / folder).symlink_to(market.train[0].path.parents[1] / folder)
    with pytest.raises(MissingLabelsError, match=r"get it from https.*--no-attributes"):
        load_dataset(tmp_path)
    (tmp_path / "market_attribute.mat").write_text("<html>")
    with pytest.raises(InputError, match="is not the attribute file of"):
        load_dataset(tmp_path)


def test_a_part_of_market_is_known_by_its_attribute_file(annotations, tmp_path):
    for folder in FOLDERS:
        touch(tmp_path / folder, (annotations / "market1501" / f"{folder}.list").read_text().split()[::20])
    assert load_dataset(tmp_path).name == tmp_path.name
    (tmp_path / "market_attribute.mat").symlink_to(annotations / "market1501/market_attribute.mat")
    assert (load_dataset(tmp_path).name, load_dataset(tmp_path).has_attribute_labels) == ("Market-1501", True)


def test_own_data_under_markets_names_gets_none_of_its_conventions(market_folder, annotations):
    touch(market_folder / "bounding_box_train", ["0000_c1s1_000001_00.jpg"])
    (market_folder / "market_attribute.mat").symlink_to(annotations / "market1501/market_attribute.mat")
    data = load_dataset(market_folder)
    assert (data.name, data.attributes, data.train_identities[0]) == ("market", (), "0000")
    assert "left out: market_attribute.mat" in data.notes[-1]


def test_with_no_query_folder_the_queries_are_chosen(market_folder):
    shutil.rmtree(market_folder / "query")
    data = load_dataset(market_folder)
    assert counts(data) == [144, 24, 24, 12]


def test_errors_name_the_cause(market_folder, tmp_path):
    for wrong in (market_folder / "query", tmp_path / "typo"):
        with pytest.raises(InputError, match=r"looked for Market-1501.*MSMT17.*PETA.*CUHK03.*CSV.*identity folders"):
            load_dataset(wrong)
    (market_folder / "query" / "holiday.jpg").touch()
    with pytest.raises(InputError, match=r"holiday\.jpg is not named by identity and camera"):
        load_dataset(market_folder)
    (market_folder / "query" / "holiday.jpg").unlink()
    (market_folder / "bounding_box_test").rename(market_folder / "gallery")
    with pytest.raises(InputError, match="lacks the folder bounding_box_test"):
        load_dataset(market_folder)
