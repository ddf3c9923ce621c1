"""Gives each video its camera and its start, and says why. It changes nothing, so `--dry-run` prints its result."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from reid_sparse.data.footage import counting_order, has_video_suffix, open_video
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.index import Label, Recording, label_key
from reid_sparse.search import Time, checked_label, checked_time
from reid_sparse.tables import abbreviate
from reid_sparse.times import LAST_DATE, is_date, local_zone, moment_in, offset_of, readings, zone_called, zone_of
from reid_sparse.tracking import Layout, ParsedPath, parse_path, stated_start
from reid_sparse.video.camera_names import NUMBERED_SEGMENTS, as_segments, cameras_of, indexed_camera, series_of
from reid_sparse.video.discovery import Sources

GIVEN_LAYOUT = "--layout"  # the name of the user's

_NAME_RESOLUTION_SECONDS = 1.0  # a name drops what is left of a second
_ROUNDING_SECONDS = 0.05
_DISAGREEMENT_SECONDS = 300  # between a name and a container; the second may have the time of the end


@dataclass(frozen=True)
class LabelOptions:
    """What the user has said of the cameras and the times. `layout` is a pattern for the videos' paths."""

    camera: Label | None = None
    time: Time | None = None
    zone: str | None = None
    layout: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "camera", checked_label("camera", self.camera))
        if self.zone is not None:
            zone = zone_called(self.zone)
            if isinstance(self.time, datetime) and self.time.tzinfo is None:
                object.__setattr__(self, "time", self.time.replace(tzinfo=zone))
        if not abs(checked_time("time", self.time) or 0) < LAST_DATE:
            raise InputError(f"time must be a date, or under {LAST_DATE:g} seconds; got {self.time}")
        _ = self.layouts

    @cached_property
    def layouts(self) -> list[Layout]:
        return [] if self.layout is None else [Layout.of(self.layout, GIVEN_LAYOUT)]

    @cached_property
    def given_zone(self) -> str | None:
        """The zone that `zone` gives, or else `time`."""
        return self.zone or (zone_of(self.time) if isinstance(self.time, datetime) else None)

    def check(self, videos: Sequence[Path]) -> None:
        """Raises InputError if there is a layout, and it fits none of these videos."""
        if self.layouts and videos and not any(self.parse_path(video).layout == GIVEN_LAYOUT for video in videos):
            raise InputError(f"the layout {self.layout!r} fits the end of no video's path, such as {videos[0]}")

    def parse_path(self, path: Path) -> ParsedPath:
        """Reads a path by the user's layout, and by those of recorders where that does not tell."""
        is_folder = not has_video_suffix(path) and path.is_dir()
        by_recorder = parse_path(path, is_folder=is_folder)
        given = parse_path(path, self.layouts, is_folder) if self.layouts else by_recorder
        return given._replace(clock=given.clock or by_recorder.clock) if given.layout else by_recorder


def _is_in_second_of(time: float, named_time: float) -> bool:
    return -_ROUNDING_SECONDS <= time - named_time < _NAME_RESOLUTION_SECONDS


@dataclass(frozen=True)
class PlannedVideo:
    """One video, with its labels and where they come from."""

    path: Path
    parsed_path: ParsedPath
    camera: Label
    camera_reason: str
    zone: str | None  # None if it is this machine's, and that has no name
    start: float | None = None
    start_reason: str = "none in its name or its container, so its times count from 0"
    follows: bool = False  # whether it starts where the camera's last video ends
    sets_camera: bool = False  # whether an option replaces the camera that it is indexed with
    sets_start: bool = False
    sets_zone: bool = False
    is_start_from_name: bool = False

    @property
    def reasons(self) -> str:
        """Where its camera and its start come from, in words."""
        layout = f"Layout: {self.parsed_path.layout}. " if self.parsed_path.layout else ""
        return f"{layout}Camera: {self.camera_reason}. Start: {self.start_reason}."

    def start_after(self, previous: Recording | None) -> float | None:
        """Returns its start, once the length of the camera's last video is known."""
        if previous is None or previous.start is None or not previous.length:
            return self.start
        end = previous.start + previous.length
        if self.follows or (self.start is not None and is_date(self.start) and _is_in_second_of(end, self.start)):
            return end
        return self.start

    def labels(self, known: Recording | None, start: float | None) -> dict[str, Any]:
        """Returns the fields of its recording. One that is `known` keeps those that no option replaces."""
        labels = {"camera": self.camera, "start": start, "zone": None}
        if start is not None and is_date(start):
            labels["zone"] = self.zone or offset_of(moment_in(start, None))
        if known is None:
            return labels
        if not self.sets_camera and (camera := indexed_camera(known, self.parsed_path)) is not None:
            labels["camera"] = camera
        is_as_named = self.is_start_from_name and _is_in_second_of(known.start or 0, self.start or 0)
        if known.start is not None and (start is None or is_as_named or not self.sets_start):
            labels["start"] = known.start
            labels["zone"] = self.zone if self.sets_zone and is_date(known.start) else known.zone
        return labels

    def open_error(self) -> str | None:
        """Returns why the video cannot be opened, if it cannot."""
        try:
            with nullcontext() if self.path.is_dir() else open_video(self.path):
                return None
        except (UnreadableFootageError, OSError) as error:
            return str(error).rpartition(f"{self.path}: ")[2]

    def start_conflict(self) -> str | None:
        """Returns what speaks against the start that its name gives, if anything does. It opens the video."""
        if not self.is_start_from_name or self.start is None or self.parsed_path.clock is None:
            return None
        stated = stated_start(self.path)
        if stated is None:
            is_ambiguous = (
                self.parsed_path.clock.tzinfo is None and len(readings(self.parsed_path.clock, self.zone)) > 1
            )
            if not is_ambiguous:
                return None
            return f"the clocks were changed in that hour; {moment_in(self.start, self.zone)} is taken"
        difference = stated.timestamp() - self.start
        if abs(difference) <= _DISAGREEMENT_SECONDS:
            return None
        amount = f"{timedelta(seconds=round(abs(difference)))} {'later' if difference > 0 else 'earlier'}"
        return f"its container says {amount} than its name, which is used; if the zone is wrong, give --zone"


def _start_in_name(video: PlannedVideo, clock: datetime, known: Recording | None) -> float:
    """Returns the time of a name. Of an hour that the clocks show twice, it is the one nearest to other evidence."""
    if clock.tzinfo:
        return clock.timestamp()
    times = readings(clock, video.zone)
    if len(times) == 1:
        return times[0]
    if known and known.start is not None:
        hint = known.start
    else:
        hint = (stated_start(video.path) or datetime.fromtimestamp(video.path.stat().st_mtime, UTC)).timestamp()
    is_near = times[0] - 3600 <= hint <= times[1] + 3600
    return max((time for time in times if is_near and time <= hint + _DISAGREEMENT_SECONDS), default=times[0])


def _with_stated_start(video: PlannedVideo, known: Recording | None, zone_reason: str) -> PlannedVideo:
    """Takes the start from the name; or else from the index or the container."""
    if clock := video.parsed_path.clock:
        reason = f"its path, in {clock.tzinfo or zone_reason}"
        return replace(video, start=_start_in_name(video, clock, known), start_reason=reason, is_start_from_name=True)
    if known and known.start is not None:
        return replace(video, start=known.start, start_reason="as it is indexed")
    stated = None if known or video.path.is_dir() else stated_start(video.path)
    if stated is None:
        return video
    zone = zone_of(stated) if stated.utcoffset() and not video.sets_zone else video.zone
    return replace(video, start=stated.timestamp(), start_reason="its container", zone=zone, sets_start=False)


def _following(video: PlannedVideo) -> PlannedVideo:
    return replace(video, start=None, start_reason="the end of the one before", follows=True, is_start_from_name=False)


def _from_given_time(videos: list[PlannedVideo], time: float) -> list[PlannedVideo]:
    """Lets the first video start at `time`. The others keep their distances if they have starts, or else follow."""
    starts = [video.start for video in videos if video.start is not None]
    has_stated_starts = len(starts) == len(videos) and (len(set(starts)) == len(videos) or videos[0].is_start_from_name)
    videos = [replace(video, start_reason="--time", is_start_from_name=False, sets_start=True) for video in videos]
    if not has_stated_starts:
        return [replace(videos[0], start=time), *map(_following, videos[1:])]
    earliest = min(starts)
    moved = (replace(video, start=time + (start - earliest)) for video, start in zip(videos, starts, strict=True))
    return sorted(moved, key=lambda video: video.start or 0)


def _in_order(videos: list[PlannedVideo], time: float | None) -> list[PlannedVideo]:
    """Orders the videos of one camera in time. Numbered ones follow each other, unless they say that they are later."""
    series = {(video.path.parent, series_of(video.path)) for video in videos}
    is_series = len(series) == 1 and series_of(videos[0].path) is not None and not videos[0].is_start_from_name
    if is_series:
        videos = sorted(videos, key=lambda video: counting_order(video.path.name))
    if time is not None:
        return _from_given_time(videos, time)
    starts = {video.start for video in videos}
    if not is_series or (None not in starts and len(starts) == len(videos)):
        return sorted(videos, key=lambda video: video.start or 0)
    first, *others = videos
    return [first, *(_following(video) if video.start in (None, first.start) else video for video in others)]


def _zones_of(recordings: Collection[Recording], machine_zone: str | None) -> dict[int, str]:
    """Returns each camera's zone, by its `label_key`. If the machine's has no name, an offset is for one season."""
    zones = {label_key(recording.camera): recording.zone for recording in recordings if recording.zone}
    return {key: zone for key, zone in zones.items() if machine_zone or zone[0] not in "+-"}


def plan_videos(
    sources: Sources, label_options: LabelOptions, recordings: Sequence[Recording]
) -> list[list[PlannedVideo]]:
    """Returns the videos of each camera, in order. `recordings` are those that the index holds."""
    paths = list(dict.fromkeys(sources.footage))
    label_options.check(paths)
    known = {recording.path: recording for recording in recordings if not recording.is_draft}
    parsed_paths = {path: label_options.parse_path(path) for path in {*known, *paths}}
    indexed = [(recording, parsed_paths[path]) for path, recording in known.items()]
    if label_options.time is not None and label_options.camera is None:
        parsed_paths |= as_segments({path: parsed_paths[path] for path in sources.found_in_folders})
    cameras = cameras_of([parsed_paths[path] for path in paths], indexed)
    machine_zone = local_zone()
    zones = _zones_of(known.values(), machine_zone)
    by_camera = defaultdict(list)
    for path in paths:
        parsed_path = parsed_paths[path]
        recording = known.get(path)
        camera, reason = cameras[parsed_path.recorder_folder, parsed_path.camera]
        sets_camera = label_options.camera is not None or parsed_path.layout in (GIVEN_LAYOUT, NUMBERED_SEGMENTS)
        if label_options.camera is not None:
            camera, reason = label_options.camera, "--camera"
        elif (
            recording
            and not sets_camera
            and (indexed_camera_label := indexed_camera(recording, parsed_path)) is not None
        ):
            camera = indexed_camera_label
        zone = label_options.given_zone or zones.get(label_key(camera))
        video = PlannedVideo(
            path,
            parsed_path,
            camera,
            reason,
            zone or machine_zone,
            sets_camera=sets_camera,
            sets_start=bool(label_options.zone or label_options.layout),
            sets_zone=label_options.given_zone is not None,
        )
        zone_reason = zone or f"this machine's zone, {machine_zone or 'which has no name'} (--zone gives another)"
        by_camera[label_key(camera)].append(_with_stated_start(video, recording, zone_reason))
    return [_in_order(videos, checked_time("time", label_options.time)) for videos in by_camera.values()]


def describe_reasons(videos: Sequence[PlannedVideo]) -> list[str]:
    """Returns a sentence for each group of videos whose cameras and starts were found in one way."""
    groups = defaultdict(list)
    for video in videos:
        groups[video.reasons].append(str(video.camera))
    return [
        f"{len(cameras)} video(s) of {abbreviate(dict.fromkeys(cameras), 8)}. {reasons}"
        for reasons, cameras in groups.items()
    ]
