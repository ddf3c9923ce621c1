"""Who is answered, and with what. The tests talk HTTP to a server of their own."""

import io
import json
import re
import socket
import tempfile
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.inference import Gallery
from reid_sparse.search import Timeline
from reid_sparse.web import photos
from reid_sparse.web.chart import Chart


class Client:
    def __init__(self, url):
        self.address = urlsplit(url)

    def __call__(self, path="", body=None, **headers):
        """Returns the response, with its `text`. A path that starts with a slash has no token."""
        connection = HTTPConnection(self.address.netloc)
        origin = {} if body is None else {"Origin": f"http://{self.address.netloc}"}
        headers = {name.replace("_", "-"): value for name, value in (origin | headers).items() if value}
        full_path = path if path.startswith("/") else self.address.path + path.removeprefix("./")
        connection.request("GET" if body is None else "POST", full_path, body, headers)
        response = connection.getresponse()
        response.text = response.read().decode(errors="replace")
        connection.close()
        return response


@pytest.fixture
def client(gallery, serve):
    return Client(serve(gallery).url)


@pytest.fixture
def key(gallery):
    return gallery.sighting("door:3").key


def test_it_listens_on_loopback_alone_with_a_new_token_each_time(gallery, serve, client):
    listening = [one.laddr for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening if address.port == client.address.port] == ["127.0.0.1"]
    assert len(client.address.path) > 32 and urlsplit(serve(gallery).url).path != client.address.path


def test_nothing_is_answered_without_the_token_or_for_another_host(client, key):
    for path in ("", "static/review.js", f"clip/{key}", f"erased?key={key}"):
        assert client(path).status == client(path, Host="localhost:9000").status == 200
        assert client(f"/{path}").status == client(f"{client.address.path[:-2]}/{path}").status == 403
        assert client(path, Host="127.0.0.1.example.org").status == 403
    assert client("/%C3%A9/").status == 403
    assert client(client.address.path.rstrip("/")).getheader("Location").endswith(client.address.path)


@pytest.mark.parametrize("origin", ["", "null", "http://example.org", "http://127.0.0.1:1"])
def test_another_origin_changes_nothing(gallery, client, key, origin, tmp_path):
    for action in ("erase", "export"):
        assert client(f"{action}?yes={key}", b"", Origin=origin).status == 403
        assert client(f"{action}?yes={key}").status == 405
    assert len(gallery) == 24 and not (tmp_path / "exports").exists()


def test_no_response_may_be_cached_and_no_page_may_load_from_elsewhere(client, key):
    for path in ("", "static/review.css", f"clip/{key}", "nothing", "/", "?from=x&to=y"):
        response = client(path)
        assert response.headers.get_all("Cache-Control") == ["no-store"]
        assert response.getheader("Content-Security-Policy").startswith("default-src 'none'")
        assert response.getheader("Set-Cookie") is None


def test_only_items_are_served_and_an_erased_one_no_longer(gallery, client, key, clips):
    assert client("static/../routes.py").status == client("static/%2e%2e/routes.py").status == 404
    assert client("clip/door.mp4:3").status == 400
    assert "no longer in the index" in client(f"?yes={clips / 'someone.jpg'}").text
    Gallery(gallery.folder).erase_sightings(key)
    assert client(f"clip/{key}").status == 400
    assert key not in client().text + client(f"?yes={key}&show={key}").text


def test_a_photo_is_not_kept_and_has_a_limit(gallery, client, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda *_, **__: pytest.fail("an upload is written to the disk"))
    monkeypatch.setattr(photos, "_KEPT_EMBEDDINGS", 1)
    files = {path: path.read_bytes() for path in gallery.folder.rglob("*.*")}
    photo = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (900, 400, 3), np.uint8)).save(photo, "png")
    first, second = (json.loads(client("photo", photo.getvalue()).text)["url"] for _ in range(2))
    assert "choose it again" in client(first).text and client(second).status == 200
    assert {path: path.read_bytes() for path in gallery.folder.rglob("*.*")} == files
    assert "Cannot read the image" in client("photo", b"no picture").text
    assert client("photo", b"", Content_Length=str(photos.MAX_PHOTO_BYTES + 1)).status == 413


@pytest.mark.parametrize(
    "query",
    ["from=nan&to=1", "from=5&to=1", "from=1&to=1e99", "from=0001-01-01T00:00&to=9", "has.hat=green", "has.x=y"],
)
def test_a_wrong_address_gets_a_message(client, query):
    assert client(f"?{query}").status == 400


@pytest.mark.parametrize(
    "query", ["page=99", "page=x", "camera=7", "show=x", "ask=erase", "from=-9&to=4e10", "from=1&to=1.0001", "no=x"]
)
def test_an_odd_address_gets_a_page(client, query):
    assert client(f"?{query}").status == 200


def test_crops_can_be_browsed_and_erased_with_the_model_lost(tiny_run, tiny_data, serve, tmp_path):
    gallery = Gallery(tmp_path / "crops", tiny_run[1] / "model.safetensors", "cpu")
    gallery.add([sample.path for sample in (*tiny_data.gallery, *tiny_data.query)])
    (gallery.folder / "index-model.safetensors").unlink()
    client = Client(serve(Gallery(gallery.folder)).url)
    keys = [key for page in (1, 2) for key in re.findall(r'data-item="(\w+)"', client(f"?page={page}").text)]
    assert keys == [hit.key for hit in gallery.items()] and len(keys) > 48
    assert "Erase 1 item(s) for good?" in client(f"?yes={keys[0]}&ask=erase").text
    assert "Erased 1 item(s)" in client(f"erase?yes={keys[0]}", b"").text
    assert [hit.key for hit in gallery.items()] == keys[1:]


def test_the_time_line_counts_people_and_shows_what_is_not_covered(gallery):
    start = 1_600_000_000
    lane = Timeline(gallery.index).lane("door", start - 10, start + 40, steps=5)
    spans = [(hit.time - start, hit.last_time - start) for hit in gallery.items(camera="door")]
    assert lane.counts == [sum(first <= end and end - 10 <= last for first, last in spans) for end in range(0, 50, 10)]
    assert lane.uncovered_seconds == pytest.approx([10, 0, 0, 6, 10])
    gallery.erase_before(start + 15)
    assert Timeline(gallery.index).lane("door", start, start + 30, 3).uncovered_seconds == pytest.approx([10, 5, 6])
    recording = gallery.index.videos.all()[-1]
    gallery.index.videos.change(recording, lambda stored: replace(stored, camera="gate"))
    assert "gate" in Timeline(gallery.index).cameras


def test_ticks_are_round_times_on_the_cameras_clocks():
    night = (1_600_000_000, 1_600_043_200)
    assert [tick.label for tick in Chart(*night, night, "Asia/Kolkata").ticks()] == [
        *("20:00", "22:00", "14 Sep", "02:00", "04:00")
    ]


def test_a_port_that_is_taken_is_named(gallery, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(gallery.folder), "--port", str(taken.getsockname()[1])]) == 1
    assert "give another --port" in capsys.readouterr().err
