"""Run the chosen rules over plain text."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from lumen_otel.core.model.mask_patterns import compiled_pattern
from lumen_otel.core.redaction.assignments import find_assignments
from lumen_otel.core.redaction.credentials import find_credentials
from lumen_otel.core.redaction.financial import find_financial
from lumen_otel.core.redaction.json_text import flatten
from lumen_otel.core.redaction.personal import find_personal
from lumen_otel.core.redaction.placeholders import PLACEHOLDER, SECRET, Span, apply_edits, merged
from lumen_otel.core.redaction.shapes import find_keys
from lumen_otel.core.redaction.shrinking import with_base64_shortened
from lumen_otel.core.redaction.values import is_dummy

_PRESET_RULES = {
    "credentials": ("api_key", "jwt", "authorization", "private_key", "url_password", "url_signature", "named_secret"),
    "financial": ("card", "iban"),
    "pii": ("email", "phone", "ssn", "ip"),
}
PRESETS = tuple(_PRESET_RULES)

_MOST_KNOWN_SECRETS = 64
_FEWEST_ROUNDS = 4
_EXTRA_CHARACTERS_RESCANNED = 100_000
_HIDDEN = "\0"


class Scanner:
    def __init__(self, presets: Collection[str], patterns: Mapping[str, str]) -> None:
        for preset in presets:
            if preset not in PRESETS:
                raise ValueError(f"Unknown redaction preset {preset!r}: choose from {', '.join(PRESETS)}")
        self.credentials = "credentials" in presets
        self._financial = "financial" in presets
        self._personal = "pii" in presets
        self._patterns = {name: compiled_pattern(name, pattern) for name, pattern in patterns.items()}
        self._known: dict[str, str] = {}  # value -> how `flatten` shows it; empty for a dummy
        self.rules = (*(rule for name in PRESETS if name in presets for rule in _PRESET_RULES[name]), *patterns)

    def add_secret(self, value: str) -> None:
        if value in self._known:
            return
        self._known[value] = "" if _is_no_real_key(value) else flatten(value)
        for oldest in list(self._known)[:-_MOST_KNOWN_SECRETS]:
            self._known.pop(oldest, None)

    def might_match(self, json_text: str) -> bool:
        """False if nothing in this JSON needs masking, found without taking it apart."""
        flat = flatten(json_text)
        for known in tuple(self._known.values()):
            if known and known in flat:
                return True
        if self._patterns:
            # An anchored pattern matches a string, not the document around it.
            texts = {flat, *flat.split('"')}
            if any(pattern.search(text) for pattern in self._patterns.values() for text in texts):
                return True
        return bool(self._preset_spans(with_base64_shortened(flat), in_json=True))

    def spans(self, text: str) -> list[Span]:
        """What to mask, in order and without overlaps. Placeholders are left as they are."""
        if "[masked:" in text:
            text = PLACEHOLDER.sub(lambda found: _HIDDEN * len(found[0]), text)
        spans: list[Span] = []
        # Masking one value can uncover its neighbour's edge; finishing the job now keeps masking idempotent.
        for _ in range(_FEWEST_ROUNDS + _EXTRA_CHARACTERS_RESCANNED // (len(text) + 1)):
            found = self._all_spans(text)
            if not found:
                break
            spans = merged(spans + found)
            text = apply_edits(text, [(start, end, _HIDDEN * (end - start)) for start, end, _ in spans])
        return spans

    def is_only_a_card(self, text: str) -> bool:
        """No rule but the one for card numbers finds anything in it."""
        return all(label == "card" for _, _, label in self._all_spans(text))

    def _all_spans(self, text: str) -> list[Span]:
        spans = [(start - 1, end - 1, label) for start, end, label in self._preset_spans(text, in_json=False)]
        for value, is_real in self._known.copy().items():
            if is_real and value in text:
                spans += [(*found.span(), SECRET) for found in re.finditer(re.escape(value), text)]
        for name, pattern in self._patterns.items():
            for found in pattern.finditer(text):
                visible = re.compile(r"[^\0]+").finditer(text, *found.span())
                spans += [(*part.span(), name) for part in visible]
        return spans

    def _preset_spans(self, text: str, *, in_json: bool) -> list[Span]:
        """Spans in a view of `text` that is ASCII and one character longer, with a space at the front."""
        if not text.isascii():
            text = (
                text.replace("\xa0", " ").replace("\u202f", " ").replace("→", "\t")
            )  # the last follows a line's number
            text = text.encode("ascii", "replace").decode()
        if "\\" in text:  # an escape in source code or a repr ends a word, too
            text = re.sub(r"\\\\{0,7}[nrt]", _as_white_space, text)
            if "[" in text:
                text = _without_colours(text, r"\\(?:x1b|u001b|033|e)")
        if "\x1b" in text:
            text = _without_colours(text, "\x1b")
        text = " " + text
        spans: list[Span] = []
        if self.credentials:
            lower = text.lower()
            find_keys(text, spans)
            find_credentials(text, lower, spans)
            find_assignments(text, lower, spans, in_json=in_json)
        if self._financial:
            find_financial(text, spans)
        if self._personal:
            find_personal(text, spans)
        return spans


def _as_white_space(escape: re.Match[str]) -> str:
    return ("\t" if escape[0].endswith("t") else "\v") * len(escape[0])


def _without_colours(text: str, escape: str) -> str:
    """A terminal's code ends in a letter, which would make the secret after it the tail of a word."""
    return re.sub(rf"{escape}\[[0-9;]*[A-Za-z]", lambda found: " " * len(found[0]), text)


def _is_no_real_key(value: str) -> bool:
    shortest = 12 if value.isalpha() or value.isdigit() else 8
    return len(value) < shortest or len(set(value)) < 5 or is_dummy(value)
