"""What the steps of `search` print: tables and JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from reid_sparse.index import Hit
from reid_sparse.report import clock_time, file_note, is_date, tags_in_words
from reid_sparse.search import Answer, CameraInfo, Info
from reid_sparse.tables import format_table, printable

_FIGURES = ("score", "identity", "attributes", "probability")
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
    return tags_in_words(hit) | {"path": f"{hit.path} ({note})" if note else str(hit.path)}


def _hit_fields(hit: Hit) -> dict[str, Any]:
    """Returns what JSON says of a hit. It holds no pictures."""
    fields = {name: value for name, value in vars(hit).items() if name not in ("picture", "sighting")}
    if hit.sighting is None:
        return fields
    return fields | {
        "sighting": f"{hit.path}:{hit.track}",
        "first_time": hit.time,
        "last_time": hit.last_time,
        "first_frame": hit.sighting.first_frame,
        "last_frame": hit.sighting.last_frame,
        "frame": hit.sighting.best.frame,
        "boxes": [[frame, *box] for frame, box in hit.sighting.boxes.items()],
    }


def print_answer(answer: Answer, as_json: bool) -> None:
    labelled = list(zip(answer.hits, answer.matches, answer.labels, strict=True))
    if as_json:
        head = {name: value for name, value in vars(answer).items() if name not in ("hits", "matches")}
        results = [_hit_fields(hit) | {"match": match, "status": label} for hit, match, label in labelled]
        _print_json(head | {"results": results})
        return
    print(printable(answer.verdict))
    rows = []
    for rank, (hit, _, label) in enumerate(labelled, start=1):
        figures = {name: f"{getattr(hit, name):.3f}" for name in _FIGURES if getattr(hit, name) is not None}
        rows.append({"rank": str(rank), "status": label} | figures | _hit_cells(hit))
    if rows:
        _print_rows(rows)
    if answer.basis:
        print(printable(answer.basis))


def print_items(hits: Iterable[Hit], not_covered: Sequence[str], as_json: bool) -> None:
    """Prints items that no query has scored. Their pictures are let go of one by one."""
    if as_json:
        _print_json({"not_covered": not_covered, "results": [_hit_fields(hit) for hit in hits]})
        return
    rows = [_hit_cells(hit) for hit in hits]
    if rows:
        _print_rows(rows)
    print(f"{len(rows)} item(s).")
    if not_covered:
        print(printable(f"Not covered: {'; '.join(not_covered)}."))


def _time_in_zone(seconds: float, zone: str | None) -> str:
    if zone is None or not is_date(seconds):
        return clock_time(seconds)
    return datetime.fromtimestamp(seconds, datetime.strptime(zone, "%z").tzinfo).isoformat(" ", "seconds")


def _camera_cells(camera: CameraInfo) -> list[str]:
    """Returns its name and counts; and if its videos have times, the first and the last that are covered."""
    times = [
        (video.start + second, video.zone)
        for video in camera.videos
        if video.start is not None
        for span in video.covered
        for second in span
    ]
    ends = [_time_in_zone(*end(times, key=lambda time: time[0])) if times else "" for end in (min, max)]
    name = "(not named)" if camera.camera is None else str(camera.camera)
    minutes, seconds = divmod(round(camera.hours_covered * 3600), 60)
    hours = f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}" if camera.videos else ""
    return [name, str(camera.items), str(len(camera.videos)), hours, *ends]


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
