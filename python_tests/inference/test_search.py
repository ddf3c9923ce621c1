import json
import shutil

import pytest
import torch

from reid_sparse.cli.main import main
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery, gallery
from reid_sparse.model import load_model, save_model
from reid_sparse.retrieval import TwoPart, similarity
from reid_sparse.retrieval.index import Index


@pytest.fixture
def crops(tiny_data, tmp_path):
    return shutil.copytree(tiny_data.gallery[0].path.parent, tmp_path / "crops")


@pytest.fixture
def model(tiny_run):
    return tiny_run[1] / "model.safetensors"


@pytest.fixture
def people(crops, model, tmp_path):
    found = Gallery(tmp_path / "index", model, "cpu")
    assert found.add(crops) == (48, [])
    return found


def test_search_is_exact_where_half_precision_cannot_tell_items_apart(tmp_path):
    index, query = Index(tmp_path, "m"), TwoPart(torch.randn(1, 400), torch.randn(1, 50))
    for shard in range(3):
        near = TwoPart(*(part + 0.1 * torch.randn(500, part.shape[1]) for part in query))
        index.append([(f"{500 * shard + n}", (0, 0)) for n in range(500)], near, torch.zeros(500, 0))
    units = [torch.nn.functional.normalize(part.double())[0] for part in query]
    exact = (index.embeddings().u.double() @ units[0]) * (index.embeddings().v.double() @ units[1])
    assert [int(hit.path.name) for hit in index.search(query, top=20)] == exact.topk(20).indices.tolist()


def test_by_image_with_the_two_cosines(people, crops, tiny_data):
    paths, query = sorted(crops.iterdir()), tiny_data.query[0].path
    expected = similarity(*map(people.extractor.embed_two_part, (query, paths)))[0].topk(5)
    hits = Gallery(people.folder).search(query, top=5).hits
    assert [hit.path for hit in hits] == [paths[n] for n in expected.indices]
    assert [hit.identity * hit.attributes for hit in hits] == pytest.approx(expected.values.tolist(), abs=1e-3)


def test_by_attributes_and_by_both(people, crops, tiny_data):
    paths = sorted(crops.iterdir())
    said = dict(zip(paths, people.extractor.attributes(paths), strict=True))
    asked = {name: next(iter(said[paths[0]][name])) for name in ("upper", "backpack")}
    fitting = {path for path in paths if all(next(iter(said[path][name])) == value for name, value in asked.items())}
    answer = people.search(attributes=asked, top=48)
    assert answer.matches == [True] * len(fitting) + [False] * (48 - len(fitting)) and len(fitting) < 48
    best = said[answer.hits[0].path]
    assert answer.hits[0].score == pytest.approx(
        best["upper"][asked["upper"]] * best["backpack"][asked["backpack"]], abs=1e-3
    )
    assert {hit.path for hit in people.search(tiny_data.query[0].path, asked, top=48).hits} == fitting
    with pytest.raises(InputError, match="Backpack must be one of no, yes"):
        people.search(attributes={"Backpack": "maybe"})


def test_only_new_and_changed_files_are_embedded(people, crops, tiny_data):
    changed = next(crops.iterdir())
    shutil.copy(tiny_data.train[0].path, changed)
    shutil.copy(tiny_data.train[50].path, crops / "new.JPG")
    (crops / "broken.jpg").touch()
    added, (broken,) = Gallery(people.folder).add(crops)
    assert added == 2 and "broken.jpg" in broken
    hits = Gallery(people.folder).search(tiny_data.train[0].path, top=99).hits
    assert (len(hits), hits[0].path, hits[0].score) == (49, changed, pytest.approx(1, abs=1e-3))


def test_a_stopped_indexing_keeps_its_whole_shards(crops, model, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_SHARD_ITEMS", 20)

    def fsync(file):
        if (tmp_path / "index/items-000001.safetensors").exists():
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", fsync)
        Gallery(tmp_path / "index", model).add(crops)
    (tmp_path / "index/.items-000002.safetensors.partial").write_bytes(b"cut")
    again = Gallery(tmp_path / "index")
    assert (len(again.index), again.add(crops), len(again.index)) == (20, (28, []), 48)
    (tmp_path / "index/items-000002.safetensors").unlink()
    with pytest.raises(InputError, match=r"items-000002\.safetensors is not a file"):
        Gallery(tmp_path / "index")


def test_an_index_is_tied_to_its_model(people, model, crops, tmp_path):
    other = load_model(model)
    other.mean += 0.1
    save_model(other, tmp_path / "other")
    with pytest.raises(InputError, match="made by another model"):
        Gallery(people.folder, tmp_path / "other")
    shutil.copy(tmp_path / "other", people.folder / "index-model.safetensors")
    with pytest.raises(InputError, match="made by another model"):
        Gallery(people.folder)
    with pytest.raises(InputError, match="neither an index nor an empty folder"):
        Gallery(crops, model)


def test_a_stranger_gets_no_match_at_the_stated_rate(people, crops, tiny_data, tmp_path):
    assert people.search(tiny_data.train[0].path).verdict.startswith("Undecided")  # 24 trials cannot show 1%
    assert "held-out people" in people.search(tiny_data.train[0].path, false_accept_rate=0.1).verdict
    (tmp_path / "strangers").mkdir()
    for sample in tiny_data.train[::2]:
        shutil.copy(sample.path, tmp_path / "strangers")
    assert main(["search", "calibrate", str(people.folder), str(tmp_path / "strangers")]) == 0
    answers = [people.search(sample.path, false_accept_rate=0.1) for sample in tiny_data.train[1::2]]
    assert 0.75 < sum(answer.verdict.startswith("No match") for answer in answers) / len(answers) < 1
    assert people.search(next(crops.iterdir()), false_accept_rate=0.1).matches[0]
    with pytest.raises(InputError, match="strangers must not be in the index"):
        people.calibrate(crops)


def test_the_commands_and_a_name_that_stays_text(crops, model, tmp_path, capsys):
    image = shutil.move(next(crops.iterdir()), crops / '<script>"x.jpg')
    assert main(["search", "index", str(tmp_path / "index"), str(crops), "--model", str(model)]) == 0
    query = ["search", "query", str(tmp_path / "index"), "--image", str(image), "--false-accept-rate", "0.2"]
    capsys.readouterr()
    assert main([*query, "--json", "--html", str(tmp_path / "x.html")]) == 0
    first = json.loads(capsys.readouterr().out)["results"][0]
    assert (first["path"], first["match"]) == (str(image), True)
    page = (tmp_path / "x.html").read_text()
    assert "<script>" not in page and page.count("<meter") == 20
    assert main([*query[:3], "--attributes", "backpack=yes", "upper=red"]) == 0
    assert "probability" in capsys.readouterr().out
    assert main(query[:3]) == 1
