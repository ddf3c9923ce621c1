import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
import torch
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.errors import InputError
from reid_sparse.inference import Crop, Gallery
from reid_sparse.retrieval import TwoPart, similarity


def test_by_image_with_the_two_cosines(shared_gallery, shared_crops, tiny_data):
    paths, query = sorted(shared_crops.iterdir()), tiny_data.query[0].path
    expected = similarity(*map(shared_gallery.extractor.embed_two_part, (query, paths)))[0].topk(5)
    hits = Gallery(shared_gallery.folder).search(query, top=5).hits
    assert [hit.path for hit in hits] == [paths[n] for n in expected.indices]
    assert [hit.identity * hit.attributes for hit in hits] == pytest.approx(expected.values.tolist(), abs=1e-3)


def test_the_callers_autocast_changes_nothing(shared_gallery, tiny_data):
    images = [sample.path for sample in tiny_data.query[:2]]
    with torch.autocast("cpu"):
        answer = Gallery(shared_gallery.folder, device="cpu").search(images, false_accept_rate=0.2)
    assert answer == shared_gallery.search(images, false_accept_rate=0.2)


def test_by_attributes_and_by_both(shared_gallery, shared_crops, tiny_data):
    paths = sorted(shared_crops.iterdir())
    predicted = dict(zip(paths, shared_gallery.extractor.attributes(paths), strict=True))
    wanted = {name: next(iter(predicted[paths[0]][name])) for name in ("upper", "backpack")}
    fitting = {
        path for path in paths if all(next(iter(predicted[path][name])) == value for name, value in wanted.items())
    }
    answer = shared_gallery.search(attributes=wanted, top=48)
    assert answer.labels == ["possible"] * len(fitting) + ["unlikely"] * (48 - len(fitting)) and len(fitting) < 48
    assert (answer.status, answer.false_accept_rate, set(answer.matches)) == ("possible", None, {None})
    best = predicted[answer.hits[0].path]
    assert answer.hits[0].score == pytest.approx(
        best["upper"][wanted["upper"]] * best["backpack"][wanted["backpack"]], abs=1e-3
    )
    assert {hit.path for hit in shared_gallery.search(tiny_data.query[0].path, wanted, top=48).hits} == fitting
    with pytest.raises(InputError, match="Backpack must be one of no, yes"):
        shared_gallery.search(attributes={"Backpack": "maybe"})


def test_every_image_of_a_query_counts(shared_gallery, shared_crops, tiny_data, capsys):
    images = [sample.path for sample in tiny_data.query[:3]]
    u, v = shared_gallery.extractor.embed_two_part(images)
    items = shared_gallery.extractor.embed_two_part(sorted(shared_crops.iterdir()))
    expected = similarity(TwoPart(u.mean(0, True), v.mean(0, True)), items)[0].topk(10).values.tolist()
    flags = ["--image", *images[:2], "--image", images[2], "--json"]
    assert main(["search", "query", *map(str, [shared_gallery.folder, *flags])]) == 0
    assert [hit["score"] for hit in json.loads(capsys.readouterr().out)["results"]] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="is empty"):
        shared_gallery.search([])


@pytest.fixture(scope="module")
def tagged(model, tiny_data, tmp_path_factory):
    """Twelve images in memory, named by their numbers. No test may change it."""
    gallery = Gallery(tmp_path_factory.mktemp("tagged") / "index", model, "cpu")
    crops = []
    for n, sample in enumerate(tiny_data.gallery[:12]):
        tags = {"camera": ("door", "Hall", 3)[n % 3], "time": 10 * n, "track": np.float32(n // 4)}
        crops.append(Crop(np.array(Image.open(sample.path)), name=f"clip/{n}", box=[n, 0, n + 2, 9], **tags))
    assert gallery.add(crops, Image.open(tiny_data.gallery[12].path)) == (13, [])
    return gallery


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"camera": "door"}, [0, 3, 6, 9]),
        ({"camera": ["hall", "cam03"], "track": 0}, [1, 2]),
        ({"after": 20, "before": datetime.fromtimestamp(40, UTC)}, [2, 3, 4]),
        ({"region": (3.5, 0, 6, 100)}, [3, 4, 5]),
        ({"camera": "roof"}, []),
    ],
)
def test_filters(tagged, tiny_data, filters, expected):
    for query in ({"image": tiny_data.query[0].path}, {"attributes": {"hat": "no"}}):
        assert sorted(int(hit.path.name) for hit in tagged.search(**query, top=99, **filters).hits) == expected


def test_an_image_in_memory_comes_back_with_its_tags_and_picture(tagged, tiny_data, tmp_path, capsys):
    image = tiny_data.gallery[4].path
    hit = Gallery(tagged.folder).search(image).hits[0]
    assert (hit.file, hit.camera, hit.time, hit.track, hit.box) == ("memory", "Hall", 40, 1, (4, 0, 6, 9))
    (tmp_path / "kept.jpg").write_bytes(hit.picture)
    assert np.abs(np.array(Image.open(tmp_path / "kept.jpg"), float) - np.array(Image.open(image))).mean() < 3
    flags = ["--image", str(image), "--camera", "hall", "--after", "30", "--before", "1970-01-01T00:00:50Z"]
    assert main(["search", "query", str(tagged.folder), *flags]) == 0
    assert capsys.readouterr().out.splitlines()[2:][0].split()[-6:] == ["Hall", "40.0", "s", "1", "4,0,6,9", "clip/4"]


@pytest.mark.parametrize("tags", [{"camera": 1.5}, {"time": "noon"}, {"time": np.nan}, {"box": (5, 0, 1, 9)}])
def test_a_wrong_tag_is_named(shared_gallery, shared_crops, tags):
    with pytest.raises(InputError, match=f"{next(iter(tags))} must be"):
        shared_gallery.add(shared_crops, **tags)


def test_the_commands_and_a_name_that_stays_text(shared_crops, model, tmp_path, capsys):
    crops = shutil.copytree(shared_crops, tmp_path / "crops")
    image = shutil.move(next(crops.iterdir()), crops / '<script>"x.jpg')
    index = str(tmp_path / "index")
    assert main(["search", "index", index, str(crops), "--model", str(model), "--track", "<b onclick>"]) == 0
    query = ["search", "query", index, "--image", str(image), "--false-accept-rate", "0.2"]
    capsys.readouterr()
    assert main([*query, "--json", "--html", str(tmp_path / "x.html")]) == 0
    answer = json.loads(capsys.readouterr().out)
    first = answer["results"][0]
    assert (answer["status"], first["path"], first["match"], first["status"]) == ("match", str(image), True, "match")
    page = (tmp_path / "x.html").read_text()
    assert "<script>" not in page and "<b onclick" not in page and page.count("<meter") == 20
    assert answer["verdict"].startswith("Match") and "no match" not in page.lower()
    assert main([*query[:3], "--attributes", "backpack=yes", "upper=red"]) == 0
    assert "probability" in capsys.readouterr().out
    assert main(query[:3]) == 1


def test_a_camera_has_one_rule_for_its_spellings(model, tiny_data, tmp_path):
    gallery = Gallery(tmp_path / "index", model, "cpu")
    for name, sample in zip(("camA_17", "cam_b_3", "Camera 02_1"), tiny_data.gallery, strict=False):
        gallery.add(shutil.copy(sample.path, tmp_path / f"{name}.jpg"))
    for spellings, name in {("camA", "cama", "A", "cam_a"): "camA_17", ("2", "c2", "CAM02"): "Camera 02_1"}.items():
        for camera in spellings:
            assert [hit.path.stem for hit in gallery.items(camera=camera)] == [name]


def test_items_are_listed_by_time_with_no_query(tagged, capsys):
    assert [hit.time for hit in tagged.items()] == [*range(0, 120, 10), None]
    assert main(["search", "list", str(tagged.folder), "--camera", "hall", "door", "--after", "85", "--json"]) == 0
    assert [hit["path"] for hit in json.loads(capsys.readouterr().out)["results"]] == ["clip/9", "clip/10"]
    assert {camera.camera: camera.items for camera in tagged.info().cameras} == {3: 4, "door": 4, "Hall": 4, None: 1}


@pytest.mark.parametrize("size", [(1920, 1080), (352, 288), (1080, 1920), (1024, 1024)])
def test_a_whole_frame_needs_a_box(shared_gallery, shared_crops, size, tmp_path):
    path = next(shared_crops.iterdir())
    frame = Image.new("RGB", size)
    frame.paste(Image.open(path), (100, 50))
    with pytest.raises(InputError, match="looks like a whole frame"):
        shared_gallery.search(frame)
    width, height = Image.open(path).size
    assert shared_gallery.search(frame, box=(100, 50, 100 + width, 50 + height)) == shared_gallery.search(path)
    with pytest.raises(InputError, match="lies outside"):
        shared_gallery.search(frame, box=(5000, 0, 5100, 100))
    frame.save(tmp_path / path.name, "bmp")
    pages = []
    for query in ([tmp_path / path.name, "--box", f"100,50,{100 + width},{50 + height}"], [path]):
        words = [shared_gallery.folder, "--image", *query, "--html", tmp_path / "x.html", "--overwrite"]
        assert main(["search", "query", *map(str, words)]) == 0
        pages.append((tmp_path / "x.html").read_text())
    assert pages[0] == pages[1] and not (tmp_path / "x.html").stat().st_mode & 0o077  # no bystander is on the page
