import shutil

import pytest

from reid_sparse.inference import Gallery


@pytest.fixture(scope="session")
def shared_crops(tiny_data):
    """A folder with 48 crops of six people. No test may change it."""
    return tiny_data.gallery[0].path.parent


@pytest.fixture(scope="session")
def model(tiny_run):
    return tiny_run[1] / "model.safetensors"


@pytest.fixture(scope="session")
def shared_gallery(shared_crops, model, tmp_path_factory):
    """An index of `shared_crops`. No test may change it."""
    gallery = Gallery(tmp_path_factory.mktemp("shared") / "index", model, "cpu")
    assert gallery.add(shared_crops) == (48, [])
    return gallery


@pytest.fixture
def gallery_copy(shared_gallery, tmp_path):
    """A copy of `shared_gallery`, for a test that changes the index but not its crops."""
    return Gallery(shutil.copytree(shared_gallery.folder, tmp_path / "index"), device="cpu")
