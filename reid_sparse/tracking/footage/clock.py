"""Mends the stamps of a video's frames, so that all later steps get times in seconds that only rise.

Recorders stamp frames as they arrive and not as they were taken, restart their clocks, and write wild numbers. Each of
these shows in the steps from one stamp to the next. Regular stamps, and true pauses, stay as they are.
"""

from typing import NamedTuple

import numpy as np

LONGEST_PAUSE_SECONDS = 24 * 3600.0  # a longer step is a jump of the clock

_LEAST_STEP_SECONDS = 0.001
_USUAL_STEP_LIMIT_SECONDS = 5.0  # a longer step is a pause, unless most steps are that long
_JITTER_PERIODS = 2  # by which a stamp may lie before the last one without being a jump
_GARBLED_FRAMES = 32  # on each side of a backward step, whose stamps may each be wrong in another way
_WILD_FRAMES = 3000  # in a row, after which the clock may still come back
_STRAY_SECONDS = 1000.0  # between the few frames at either end and the rest
_STRAY_FRAMES = 2
# A step that is shorter than both is between frames that have arrived together.
_BURST_PERIODS = 0.25
_BURST_SECONDS = 1 / 64  # cameras take up to 60 frames a second


class Clock(NamedTuple):
    times: np.ndarray  # of each frame in the order of showing, from 0
    period: float  # the usual step
    jumps: int  # where the clock was set, and the frames were taken to follow each other


def regular_clock(frame_count: int, frame_rate: float) -> Clock:
    return Clock(np.arange(frame_count) / frame_rate, 1 / frame_rate, jumps=0)


def in_order_of_showing(stamps: np.ndarray, keyframes: np.ndarray) -> np.ndarray:
    """Sorts the stamps from each keyframe to the next. Sorting all would shuffle the frames of a restarted clock."""
    if np.isnan(stamps).any():  # then they are the times of decoding, which are in order
        return stamps
    groups = np.searchsorted(keyframes, np.arange(len(stamps)), side="right")
    return stamps[np.lexsort([stamps, groups])]


def _usual_step(steps: np.ndarray) -> float:
    """Returns the mean of the steps that are no jumps or pauses. Under bursts, their median would be near 0."""
    waits = np.flatnonzero(np.abs(steps) >= _BURST_SECONDS)
    if 0 < len(waits) < len(steps):  # whole bursts only, each with its wait
        steps = steps[waits[0] + 1 if len(waits) > 1 else 0 : waits[-1] + 1]
    limit = max(_USUAL_STEP_LIMIT_SECONDS, 4 * float(np.median(steps)))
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


def _garbled_steps(steps: np.ndarray, place: int, period: float) -> np.ndarray | None:
    """Returns the fewest steps around a backward one that add up to their usual length, if any nearby do."""
    first = max(0, place - _GARBLED_FRAMES)
    sums = np.r_[0, np.cumsum(steps[first : place + _GARBLED_FRAMES])]
    starts, ends = np.meshgrid(np.arange(place - first + 1), np.arange(place - first + 1, len(sums)))
    misfits = (sums[ends] - sums[starts]) / period - (ends - starts)
    fitting = np.flatnonzero(np.abs(misfits) < _JITTER_PERIODS)
    if not len(fitting):
        return None
    best = fitting[(ends - starts).flat[fitting].argmin()]
    return steps[first + starts.flat[best] : first + ends.flat[best]]


def _mend_backward_steps(steps: np.ndarray, period: float) -> int:
    """Spreads wild stamps between their neighbours, and bridges restarts. Returns the number of restarts."""
    restarts = 0
    for place in np.flatnonzero(steps < -_JITTER_PERIODS * period).tolist():
        if steps[place] >= 0:  # it was mended with an earlier one
            continue
        wild = _garbled_steps(steps, place, period)
        if wild is None:
            sides = (steps[place::-1][:_WILD_FRAMES], steps[place:][:_WILD_FRAMES])
            wild = min((side[:count] for side in sides if (count := _wild_steps(side, period))), key=len, default=None)
        if wild is None:
            steps[place] = period
            restarts += 1
        else:
            wild[:] = wild.mean()
    return restarts


def _mend_forward_jumps(steps: np.ndarray, period: float, longest_pause: float) -> int:
    """Bridges steps that are too long for a pause, or that cut off a stray frame at an end. Returns their number."""
    limits = np.full(len(steps), longest_pause)
    limits[:_STRAY_FRAMES] = limits[-_STRAY_FRAMES:] = min(longest_pause, _STRAY_SECONDS)
    is_jump = steps > np.maximum(limits, 4 * period)
    steps[is_jump] = period
    return int(is_jump.sum())


def _spread_bursts(steps: np.ndarray, period: float) -> None:
    """Spreads frames that have nearly one stamp over the wait beside them."""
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
            steps[start:end] = period if seconds <= _USUAL_STEP_LIMIT_SECONDS else steps[start:end]
        elif (room := steps[with_wait].sum()) >= seconds / 2:
            steps[with_wait] = room / (end - start + 1) if room <= 2 * seconds else period
            steps[start - 1 if waits_before else end] += room - steps[with_wait].sum()


def mended_clock(stamps: np.ndarray, longest_pause: float = LONGEST_PAUSE_SECONDS) -> Clock | None:
    """Returns the clock of stamps that are in the order of showing, or None if they do not tell the time."""
    known = np.flatnonzero(np.isfinite(stamps))
    if len(known) < 2:
        return None
    steps = np.diff(np.interp(np.arange(len(stamps)), known, stamps[known]))
    period = _usual_step(steps[known[0] : known[-1]])
    if period <= _LEAST_STEP_SECONDS:
        return None
    steps[: known[0]] = steps[known[-1] :] = period
    jumps = _mend_backward_steps(steps, period) + _mend_forward_jumps(steps, period, longest_pause)
    _spread_bursts(steps, period)
    least_times = _LEAST_STEP_SECONDS * np.arange(len(stamps))
    times = np.maximum.accumulate(np.r_[0, np.cumsum(steps)] - least_times) + least_times
    return Clock(times, _usual_step(np.diff(times)), jumps)
