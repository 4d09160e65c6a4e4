"""Find the secrets of the process's own environment wherever they turn up, whatever they look like."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote

from lumen_otel.core.redaction.names import LONGEST_NAME, secrecy_of
from lumen_otel.core.redaction.values import is_stand_in

HIDDEN = "[masked:credential]"

_OTHER_NAMES = r"(.*_)?(AUTH|COOKIE|CREDENTIALS?|PAT)"
_LETTERS_AND_DIGITS = r"(?=.*\d)(?=.*[A-Za-z])\w[\w.~+/=!@#$%^*-]{15,}"


class EnvironmentSecrets:
    """The values of variables that are named like a secret. Only random ones, since a word may mean something else."""

    _latest: ClassVar[tuple[object, EnvironmentSecrets] | None] = None

    def __init__(self, variables: Mapping[str, str]) -> None:
        values = {value for name, value in variables.items() if _is_secret(name, value)}
        self._texts = sorted(values | {quote(value, safe="") for value in values}, key=len, reverse=True)
        self._encoded = [text.encode() for text in self._texts]

    @classmethod
    def now(cls) -> EnvironmentSecrets:
        """A program may load its `.env` at any time."""
        variables = getattr(os.environ, "_data", os.environ)  # decoding each takes a hundred times as long
        if (latest := cls._latest) is None or latest[0] != variables:
            latest = cls._latest = (variables.copy(), cls(os.environ.copy()))
        return latest[1]

    def hide(self, data: bytes) -> bytes:
        """The very same object if it has none."""
        for secret in self._encoded:
            data = data.replace(secret, HIDDEN.encode())
        return data

    def hide_in_text(self, text: str) -> str:
        for secret in self._texts:
            text = text.replace(secret, HIDDEN)
        return text


def _is_secret(name: str, value: str) -> bool:
    is_named_so = secrecy_of(name[-LONGEST_NAME:]) or re.fullmatch(_OTHER_NAMES, name)
    return bool(is_named_so and re.fullmatch(_LETTERS_AND_DIGITS, value, re.ASCII)) and not is_stand_in(value)
