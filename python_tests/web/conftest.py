import shutil
import threading

import pytest

from reid_sparse.inference import Gallery
from reid_sparse.video import TrackingSettings, add_videos, write_demo
from reid_sparse.web import ReviewServer


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """The demo's clips. No test may change them."""
    folder = tmp_path_factory.mktemp("clips")
    write_demo(folder)
    return folder


@pytest.fixture(scope="session")
def demo_index(clips, tiny_run, tmp_path_factory):
    """Twelve people on each of two cameras, by their true tracks. They pass the hall ten hours after the door."""
    gallery = Gallery(tmp_path_factory.mktemp("shared") / "index", tiny_run[1] / "model.safetensors", "cpu")
    for camera, start in (("door", 1_600_000_000), ("hall", 1_600_036_000)):
        settings = TrackingSettings(tracks=clips / f"{camera}.txt")
        assert add_videos(gallery, [clips / f"{camera}.mp4"], settings, time=start, zone="Europe/Berlin") == 12
    return gallery.folder


@pytest.fixture
def gallery(demo_index, tmp_path):
    return Gallery(shutil.copytree(demo_index, tmp_path / "index"), device="cpu")


@pytest.fixture
def serve(tmp_path):
    """Starts a server of a gallery, and returns it. It exports into the test's folder `exports`."""
    servers = []

    def serve(gallery):
        servers.append(ReviewServer(gallery, tmp_path / "exports"))
        threading.Thread(target=servers[-1].run, daemon=True).start()
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()
