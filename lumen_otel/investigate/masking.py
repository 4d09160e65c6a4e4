"""Mask all that is sent to the model."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache

from lumen_otel import Redactor, Settings

_PLACEHOLDER = re.compile(r"(\[masked:[\w-]+:[0-9a-f]{8}\])")


class PromptMasker:
    def __init__(self, settings: Settings, key: Callable[[], bytes]) -> None:
        # LUMEN_REDACT is about the user's own disk. This text leaves the machine.
        self._redactor = Redactor(sorted({"credentials", *settings.redact}), settings.redact_patterns, cache(key))
        self.rules = (self._redactor.rules, settings.redact_patterns)
        for name, value in os.environ.items():
            if self._redactor.is_secret_name(name):
                self.add_secret(value)

    def add_secret(self, value: str) -> None:
        self._redactor.add_secret(value)

    def text(self, text: str) -> str:
        return self._redactor.mask_text(text).encode(errors="replace").decode()

    def lines(self, text: str, file_name: str) -> list[str]:
        """Masked whole, since a part of a secret is not recognised. A key of many lines leaves blank ones."""
        masked = self._redactor.mask_file(self.text(text), file_name)
        if masked.count("\n") != text.count("\n"):
            masked = _with_lines_of(text, masked)
        return [line.removesuffix("\r") for line in masked.removesuffix("\n").split("\n")] if masked else []


def _with_lines_of(text: str, masked: str) -> str:
    pieces, at = _PLACEHOLDER.split(masked), 0
    for index in range(0, len(pieces), 2):  # those between the placeholders
        piece = pieces[index]
        found = len(text) - len(piece) if index == len(pieces) - 1 else max(text.find(piece, at), at)
        pieces[index] = "\n" * text.count("\n", at, found) + piece
        at = found + len(piece)
    return "".join(pieces)
