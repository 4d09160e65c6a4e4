"""Read amounts, sizes and lists as people type them. Each function raises ValueError rather than guess."""

from __future__ import annotations

import json
import re
from contextlib import suppress

_NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3})+"
_QUOTED = r""""[^"]*"|'[^']*'|“[^”]*”"""
_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_DAYS = {"": 1, "d": 1, "day": 1, "h": 1 / 24, "hour": 1 / 24, "w": 7, "week": 7}


def unquoted(text: str) -> str:
    """Docker's env files and Windows' `set` leave the quotes in the value."""
    return text[1:-1].strip() if re.fullmatch(_QUOTED, text) else text


def dollars(text: str) -> float:
    typed = text.strip().lower()
    amount = re.sub(r"^(?:usd|us\$|\$) ?| ?(?:usd|\$|dollars?)$", "", typed)
    # Alone, 1,500 is one and a half in much of the world.
    if re.fullmatch(rf"{_THOUSANDS}(\.\d+)?", amount) and (typed[0] == "$" or "." in amount or amount.count(",") > 1):
        amount = amount.replace(",", "")
    if re.fullmatch(r"\d+,\d+", amount):
        raise ValueError("its comma could mark decimals or thousands; use a point for decimals, and no comma")
    if not re.fullmatch(_NUMBER, amount):
        raise ValueError("it is not an amount of US dollars, zero or more")
    return float(amount)


def count(text: str) -> str:
    return text.replace(",", "") if re.fullmatch(_THOUSANDS, text) else text.replace("_", "")


def share(text: str) -> float:
    number, unit = _with_unit(text)
    if unit not in ("", "%"):
        raise ValueError("it is not a share")
    return number / 100 if unit else number


def size(text: str, *, bare: str | None = None) -> float:
    """In bytes. `bare` is the unit of a number that has none."""
    number, unit = _with_unit(text)
    unit = unit or bare or "none"
    if (factor := _BYTES.get(unit) or _BYTES.get(unit + "b")) is None:
        raise ValueError("it is not a size")
    return number * factor


def days(text: str) -> float:
    number, unit = _with_unit(text)
    if unit == "m":
        raise ValueError("m could be minutes or months")
    if (factor := _DAYS.get(unit.removesuffix("s") if len(unit) > 2 else unit)) is None:
        raise ValueError("it is not a number of hours, days or weeks")
    return number * factor


def _with_unit(text: str) -> tuple[float, str]:
    if (match := re.fullmatch(rf"({_NUMBER}) ?([a-z%]*)", text.strip().lower())) is None:
        raise ValueError("it is not a number, with a point for any decimals")
    return float(match[1]), match[2]


def names(text: str, *, may_hold_spaces: bool) -> list[str]:
    """A list in JSON or Python, or with commas, semicolons or line breaks between its items."""
    if (items := _json_strings(text)) is not None:
        return items
    text = text.strip()
    # Brackets also belong to a wildcard, as in [a-c]*, and to an IPv6 address.
    is_enclosed = re.fullmatch(r"\[[^][]*\]|\[\s*['\"].*\]|\([^()]*\)|\{[^{}]*\}", text, re.DOTALL)
    if is_enclosed and not re.fullmatch(r"\[[\da-fA-F.]*:[\da-fA-F.]*:[\da-fA-F:.]*\]", text):
        text = text[1:-1]
    between = r",;\r\n" if may_hold_spaces else r",;\s"
    items = []
    for quoted, plain in re.findall(rf"\s*(?:({_QUOTED})(?=[\s,;]|$)|([^{between}]+))", text):
        plain = plain.strip()
        if plain.startswith(('"', "'", "“")) or plain.endswith(('"', "”")) or plain.count("[") != plain.count("]"):
            raise ValueError("its quotes or brackets do not pair up")
        items.append(quoted[1:-1] if quoted else plain)
    return [item for item in items if item]


def patterns(text: str) -> list[str]:
    """One regular expression, in which any punctuation is its own, or a list of quoted ones in brackets."""
    if not re.fullmatch(rf"\[\s*(?:(?:{_QUOTED})\s*(?:,\s*|(?=\])))*\]", text) and _json_strings(text) is None:
        return [text]
    items = _json_strings(text)
    if items is None or not all(map(str.isprintable, items)):  # its backslashes are the expressions', as in \d and \b
        items = [quoted[1:-1] for quoted in re.findall(_QUOTED, text)]
    if len(items) == 1 and not any(map(str.isalnum, items[0])):
        raise ValueError("it could be a list or a class of characters; put a class in parentheses")
    return items


def _json_strings(text: str) -> list[str] | None:
    with suppress(ValueError, RecursionError):
        if type(items := json.loads(text)) is list and all(type(item) is str for item in items):
            return items
    return None
