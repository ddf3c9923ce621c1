"""Chooses the probes of footage: the fewest and cheapest frames among which everybody who stays a while must appear."""

import numpy as np

PROBE_SECONDS = 2.0  # from one to the next, at most


def choose_probes(times: np.ndarray, period: float, keyframes: np.ndarray, slack_frames: int = 0) -> np.ndarray:
    """Returns the indices of the probes among frames with these times, from 0. The first frame is one.

    A keyframe is cheap, and any other frame costs all that lie between it and its keyframe. So it goes backwards from
    the end, where the next file may begin, and takes each probe as early as it can. What stands in for a frame that is
    no keyframe may be `slack_frames` off.
    """
    reach = np.searchsorted(times, np.r_[times, times[-1] + period] - PROBE_SECONDS - period / 2)
    probes = [len(times)]
    is_exact = True
    while later := probes[-1]:
        earliest = min(int(reach[later]) + (0 if is_exact else slack_frames), later - 1)
        next_keyframe = keyframes[keyframes.searchsorted(earliest) :][:1]
        is_exact = bool(len(next_keyframe) and next_keyframe[0] < later)
        if is_exact:
            probes.append(int(next_keyframe[0]))
        else:
            probes.append(min(int(reach[later]) + slack_frames, later - 1) if reach[later] else 0)
    return np.array(probes[:0:-1])
