import shutil

import pytest

from reid_sparse.inference import Gallery


@pytest.fixture
def crops(tiny_data, tmp_path):
    return shutil.copytree(tiny_data.gallery[0].path.parent, tmp_path / "crops")


@pytest.fixture
def model(tiny_run):
    return tiny_run[1] / "model.safetensors"


@pytest.fixture
def people(crops, model, tmp_path):
    """An index of `crops`: 48 of six people."""
    found = Gallery(tmp_path / "index", model, "cpu")
    assert found.add(crops) == (48, [])
    return found
