"""Reads the times of a filter. One that has no zone is on the cameras' own clocks, wherever the search is made."""

from collections.abc import Callable, Collection
from datetime import datetime, time, timedelta
from operator import itemgetter
from typing import Literal

from reid_sparse.errors import InputError
from reid_sparse.index import Index, Label, label_key
from reid_sparse.search.image_sources import Time, checked_time
from reid_sparse.tables import abbreviate
from reid_sparse.times import is_date, local_zone, moment_in, readings

TimeBound = Time | time
Cutoff = Time | timedelta  # a date, or an age
BoundName = Literal["after", "before"]

_MAX_NIGHT_LENGTH = timedelta(hours=18)


def _zones_at(index: Index, clock: datetime, cameras: Collection[Label] | None) -> set[str]:
    """Returns the zone that each of these cameras had, by its recording that is nearest to this time."""
    keys = None if cameras is None else set(map(label_key, cameras))
    candidates = [
        (abs(recording.start - min(readings(clock, recording.zone))), recording.zone, label_key(recording.camera))
        for recording in index.videos.all()
        if recording.zone and recording.start
    ]
    farthest_first = sorted(candidates, key=itemgetter(0), reverse=True)
    return set({key: zone for _, zone, key in farthest_first if keys is None or key in keys}.values())


def _camera_time_to_seconds(
    index: Index,
    side: BoundName,
    clock: datetime,
    cameras: Collection[Label] | None,
    choose: Callable[[list[float]], float],
) -> float:
    """Converts a time on the cameras' clocks to seconds. `choose` picks one where the clocks show it twice."""
    zones = set(index.videos.zones())
    if len({choose(readings(clock, zone)) for zone in zones}) > 1:
        zones = _zones_at(index, clock, cameras)
    times = {choose(readings(clock, zone)) for zone in zones}
    if len(times) > 1:
        raise InputError(
            f"the cameras' clocks are in several zones ({abbreviate(sorted(zones))}); give {side} with its offset "
            f"from UTC, such as {clock:%Y-%m-%dT%H:%M}+02:00, or name cameras of one zone"
        )
    return times.pop() if times else clock.timestamp()


def _with_index_date(index: Index, side: BoundName, time_of_day: time) -> datetime:
    """Adds the index's only date to a time of day. If the index spans one night, it picks the nearer date."""
    span = index.date_range()
    if span is None:
        raise InputError(f"{side} is a time of day, but no item has a date; give seconds, or index with --time")
    zone = min(index.videos.zones(), default=None) or local_zone()
    first, last = (moment_in(seconds, zone).replace(tzinfo=None) for seconds in span)
    if first.date() != last.date() and last - first >= _MAX_NIGHT_LENGTH:
        raise InputError(
            f"the index has several days, from {first:%Y-%m-%d} to {last:%Y-%m-%d}; give {side} with its date, "
            f"such as {last:%Y-%m-%d}T{time_of_day:%H:%M}"
        )
    middle = first + (last - first) / 2
    on_each_day = (datetime.combine(day, time_of_day) for day in (first, last))
    return min(on_each_day, key=lambda moment: abs(moment.replace(tzinfo=None) - middle))


def bound_in_seconds(
    index: Index, side: BoundName, bound: TimeBound | None, cameras: Collection[Label] | None
) -> float | None:
    """Returns one end of a filter on these cameras, in seconds."""
    if isinstance(bound, time):
        bound = _with_index_date(index, side, bound)
    if isinstance(bound, datetime) and bound.tzinfo is None:
        return _camera_time_to_seconds(index, side, bound, cameras, choose=min if side == "after" else max)
    return checked_time(side, bound)


def cutoff_in_seconds(index: Index, cutoff: Cutoff, may_be_in_future: bool) -> float:
    """Returns the date before which to erase. Of an hour that the cameras' clocks show twice, it is the first."""
    now = datetime.now().timestamp()
    seconds: float | None
    if isinstance(cutoff, timedelta):
        seconds = now - cutoff.total_seconds()
    elif isinstance(cutoff, datetime) and cutoff.tzinfo is None:
        seconds = _camera_time_to_seconds(index, "before", cutoff, cameras=None, choose=min)
    else:
        seconds = checked_time("before", cutoff)
    if seconds is None or not is_date(seconds):
        raise InputError(f"before must be a date such as 2026-05-01, or an age such as 30d; got {cutoff}")
    if seconds > now and not may_be_in_future:
        raise InputError(
            f"{moment_in(seconds, None):%Y-%m-%d %H:%M} is in the future, so all that has a date would be erased. "
            "If you mean that, add --yes"
        )
    return seconds
