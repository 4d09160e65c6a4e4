"""Find what may be a secret in a file that is about to leave the machine, beyond what a recording would mask.

The recorder knows the forms. It spares doubtful values, and does not know what kind of file it is looking at.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from lumen_otel.core.redaction.assignments import Named, find_assignments
from lumen_otel.core.redaction.names import LONGEST_NAME, Secrecy, secrecy_of
from lumen_otel.core.redaction.placeholders import PLACEHOLDER, SECRET, Span, merged
from lumen_otel.core.redaction.values import is_stand_in

_NAME = rf"(?P<name>[\w.-]{{1,{LONGEST_NAME}}})"
_SETTING = re.compile(rf"""^[ \t#;-]*{_NAME}[ \t]*[:=][ \t]*(?P<secret>[^\s"'|>{{!#&*][^\r\n]{{3,}})""", re.M)
_BLOCK = re.compile(rf"^(?P<indent> *){_NAME}: *[|>][+-]?[ \t]*\r?\n(?P<secret>(?:(?P=indent)[ \t].*\n?|\r?\n)+)", re.M)


def secrets_in(text: str, file_name: str) -> list[Span]:
    """In order, and not overlapping."""
    spans = list(_by_kind_of_file(text, file_name.lower()))
    plain = PLACEHOLDER.sub(lambda found: "\0" * len(found[0]), text).encode("ascii", "replace").decode()
    find_assignments(plain, plain.lower(), spans, is_secret=_may_be_a_secret)
    return merged(spans)


def _may_be_a_secret(text: str, named: Named) -> bool:
    value = text[named.start : named.end]
    if len(value) < 4 or is_stand_in(value):
        return False
    if named.form == "element" and named.secrecy is Secrecy.ALWAYS:
        return True
    if re.search(r"\s|^[,;:.+)\]}]", value):
        return False
    if len(value) >= 8 and re.search(r"\d", value) and re.search(r"[A-Za-z]", value):
        return True
    is_given = named.name.isupper() or not re.search(r",\s*.$", text[max(0, named.start - 80) : named.start])
    return named.secrecy is Secrecy.ALWAYS and named.is_quoted and is_given and not secrecy_of(value[-LONGEST_NAME:])


def _by_kind_of_file(text: str, file_name: str) -> Iterator[Span]:
    """Values with spaces in them, values of many lines, and tables with a column of secrets."""
    is_settings = re.search(r"\.(ya?ml|ini|cfg|cnf|conf|properties)\b", file_name)
    for form in (_BLOCK, _SETTING) if is_settings else (_BLOCK,):
        for found in form.finditer(text):
            if _is_a_secrets_name(found["name"]) and not is_stand_in(secret := found["secret"].rstrip()):
                yield found.start("secret"), found.start("secret") + len(secret), SECRET
    if file_name.endswith((".csv", ".tsv")):
        heading, _, rows = text.partition("\n")
        if rows.strip() and any(_is_a_secrets_name(name.strip('"\r ')) for name in re.split(r"[,;\t]", heading)):
            yield len(heading) + 1, len(text.rstrip()), SECRET


def _is_a_secrets_name(name: str) -> bool:
    return secrecy_of(name[-LONGEST_NAME:]) > Secrecy.IF_RANDOM
