"""Lays the time line out. Positions and lengths are in per cent of its width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from reid_sparse.index import Hit, Label, TimeSpan, label_key
from reid_sparse.report import format_time
from reid_sparse.search import Lane, Timeline
from reid_sparse.times import is_date, moment_in

MIN_WINDOW_SECONDS = 60

_STEPS = 120
_MAX_LANES = 64
_MAX_TICKS = 6
_DAY_SECONDS = 86_400
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, _DAY_SECONDS)
_TICK_MARGIN_PERCENT = 5  # a label nearer to an end would be cut off
_MIN_BAR_PERCENT = 25  # of a lane's height, so that one sighting beside a crowd can be seen
_ROUNDING_SECONDS = 0.01


class Block(NamedTuple):
    """Some steps of a lane that are drawn alike."""

    left: float
    width: float
    value: float


class Mark(NamedTuple):
    position: float
    label: str


def _blocks(values: Sequence[float]) -> list[Block]:
    """Returns the runs of equal values, but for those of 0."""
    blocks = []
    step = 0
    for value, run in groupby(values):
        length = len(list(run))
        if value:
            blocks.append(Block(round(100 * step / _STEPS, 2), round(100 * length / _STEPS, 2), value))
        step += length
    return blocks


class ChartLane(NamedTuple):
    camera: Label | None
    key: str
    bars: list[Block]  # whose value is their height
    gaps: list[Block]  # 1 where nothing is covered, and 0.5 where a part is not
    stops: list[Mark]  # of the confirmed route


@dataclass(frozen=True)
class Chart:
    """The time line from `start` to `end`. `extent` is the span of all that the index has on the same clock."""

    start: float
    end: float
    extent: TimeSpan
    zone: str | None

    @classmethod
    def of(cls, timeline: Timeline, window: TimeSpan | None, zone: str | None) -> "Chart | None":
        """Returns the chart of a window, or of all dates, or else of all undated footage. None if there is no time."""
        if window:
            return cls(*window, timeline.extent(dated=is_date(window[1])) or window, zone)
        extent = timeline.extent(dated=True) or timeline.extent(dated=False)
        if extent is None:
            return None
        start, end = extent
        return cls(start, max(end, start + 1), extent, zone)

    @property
    def is_dated(self) -> bool:
        return is_date(self.end)

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def _position(self, time: float) -> float:
        return round(100 * (time - self.start) / self.seconds, 2)

    def zoomed(self, factor: float, around: float = 0.5) -> TimeSpan:
        """Returns a window that is `factor` times as long, centred on a share of this one, within the extent."""
        first, last = self.extent
        seconds = max(MIN_WINDOW_SECONDS, min(self.seconds * factor, last - first))
        start = self.start + around * self.seconds - seconds / 2
        start = max(first, min(start, last - seconds))
        return math.floor(start), math.floor(start) + math.ceil(seconds + start % 1)

    @property
    def can_zoom_in(self) -> bool:
        return self.seconds > MIN_WINDOW_SECONDS + 1

    @property
    def has_earlier(self) -> bool:
        return self.extent[0] < self.start

    @property
    def has_later(self) -> bool:
        return self.end < self.extent[1]

    def form_value(self, time: float) -> str:
        """Returns a date as an input of the type datetime-local takes it."""
        return f"{moment_in(time, self.zone):%Y-%m-%dT%H:%M:%S}"

    def _tick_label(self, time: float, interval: int) -> str:
        if not self.is_dated:
            return format_time(time).removesuffix(".0")
        moment = moment_in(time, self.zone)
        if interval >= _DAY_SECONDS or (moment.hour, moment.minute, moment.second) == (0, 0, 0):
            return f"{moment.day} {moment:%b}"
        return f"{moment:%H:%M}" if interval >= 60 else f"{moment:%H:%M:%S}"

    def ticks(self) -> list[Mark]:
        """Returns a few round times on the cameras' clocks."""
        least = self.seconds / _MAX_TICKS
        whole_days = _DAY_SECONDS * math.ceil(least / _DAY_SECONDS)
        interval = next((seconds for seconds in _TICK_SECONDS if seconds >= least), whole_days)
        utc_offset = moment_in(self.end, self.zone).utcoffset() if self.is_dated else None
        shift = utc_offset.total_seconds() if utc_offset else 0
        numbers = range(math.ceil((self.start + shift) / interval), math.floor((self.end + shift) / interval) + 1)
        times = (number * interval - shift for number in numbers)
        marks = (Mark(self._position(time), self._tick_label(time, interval)) for time in times)
        return [mark for mark in marks if _TICK_MARGIN_PERCENT <= mark.position <= 100 - _TICK_MARGIN_PERCENT]

    def _drawn(self, lane: Lane, peak: int, route: Sequence[Hit]) -> ChartLane:
        key = label_key(lane.camera)
        heights = [count and max(_MIN_BAR_PERCENT, round(100 * count / peak)) for count in lane.counts]
        whole_step = self.seconds / _STEPS - _ROUNDING_SECONDS
        gaps = [
            1 if seconds >= whole_step else 0.5 if seconds > _ROUNDING_SECONDS else 0
            for seconds in lane.uncovered_seconds
        ]
        stops = [
            Mark(min(max(self._position((hit.time + hit.last_time) / 2), 2), 98), str(number))
            for number, hit in enumerate(route, start=1)
            if hit.time is not None and hit.last_time is not None
            if label_key(hit.camera) == key and hit.time <= self.end and self.start <= hit.last_time
        ]
        return ChartLane(lane.camera, str(key), _blocks(heights), _blocks(gaps), stops)

    def lanes(self, timeline: Timeline, cameras: Sequence[Label | None], route: Sequence[Hit]) -> list[ChartLane]:
        """Returns a lane for each of the first cameras, with the route's hits numbered on them."""
        lanes = [timeline.lane(camera, self.start, self.end, _STEPS) for camera in cameras[:_MAX_LANES]]
        peak = max((count for lane in lanes for count in lane.counts), default=0)
        return [self._drawn(lane, peak, route) for lane in lanes]
