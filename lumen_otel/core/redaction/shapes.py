"""Find keys and tokens that vendors give a shape of their own."""

from __future__ import annotations

import re
import string
from functools import cache

from lumen_otel.core.redaction.placeholders import SECRET, Span

_WORD_CHARACTERS = (string.ascii_letters + string.digits + "_-").encode()
_WORDS = bytes(ord("w") if byte in _WORD_CHARACTERS else ord(" ") for byte in range(256))
_END_OF_A_LONG_WORD = b"w" * 19 + b" "

_NO_NAME = r"(?=[\w-]{0,40}?(?:[0-9A-Z]|[a-z]{16}))"  # not "sk-learn-for-beginners"
# The prefixes that begin a long word, and what follows them.
_KEYS = {
    "sk- csk-": rf"(?!ecdsa-|ssh-){_NO_NAME}[\w-]{{17,}}",  # OpenAI, Anthropic, OpenRouter, DeepSeek, Cerebras
    "AKIA ASIA ABIA ACCA": r"[A-Z0-9]{16}(?![\w+])",
    "ABSK bedrock-api-key- glc_ fm2_ fm1a_ fm1r_ ops_eyJ eyJrIjoi sntrys_": r"[A-Za-z0-9+/]{32}[\w+/=]*",
    "AIza": r"[\w-]{35}(?![\w+-])",
    "github_pat_": r"\w{40,}",
    "glpat- gldt- glrt- glft- glptt- glcbt- glimt- gloas- glsoat- glffct- glagent- GR1348941": (
        rf"{_NO_NAME}[\w-]{{20,}}(?:\.[0-9a-z]{{9}}\b)?"
    ),
    "xoxa- xoxb- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-": r"\d[A-Za-z0-9-]{12,}",
    "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_": r"[A-Za-z0-9]{16,}",
    "whsec_": r"[A-Za-z0-9+/=]{24,}",
    "ghp_ gho_ ghu_ ghs_ ghr_ gsk_ xai- hf_ r8_ pplx- npm_ sk_ sbp_ shpat_ shpca_ shppa_ shpss_ dop_v1_ doo_v1_ dor_v1_"
    " tvly- tvly-dev- tvly-prod- api_org_ lin_api_ ntn_ pnu_ pul- rdme_ rubygems_ sntryu_ sqa_ sqp_ squ_ shippo_live_"
    " shippo_test_ p8e- ico- CLOJARS_ AGE-SECRET-KEY-": r"[A-Za-z0-9]{30,}",
    "nvapi- pypi-AgE tgp_v1_ pcsk_ lsv2_pt_ lsv2_sk_ glsa_ sgp_ xkeysib- PMAK- HRKU- fo1_ fio-u- tfp_ pscale_tkn_"
    " pscale_pw_ pscale_oauth_ duffel_live_ duffel_test_ dnkey- tk-us- s-s4t2": rf"{_NO_NAME}[\w-]{{30,}}",
    "GOCSPX- dckr_pat_ tskey- sb_secret_ NRAK- NRII- FLWSECK sq0atp- sq0csp-": rf"{_NO_NAME}[\w-]{{22,}}",
    "ATATT3": r"[\w=-]{100,}",
    "AKCp cmVmd EZAK EZTK EAAM EAAC": r"[A-Za-z0-9]{54,}(?![\w+/=])",
    "LTAI": r"[A-Za-z0-9]{20}(?![\w+/])",
    "fw_": r"[A-Za-z0-9]{22,}",
    "dapi key- SK": r"[0-9a-f]{32}(?:-\d)?\b",
    "eyJ": r"[\w-]{10,}\.[\w-]{2,}\.[\w-]*(?:\.[\w-]+\.[\w-]+)?",  # JWT
}
_FIRST_LETTERS = frozenset(prefix[:2] for prefixes in _KEYS for prefix in prefixes.split())
_BASE64 = r"[A-Za-z0-9+/]{64,}"
_MAILCHIMP_KEY = r"[0-9a-f]{32}-us\d\d?\b"

# These begin with short parts, and the long word follows a dot or another mark.
_KEYS_IN_PARTS = (
    r"(?<=\bya29\.)[\w.-]{20,}(?<!\.)",
    r"(?:hv[sbr]\.|dp\.(?:pt|st|ct|sa)\.|sha256~|[A-Za-z0-9]{14}\.atlasv1\.|1//0)[\w=-]{40,}",
    r"SG\.[\w-]{22}\.[\w-]{43}",
    r"dt0c01\.\w{24}\.\w{64}",
    r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}",  # Airtable
    r"\d{8,10}:A[\w-]{34}(?![\w-])",  # Telegram
    r"[\w~.]{3}\dQ~[\w~.-]{31,34}",  # Microsoft Entra
    r"[MNO][\w-]{23,25}\.[\w-]{6}\.(?![a-z_]{12})[\w-]{27,38}(?![\w-])",  # Discord
)
_LONGEST_FIRST_PARTS = 36


def find_keys(text: str, spans: list[Span]) -> None:
    """Add to `spans`. `text` is ASCII and begins with a space."""
    # Finding the long words first is many times quicker than searching with the patterns.
    words = text.encode().translate(_WORDS) + b" "
    done = 0
    while (at := words.find(_END_OF_A_LONG_WORD, done)) >= 0:
        start, done = words.rfind(b" ", 0, at) + 1, at + len(_END_OF_A_LONG_WORD)
        if key := _key_at(text, start):
            spans.append((*key.span(), SECRET))
            done = max(done, key.end() + 1)
        elif text.startswith("+", done - 1) and (data := re.compile(_BASE64).match(text, done)):
            done = max(done, words.rfind(b" ", 0, data.end()))  # its last word may be a key that follows it


def _key_at(text: str, word: int) -> re.Match[str] | None:
    mark, start = text[word - 1], word
    if mark == "%" and text[word] in "023":  # the %3D or %20 that stands for = or a space in a URL
        start += 2
    if text[start] in "_-":
        start += 1 + (text[start + 1] in "_-")
    first = text[start : start + 2]
    if first in _FIRST_LETTERS and (key := _key_pattern(first).match(text, start)):
        return key
    if text.startswith("-us", start + 32):
        return re.compile(_MAILCHIMP_KEY).match(text, start)
    if mark in ".~" or (mark == ":" and first[0] == "A") or text.startswith("//0", word - 2):
        return _key_in_parts(text, word)
    return None


@cache
def _key_pattern(first_letters: str) -> re.Pattern[str]:
    shapes = (prefix + rest for prefixes, rest in _KEYS.items() for prefix in prefixes.split())
    return re.compile("|".join(shape for shape in shapes if shape.startswith(first_letters)), re.ASCII)


def _key_in_parts(text: str, word: int) -> re.Match[str] | None:
    letters = text[word : word + 19].replace("_", "")
    if letters.isalpha() and letters.islower():  # an attribute in source code
        return None
    after_a_space = text.rfind(" ", max(0, word - _LONGEST_FIRST_PARTS), word) + 1
    earliest = max(after_a_space, word - _LONGEST_FIRST_PARTS)
    for start in re.compile(r"(?<![A-Za-z0-9])\w|(?<=bot)\d").finditer(text, earliest, word + 1):
        key = _parts_pattern().match(text, start.start())
        if key and key.end() > word:
            return key
    return None


@cache
def _parts_pattern() -> re.Pattern[str]:
    return re.compile("|".join(_KEYS_IN_PARTS))
