"""Times, as they are typed on the command line."""

import argparse
import math
import re
from contextlib import suppress
from datetime import datetime, time, timedelta

TIME_HELP = "in seconds, or such as 2026-05-01T09:30"

_AGE_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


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


def parse_cutoff(text: str) -> float | datetime | timedelta:
    """Reads a `parse_time`, or an age such as 12h, 30d, 4w or "30 days"."""
    if age := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?(h|hours?|d|days?|w|weeks?)(?: ago)?", text.strip().lower()):
        return timedelta(**{_AGE_UNITS[age[2][0]]: float(age[1])})
    with suppress(argparse.ArgumentTypeError):
        return parse_time(text)
    raise argparse.ArgumentTypeError(f"expected a date such as 2026-05-01, or an age such as 12h or 30d; got {text!r}")
