import pytest

from benchmarks.harness import timing
from benchmarks.op import roofline


@pytest.fixture(autouse=True)
def no_bursts(monkeypatch):
    """A short call is not repeated to fill its turn, since no test reads a real time."""
    monkeypatch.setattr(timing, "_BURST_MILLISECONDS", 0)


@pytest.fixture(autouse=True)
def small_roofline(monkeypatch):
    monkeypatch.setitem(roofline._PROBE_SIZES, "cpu", (32, 1000))
