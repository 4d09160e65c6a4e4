"""The masking that a recording passes through before it is written."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence

from lumen_otel.core.dialects.streams.pieces import delta_pieces
from lumen_otel.core.redaction.editor import Editor
from lumen_otel.core.redaction.fragments import logprob_fragments, mask_fragments
from lumen_otel.core.redaction.names import Secrecy
from lumen_otel.core.redaction.placeholders import Edit, apply_edits
from lumen_otel.core.redaction.scanner import Scanner
from lumen_otel.core.redaction.shrinking import without_boilerplate
from lumen_otel.core.redaction.streams import FindPieces, dump, ends_torn, parse, stream_edits


class Redactor:
    """Each method returns the very object it was given when there is nothing to mask. Safe to share between threads."""

    def __init__(self, presets: Collection[str], patterns: Mapping[str, str], key: Callable[[], bytes]) -> None:
        self._scanner = Scanner(presets, patterns)
        self._editor = Editor(self._scanner, key)
        self.rules: tuple[str, ...] = self._scanner.rules

    def add_secret(self, value: str) -> None:
        """Mask this exact value from now on, whatever the presets, unless it is short or plainly a dummy."""
        self._scanner.add_secret(value)

    def mask_text(self, text: str) -> str:
        edits = self._editor.text_edits(text)
        return apply_edits(text, edits) if edits else text

    def mask_file(self, text: str, file_name: str) -> str:
        """For a file that is to leave the machine, after `mask_text`: doubtful values are masked too."""
        from lumen_otel.core.redaction.source_files import secrets_in

        pieces, done = [], 0
        for start, end, _ in secrets_in(text, file_name):
            pieces += [text[done:start], json.loads(self.conceal(json.dumps(text[start:end]).encode()))]
            done = end
        return "".join(pieces) + text[done:]

    def mask_json(self, raw: bytes) -> bytes:
        """Mask a JSON value and keep it valid. Anything else is masked as text."""
        text = _text(raw)
        return self._masked_json(raw, text, "") if self._scanner.might_match(text) else raw

    def is_secret_name(self, name: str) -> bool:
        return self._editor.secrecy(name) is not Secrecy.NONE

    def mask_field(self, name: str, raw: bytes) -> bytes:
        """Mask a JSON value whose key is `name`."""
        text = _text(raw)
        return (
            self._masked_json(raw, text, name) if self.is_secret_name(name) or self._scanner.might_match(text) else raw
        )

    def mask_stream(
        self, body: bytes, joined: Sequence[str], short: bytes | None = None, *, pieces: FindPieces = delta_pieces
    ) -> bytes:
        """Mask server-sent events. `joined` holds each string that they deliver in fragments.

        `short` is a stream that says the same in fewer events, and is quicker to look through.
        `pieces` is the dialect's `text_pieces`.
        """
        # `joined` lacks the fragment in a torn event, which may be the one that completes a secret.
        if not (
            ends_torn(body)
            or any(map(self._editor.text_edits, joined))
            or self._scanner.might_match(_text(without_boilerplate(short or body)))
        ):
            return body
        text = _text(body)
        return _edited(body, text, stream_edits(text, self._editor, pieces))

    def conceal(self, raw: bytes) -> bytes:
        """Replace every string value in a JSON value with a placeholder."""
        text = _text(raw)
        return _edited(raw, text, self._editor.concealing_edits(text))

    def _masked_json(self, raw: bytes, text: str, name: str) -> bytes:
        edits = self._editor.json_edits(text, name)
        if edits and '"logprobs' in text:
            reply = parse(text)
            if mask_fragments(list(logprob_fragments(reply)), self._editor.text_edits):
                text = dump(reply)
                return apply_edits(text, self._editor.json_edits(text, name)).encode()
        return _edited(raw, text, edits)


def _text(raw: bytes) -> str:
    return str(raw, "utf-8", "surrogateescape")


def _edited(raw: bytes, text: str, edits: list[Edit]) -> bytes:
    return apply_edits(text, edits).encode("utf-8", "surrogateescape") if edits else raw
