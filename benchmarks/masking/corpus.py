"""Secrets in the forms that files give them, and in the ways that a coding agent reads those files."""

import json
import random
import re
from pathlib import Path
from typing import NamedTuple

from benchmarks.masking.values import KINDS, SHAPES, filled
from lumen_otel.core.redaction import PLACEHOLDER

SHORTEST_LEAK = 4  # characters in a row
_MARK = "~~~"


def _each_line(margin):
    return lambda text: "".join(f"{margin(number)}{line}\n" for number, line in enumerate(text.split("\n"), 8))


def _in_json(text):
    return json.dumps({"role": "tool", "content": text})


READINGS = {
    "as it is": lambda text: text,
    "cat -n": _each_line(lambda number: f"{number:6}\t"),
    "a viewer's numbers": _each_line(lambda number: f"{number:4}→"),
    "grep -rn": _each_line(lambda number: f"deploy/prod.conf:{number}:"),
    "added in a diff": _each_line(lambda number: "+"),
    "removed in a diff": _each_line(lambda number: "-"),
    "in JSON": _in_json,
    "in JSON twice": lambda text: _in_json(_in_json(text + "\n")),
    "escaped in a log": lambda text: "DEBUG sent " + _in_json(text + "\n"),
}


class Sample(NamedTuple):
    group: str
    form: str
    reading: str
    text: str
    secret: str
    around: str  # the text without the secret

    def is_masked_whole(self, redactor):
        """As a tool's result is stored. Neither end of the secret may be left, nor any run from within it."""
        stored = json.loads(redactor.mask_json(json.dumps(self.text).encode()))
        kept = PLACEHOLDER.sub(_MARK, stored)
        lines = [line for line in self.secret.split("\n") if not line.startswith("-----")]
        runs = {line[at : at + SHORTEST_LEAK] for line in lines for at in range(len(line) - SHORTEST_LEAK + 1)}
        before, _, after = self.around.partition(_MARK)
        ends = [before[-3:] + self.secret[0], _MARK + self.secret[-1] + after[:3]]
        ends += [_MARK + self.secret[-size:] for size in (2, 3)]
        return _MARK in kept and not any(part in kept for part in [*runs, *ends] if part not in self.around)


def forms_in(file_name):
    """Each with its group. In the file, ⏎ is a line break and «kind» a secret."""
    group = ""
    for line in (Path(__file__).parent / file_name).read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            group = line[3:]
        else:
            yield group, line.replace("⏎", "\n")


def vendors_forms():
    return [("keys with a vendor's shape", f"Use «{shape}» for it") for shape in SHAPES.split()]


def samples(forms, *, each, seed):
    rng = random.Random(seed)
    for group, form in forms:
        before, kind, after = re.split("«(.*?)»", form)
        for reading, read in READINGS.items():
            for _ in range(each):
                secret = KINDS[kind](rng) if kind in KINDS else filled(kind, rng)
                text, around = (read(before + middle + after) for middle in (secret, _MARK))
                yield Sample(group, form, reading, text, secret, around)
