"""What the steps of `search` print: tables and JSON."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.data.dataset import model_labelled_note
from reid_sparse.index import Hit, Recording
from reid_sparse.report import file_note, format_tags, format_time
from reid_sparse.search import Answer, CameraInfo, Info
from reid_sparse.tables import abbreviate, format_table, printable

if TYPE_CHECKING:  # a query need not load the tracking of video
    from reid_sparse.video import PlannedVideo, Sources

_SCORE_FIELDS = ("score", "identity", "attributes", "probability")
_FIELDS_NOT_IN_JSON = ("picture", "sighting", "later_videos", "key")
_LEFT_COLUMNS = ("status", "path")


def _print_json(content: object) -> None:
    print(json.dumps(content, indent=2, default=str))


def _print_rows(rows: Sequence[Mapping[str, str]]) -> None:
    """Prints a table with a column for each key that any row has. `path` is the last."""
    header = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "path")
    cells = [[row.get(name, "") for name in header] for row in rows]
    print(format_table([header, *cells], left=[header.index(name) for name in _LEFT_COLUMNS if name in header]))


def _hit_cells(hit: Hit) -> dict[str, str]:
    note = file_note(hit)
    return format_tags(hit) | {"path": f"{hit.path} ({note})" if note else str(hit.path)}


def _hit_fields(hit: Hit) -> dict[str, Any]:
    """Returns what JSON says of a hit. It holds no pictures."""
    fields = {name: value for name, value in vars(hit).items() if name not in _FIELDS_NOT_IN_JSON}
    if hit.sighting is None:
        return fields
    return fields | {
        "sighting": f"{hit.path}:{hit.track}",
        "first_time": hit.time,
        "last_time": hit.last_time,
        "first_frame": hit.sighting.first_frame,
        "last_frame": hit.sighting.last_frame,
        "frame": hit.sighting.best.frame,
        "later_videos": hit.later_videos,
        "boxes": [[frame, *box] for frame, box in hit.sighting.boxes.items()],
    }


def print_answer(answer: Answer, as_json: bool) -> None:
    labelled = list(zip(answer.hits, answer.matches, answer.labels, strict=True))
    if as_json:
        answer_fields = {name: value for name, value in vars(answer).items() if name not in ("hits", "matches")}
        results = [_hit_fields(hit) | {"match": match, "status": label} for hit, match, label in labelled]
        _print_json(answer_fields | {"results": results})
        return
    print(printable(answer.verdict))
    rows = []
    for rank, (hit, _, label) in enumerate(labelled, start=1):
        scores = {name: f"{getattr(hit, name):.3f}" for name in _SCORE_FIELDS if getattr(hit, name) is not None}
        rows.append({"rank": str(rank), "status": label} | scores | _hit_cells(hit))
    if rows:
        _print_rows(rows)
    if answer.basis:
        print(printable(answer.basis))


def print_items(hits: Iterable[Hit], not_covered: Sequence[str], as_json: bool) -> None:
    """Prints items that no query has scored. Only one picture is in memory at a time."""
    if as_json:
        _print_json({"not_covered": not_covered, "results": [_hit_fields(hit) for hit in hits]})
        return
    rows = [_hit_cells(hit) for hit in hits]
    if rows:
        _print_rows(rows)
    print(f"{len(rows)} item(s).")
    if not_covered:
        print(printable(f"Not covered: {'; '.join(not_covered)}."))


def _camera_cells(camera: CameraInfo) -> list[str]:
    """Returns its name and counts; and if its videos have times, the first and the last that are covered."""
    times = [
        (video.start + second, video.zone)
        for video in camera.videos
        if video.start is not None
        for span in video.covered
        for second in span
    ]
    first_and_last = [format_time(*extreme(times, key=itemgetter(0))) if times else "" for extreme in (min, max)]
    name = "(not named)" if camera.camera is None else str(camera.camera)
    minutes, seconds = divmod(round(camera.hours_covered * 3600), 60)
    hours = f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}" if camera.videos else ""
    return [name, str(camera.items), str(len(camera.videos)), hours, *first_and_last]


def _print_attributes(info: Info) -> None:
    if info.attributes is None:
        print("The index's model is lost or damaged, so its attributes are not known.")
    elif not info.attributes:
        print("The model has no attributes.")
    else:
        print("Search with --attributes NAME=VALUE:")
        rows = [[name, ", ".join(values)] for name, values in info.attributes.items()]
        print(format_table([["attribute", "values"], *rows], left=(0, 1)))
    if info.labelled_by:
        print(printable(model_labelled_note(info.labelled_by)))


def print_info(info: Info, as_json: bool) -> None:
    if as_json:
        _print_json(asdict(info) | {"not_covered": [gap._asdict() for gap in info.not_covered]})
        return
    print(f"The index holds {info.items} item(s).")
    if info.cameras:
        header = ["camera", "items", "videos", "hours covered", "from", "to"]
        print(format_table([header, *map(_camera_cells, info.cameras)], left=(0, 4, 5)))
    if info.not_covered:
        print(f"{len(info.not_covered)} file(s) are not covered:")
    else:
        print("Nothing was skipped, and nothing is unfinished.")
    for gap in info.not_covered:
        print(printable(f"  {gap.path} {gap.reason}"))
    _print_attributes(info)


def _planned_cells(video: "PlannedVideo", recording: Recording | None, is_expired: bool) -> list[str]:
    labels = video.labels(recording, video.start)
    start = "" if labels["start"] is None else format_time(labels["start"], labels["zone"])
    why = video.reasons
    if is_expired:
        state, why = "too old", f"{why} Footage of that age was erased."
    elif recording and not recording.is_untouched():
        state = "changed"
    elif recording:
        state = "indexed" if recording.is_finished else "unfinished"
    elif fault := video.open_error():
        state, why = "broken", f"{why} But {fault}."
    else:
        state, why = "new", f"{why} But {conflict}." if (conflict := video.start_conflict()) else why
    return [state, str(labels["camera"]), start, str(video.path), why]


def print_plan(
    cameras: Sequence[Sequence["PlannedVideo"]],
    sources: "Sources",
    recordings: Sequence[Recording],
    boxes: Mapping[Path, Path],
    expired: Collection[Path],
) -> None:
    """Prints what `search index` would do. `boxes` has each video's file of boxes, if there are any."""
    recordings_by_path = {recording.path: recording for recording in recordings if not recording.is_draft}
    rows = []
    for video in (video for videos in cameras for video in videos):
        *cells, why = _planned_cells(video, recordings_by_path.get(video.path), video.path in expired)
        rows.append([*cells, f"{why} Boxes: {boxes[video.path]}." if boxes else why])
    if rows:
        print(format_table([["state", "camera", "start", "video", "why"], *rows], left=range(5)))
    lines = [f"{len(rows)} video(s) of {len(cameras)} camera(s).", *sources.left_out()]
    lines += [f"Crops: {abbreviate(sources.crops)}."] if sources.crops else []
    lines += [f"An index: {folder}." for folder in sources.indexes]
    lines += [f"Cannot read {folder}: {error.strerror}." for folder, error in sources.unreadable.items()]
    for line in (*lines, "Nothing was changed."):
        print(printable(line))
