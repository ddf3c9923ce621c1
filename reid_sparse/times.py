"""Dates and time zones. A time is in seconds: since 1970 if it is a date, and else from the start of a recording."""

import re
import warnings
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from reid_sparse.errors import InputError

FIRST_DATE = 1e8  # in 1973
LAST_DATE = 1e11


def is_date(seconds: float) -> bool:
    """Returns whether a time is a date, and not a place in a recording."""
    return FIRST_DATE < seconds < LAST_DATE


def is_date_before(seconds: float | None, date: float) -> bool:
    """Returns whether a time is a date, and is earlier than this one."""
    return seconds is not None and is_date(seconds) and seconds < date


@cache
def zone_called(name: str) -> tzinfo:
    """Returns the time zone that has a name such as Europe/Berlin, or an offset from UTC such as +02:00."""
    try:
        if re.fullmatch(r"Z|[-+]\d\d:?\d\d(:?\d\d)?", name) and (zone := datetime.strptime(name, "%z").tzinfo):
            return zone
        return ZoneInfo(name)
    except (ValueError, OSError, ZoneInfoNotFoundError) as error:
        raise InputError(f"there is no time zone {name!r}; give a name such as Europe/Berlin, or +02:00") from error


def offset_of(moment: datetime) -> str:
    """Returns a moment's offset from UTC, such as +0200. One that has no zone is in this machine's."""
    return f"{moment if moment.tzinfo else moment.astimezone():%z}"


def zone_of(moment: datetime) -> str:
    """Returns a name for `zone_called`: that of the moment's zone, or of this machine's if it has none."""
    name = local_zone() if moment.tzinfo is None else getattr(moment.tzinfo, "key", None)
    return name or offset_of(moment)


def local_zone() -> str | None:
    """Returns the name of this machine's zone, if it has one that gives the machine's times in winter and summer."""
    import tzlocal

    with suppress(ZoneInfoNotFoundError, ValueError), warnings.catch_warnings(action="ignore"):
        name = str(tzlocal.reload_localzone())
        days = [datetime.now().replace(month=month, day=1) for month in (1, 7)]
        if all(readings(day, name) == readings(day, None) for day in days):
            return name
    return None


def moment_in(seconds: float, zone: str | None) -> datetime:
    """Returns a date as the clocks of a zone show it, or those of this machine."""
    return datetime.fromtimestamp(seconds, zone_called(zone)) if zone else datetime.fromtimestamp(seconds).astimezone()


def readings(clock: datetime, zone: str | None) -> list[float]:
    """Returns the times at which a zone's clocks, or this machine's, show this. They are two where clocks change."""
    zone_info = zone_called(zone) if zone else None
    return sorted({clock.replace(tzinfo=zone_info, fold=fold).timestamp() for fold in (0, 1)})
