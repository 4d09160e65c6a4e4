"""Work out the edits that mask a text, looking inside JSON at every level."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from lumen_otel.core.redaction.credentials import KUBERNETES_SECRET
from lumen_otel.core.redaction.json_text import Scalar, edits_in_source, scalars
from lumen_otel.core.redaction.names import LONGEST_NAME, Secrecy, describes, is_vague, secrecy_of
from lumen_otel.core.redaction.placeholders import PLACEHOLDER, SECRET, Edit, placeholder
from lumen_otel.core.redaction.scanner import Scanner
from lumen_otel.core.redaction.values import JUDGED_CHARS, looks_like_a_password, secret_start

_DEEPEST_JSON_IN_STRINGS = 8  # anything deeper is masked as plain text
_LABEL_KEYS = ("name", "key", "parameterkey")
# Beside one of these fields, a `key` names an entry, and a `token` is a word unless it looks like a password.
_OF_AN_ENTRY = frozenset(("value", "etag", "bucket", "count", "doc_count", "hit", "fields", "text", "score"))
_OF_A_WORD = frozenset(("id", "pos", "tag", "lemma", "type", "start", "start_offset", "offset", "score", "label"))
_PAGING = ("pagination", "paging", "page", "next", "cursor", "pageinfo", "page_info")
_ID_NAME = r"(?:^|_)(?i:ids?)$|[a-z](?:Id|ID)s?$"


def _mentions_payment(text: str) -> bool:
    words = r"card|credit|debit|pay|billing|account|visa|amex|cv[cv]|expir|(?<![a-z])(?:pan|cc)(?![a-z]{3})"
    return re.search(words, text.lower()) is not None


def _names(found: list[Scalar], text: str) -> Iterator[str]:
    """What each scalar is the value of. That is its key, unless the key says as little as `value` does."""
    has_logprobs = '"logprob' in text or '"logProb' in text
    has_rows = '"$type":"entity"' in text  # each is known by its primary key
    is_kubernetes_secret = re.search(KUBERNETES_SECRET, text) is not None
    # As in {"name": "API_KEY", "value": ...}.
    labels = {one.object_start: one.value for one in found if not one.is_key and one.under.lower() in _LABEL_KEYS}
    entries = {one.object_start for one in found if one.is_key and one.value.lower() in _OF_AN_ENTRY}
    words = {one.object_start for one in found if one.is_key and one.value in _OF_A_WORD}

    def is_plain_data(scalar: Scalar) -> bool:
        if scalar.within.lower() in _PAGING:
            return True
        if scalar.under.lower() == "token":
            return scalar.object_start in words and not looks_like_a_password(scalar.value[:JUDGED_CHARS])
        return scalar.object_start in entries and not _holds_secrets(scalar.within)

    for earlier, scalar in zip([None, *found], found, strict=False):
        key = scalar.under.lower()
        if scalar.is_key or (has_logprobs and key == "token") or (has_rows and key == "key"):
            yield ""
        elif earlier and _is_named_by(earlier, scalar, text):
            yield earlier.value
        elif key in ("value", "parametervalue"):
            yield labels.get(scalar.object_start, scalar.within)
        elif is_kubernetes_secret and scalar.within in ("data", "stringData"):
            yield "secret"
        elif is_vague(key) and is_plain_data(scalar):
            yield ""
        elif _holds_secrets(scalar.within) and not describes(scalar.under):
            yield max(scalar.under, "key", key=lambda name: secrecy_of(name[-LONGEST_NAME:]))
        else:
            yield scalar.under


def _holds_secrets(name: str) -> bool:
    """As in {"api_keys": {"weather": ...}}."""
    return name.endswith(("s", "S")) and secrecy_of(name[-LONGEST_NAME:]) is not Secrecy.NONE


def _is_named_by(earlier: Scalar, scalar: Scalar, text: str) -> bool:
    """As in ["--api-key", ...], or a header as a pair."""
    return (
        not earlier.is_key
        and len(earlier.value) <= LONGEST_NAME
        and text[earlier.end : scalar.start].strip('" \n') == ","
        and secrecy_of(earlier.value) >= Secrecy.UNLESS_A_WORD
        and looks_like_a_password(scalar.value[:JUDGED_CHARS].rpartition(" ")[2])
    )


class Editor:
    def __init__(self, scanner: Scanner, key: Callable[[], bytes]) -> None:
        self._scanner = scanner
        self._key = key

    def text_edits(self, text: str, depth: int = 0) -> list[Edit]:
        """For any text. One that is a JSON document, as tool arguments are, stays one."""
        if depth < _DEEPEST_JSON_IN_STRINGS and text.lstrip().startswith(("{", "[", '"')):
            return self.json_edits(text, depth=depth) if self._scanner.might_match(text) else []
        return self._plain_edits(text)

    def json_edits(self, text: str, under: str = "", depth: int = 0) -> list[Edit]:
        found = scalars(text, under)
        if found is None:
            return self._named_edits(text, under) or self._plain_edits(text)
        edits: list[Edit] = []
        clean: set[str] = set()
        spares_ids = not _mentions_payment(f"{under} {text}")
        for scalar, name in zip(found, _names(found, text), strict=True):
            if not scalar.is_string:
                if (masked := self._number_edits(scalar)) and not (spares_ids and self._is_an_id(scalar)):
                    edits += masked
                continue
            inner = [] if scalar.is_key else self._named_edits(scalar.value, name)
            if not inner and scalar.value not in clean:
                inner = self.text_edits(scalar.value, depth + 1)
            if inner:
                edits += edits_in_source(text, scalar, inner)
            else:
                clean.add(scalar.value)
        return edits

    def concealing_edits(self, text: str) -> list[Edit]:
        """Hide every string value, and mask the keys and numbers as usual."""
        found = scalars(text)
        if found is None:
            return self._hide(text)
        edits: list[Edit] = []
        for scalar in found:
            if not scalar.is_string:
                edits += self._number_edits(scalar)
            elif inner := self.text_edits(scalar.value) if scalar.is_key else self._hide(scalar.value):
                edits += edits_in_source(text, scalar, inner)
        return edits

    def secrecy(self, name: str) -> Secrecy:
        return secrecy_of(name[-LONGEST_NAME:]) if self._scanner.credentials else Secrecy.NONE

    def _plain_edits(self, text: str) -> list[Edit]:
        spans = self._scanner.spans(text)
        if not spans:
            return spans
        key = self._key()
        return [(start, end, placeholder(label, text[start:end], key)) for start, end, label in spans]

    def _named_edits(self, value: str, name: str) -> list[Edit]:
        secrecy = self.secrecy(name)
        start = None if secrecy is Secrecy.NONE else secret_start(value, name[-LONGEST_NAME:], secrecy)
        return [] if start is None else self._hide(value, start)

    def _hide(self, value: str, start: int = 0) -> list[Edit]:
        if not value or PLACEHOLDER.fullmatch(value):
            return []
        return [(start, len(value), placeholder(SECRET, value[start:], self._key()))]

    def _is_an_id(self, number: Scalar) -> bool:
        """One in 35 numbers of 16 digits could be a card's. Masked, an id would come back from a replay as text."""
        return (
            re.search(_ID_NAME, number.under) is not None
            and self.secrecy(number.under) is Secrecy.NONE
            and self._scanner.is_only_a_card(number.value)
        )

    def _number_edits(self, number: Scalar) -> list[Edit]:
        digits = number.value.removesuffix(".0")
        if len(digits) < 4 or not digits.isdigit():
            return []
        edits = self._named_edits(digits, number.under) or (self._plain_edits(digits) if len(digits) > 12 else [])
        if edits and edits[0][:2] == (0, len(digits)):
            return [(number.start, number.end, f'"{edits[0][2]}"')]
        return []
