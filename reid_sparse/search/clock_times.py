"""Reads the times of a filter. One that has no zone is on the cameras' own clocks, wherever the search is made."""

from collections.abc import Collection
from datetime import datetime, time, timedelta
from typing import Literal

from reid_sparse.errors import InputError
from reid_sparse.index import Index, Label, label_key
from reid_sparse.search.sources import Time, checked_time
from reid_sparse.tables import abbreviate
from reid_sparse.times import local_zone, moment_in, readings

Bound = Time | time
Side = Literal["after", "before"]


def _zones_at(index: Index, clock: datetime, cameras: Collection[Label] | None) -> set[str]:
    """Returns the zone that each of these cameras had, by its recording that is nearest to this time."""
    keys = None if cameras is None else set(map(label_key, cameras))
    dated = [(one.start, one.zone, label_key(one.camera)) for one in index.videos.all() if one.zone and one.start]
    dated.sort(key=lambda one: abs(one[0] - readings(clock, one[1])[0]), reverse=True)
    return set({key: zone for _, zone, key in dated if keys is None or key in keys}.values())


def _on_the_cameras_clock(index: Index, side: Side, clock: datetime, cameras: Collection[Label] | None) -> float:
    """An hour that the clocks show twice is included both times."""
    widest = min if side == "after" else max
    zones = set(index.videos.zones())
    if len({widest(readings(clock, zone)) for zone in zones}) > 1:
        zones = _zones_at(index, clock, cameras)
    times = {widest(readings(clock, zone)) for zone in zones}
    if len(times) > 1:
        raise InputError(
            f"the cameras' clocks are in several zones ({abbreviate(sorted(zones))}); give {side} with its offset "
            f"from UTC, such as {clock:%Y-%m-%dT%H:%M}+02:00, or name cameras of one zone"
        )
    return times.pop() if times else clock.timestamp()


def _on_the_only_day(index: Index, side: Side, time_of_day: time) -> datetime:
    """Gives a time of day the index's only day. Of one night, it takes the day that is nearest to the items."""
    span = index.span_of_dates()
    if span is None:
        raise InputError(f"{side} is a time of day, but no item has a date; give seconds, or index with --time")
    zone = min(index.videos.zones(), default=None) or local_zone()
    first, last = (moment_in(seconds, zone).replace(tzinfo=None) for seconds in span)
    if first.date() != last.date() and last - first >= timedelta(hours=18):
        raise InputError(
            f"the index has several days, from {first:%Y-%m-%d} to {last:%Y-%m-%d}; give {side} with its date, "
            f"such as {last:%Y-%m-%d}T{time_of_day:%H:%M}"
        )
    middle = first + (last - first) / 2
    on_each_day = (datetime.combine(day, time_of_day) for day in (first, last))
    return min(on_each_day, key=lambda moment: abs(moment.replace(tzinfo=None) - middle))


def seconds_of(index: Index, side: Side, bound: Bound | None, cameras: Collection[Label] | None) -> float | None:
    """Returns one end of a filter on these cameras, in seconds."""
    if isinstance(bound, time):
        bound = _on_the_only_day(index, side, bound)
    if isinstance(bound, datetime) and bound.tzinfo is None:
        return _on_the_cameras_clock(index, side, bound, cameras)
    return checked_time(side, bound)
