"""Find secrets by the name that stands before them, as settings, source code, commands and URLs write it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from lumen_otel.core.redaction import values
from lumen_otel.core.redaction.names import ENDINGS_IN_CAPITALS, LONGEST_NAME, Secrecy, is_vague, secrecy_of
from lumen_otel.core.redaction.nearby import secrets_in_a_column, secrets_near
from lumen_otel.core.redaction.placeholders import SECRET, Span
from lumen_otel.core.redaction.syntax import MARGIN, NEXT_LINE, QUOTE
from lumen_otel.core.redaction.values import JUDGED_CHARS, SCHEME

# Every secret's name has key, token, pass, pw, secret, cred, auth or the like in it. A search is quick if it begins
# with one rare letter. What follows rules out the commonest other words.
_CUES = (
    re.compile(r"k(?:ey(?!word|board)|en(?<=token)(?!s|iz))"),
    re.compile(r"p(?:ass(?!e[ds]|ing|age|ive|port)|w|sk\b|at(?<=_pat)\b)"),
    re.compile(r"cre(?:t(?<=secret)(?!ar)|d(?!i))"),
    re.compile(r"uth(?<=auth)(?!or(?!ization)|entic)"),
    re.compile(r"lt(?<=salt)"),
)
# It looks back from the sign, which is rare in prose.
_CUE_IN_CAPITALS = "=(?<=[A-Z]=)(?:" + "|".join(f"(?<=_{ending}=)" for ending in ENDINGS_IN_CAPITALS) + ")"
# After these words, a plain `key` or `token` is no credential.
_OTHER_SUBJECT = (
    r"(?i)(?<![\w/.-])(?:(?:idempotency|page|pagination|continuation) \w+"
    r"|(?:cache|gpg:|<li) .*key|(?:public|under) key)$"
)

_GAP = r"[ \t]{0,60}"
_SPACE = rf"(?:{NEXT_LINE}|{_GAP})"
_CLOSED = rf"(?:{QUOTE}|\*\*)?[\])]{{0,2}}"
_TYPE = r"(?:\??: ?[&\w][\w\[\]|&'.<>? ]{0,40}?|\[\d*\]| (?:string|As String))"
_WRAPPER = r"(?:(?:new )?(?:Secret\w*|Some|String(?:::from)?|\[\]byte|Buffer\.from|ConvertTo-SecureString)[( ])?"
_BEFORE_QUOTE = rf"(?:(?:\({NEXT_LINE})?{_WRAPPER}(?:[bruLN@]|rb|br)?(?={QUOTE}))?"

# What may stand between a name and its value. After the first three, nothing but its value can follow.
_FORMS = {
    "sibling": (  # Kubernetes, .NET, plists and Terraform
        rf"(?:{QUOTE}(?: serializeAs=\S{{1,24}}>)?|</\w+>)?(?:,|(?::| =)? ?\{{)?{_SPACE}"
        rf"(?:(?:{QUOTE})?(?:type|description|sensitive)\b[^\n\v,{{}}]{{0,200}}(?:,{_SPACE}|{NEXT_LINE})){{0,3}}"
        rf"(?:(?:{QUOTE})?(?:(?:Parameter|android:)?[Vv]alue|default)(?:{QUOTE})?{_GAP}[:=]{_GAP}"
        r"|<(?:value|string)>)"
    ),
    "element": rf"(?:{QUOTE})?(?: [\w:]+=[^<>\n]{{1,60}})?>(?:<!\[CDATA\[)?(?=[^\s<][^<\n\v]{{0,4096}}</)",
    "assigned": (
        rf"{_CLOSED}(?:{_TYPE}(?={_GAP}=))?{_GAP}(?P<operator>:=|=>|(?:\?\??|\|\|)=|%3[Dd]|<-|=(?![=~])|(?<=[A-Z])=(?=\S{{20}})|:(?![:-]))"
        rf"(?:\*\*(?= ))?(?P<space>{_GAP})(?:[|>][+-]?{NEXT_LINE}(?<![\d-]-)|\[(?={QUOTE})"
        rf"|{NEXT_LINE}(?={QUOTE}[^\s\"']{{12,200}}{QUOTE}(?!:)))?"
        rf"{_BEFORE_QUOTE}"
    ),
    "default": ":-",
    "beside": (  # an argument, a fallback or a comparison
        rf"(?:{QUOTE}{_GAP},{_SPACE}(?:default ?= ?)?|\((?:{NEXT_LINE})?"
        rf"|{_CLOSED}{_GAP}(?:or|\|\||\?[?:]|[=!]==?){_GAP}){_BEFORE_QUOTE}(?={QUOTE})"
    ),
    "spaced": rf"(?:{QUOTE}|\*\*)?(?:{_GAP}\|| is:?| to| -string| \d:?)?[ \t]{{1,60}}(?!-[-a-z])",
}
_CERTAIN_FORMS = ("sibling", "element", "assigned", "default")

_QUOTED = (
    rf"(?P<quote>\"\"\"|'''|{QUOTE})(?!(?P=quote))(?:{SCHEME})?"
    r"(?P<quoted>(?!(?P=quote))(?:\\[^\0]|[^\\\n\v\0]){1,4096}?)(?P=quote)"
)
# A quote, a backslash or an angle bracket may be part of it, or be what closes the text around it.
_BARE = r"""(?:[^\s"'`\\<\0]|["'`](?=[\w!@#$%^&*])|\\(?=[^\s"'\\\0])|<(?!/|br\b))"""


class Named(NamedTuple):
    """A value that follows a secret's name."""

    name: str
    secrecy: Secrecy
    start: int
    end: int
    form: str
    is_quoted: bool


Judge = Callable[[str, Named], bool]


def find_assignments(
    text: str,
    lower: str,
    spans: list[Span],
    *,
    in_json: bool = False,
    is_secret: Judge | None = None,
) -> None:
    """Add to `spans`. With `in_json`, a secret's name is enough: the caller will look closer."""
    for cue in _CUES:
        at = 0
        while found := cue.search(lower, at):
            at = found.end()
            if lower.startswith("password", found.start()):
                spans += [(*span, SECRET) for span in secrets_in_a_column(text, found.start() + len("password"))]
            if not (rest := _rest_of_a_name().match(lower, at)):
                continue
            name = _name_before(text, at := rest.end())
            if not (secrecy := secrecy_of(name)):
                continue
            if in_json and _may_be_a_secret_field(text, at, secrecy):
                spans.append((found.start(), at, SECRET))
                return
            named = _value_after(text, at, name, secrecy)
            if named and (is_secret or _is_secret)(text, named):
                spans.append((named.start, at := named.end, SECRET))
            elif _may_have_one_near(text, at, name, secrecy):
                spans += [(*span, SECRET) for span in secrets_near(text, at - len(name), at, secrecy, in_json=in_json)]
    for sign in re.finditer(_CUE_IN_CAPITALS, text) if "=" in text else ():
        name = _name_before(text, sign.start())
        named = _value_after(text, sign.start(), name, secrecy) if (secrecy := secrecy_of(name)) else None
        if named and (is_secret or _is_secret)(text, named):
            spans.append((named.start, named.end, SECRET))


def _may_have_one_near(text: str, at: int, name: str, secrecy: Secrecy) -> bool:
    if _is_a_parameter(text, at, name) or _has_another_subject(text, at, name):
        return False
    return secrecy > Secrecy.IF_RANDOM or name.endswith("s") or name.isupper()


def _is_a_parameter(text: str, at: int, name: str) -> bool:
    return text[at - len(name) - 1] in "?&" and text.startswith("=", at)


def _has_another_subject(text: str, at: int, name: str) -> bool:
    if not is_vague(name) or name.isupper() or text[at - len(name) - 1] != " ":
        return False
    clause = re.split(r"[\n\v,;]|\. ", text[max(0, at - 32) : at])[-1]
    return re.search(_OTHER_SUBJECT, clause) is not None


@cache
def _rest_of_a_name() -> re.Pattern[str]:
    """Most prose and code is turned down here, since nothing like a value follows."""
    signs = r"""[\])]{0,2}[ \t]{0,60}(?:[:=|]|[!?]=|\?[?:]|<-)|[\\"'`>]|\*\*|</|%3d|\([\\"'`\n\v]|\[\d*\] ?="""
    sibling = r",?[ \t]{0,9}[\r\n\v]{1,16}[^\n\v]{0,300}?(?:value|[a-z]: )|, ?value\b"
    word = r"""[ \t]{1,60}(?:(?:is:?|to|or|\d:?|string =|as string =|-string) +)?(?:[\\"'`]|\w+="|\S{0,11}\d|\S{12})"""
    further = r""" [^\n\v,.]{0,40}?(?:[=:] |["'])\S{8}"""
    too_short = r"=[^\s&]{0,3}&[a-z_]{3,20}="  # of a query
    return re.compile(rf"[\w-]{{0,40}}(?![\w-]|{too_short})(?={signs}|{sibling}|{word}|{further})")


@cache
def _form_pattern() -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{form}>{pattern})" for form, pattern in _FORMS.items()))


def _name_before(text: str, end: int) -> str:
    two_words = r"(?: (?i:ipa|terces|ssecca|etavirp|esnecil)\b)?"
    backwards = re.match(rf"[\w-]+(?:\.[\w-]+)?{two_words}", text[max(0, end - LONGEST_NAME) : end][::-1])
    return backwards[0][::-1] if backwards else ""


def _may_be_a_secret_field(text: str, at: int, secrecy: Secrecy) -> bool:
    """Without its escapes a value may seem to end elsewhere, and a field's is judged by other rules."""
    if secrecy is Secrecy.IF_RANDOM:
        return False
    field = r'"\s*:\s*(?!null|true|false|"[^"]{0,40}", ?"logprob|\{\s*"(?:type|title|description)")'
    with_inner_quote = r'(?: ?[:=] ?[^\s"]{0,40}|", ?")["\\][^\s,\]})]'
    return any(re.compile(pattern).match(text, at) for pattern in (field, with_inner_quote))


def _value_after(text: str, at: int, name: str, secrecy: Secrecy) -> Named | None:
    between = _form_pattern().match(text, at)
    if between is None:
        return None
    if secrecy is Secrecy.IF_RANDOM and not re.compile(r"\d|\S{16}").search(text, between.end(), between.end() + 40):
        return None
    form = str(between.lastgroup)
    if form == "element" and (content := re.compile(r"[^<\0]*?(?=(?:\]\]>)?</)").match(text, between.end())):
        return Named(name, secrecy, *content.span(), form, is_quoted=True)
    if not (found := _value_pattern().match(text, between.end())):
        return None
    if found["quoted"]:
        return Named(name, secrecy, *found.span("quoted"), form, is_quoted=True)
    start, bare = found.start("bare"), found["bare"]
    if re.search(r"(?i)auth$|cred", name) and (user := re.match(r"[a-z][a-z\d_.-]{0,30}[:/](?=[^/]{6})", bare)):
        start, bare = start + user.end(), bare[user.end() :]
    if secrecy is not Secrecy.ALWAYS and (bare.islower() or bare.istitle()) and not re.search(r"[\d!@#$%^&]", bare):
        return None  # most of the keys and tokens in source code
    end = start + len(_without_what_follows(bare, text[max(0, at - 200) : at], name, between))
    named = Named(name, secrecy, start, end, form, is_quoted=False)
    if _is_expression_or_word(text, named, between):
        return None
    if end - found.start("bare") == JUDGED_CHARS and _is_secret(text, named):
        rest = re.compile(rf"(?:(?![&;,]){_BARE})*").match(text, end)
        return named._replace(end=rest.end() if rest else end)
    return named


@cache
def _value_pattern() -> re.Pattern[str]:
    cut_short = rf"{QUOTE}(?=[\w+/-]{{16}})"  # so it has no closing quote
    return re.compile(
        rf"""{_QUOTED}|(?:{cut_short})?(?:{SCHEME})?(?!["'`]|{SCHEME})(?P<bare>{_BARE}{{4,{JUDGED_CHARS}}})"""
    )


def _without_what_follows(value: str, before: str, name: str, between: re.Match[str]) -> str:
    """A password may have any punctuation, so what ends it depends on where it stands."""
    line = re.split(r"[\n\v]", before)[-1]
    lead = line[: -len(name)]
    if (lead.endswith(("?", "&", "&amp;")) and not between["space"]) or "%" in between[0]:
        return re.split(r"[&#<>)\]]|%26|[.,;]$", value)[0]
    if lead.endswith(":") and "arn:" in lead:
        return ""
    if lead.endswith("${"):
        return value.partition("}")[0]
    if between["operator"] == "=" and not name.isupper():  # a form, a connection string or a call
        value = re.split(r"&[A-Za-z_][\w\[\]]+=|;[A-Z][A-Za-z]+(?:=|$)|;[a-z]{3,}=|,[A-Za-z_.]{3,}=", value)[0]
    is_alone = re.fullmatch(rf"(?:[\w./-]+:)?{MARGIN}[\s#-]*(?:export |ENV )?(?:[\w.-]*\.)?", lead)
    if is_alone and values.looks_like_a_password(value[:-1]) and (name.isupper() or value[-1] not in ",;"):
        return value
    value = value.rstrip(",;" if name.isupper() and between["operator"] == "=" else ",;.:")
    for opener, closer in ("()", "[]", "{}", "<>", "()"):
        if line.count(opener) > line.count(closer) and value.count(closer) > value.count(opener):
            value = value.removesuffix(closer)
    return value


def _is_expression_or_word(text: str, named: Named, between: re.Match[str]) -> bool:
    value = text[named.start : named.end]
    if values.is_code(value):
        return True
    if values.looks_like_a_password(value) or re.fullmatch(r"\d{6,}", value):
        return False
    # A plain word is a password only where it cannot be a variable, a type or the start of a sentence.
    is_tight = between["operator"] == "=" and not between["space"]
    if len(value) < 6 or value.isupper():
        return True
    if named.form in ("sibling", "default") or (is_tight and named.name.isupper()):
        return False
    following = text[named.end : named.end + 1]
    ends_there = following in ("", "\n", "\r", "\v", "&") or (is_tight and following == ";")
    is_a_variable = between["operator"] != ":" and not is_tight and "-" not in value
    return not ends_there or is_a_variable or value[0].isupper() or not re.fullmatch(r"[a-z-]+", value)


def _is_secret(text: str, named: Named) -> bool:
    value, secrecy = text[named.start : named.end], named.secrecy
    if is_vague(named.name) and (at := text.rfind(named.name, max(0, named.start - 200), named.start)) > 0:
        if _has_another_subject(text, at + len(named.name), named.name):
            return False
        if _is_a_parameter(text, at + len(named.name), named.name) and re.fullmatch(values.UUID, value):
            return True
    if named.name == "PASS" and re.match(r"Test[A-Z_]|test_", value):
        return False
    # This quote closes a string, as in input("Password: ").
    if named.is_quoted and re.match(r"[\s),;:\]}+.%]", value) and (" " in value or not values.looks_random(value)):
        return False
    if named.form not in _CERTAIN_FORMS:
        if named.form == "beside" and named.name.islower() and text[named.start - 1] == "`":
            return False  # prose about code
        if not values.looks_like_a_password(value[:JUDGED_CHARS]):
            return False
        if named.name.lower() in ("key", "auth") and named.form == "beside":
            return False
    return values.is_secret(value, named.name, secrecy)
