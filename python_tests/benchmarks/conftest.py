import pytest

from benchmarks.harness import timing


@pytest.fixture(autouse=True)
def no_bursts(monkeypatch):
    """A short call is not repeated to fill its turn, since no test reads a real time."""
    monkeypatch.setattr(timing, "_BURST_MILLISECONDS", 0)
