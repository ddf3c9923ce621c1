"""Lays out sightings by camera and time. Positions and lengths are in per cent of the time line's width."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from reid_sparse.index import Hit
from reid_sparse.report.hit_text import format_time
from reid_sparse.times import is_date

_MIN_BAR_PERCENT = 7.0  # of a bar, so that its number fits on a narrow screen


@dataclass(frozen=True)
class RankedHit:
    """A hit on the page."""

    hit: Hit
    label: str
    rank: int  # from 1; the sightings that were searched by count down from 0

    @property
    def start(self) -> float:
        return self.hit.time or 0

    @property
    def end(self) -> float:
        return self.hit.last_time or 0


@dataclass(frozen=True)
class Bar:
    sighting: RankedHit
    left: float
    length: float


@dataclass(frozen=True)
class TimeLine:
    ticks: list[str]  # the times at its start, middle and end
    lanes: dict[str, list[list[Bar]]]  # for each camera, rows of bars that do not overlap


def _in_lanes(bars: Sequence[Bar]) -> list[list[Bar]]:
    """Puts each bar into the first lane that has room for it, so the best hits are on top."""
    lanes: list[list[Bar]] = []
    for bar in bars:
        for lane in lanes:
            if all(bar.left >= other.left + other.length or other.left >= bar.left + bar.length for other in lane):
                lane.append(bar)
                break
        else:
            lanes.append([bar])
    return lanes


def _time_line(sightings: Sequence[RankedHit]) -> TimeLine:
    start = min(sighting.start for sighting in sightings)
    end = max(sighting.end for sighting in sightings)
    scale = 100 / (end - start or 1)
    by_camera = defaultdict(list)
    for sighting in sightings:
        length = max(_MIN_BAR_PERCENT, (sighting.end - sighting.start) * scale)
        left = min((sighting.start - start) * scale, 100 - length)
        by_camera[str(sighting.hit.camera)].append(Bar(sighting, left, length))
    ticks = [format_time(time, sightings[0].hit.zone) for time in (start, (start + end) / 2, end)]
    return TimeLine(ticks, {camera: _in_lanes(bars) for camera, bars in sorted(by_camera.items())})


def time_lines(sightings: Sequence[RankedHit]) -> list[TimeLine]:
    """Returns a time line of the sightings with a date, and one of those with only a position in their video."""
    dated = [sighting for sighting in sightings if is_date(sighting.start)]
    undated = [sighting for sighting in sightings if not is_date(sighting.start)]
    return [_time_line(group) for group in (dated, undated) if group]


def box_in_scene(hit: Hit) -> dict[str, float]:
    """Returns where a sighting's box lies in its scene, as CSS has it."""
    assert hit.sighting is not None
    width, height = hit.sighting.frame_size
    left, top, right, bottom = hit.sighting.best.box
    shares = {"left": left / width, "top": top / height, "right": 1 - right / width, "bottom": 1 - bottom / height}
    return {side: round(100 * max(0, share), 2) for side, share in shares.items()}
