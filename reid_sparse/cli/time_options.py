"""Times, as they are typed on the command line."""

import argparse
import math
import re
from contextlib import suppress
from datetime import datetime, time

TIME_HELP = "in seconds, or such as 2026-05-01T09:30"


def parse_time(text: str) -> float | datetime:
    """Reads seconds, or a date. Digits that recorders would write for a date, such as 20260501093000, are one."""
    compact = re.fullmatch(r"((?:19|20)\d{6})(?:[-_T ]?(\d{4}(?:\d\d)?))?(Z|[-+]\d\d:?\d\d)?", text)
    with suppress(ValueError):
        if compact:
            return datetime.fromisoformat(f"{compact[1]}T{compact[2] or '0000'}{compact[3] or ''}")
        with suppress(ValueError):
            return datetime.fromisoformat(text) if not text.isdecimal() else float(text)
        if math.isfinite(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a time {TIME_HELP}; got {text!r}")


def parse_time_bound(text: str) -> float | datetime | time:
    """Reads a `parse_time`, or a time of day such as 9:25."""
    if re.match(r"\d\d?:\d\d", text):
        with suppress(ValueError):
            return time.fromisoformat(text if text[2] == ":" else f"0{text}")
    return parse_time(text)
