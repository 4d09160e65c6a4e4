"""Tell from a name, such as `DB_PASSWORD_PROD`, how surely its value is a secret."""

from __future__ import annotations

import enum
import re
from functools import lru_cache

LONGEST_NAME = 64


class Secrecy(enum.IntEnum):
    NONE = 0
    IF_RANDOM = 1  # a key is more often a dictionary's
    UNLESS_A_WORD = 2  # "token" also names a word of a reply, and "PWD" a directory
    ALWAYS = 3


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ALWAYS = (
    *(f"{kind}key" for kind in _set("api secret access private account subscription signing encryption master")),
    *(f"{kind}token" for kind in _set("access refresh auth authorization api session security bearer bot private")),
    *_set("password passwd passphrase secret authorization"),
)
_PASSWORDS = _set("pass pw pwd pswd psk passcode passwords")
_PASSWORDS_OWNERS = _set("db key store require ssh smtp mail ftp user admin root redis mysql pg proxy become bind")
_CREDENTIALS = _set("auth cred creds credential credentials secrets apikeys")
_KEYS_OWNERS = _set("app application auth client consumer deploy hmac jwt license licence priv service shared webhook")
# These say which one it is, or how it is written.
_QUALIFIERS = _set(
    "prod production dev development stage staging test live local qa sandbox old new current previous primary"
    " secondary backup default base b hex data value val str string text plain raw v confirm confirmation again repeat"
)
# These make it the name of something else: `password_file`, `token_count`.
_DESCRIPTIONS = _set(
    "id ids name names file filename path dir url uri endpoint arn ref type types kind class field fields attr param"
    " header env var variable prefix suffix label format pattern regex re length len size count limit index version"
    " algorithm alg method mode policy provider manager store helper command cmd prompt message msg error help hint"
    " template time timeout ttl expiry expires at date enabled required fingerprint digest sha md usage budget"
    " commit checksum etag revision tenant account user username host"
)
# A key or token of these is no credential.
_OTHER_PURPOSES = _set(
    "page paging pagination next cursor continuation sync cache idempotency idem public partition skip"
)
# Nor of these, unless the name is in capitals, as a setting's is.
_PURPOSES_IN_CODE = _set(
    "prev resume resumption request pub publishable foreign range hash row object file blob s storage routing dedup"
    " dedupe lookup group item node task run step message lock change cancel cancellation host result"
    " bos eos pad unk sep cls mask special stop start end after before first last per from to version"
    " scroll offset delta starting progress concurrency correlation"
)
# In code, the key of one of these is its id. Its token may be a credential.
_THINGS_WITH_KEYS = _set(
    "doc document chunk content record entity entry order thread conversation job event image asset unique issue"
    " citation memory state dict index"
)
_OTHER_PASSES = _set("boarding day season guest first second third last single")
# These end the name of a secret only in an environment variable, as in `STRIPE_SK`.
ENDINGS_IN_CAPITALS = ("API", "SK", "PRIVATE", "HMAC", "PEPPER", "JWT", "SEED")
_QUESTIONS = _set("has is use show need needs require requires")


@lru_cache(1024)
def secrecy_of(name: str) -> Secrecy:
    """`name` has at most LONGEST_NAME characters."""
    words = words_of(name)
    if not words or words[0] in _QUESTIONS:
        return Secrecy.NONE
    if is_credential_name(name):
        return Secrecy.ALWAYS
    if words[0] == "pass" and len(words) > 1 and words[1] not in ("word", "phrase"):  # a verb
        return Secrecy.NONE
    if name.isupper() and name.rpartition("_")[2] in ENDINGS_IN_CAPITALS and len(words) > 1:
        return Secrecy.IF_RANDOM
    while len(words) > 1 and words[-1] in _QUALIFIERS:
        words.pop()
    if secrecy := _by_last_word(words):
        purposes = _PURPOSES_IN_CODE | _THINGS_WITH_KEYS if words[-1] == "key" else _PURPOSES_IN_CODE
        is_for_code = words[-1] in ("key", "token") and not purposes.isdisjoint(words[-2:-1])
        return Secrecy.NONE if is_for_code and not name.isupper() else secrecy
    if _DESCRIPTIONS.isdisjoint(words[-2:]):  # API_KEY_OPENAI
        for end in range(len(words) - 1, max(len(words) - 4, 0), -1):
            if _by_last_word(words[:end]) is Secrecy.ALWAYS:
                return Secrecy.UNLESS_A_WORD if name.isupper() else Secrecy.IF_RANDOM
            if words[end - 1] in ("token", "key") and name.isupper() and _by_last_word(words[:end]):
                return Secrecy.IF_RANDOM
    return Secrecy.NONE


def is_credential_name(name: str) -> bool:
    """Whether it ends as only a credential's name does.

    Parameters with such names are left out of stored requests, so to add one stops older recordings from matching.
    """
    if re.match(r"(?:has|is|use|show|needs?|requires?)[_A-Z-]", name):
        return False
    plain = re.sub(r"[_. -]", "", name.lower())
    return plain.endswith(_ALWAYS) or plain == "idtoken" or name.endswith("_PASS")


def is_vague(name: str) -> bool:
    """Whether what stands around it decides what it means, as for `key`."""
    return name.lower().strip("_") in ("key", "token")


def describes(name: str) -> bool:
    """Whether it names a fact about something, as `client_id` and `sha256` do."""
    return not _DESCRIPTIONS.isdisjoint(words_of(name)[-1:])


def words_of(name: str) -> list[str]:
    """In lower case, and without digits."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _by_last_word(words: list[str]) -> Secrecy:
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if (before + last).endswith(_ALWAYS) or last == "masterauth":
        return Secrecy.ALWAYS
    if last == "pass" and before in _OTHER_PASSES:
        return Secrecy.NONE
    if last in _PASSWORDS:
        return Secrecy.ALWAYS if before in _PASSWORDS_OWNERS else Secrecy.UNLESS_A_WORD
    if last.removesuffix("pass").removesuffix("pwd").removesuffix("pw") in _PASSWORDS_OWNERS - {last}:
        return Secrecy.ALWAYS
    if last in _CREDENTIALS or (last.endswith("auth") and last != "oauth"):
        return Secrecy.UNLESS_A_WORD if before else Secrecy.IF_RANDOM
    if last == "keys" and (before + "key") in _ALWAYS:
        return Secrecy.UNLESS_A_WORD
    if last == "salt" or (last == "pat" and before):  # a personal access token
        return Secrecy.IF_RANDOM
    kind = "token" if last.endswith("token") else "key" if last.endswith("key") else None
    if kind is None:
        return Secrecy.NONE
    purpose = last.removesuffix(kind) or before
    if purpose in ("primary", "sort", "socket", "ws", "websocket") or not _OTHER_PURPOSES.isdisjoint([*words, purpose]):
        return Secrecy.NONE
    if kind == "token":
        return Secrecy.IF_RANDOM if purpose == "client" else Secrecy.UNLESS_A_WORD  # AWS's is for idempotency
    return Secrecy.UNLESS_A_WORD if purpose in _KEYS_OWNERS else Secrecy.IF_RANDOM
