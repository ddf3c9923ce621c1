import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reid_sparse.data import UNKNOWN, Attribute, Sample, csv_table, holdout, load_dataset
from reid_sparse.data.checks import find_problems
from reid_sparse.data.demo import generate_demo
from reid_sparse.data.splits import split_identities
from reid_sparse.errors import InputError

PEOPLE = ("007", "7", "NA", "Zoë", "1e3")
ROWS = [
    f"crops/{person}/{n}.jpg,{person},{n % 2 + 1},{('yes', 'no', '')[n % 3]},{('red', 'blue')[n % 2]}"
    for person in PEOPLE
    for n in range(4)
]
CLEAN = "\n".join(["path,identity,camera,has_hat,upper", *ROWS]) + "\n"


def load(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(tmp_path / "labels.csv")


def all_samples(dataset):
    return [sample for split in dataset.splits for sample in split]


def test_a_clean_table(tmp_path):
    data = load(tmp_path, CLEAN)
    assert data.attributes == (Attribute("has_hat"), Attribute("upper", ("blue", "red")))
    assert {sample.identity for sample in all_samples(data)} == set(PEOPLE)
    assert Sample(tmp_path / "crops/007/2.jpg", "007", 1, (UNKNOWN, 1)) in all_samples(data)
    assert [len(split) for split in data.splits] == [12, 4, 4]
    assert load_dataset(tmp_path) == data


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("path,identity,camera,has_hat", " Path , IDENTITY,Camera ,Has Hat"),
        CLEAN.replace("path,identity,camera", "Filename,Person ID,cam"),
        CLEAN.replace("path,identity", "img_path,label"),
        CLEAN.replace(",7,", ",7.0,", 2).replace(",1,", ",1.0,", 3).replace(",2,", ",cam02,", 1),
        CLEAN.replace("yes", "1.0").replace(",no", ",0.0").replace(",,", ",-1.0,") + "junk.jpg,-1.0\n",
        CLEAN.replace(",,", ",-1,").replace("Zoë,", "Zoe\u0308,", 1),
        CLEAN.replace("/", "\\").replace(",", ", "),
        CLEAN.replace("\n", ",,\n\n,,,,,,\n"),
        "Site survey; path, and more\n\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("yes", "TRUE").replace(",no", ",0").replace("red", "Red ").replace(",,", ",N/A,"),
        "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
        "\n".join([CLEAN.splitlines()[0], *reversed(ROWS), ROWS[0]]),
        "\n".join(f"{n or ''},{line},{n or '# note'}" for n, line in enumerate(CLEAN.splitlines())),
    ],
    ids=lambda saved: "",
)
def test_a_table_as_spreadsheets_save_it(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "save it as 'CSV UTF-8'"),
        ("", "no header row"),
        (CLEAN.replace("identity", "who"), "no header row with the column.* path and identity"),
        (CLEAN.replace("upper", "Has hat"), "two columns for has_hat"),
        (CLEAN + "a.jpg,,1", "line 22 has no identity"),
        (CLEAN + "a,b.jpg,7,1,no,red", "line 22 has more cells"),
        (CLEAN + '"a.jpg,7\nb.jpg,7', "quotation mark"),
        (CLEAN.replace("red", '"red', 1), "quotation mark"),
        (CLEAN + "crops/7/0.jpg,8", "listed before"),
        (CLEAN + "a.jpg,ZOË", "'ZOË' and 'Zoë' differ only in letter case"),
        (CLEAN.replace("blue", "b", 1), "holds both 'b' and 'blue'"),
        (CLEAN.replace("yes", "x"), "holds 'x' beside yes or no"),
        ("path,identity," + ",".join(f"f{n}" for n in range(50_000)), "limit of 256 columns"),
        ("path,identity,split\na,1,train\nb,1,", "line 3 has no split"),
        ("path,identity,split\na,1,spare", "split must be"),
        ("path,identity\n", "lists no images"),
        ("path,identity\na,1\nb,2\nc,3", "needs 4 identities"),
        ("path,identity\na,1\nb,2\nc,3\nd,4", "2 identities with two images"),
        ("path,identity,time\n" + "".join(f"{n},1,{n}\n" for n in range(99)), "column time has more than 64 values"),
    ],
    ids=lambda value: "",
)
def test_a_wrong_table_gets_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def with_column(name, cells):
    return "\n".join([f"path,identity,{name}", *(f"{n}.jpg,{n // 4},{cells[n % len(cells)]}" for n in range(24))])


@pytest.mark.parametrize(
    ("cells", "values", "labels"),
    [
        (["x", ""], ("no", "yes"), [1, 0]),
        (["X", "✓", "-", "?"], ("no", "yes"), [1, 1, 0, UNKNOWN]),
        (["1.0", ""], ("no", "yes"), [1, 0]),
        (["2", "2.0", "02", "3.0"], ("2", "3"), [0, 0, 0, 1]),
        (["dark blue", "Dark_Blue", "grey", "gray"], ("dark blue", "gray"), [0, 0, 1, 1]),
        (["long", "long.", "\uff4cong", "short\u200b", "short", "#REF!"], ("long", "short"), [0, 0, 0, 1, 1, UNKNOWN]),
        (["1.000000000000000000e+00", "0.0e+00", "-1.0E+00"], ("no", "yes"), [1, 0, UNKNOWN]),
        (["yes", "Y", "maybe"], ("maybe", "yes"), [1, 1, 0]),
    ],
)
def test_a_value_is_one_however_it_is_spelt(tmp_path, cells, values, labels):
    data = load(tmp_path, with_column("bag", cells))
    assert data.attributes == (Attribute("bag", values),)
    label_by_stem = {sample.path.stem: sample.labels[0] for sample in all_samples(data)}
    assert [label_by_stem[str(n)] for n in range(len(cells))] == labels


@pytest.mark.parametrize(("name", "named"), [("site", "site"), ("# note", "#_note"), ("", "number 3")])
def test_a_column_that_is_left_out_is_named(tmp_path, name, named):
    data = load(tmp_path, with_column(name, ["north"]))
    assert not data.attributes and f"left out: {named}." in data.notes[-1]


def with_splits(*splits, column="split"):
    """Two people of two images in each split."""
    rows = [f"{n}.jpg,{n // 2},{split}" for n, split in enumerate(split for split in splits for _ in range(4))]
    return "\n".join([f"path,identity,{column}", *rows])


def test_all_train_means_no_score(tmp_path):
    data = load(tmp_path, with_splits("train", "train", "train"))
    assert [len(split) for split in data.splits] == [12, 0, 0]
    assert not find_problems(data).errors and "nothing to score" in find_problems(data, training=False).errors[0]


@pytest.mark.parametrize("column", ["split", "subset"])
def test_the_split_val(tmp_path, column):
    def scored(dataset):
        return {sample.identity for sample in dataset.query}

    assert scored(load(tmp_path, with_splits("train", "val", column=column))) == {"2", "3"}
    data = load(tmp_path, with_splits("train", "Validation", "test", column=column))
    assert (scored(data), scored(holdout(data)), holdout(data).train) == ({"4", "5"}, {"2", "3"}, data.train)


def test_a_val_split_of_training_people_is_never_scored(tmp_path):
    data = load(tmp_path, with_splits("train", "train", "train") + "\nval.jpg,0,val")
    assert data.query and "val.jpg" not in [path.name for path in data.paths]
    assert "its 1 image(s) are left out" in data.notes[-1]


def test_a_table_that_is_passed_over_is_named(tmp_path):
    (tmp_path / "labels.csv").write_text(CLEAN.replace("identity", "who"))
    with pytest.raises(InputError, match=r"no dataset found.*labels\.csv has no header row"):
        load_dataset(tmp_path)


def test_tables_past_the_limits_are_refused_unread(tmp_path):
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        load(tmp_path, "path,identity\n" + "a,1\n" * 2_000_100)
    with (tmp_path / "labels.csv").open("r+b") as file:
        file.truncate(csv_table.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        load_dataset(tmp_path / "labels.csv")


def test_a_query_never_matches_its_own_file(tmp_path):
    rows = "path,identity,split\na,1,train\nb,2,train\nc,3,query\nc,3,gallery\nd,4,gallery\n"
    assert "besides its own file" in find_problems(load(tmp_path, rows)).errors[0]
    data = load(tmp_path, rows + "e,3,gallery")
    _, _, (query_view,), views = data.protocol()
    assert not find_problems(data).errors
    assert [view == query_view for view in views] == [True, False, False]


def test_identity_folders_with_and_without_splits(tmp_path):
    for split, people in (("Train", "abcd"), ("test", "ef")):
        for name in (
            f"{person}/{name}" for person in people for name in ("1/x.JPG", "12/x.png", "12/._x.png", "Thumbs.db")
        ):
            (tmp_path / split / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / split / name).touch()
    data = load_dataset(tmp_path)
    assert (data.train_identities, [s.identity for s in data.query], len(data.gallery)) == (list("abcd"), list("ef"), 2)
    assert {sample.camera for sample in data.train} == {1, 12}
    assert [len(split) for split in load_dataset(tmp_path / "Train").splits] == [4, 2, 2]


@given(st.lists(st.lists(st.sampled_from([1, 2, None]), min_size=1, max_size=5), max_size=12))
def test_a_split_loses_nothing_leaks_nobody_and_can_be_scored(tiny_data, cameras):
    cameras = [[1, 2], [1, 2], [1], [2], *cameras]
    samples = [
        Sample(tiny_data.train[0].path / f"{p}-{n}", str(p), c)
        for p, person_cameras in enumerate(cameras)
        for n, c in enumerate(person_cameras)
    ]
    train, query, gallery = split_identities("x", samples)
    data = replace(tiny_data, train=train, query=query, gallery=gallery, attributes=())
    assert sorted(all_samples(data), key=str) == sorted(samples, key=str)
    problems = find_problems(data)
    assert not problems.errors and "no possible match" not in str(problems.warnings)


def test_nobody_changes_sides_as_people_and_images_are_added(tmp_path):
    def held_out(people, images):
        samples = [Sample(tmp_path / f"{who}-{n}", who) for who in people for n in range(images(who))]
        return {sample.identity for sample in split_identities("x", samples)[2]}

    names = [f"person {n}" for n in range(300)]
    random.Random(0).shuffle(names)
    final = held_out(names, lambda _: 3)
    assert 45 < len(final) < 75
    for count in range(40, 300, 13):
        assert held_out(names[:count], lambda who: 1 if who.endswith("7") else 2) == final & set(names[:count])


def test_demo_data_repeats_and_its_table_lists_it(tmp_path, tiny_data):
    again = generate_demo(tmp_path, 12, 6)
    assert again.fingerprint() == tiny_data.fingerprint() != again.without_attributes().fingerprint()
    assert again.gallery[-1].path.read_bytes() == tiny_data.gallery[-1].path.read_bytes()
    assert load_dataset(tmp_path, attributes=False).splits == again.without_attributes().splits
