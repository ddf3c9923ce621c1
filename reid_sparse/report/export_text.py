"""What the command and the review page say of exported clips."""

from collections.abc import Sequence

from reid_sparse.index import TimeSpan
from reid_sparse.report.hit_text import format_time_span


def _format_spans(spans: Sequence[TimeSpan]) -> str:
    return ", ".join(format_time_span(first, last) for first, last in spans)


def clip_notes(check_overlaps: Sequence[TimeSpan], subject_hidden: Sequence[TimeSpan]) -> list[str]:
    """Returns a sentence for each kind of span that an `ExportedClip` has."""
    notes = []
    if check_overlaps:
        notes.append(f"Check {_format_spans(check_overlaps)}: somebody else overlaps the person.")
    if subject_hidden:
        notes.append(f"All is hidden at {_format_spans(subject_hidden)}, where the person's box is not sure.")
    return notes


def export_warning(shows_others: bool) -> str:
    """Returns what to know before the clips are handed over."""
    if shows_others:
        return "Nobody is hidden in these clips."
    return "Watch each clip before you hand it over: a track can pass from one person to another."
