"""Timestamps and UUIDs, and how to tell one that the program has just made up from one that names something."""

from __future__ import annotations

import re
import time
from datetime import datetime, timedelta, timezone, tzinfo

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d| (?:UTC|GMT))?"
_DAY = r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? )?"
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
# From 2020 to a year from now. Later ones look like telephone numbers.
_EPOCH_STARTS = "|".join(map(str, range(160, int(time.time() / 1e7) + 4)))
_UUIDS = (
    r"(?i:(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-f]))",
    r"(?<![0-9a-f])[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}(?![0-9a-f])",  # uuid4().hex
)
VOLATILE = (
    *_UUIDS,
    rf"(?<!\d){_DAY}(?:19|20)\d\d-[01]\d-[0-3]\d(?:[T ]{_TIME})?(?!\d)",
    rf"\b{_DAY}(?:{_MONTH}  ?\d\d?,?(?: {_TIME})?|\d\d? {_MONTH}) 20\d\d(?:,? (?:at )?{_TIME})?(?!\d)",
    r"(?<![\d:])\d\d:\d\d:\d\d(?:\.\d+)?(?![\d:])",
    rf"(?<![\w.-])(?:{_EPOCH_STARTS})\d{{7}}(?:\d{{3}}){{0,3}}(?:\.\d+)?(?![\w-])",  # in s, ms, µs or ns
)
UUID = re.compile("|".join(_UUIDS))

_CLOCK = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<half>[AP]M)?"
    r" ?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d))?"
)
_SLACK_SECONDS = 60  # a time may leave out its seconds, and a shell may read the clock before Python starts
_MOST_REMEMBERED = 1_000_000

_started = time.time()
_made: set[str] = set()


def remember_uuid(digits: str) -> None:
    if len(_made) < _MOST_REMEMBERED:
        _made.add(digits)


def is_made_up(value: str) -> bool:
    """Whether this process generated the UUID, or could have read the time from its clock."""
    if UUID.fullmatch(value):
        digits = value.lower().replace("-", "")
        return digits in _made or (digits[12] == "7" and _is_now(int(digits[:12], 16) / 1000))
    if value.replace(".", "").isdigit():
        return _is_now(int(value[:10]))
    try:
        return any(_shows_now(value, zone) for zone in (None, timezone.utc))
    except ValueError:  # such as hour 25
        return False


def earliest_reading() -> float:
    """The earliest time that this process can have taken for the present."""
    return _started - _SLACK_SECONDS


def _is_now(seconds: float) -> bool:
    return earliest_reading() <= seconds <= time.time() + _SLACK_SECONDS


def _shows_now(value: str, zone: tzinfo | None) -> bool:
    clock = _CLOCK.search(value)
    if clock and clock["sign"]:
        zone = timezone(timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"])) * int(f"{clock['sign']}1"))
    days = [datetime.fromtimestamp(moment, zone) for moment in (_started, time.time())]
    if numbers := [int(number) for number in re.findall(r"\d+", _CLOCK.sub("", value))]:
        month = next((number for number, name in enumerate(_MONTHS, 1) if name in value), None)
        stated = numbers if month is None else [max(numbers), month, min(numbers)]
        days = [day for day in days if [day.year, day.month, day.day] == stated]
    if clock is None:
        return bool(days)
    hour = int(clock["hour"]) % 12 + 12 * (clock["half"] == "PM") if clock["half"] else int(clock["hour"])
    minute, second = int(clock["minute"]), int(clock["second"] or 0)
    return any(_is_now(day.replace(hour=hour, minute=minute, second=second).timestamp()) for day in days)
