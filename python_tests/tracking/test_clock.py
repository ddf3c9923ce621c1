"""Whatever a recorder does to its stamps, the frames get the times at which they were taken."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reid_sparse.tracking.footage.clock import repaired_clock

TRUE = np.arange(300) / 10


def changed(first, end, by):
    stamps = TRUE.copy()
    stamps[first:end] += by
    return stamps


def in_bursts(sizes, stamped_by):
    """Gives all frames of a burst the time of one of them, and a millisecond more for each."""
    bursts = np.split(TRUE, np.cumsum(sizes))
    return np.concatenate([burst[stamped_by] + np.arange(len(burst)) / 1000 for burst in bursts if len(burst)])


SIZES = np.random.default_rng(0).integers(1, 12, 60)
STAMPS = {
    "late": TRUE + 1.7e9,
    "one ahead": changed(20, 21, 3600),
    "one behind": changed(20, 21, -3600),
    "one a little ahead": changed(20, 21, 3),
    "one is zero": changed(200, 201, -20),
    "the first ahead": changed(0, 1, 3600),
    "the first behind": changed(0, 1, -3600),
    "the last ahead": changed(299, 300, 3600),
    "the last behind": changed(299, 300, -3600),
    "three different": changed(20, 23, np.array([3600, 9000, -500])),
    "ahead for a while": changed(50, 130, 3600),
    "behind for a while": changed(50, 130, -3600),
    "set back": changed(150, 300, -3600),
    "set back a little": changed(150, 300, -2),
    "set from 1970": changed(150, 300, 1.7e9),
    "restarts": TRUE.round(6) % 7.5,
    "some missing": changed(0, 300, np.resize([0, np.nan, np.nan], 300)),
    "whole seconds": np.floor(TRUE),
    "in threes": in_bursts([3] * 100, 0),
    "bursts stamped by the first": in_bursts(SIZES, 0),
    "bursts stamped as they arrive": in_bursts(SIZES, -1),
    "one stall": in_bursts([1] * 100 + [40] + [1] * 160, -1),
}


@pytest.mark.parametrize("name", STAMPS)
def test_the_true_times_come_back(name):
    assert repaired_clock(STAMPS[name]).times == pytest.approx(TRUE, abs=0.06)


@pytest.mark.parametrize(
    "times",
    [
        changed(150, 300, 600),
        changed(1, 300, 25),
        np.r_[np.arange(200.0), 200 + np.arange(90) / 30, 203 + np.arange(200)],
        np.r_[np.arange(200) / 15, 14 + np.arange(30)],
        np.arange(20) * 3600.0,
    ],
    ids=["a pause", "a still start", "faster on motion", "slower when idle", "one an hour"],
)
def test_true_pauses_and_changes_of_rate_stay(times):
    clock = repaired_clock(times)
    assert clock.times == pytest.approx(times) and not clock.jumps


def test_jitter_does_not_add_up():
    stamps = TRUE + np.random.default_rng(0).uniform(-0.15, 0.15, len(TRUE))
    assert repaired_clock(stamps).times == pytest.approx(TRUE, abs=0.4)


@pytest.mark.parametrize("stamps", [[5.0], [np.nan] * 9, [3.0] * 9])
def test_stamps_that_do_not_tell_the_time(stamps):
    assert repaired_clock(np.array(stamps)) is None


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.floats(-1e10, 1e10) | st.floats(0, 3) | st.just(np.nan), min_size=1, max_size=40))
def test_any_stamps_give_times_that_rise(stamps):
    clock = repaired_clock(np.array(stamps))
    assert clock is None or (clock.times[0] == 0 and (np.diff(clock.times) > 0).all() and clock.period > 0)
