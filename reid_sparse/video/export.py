"""Exports sightings to hand over: a clip of each, and a manifest of where they come from."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from tqdm import tqdm

from reid_sparse.data.footage import frame_files
from reid_sparse.errors import InputError
from reid_sparse.extras import require
from reid_sparse.files import write_json
from reid_sparse.index import Label, SightingEntry, find_sightings
from reid_sparse.search import Addresses, Gallery, address_list, audit_log
from reid_sparse.times import is_date, moment_in
from reid_sparse.video.clip import FULL_QUALITY, Clip
from reid_sparse.video.clip_boxes import FrameBoxes

log = logging.getLogger(__name__)

MANIFEST_FILE = "manifest.json"

_MANIFEST_VERSION = 1
_MAX_CAMERA_CHARACTERS = 40  # in a file's name

Spans = list[tuple[float, float]]


@dataclass(frozen=True)
class ExportedSource:
    """A recording that a clip was cut from. Its frames count from 1."""

    file: str
    sha256: str
    first_frame: int
    last_frame: int


@dataclass(frozen=True)
class ExportedClip:
    """One MP4 file of an export. `start` and `end` are dates, or else seconds. Its spans are seconds of the clip."""

    file: str
    sha256: str
    sighting: str
    camera: Label | None
    start: str | float
    end: str | float
    sources: list[ExportedSource]
    check_overlaps: Spans  # in which another person's box reaches into the subject's, or may do so
    subject_hidden: Spans  # in which all is hidden, since the subject has no sure box


@dataclass(frozen=True)
class Export:
    """What `export_sightings` wrote. `not_exported` names each recording that was missing, with its sighting."""

    folder: Path
    clips: list[ExportedClip]
    not_exported: list[str]


def _sha256(path: Path) -> str:
    """Returns the hash of a file, or of a folder's frames one after another."""
    digest = hashlib.sha256()
    for file in frame_files(path) if path.is_dir() else [path]:
        with file.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()


def _spans(frames: Sequence[tuple[float, FrameBoxes]], period: float, applies: Callable[[FrameBoxes], bool]) -> Spans:
    """Returns the runs of frames to which something applies, in seconds from the first frame."""
    first_second, _ = frames[0]
    spans = []
    for is_run, run in groupby(frames, lambda frame: applies(frame[1])):
        seconds = [second - first_second for second, _ in run]
        if is_run:
            spans.append((round(seconds[0], 2), round(seconds[-1] + period, 2)))
    return spans


def _time_on_camera(entry: SightingEntry, stream_second: float) -> str | float:
    recording = entry.recording
    time = (recording.start or 0) + stream_second - recording.seconds_before
    if is_date(time):
        return moment_in(round(time, 3), recording.zone).isoformat(timespec="milliseconds")
    return round(time, 3)


def _file_name(number: int, entry: SightingEntry) -> str:
    """Returns a name that any file system takes, such as 01-door-20260501T093000.mp4."""
    camera = re.sub(r"\W+", "_", str(entry.tags.camera))[:_MAX_CAMERA_CHARACTERS]
    time = entry.tags.time or 0
    when = f"{moment_in(time, entry.recording.zone):%Y%m%dT%H%M%S}" if is_date(time) else f"{time:.0f}s"
    return f"{number:02d}-{camera}-{when}.mp4"


class _Exporter:
    """Writes the clips of one export. It names a recording by its path below the folder that holds them all."""

    def __init__(self, gallery: Gallery, folder: Path, show_others: bool) -> None:
        self._folder = folder
        self._show_others = show_others
        paths = (recording.path for recording in gallery.index.videos.all())
        self._root = os.path.commonpath([path.parent for path in paths if path.is_absolute()])
        self._source_hash = cache(_sha256)

    def _name_of(self, path: Path) -> str:
        return os.path.relpath(path, self._root)

    def _sighting_name(self, entry: SightingEntry) -> str:
        return f"{self._name_of(entry.path)}:{entry.tags.track}"

    def describe_missing(self, clip: Clip) -> list[str]:
        outcome = "lacks that part" if clip.parts else "is not exported"
        name = self._sighting_name(clip.entry)
        return [f"{self._name_of(path)} {reason}, so {name} {outcome}" for path, reason in clip.missing]

    def write_all(self, clips: Sequence[Clip]) -> list[ExportedClip]:
        """Writes the clips. After an error it leaves none, so that the same command can be run again."""
        with ExitStack() as cleanup:
            written = []
            for number, clip in enumerate(tqdm(clips, desc="exporting", unit="clip", disable=None, delay=1), start=1):
                path = self._folder / _file_name(number, clip.entry)
                path.touch(0o600, exist_ok=False)
                cleanup.callback(path.unlink)
                written.append(self._write(clip, path))
            cleanup.pop_all()
        return written

    def _write(self, clip: Clip, path: Path) -> ExportedClip:
        entry = clip.entry
        with path.open("wb") as file:
            frames = clip.write(file, FULL_QUALITY, self._show_others)
        sources = [
            ExportedSource(
                self._name_of(part.recording.path),
                self._source_hash(part.recording.path),
                part.frames[0],
                part.frames[-1],
            )
            for part in clip.parts
        ]
        (first_second, _), (last_second, _) = frames[0], frames[-1]
        spans_where = partial(_spans, frames, clip.parts[0].footage.clock.period)
        return ExportedClip(
            file=path.name,
            sha256=_sha256(path),
            sighting=self._sighting_name(entry),
            camera=entry.tags.camera,
            start=_time_on_camera(entry, first_second),
            end=_time_on_camera(entry, last_second),
            sources=sources,
            check_overlaps=[] if self._show_others else spans_where(lambda boxes: boxes.has_overlap),
            subject_hidden=[] if self._show_others else spans_where(lambda boxes: boxes.subject is None),
        )


def _check_folder(folder: Path) -> None:
    """Refuses a folder with anything in it, since that would be handed over with the clips."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not an empty folder; name a new one for the export")


def export_sightings(
    gallery: Gallery, sightings: Addresses, folder: str | os.PathLike, *, show_others: bool = False
) -> Export:
    """Writes an MP4 of each sighting and a manifest into a new or empty folder. All but the person is hidden.

    With `show_others`, nothing is hidden. If a recording is gone or has changed, the rest is exported, and the result
    names it. If nothing can be exported, InputError is raised.
    """
    require("av")
    folder = Path(folder).expanduser().absolute()
    _check_folder(folder)
    gallery.check_writable()  # for its log
    entries = find_sightings(gallery.index.store, address_list(sightings))
    if not entries:
        raise InputError("name at least one sighting to export")
    clips = [Clip(gallery.index, entry) for entry in sorted(entries, key=lambda entry: entry.tags.time or 0)]
    exporter = _Exporter(gallery, folder, show_others)
    not_exported = [sentence for clip in clips for sentence in exporter.describe_missing(clip)]
    clips = [clip for clip in clips if clip.parts]
    if not clips:
        raise InputError(f"{'; '.join(not_exported)}. If a recording has moved, index it at its new path")
    with audit_log(gallery.folder) as record:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        names = [clip.entry.name for clip in clips]
        record("begin to export", folder=folder, show_others=show_others, sightings=names)
        written = exporter.write_all(clips)
        manifest = {"version": _MANIFEST_VERSION, "others_hidden": not show_others, "not_exported": not_exported}
        write_json(folder / MANIFEST_FILE, manifest | {"clips": list(map(asdict, written))}, private=True)
        record("export", folder=folder, clips={clip.file: clip.sha256 for clip in written})
    for sentence in not_exported:
        log.warning("%s.", sentence)
    return Export(folder, written, not_exported)
