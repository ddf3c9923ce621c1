import pytest


@pytest.fixture(autouse=True)
def quick_end_of_a_run(monkeypatch):
    """Drawing charts and calibrating are much of a tiny run. Other folders test them at their full size."""
    monkeypatch.setattr("reid_sparse.retrieval.calibration._GALLERY_ORDERS", 2)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
