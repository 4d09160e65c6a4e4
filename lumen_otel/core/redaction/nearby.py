"""Find a secret that stands near its name but not right after it: further along the line, below it, or before it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lumen_otel.core.redaction import values
from lumen_otel.core.redaction.names import Secrecy, describes
from lumen_otel.core.redaction.syntax import NEXT_LINE, QUOTE

_VALUE = r"(?P<value>[\w+/=.~!@#$%^&*-]{8,160})"
_ALONG_THE_LINE = (
    rf"""(?:{QUOTE})?[^\n\v,\0]{{0,60}}?(?:[=:] ?|!!\w+ |&\w+ |{QUOTE})(?<![\w/]:)"""
    rf"""(?={_VALUE})(?P=value)(?=[\\"'`\s]|$)"""
)
_OPENS_A_BLOCK = rf"(?:{QUOTE})?(?::| =|>|$)? ?[\[{{]?(?=[\r\n\v])"
_ENTRY = (
    rf"{NEXT_LINE}(?P<entry>(?:- )?(?:(?:{QUOTE})?(?P<key>[\w:.-]{{1,64}}?)(?:{QUOTE})?(?:: | = |=(?=[\\\"'])))?)"
    rf"(?:(?:{QUOTE})?{_VALUE}(?=[\\\"'`,\s]|$))?[^\r\n\v]{{0,200}}"
)
_VALUE_BEFORE_NAME = (
    rf"value(?:{QUOTE})?(?:: ?|=){QUOTE}(?P<value>[^\s\"'\0]{{4,200}}?){QUOTE}(?:,(?:{NEXT_LINE})?)? ?"
    rf"(?:{QUOTE})?(?:name|key)(?:{QUOTE})?(?:: ?|=){QUOTE}$"
)
_MOST_ENTRIES = 20
_NAMES_THEN_VALUES = r"(?:, ?[\w`]{1,40}){0,12}(?:\) ?(?i:values) ?\(| = \(?)(?P<values>[^\n\v]{8,400})"
_REST_OF_A_HEADER = r" {0,40}(?:[,|\t] {0,40}[\w ]{0,40}){0,20}(?=[\r\n\v])"


def secrets_near(text: str, start: int, end: int, secrecy: Secrecy, *, in_json: bool) -> Iterator[tuple[int, int]]:
    """For the name from `start` to `end`. Other things stand near a name too, so a value must look the part."""
    if opening := re.compile(_OPENS_A_BLOCK).match(text, end):
        line = re.split(r"[\n\v]", text[max(0, start - 300) : start])[-1]
        is_a_field = re.search(r"(?:name|key)\W{1,4}$", line) is not None
        # A first line has the JSON around it, or the scanner's space, before it.
        column = len(line) - (len(line) == start)
        if in_json or (text[opening.end()] == "\v" and re.search(r'": ?\\*" *$', line)):
            column = 0
        yield from _in_block(text, opening.end(), secrecy, column=None if is_a_field else column)
    elif found := re.compile(_ALONG_THE_LINE).match(text, end):
        key = re.search(r"\w*(?=\W*$)", text[end : found.start("value")])
        if not (key and describes(key[0])) and _is_secret(found["value"], is_its_own=secrecy is Secrecy.ALWAYS):
            yield found.span("value")
    if text[start - 1] in "\"'" and "value" in (before := text[max(0, start - 300) : start]):
        found = re.search(_VALUE_BEFORE_NAME, before)
        if found and values.is_secret(found["value"], text[start:end], secrecy):
            yield start - len(before) + found.start("value"), start - len(before) + found.end("value")


def secrets_in_a_column(text: str, end: int) -> Iterator[tuple[int, int]]:
    """For a `password` that ends at `end`, as one of several names: of a table's columns, an INSERT or a tuple."""
    if not re.compile(r"[,)|\t\r\n\v]| {1,40}[|=\r\n\v]").match(text, end):
        return
    line = re.split(r"[\n\v]", text[max(0, end - 300) : end])[-1]
    if listed := re.compile(_NAMES_THEN_VALUES).match(text, end):
        place = re.split(r"[(:=]", line)[-1].count(",")
        items = [*re.compile(r"""(?:\\*(["'])(.*?)\\*\1|[^,]*)(?:, ?|\)|$)""").finditer(text, *listed.span("values"))]
        is_one_of_several = place or text[end] == ","
        if is_one_of_several and place < len(items) and _is_a_password(items[place][2] or ""):
            yield items[place].span(2)
    elif header := re.compile(_REST_OF_A_HEADER).match(text, end):
        separator = next((one for one in "|,\t" if one in line.strip() + header[0]), None)
        if separator is None or re.search(r"[(=]|,\s*$", line + header[0]):
            return
        later, at = header[0].count(separator), header.end()  # counted from the end, since a line may have a margin
        while row := re.compile(r"[\r\n\v]{1,16}([^\r\n\v]{1,2000})").match(text, at):
            at, cells = row.end(), row[1].split(separator)
            if re.search(r"(?i)password *(?:[,|\t]|$)", row[1]):  # the next table's header
                return
            if len(cells) <= max(later, 1):
                if re.search(r"-{3}\+-{3}", row[1]):
                    continue
                return
            cell = re.search(r"""[^\s"'\\]+(?=[\s"'\\}]*$)""", cells[-1 - later][-200:])
            if cell and _is_a_password(cell[0]):
                stop = at - sum(len(one) + 1 for one in cells[len(cells) - later :]) - len(cell.string) + cell.end()
                yield stop - len(cell[0]), stop


def _is_a_password(value: str) -> bool:
    return values.looks_like_a_password(value) and not (values.is_stand_in(value) or "\0" in value)


def _in_block(text: str, at: int, secrecy: Secrecy, *, column: int | None) -> Iterator[tuple[int, int]]:
    """The entries that are indented past a name's column. Without one, the fields that follow a `name` field."""
    is_a_field = column is None
    for _ in range(_MOST_ENTRIES):
        if not (found := re.compile(_ENTRY).match(text, at)):
            return
        at, key = found.end(), (found["key"] or "").lower()
        indent = len(re.split(r"[\n\v]", text[found.start() : found.start("entry")])[-1])
        is_an_item = found["entry"].startswith("-")
        if (is_an_item or key in ("name", "key") or not key) if column is None else indent + is_an_item <= column:
            return
        is_its_own = not key or key.endswith(("value", "default"))
        is_wanted = is_its_own or not (is_a_field or describes(key))
        if is_wanted and found["value"] and _is_secret(found["value"], is_its_own and secrecy > Secrecy.IF_RANDOM):
            yield found.span("value")


def _is_secret(value: str, is_its_own: bool) -> bool:
    if values.is_stand_in(value) or values.is_code(value) or re.fullmatch(values.UUID, value):
        return False
    if is_its_own and re.search(r"[A-Za-z]{4}.*\d\d|[!@#$%^&*]", value):
        return values.looks_like_a_password(value)
    return values.is_generated(value, shortest=12 if is_its_own else 20)
