"""Tell a secret from what else stands under a secret's name: code, a template, a path or a label."""

from __future__ import annotations

import re
from itertools import pairwise

from lumen_otel.core.redaction.names import Secrecy, words_of
from lumen_otel.core.redaction.placeholders import PLACEHOLDER

JUDGED_CHARS = 128  # of a value; looking no further keeps masking linear
SCHEME = r"(?i:bearer|basic|token|api-?key|bot|key|ssws|oauth|splunk|negotiate|ntlm|client-id) +"

_STAND_IN = (
    r"(?i:str|string|bytes|text|number|integer|boolean|object|true|false|yes|no|none|null|nil|undefined|unknown|empty"
    r"|required|optional|missing|invalid|incorrect|expired|approved|denied|pending|partial|redacted"
    r"|hidden|bearer|basic|(?:sk-)?x+|(?:sk-)?[*.?]+"
    r"|(?:sk-)?your[\W_][a-z_ -]*|\[masked:[\w:-]+\]|(?:bearer|basic) |[\w/-]{0,12}(?:\.\.\.|\?+)|value|placeholder)"
    r"|\$[A-Z_]+\d?|\$[a-z_]+|\$(?i:env):\w+|(?:[A-Z_]|\d(?!\d\d))+_(?:KEY|TOKEN|SECRET|PASSWORD)"
    r"|[$#]?\{[\w{ ].*\}|\$?\([\w .|/<-]*\)|<[\w%=/ .|-]*>|<%.*|%(?:\(\w+\))?[sr]|%\w+%"
    r"|\[[A-Za-z ]+\]|@\w+@|__[A-Z_]+__|[~^]?\d{1,3}\.\d{1,3}\.\d{1,3}(?:-(?:alpha|beta|rc|next)[.\d]*)?"
)
_DUMMY_KEY = (
    r"(?i)(?:[\W_]*(?:sk|ant|api|key|token|no|not|none|needed|required|used|unused|set|a|real|dummy|fake|test|mock|demo"
    r"|example|placeholder|your|my|here|empty|local|anything|whatever|changeme|missing|openai|anthropic|ollama|lm|studio"
    r"|access|sample|replace|me|with|insert|valid|invalid|expired|bad|wrong))+[\W_]*"
)
_LOCATION = (
    r"(?:[.~]{0,2}/|[A-Z]:\\+)[a-z.A-Z][a-z\d_.-]*(?:[/\\]+[\w.-]*)*|[a-z][a-z\d+]{1,12}://.*|arn:aws.*"
    r"|[\w./-]+\.(?:pem|key|crt|json|txt|ya?ml|p12|jks|env|html|py)"
)
_PIECE = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
# English, roughly: a possible beginning, and no long row of consonants.
_WORD = (
    r"(?=...)(?!.*(?:q[^u]|j[^aeiou]|[^aeiouy]{5}|[xzv][^aeiouyctp]))"
    r"(?:[b-df-hj-np-tv-z]|[bcfgps]l|[bcdfgptw]r|[cpstw]h|s[ckmnptw]|s[cpt]r|sch|thr|tw)?[aeiouy][a-z]*|to|of|id|by|in|is"
)
_UNPRONOUNCEABLE = r"[b-df-hj-np-tv-xz]{6}|q[^ulA-Z].*\d|\d.*q[^ulA-Z]|[a-f]\d{9}|\d{9}[a-f]|[A-Z]{12}.*Q[^U]"
_PART_OF_A_NAME = r"[A-Z][a-z]{5,12}(?:Key|Token|Secret|Password|Credential|Error|Type|Config)"
_SECRET_WORD = r"(?i)key|token|secret|pass|pwd|auth|cred"
_OF_NAMES = frozenset({"key", "token", "secret", "password", "auth", "authorization"})
_OF_WEAK_PASSWORDS = frozenset({"my", "super", "top", "very", "dev", "test", "change", "insecure"})
UUID = r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_UUID_AS_HEX = r"[\da-f]{12}4[\da-f]{3}[89ab][\da-f]{15}"
_KIND_OF_ID = r"(?:user|session|doc|item|order|chunk|row|node|run|job|task|file|msg|cache|img)[_:-]|\w+/[\da-f]{16}"
_ADDRESS = r"0x[\da-fA-F]{40}"  # on a blockchain, where a token is a coin
_TECHNICAL = (
    r"(?i)(?:new_|old_)?pass(?:word)?\d"
    r"|(?:[a-z]+-)*(?:sha|md|base|utf|u?int|float|bytes|[hre]s|aes|rsa|x|ed|argon|pbkdf|pkcs|oauth|ipv|v|python)-?\d+\w{0,4}"
)


def looks_random(value: str) -> bool:
    """Whether a generator made it: letters, digits and signs alternate more often than in any name."""
    value = value[:JUDGED_CHARS]
    joins, size = len(re.findall(r"[A-Za-z\d][!@#$%^&*]+[A-Za-z\d]", value)), 0
    for run in re.findall(r"[A-Za-z\d]+", value):
        pieces = re.findall(_PIECE, run)
        if len(run) >= 16 and len(pieces) < 6 and re.search(_UNPRONOUNCEABLE, run):
            return True
        are_words = [re.fullmatch(_WORD, piece.lower()) is not None for piece in pieces]
        joins += sum(not (one and other) for one, other in pairwise(are_words))
        size += len(run)
    return joins >= 4 and joins * 6 >= size and not re.search(_PART_OF_A_NAME, value)


def looks_like_a_password(value: str) -> bool:
    """Random, or a person's attempt at it, such as `Summer2024!`. For where a name or a word may stand as well."""
    if len(value) < 6 or re.search(r"\s", value) or not re.search(r"[A-Za-z]", value):
        return False
    if looks_random(value) or _is_jumbled(value):
        return True
    if re.fullmatch(_TECHNICAL, value) or re.search(r"[/:=(){}\[\]<>|,\\]|%[sdr]|\$[A-Za-z_]{3}|^[*@#$%-]", value):
        return False
    if re.search(r"[!@#$%^&*]", value):
        return bool(re.search(r"\d|[!@#$%^&*].", value))
    if re.search(r"[_.]", value):
        return bool(re.search(r"[A-Za-z]\d+[A-Za-z]{2}|[A-Za-z_]\d{3}$", value)) and "." not in value
    return bool(re.search(r"\d", value))


def _is_jumbled(value: str) -> bool:
    """Of letters alone, one in eight generated passwords has too few changes of case to look random."""
    pieces = re.findall(_PIECE, value) if len(value) >= 10 and value.isalpha() else []
    return (
        2 * sum(len(piece) for piece in pieces if not re.fullmatch(_WORD, piece.lower())) > len(value)
        and len(pieces) > 2
    )


def is_stand_in(value: str) -> bool:
    """A type, a variable, a template, a path or a placeholder: the secret is kept elsewhere."""
    if not value.strip() or PLACEHOLDER.fullmatch(value):
        return True
    if re.fullmatch(_LOCATION, value[:JUDGED_CHARS]):
        is_plainly_one = "://" in value or value.startswith(("/tmp/", "/home/", "/Users/", "/var/"))
        return is_plainly_one or not looks_random(value)  # base64 may begin with a slash
    is_template = re.search(r"\$\{[\w{]|\{\{ ?[\w.]+[ }|(]|\{[a-z_.]*\}|\$\([a-z]+ ", value[:JUDGED_CHARS])
    return bool(is_template or re.fullmatch(_STAND_IN, value[:JUDGED_CHARS])) and not _is_dense(value)


def is_dummy(value: str) -> bool:
    """What a test or a local server is given for a key, such as `not-needed`."""
    return len(value) < 64 and re.fullmatch(_DUMMY_KEY, value) is not None


def _is_dense(value: str) -> bool:
    """A password of any characters may have the brackets of a template by chance."""
    return len(value) >= 12 and not re.search(r"\s|^\$?[{(<\[]", value[:JUDGED_CHARS]) and looks_random(value)


def is_label(value: str, name: str) -> bool:
    """Source code gives such names to other names and to messages: `TOKEN_KEY = "access_token"`."""
    if len(value) > JUDGED_CHARS:
        return " " in value[:JUDGED_CHARS]
    if looks_random(value) and " " not in value:
        return False
    words = words_of(value)
    if " " in value.strip():
        return len(words) > 6 or bool(re.search(rf"{_SECRET_WORD}|[.:?]$|\b(?:the|to|of|for|is|an?)\b", value))
    if not words:
        return not value.isdigit()
    if re.fullmatch(r"[A-Z]+(?:_[A-Z\d]+)+|_\w+|--[\w-]+|[A-Za-z_]+(?:[.:]+[A-Za-z_]+)+", value):
        return True
    if re.search(r"[\d!@#$%^&*]", value) or not _OF_WEAK_PASSWORDS.isdisjoint(words):
        return False
    repeats_the_name = "".join(words_of(name)[-2:]).endswith("".join(words))
    return repeats_the_name or "/" in value or (len(words) > 1 and not _OF_NAMES.isdisjoint(words[-2:]))


def is_code(value: str) -> bool:
    """Whether a value without quotes is an expression: a call, an attribute, a variable or a type."""
    found = re.match(r"[&*$@!(\[{]{0,2}([A-Za-z_]\w*)((?:(?:\??\.|->|::)[A-Za-z_]\w*)*)(.?)", value)
    if found is None:
        return not re.match(r"\W{0,3}\w", value) and not looks_random(value)
    first, attributes, following = found.groups()
    if looks_random(value) and (re.search(r"[!@#$%^&~+]", value) or not following or looks_random(found[0])):
        return bool(attributes) and not re.search(r"[@#$%^]", value) and not any(map(looks_random, value.split(".")))
    if first == "base64" and following == ":":  # Laravel's key
        return False
    if attributes or (following and following in "([<{,)]}|;:=?"):
        return not (re.search(r"[!@#$%^&]", value[1:-1]) and re.search(r"\d", value))
    if following:
        return False
    if re.search(_PART_OF_A_NAME, first) and not first[-1].isdigit():
        return True
    if not first.isalnum():
        return not looks_like_a_password(first)
    return bool(re.search(_SECRET_WORD, first) and not re.search(r"\d\d|\d[A-Za-z]", first))


def is_secret(value: str, name: str, secrecy: Secrecy) -> bool:
    """Of a value in text that is certainly given to `name`, and is no code."""
    if is_stand_in(value) or (is_dummy(value) and not re.search(r"(?i)pass|pw|secret", name)):
        return False
    if secrecy is Secrecy.ALWAYS:
        return len(value) >= 4 and not is_label(value, name)
    value = value[:JUDGED_CHARS]
    if secrecy is Secrecy.UNLESS_A_WORD:
        is_a_password = name.isupper() or re.search(r"(?i)pass|pw|psk", name) or re.search(r"[a-z]\d\d+$", value)
        if is_a_password and looks_like_a_password(value) and not is_label(value, name):
            return True
        return is_generated(value, shortest=12)
    is_an_id = (name in ("key", "Key") and re.match(_KIND_OF_ID, value)) or (
        name in ("key", "Key", "clientToken", "ClientToken") and re.fullmatch(UUID, value)
    )
    return not is_an_id and is_generated(value, shortest=16)


def is_generated(value: str, *, shortest: int) -> bool:
    if len(value) < shortest or re.search(r"[\s\\]|\]\[|\(\?|^\d{4}-\d\d-\d\d|\.[a-z]{2,4}$", value):
        return False
    if re.fullmatch(_ADDRESS, value):
        return False
    is_a_path = re.match(r"[a-z_-]{3}[/:][\w-]+[/:]|[a-z_-]{4,}[/:]", value)
    return not is_a_path and (looks_random(value) or bool(re.fullmatch(r"(?=.*[a-f])(?=.*\d)[\da-f-]{20,}", value)))


def secret_start(value: str, name: str, secrecy: Secrecy) -> int | None:
    """Where the secret begins in a field's value, after any `Bearer `; None if the value is not one.

    A field holds data and no code, so less is spared than in text.
    """
    scheme = re.match(SCHEME, value)
    start = scheme.end() if scheme else 0
    secret = value[start:]
    if secrecy is Secrecy.ALWAYS:
        is_spared = not secret.strip() or (re.fullmatch(_STAND_IN, secret) and not _is_dense(secret))
        return None if is_spared else start
    if secrecy is Secrecy.UNLESS_A_WORD and not is_stand_in(secret):
        is_a_word = re.fullmatch(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|.{0,5}|[\W\d]+|<.*>|\[.*\]|[a-z]+(?:_[a-z]+)+", secret)
        if name.lower().startswith("token") or name.endswith("Token"):
            is_a_word = is_a_word or re.fullmatch(rf"{_ADDRESS}|(?:##|[Ġ▁])\w+|[a-z]+(?:[A-Z][a-z]{{3,}})+", secret)
        if re.search(r"(?i)pass|pw", name) or re.search(r"(?i).secret|secret.", secret):
            is_a_word = re.fullmatch(r"(?i).{0,4}|passed|failed", secret)
        if not is_a_word and not re.search(r"\s", secret) and not re.fullmatch(_TECHNICAL, secret[:JUDGED_CHARS]):
            return start
    if name == "key" and re.fullmatch(_UUID_AS_HEX, secret):  # such as an idempotency key
        return None
    return start if secrecy and is_secret(secret, name, Secrecy.IF_RANDOM) else None
