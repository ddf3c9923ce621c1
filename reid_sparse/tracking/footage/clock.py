"""Repairs the timestamps of a video's frames, so that all later steps get times in seconds that only rise.

Recorders time frames as they arrive and not as they were taken, restart their clocks, and write wild numbers. Each of
these shows in the steps from one timestamp to the next. Regular ones, and true pauses, stay as they are.
"""

from typing import NamedTuple

import numpy as np

LONGEST_PAUSE_SECONDS = 24 * 3600.0  # a longer step is a jump of the clock

_MIN_STEP_SECONDS = 0.001
_PAUSE_SECONDS = 5.0  # a longer step is a pause, unless most steps are that long
_JITTER_PERIODS = 2  # by which a timestamp may lie before the last one without being a jump
_GARBLED_FRAMES = 32  # on each side of a backward step, whose timestamps may each be wrong in another way
_WILD_FRAMES = 3000  # in a row, after which the clock may still come back
_STRAY_SECONDS = 1000.0  # between the few frames at either end and the rest
_STRAY_FRAMES = 2
# A step that is shorter than both is between frames that have arrived together.
_BURST_PERIODS = 0.25
_BURST_SECONDS = 1 / 64  # cameras take up to 60 frames a second


class Clock(NamedTuple):
    times: np.ndarray  # of each frame in presentation order, from 0
    period: float  # the usual step
    jumps: int  # where the clock was set, and the frames were taken to follow each other


def regular_clock(frame_count: int, frame_rate: float) -> Clock:
    return Clock(np.arange(frame_count) / frame_rate, 1 / frame_rate, jumps=0)


def in_presentation_order(timestamps: np.ndarray, keyframes: np.ndarray) -> np.ndarray:
    """Sorts the timestamps from each keyframe to the next. Sorting all would shuffle frames where a clock restarts."""
    if np.isnan(timestamps).any():  # then they are the times of decoding, which are in order
        return timestamps
    gops = np.searchsorted(keyframes, np.arange(len(timestamps)), side="right")
    return timestamps[np.lexsort([timestamps, gops])]


def _typical_step(steps: np.ndarray) -> float:
    """Returns the mean of the steps that are no jumps or pauses. Under bursts, their median would be near 0."""
    waits = np.flatnonzero(np.abs(steps) >= _BURST_SECONDS)
    if 0 < len(waits) < len(steps):  # whole bursts only, each with its wait
        steps = steps[waits[0] + 1 if len(waits) > 1 else 0 : waits[-1] + 1]
    limit = max(_PAUSE_SECONDS, 4 * float(np.median(steps)))
    rough = steps[(steps >= 0) & (steps <= limit)]
    if not rough.any():
        return 0
    return float(steps[(steps >= -_JITTER_PERIODS * rough.mean()) & (steps <= limit)].mean())


def _wild_steps(outwards: np.ndarray, period: float) -> int:
    """Returns how many of these steps, from a backward one on, it takes to make up for it. It is 0 after a restart.

    A clock that comes back has kept time meanwhile. After a restart, the steps only add up to about nothing.
    """
    sums = np.cumsum(outwards)
    count = int(np.argmax(sums >= 0)) + 1
    return count if sums[count - 1] >= count * period / 2 else 0


def _garbled_steps(steps: np.ndarray, index: int, period: float) -> np.ndarray | None:
    """Returns the fewest steps around a backward one that add up to their usual length, if any nearby do."""
    first = max(0, index - _GARBLED_FRAMES)
    sums = np.r_[0, np.cumsum(steps[first : index + _GARBLED_FRAMES])]
    starts, ends = np.meshgrid(np.arange(index - first + 1), np.arange(index - first + 1, len(sums)))
    misfits = (sums[ends] - sums[starts]) / period - (ends - starts)
    fitting = np.flatnonzero(np.abs(misfits) < _JITTER_PERIODS)
    if not len(fitting):
        return None
    best = fitting[(ends - starts).flat[fitting].argmin()]
    return steps[first + starts.flat[best] : first + ends.flat[best]]


def _repair_backward_steps(steps: np.ndarray, period: float) -> int:
    """Spreads wild timestamps between their neighbours, and bridges restarts. Returns the number of restarts."""
    restarts = 0
    for index in np.flatnonzero(steps < -_JITTER_PERIODS * period).tolist():
        if steps[index] >= 0:  # it was repaired with an earlier one
            continue
        wild = _garbled_steps(steps, index, period)
        if wild is None:
            sides = (steps[index::-1][:_WILD_FRAMES], steps[index:][:_WILD_FRAMES])
            wild = min((side[:count] for side in sides if (count := _wild_steps(side, period))), key=len, default=None)
        if wild is None:
            steps[index] = period
            restarts += 1
        else:
            wild[:] = wild.mean()
    return restarts


def _repair_forward_jumps(steps: np.ndarray, period: float, longest_pause: float) -> int:
    """Bridges steps that are too long for a pause, or that cut off a stray frame at an end. Returns their number."""
    limits = np.full(len(steps), longest_pause)
    limits[:_STRAY_FRAMES] = limits[-_STRAY_FRAMES:] = min(longest_pause, _STRAY_SECONDS)
    is_jump = steps > np.maximum(limits, 4 * period)
    steps[is_jump] = period
    return int(is_jump.sum())


def _spread_bursts(steps: np.ndarray, period: float) -> None:
    """Spreads frames that have nearly one timestamp over the wait beside them."""
    is_short = steps < min(_BURST_PERIODS * period, _BURST_SECONDS)
    starts, ends = np.flatnonzero(np.diff(is_short, prepend=False, append=False)).reshape(-1, 2).T
    needed = (ends - starts + 1) * period
    padded = np.r_[np.nan, steps, np.nan]
    # Stamps of arrival wait before a burst, and those of a coarse clock after it. One recorder does one of the two.
    misfit_before, misfit_after = (np.abs(waits - needed) for waits in (padded[starts], padded[ends + 1]))
    waits_before = np.nansum(misfit_before - misfit_after) < 0
    for start, end, seconds in zip(starts, ends, needed, strict=True):
        with_wait = slice(start - 1, end) if waits_before else slice(start, end + 1)
        if with_wait.start < 0 or with_wait.stop > len(steps):  # the wait lies beyond the file
            steps[start:end] = period if seconds <= _PAUSE_SECONDS else steps[start:end]
        elif (room := steps[with_wait].sum()) >= seconds / 2:
            steps[with_wait] = room / (end - start + 1) if room <= 2 * seconds else period
            steps[start - 1 if waits_before else end] += room - steps[with_wait].sum()


def repaired_clock(timestamps: np.ndarray, longest_pause: float = LONGEST_PAUSE_SECONDS) -> Clock | None:
    """Returns the clock of timestamps that are in presentation order, or None if they do not tell the time."""
    finite = np.flatnonzero(np.isfinite(timestamps))
    if len(finite) < 2:
        return None
    steps = np.diff(np.interp(np.arange(len(timestamps)), finite, timestamps[finite]))
    period = _typical_step(steps[finite[0] : finite[-1]])
    if period <= _MIN_STEP_SECONDS:
        return None
    steps[: finite[0]] = steps[finite[-1] :] = period
    jumps = _repair_backward_steps(steps, period) + _repair_forward_jumps(steps, period, longest_pause)
    _spread_bursts(steps, period)
    min_times = _MIN_STEP_SECONDS * np.arange(len(timestamps))
    times = np.maximum.accumulate(np.r_[0, np.cumsum(steps)] - min_times) + min_times
    return Clock(times, _typical_step(np.diff(times)), jumps)
