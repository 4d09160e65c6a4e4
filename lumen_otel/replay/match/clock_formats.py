"""Find the present in a text, however it is written. Such a `10:30` or `Friday` may differ, and no other."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone

from lumen_otel.storage.requests.volatile import earliest_reading

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905


def _any_of(names: list[str]) -> str:
    return rf"\b(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in names)})\b"


_MONTH, _WEEKDAY, _DAY = _any_of(_MONTH_NAMES), _any_of(_DAY_NAMES), r"\d\d?(?:st|nd|rd|th)?\b"
_DATE = "|".join(
    (
        r"\d{1,4}[-/._]\d\d?[-/._]\d{1,4}",
        r"20\d\d[01]\d[0-3]\d",
        r"\d{4}年\d\d?月\d\d?日",
        rf"(?:{_MONTH}\.?  ?{_DAY}|{_DAY}(?: of |\.? |-){_MONTH})(?:,?[ -]\d{{4}})?",
        rf"{_MONTH},? \d{{4}}",
    )
)
_ZONE = r"(?:Z|\s?[+-]\d\d:?\d\d| (?-i:UTC|GMT|[A-Z]{1,3}[SDE]T)\b)?"
_TIME = rf"(?:\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m\b)?|\d\d? ?[ap]m\b){_ZONE}"
_TIME_IN_A_NAME = r"[T_-]?\d\d[-_.]?\d\d(?:[-_.]?\d\d(?:[._]?\d{3,6})?)?"
_DATE_OR_TIME = re.compile(
    rf"(?<!\d)(?:(?P<repr>datetime\.date(?:time)?\([\d, ]+\d)"
    rf"|(?:{_WEEKDAY},? (?:the )?)?(?P<date>{_DATE})"
    rf"(?:(?:T|,? (?:at |- )?)(?P<then>{_TIME})(?: (?P<year>20\d\d))?|(?P<packed>{_TIME_IN_A_NAME}))?"
    rf"|(?:{_WEEKDAY},? (?:at )?)?(?P<time>{_TIME})|{_WEEKDAY})(?!\d)",
    re.IGNORECASE,
)
_MOST_MINUTES = 24 * 60
_MINUTES_IN_ANY_ZONE = 5  # in half an hour, every time of day would be the present somewhere
_OFFSETS = range(-12 * 60, 14 * 60 + 1, 30)


def with_recorded_present(before: str, after: str) -> str:
    """`after`, with each date or time that shows the present put back to what stood there before."""
    recorded = [found[0] for found in _DATE_OR_TIME.finditer(before)]
    if len(recorded) != sum(1 for _ in _DATE_OR_TIME.finditer(after)):
        return after
    in_order = iter(recorded)

    def restated(found: re.Match[str]) -> str:
        old = next(in_order)
        return old if old != found[0] and _shows_now(found) else found[0]

    return _DATE_OR_TIME.sub(restated, after)


def _shows_now(found: re.Match[str]) -> bool:
    if found["repr"]:
        stated = tuple(map(int, re.findall(r"\d+", found["repr"])))[:5]
        return any(now.timetuple()[: len(stated)] == stated for now in _moments(in_any_zone=len(stated) > 3))
    text, clock = found[0].lower(), (found["time"] or found["then"] or found["packed"] or "").lower()
    weekday = re.search(_WEEKDAY, text)
    return any(
        (weekday is None or _DAY_NAMES[now.weekday()].startswith(weekday[0]))
        and (found["date"] is None or _is_date_of(now, found["date"].lower()))
        and found["year"] in (None, str(now.year))
        and (not clock or _is_time_of(now, clock))
        for now in _moments(in_any_zone=":" in clock or bool(found["packed"]))
    )


def _moments(*, in_any_zone: bool) -> Iterator[datetime]:
    """Each minute of this process, newest first. In another zone than its own or UTC, the minutes are the evidence."""
    zones = [None, *(timezone(timedelta(minutes=minutes)) for minutes in (_OFFSETS if in_any_zone else (0,)))]
    latest = int(time.time() // 60)
    for minute in range(latest, max(int(earliest_reading() // 60), latest - _MOST_MINUTES) - 1, -1):
        for zone in zones if latest - minute <= _MINUTES_IN_ANY_ZONE else (None, timezone.utc):
            yield datetime.fromtimestamp(minute * 60, zone)


def _is_date_of(now: datetime, text: str) -> bool:
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    day, month, year = now.day, now.month, now.year
    if name := re.search(_MONTH, text):
        return _MONTH_NAMES[month - 1].startswith(name[0]) and sorted(numbers) in ([day], [year], [day, year])
    orders = ([[one, month, day], [day, month, one], [month, day, one]] for one in (year, year % 100))
    return text == f"{now:%Y%m%d}" or any(numbers in each for each in orders)


def _is_time_of(now: datetime, text: str) -> bool:
    hour, minute = re.findall(r"(\d\d?)[-:_.]?(\d\d)?", text)[0]
    if half := re.search("[ap]m", text):
        is_this_hour = int(hour) % 12 + 12 * (half[0] == "pm") == now.hour
    else:
        is_this_hour = int(hour) == now.hour
    return is_this_hour and (not minute or int(minute) == now.minute)
