"""Find credentials by the syntax around them: in headers, URLs, command lines and key files."""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Callable, Iterator

from lumen_otel.core.redaction import values
from lumen_otel.core.redaction.placeholders import SECRET, Span
from lumen_otel.core.redaction.syntax import MARGIN, NEXT_LINE, QUOTE

# Of a signed URL, as S3, Cloud Storage, CloudFront and Azure write it.
SIGNATURE_NAME = r"[?&;](?:(?:[Xx]-(?:[Aa]mz|[Gg]oog)-)?[Ss]ignature|sig)="
SIGNATURE = r"[\w%+/=~-]{20,}"

KUBERNETES_SECRET = r'"kind\\*": ?\\*"Secret\\*"'

_LONG_PARAMETER = r"=(?<=[egd]=)[\w%+/=~-]{20}"  # a quick first search
_OTHER_PARAMETER = r"[?&;](?:code|appid|sessionid|sid)=([\w%=-]{24,})"
_USER = r"""[^\s:/?#@"'<>\0]{0,200}"""
_URL_PASSWORDS = (
    rf"""://{_USER}:([^\s/?#"<>\0]{{1,4096}})@[\w\[$]""",
    # These belong escaped, and often are not.
    rf"""://{_USER}:(?!\d+[?#])([^\s/"<>\0]{{1,128}})@[\w.-]+(?![^\s:/"'\\,])""",
    rf"""://(?<!http://)(?<!https://){_USER}:(?!\d+[/?])([^\s"<>\0]{{1,128}})@[\w.-]+(?![^\s:/"'\\,])""",
)
_TOKEN_AS_USER = r"://(?<!ssh://)([\w-]{20,200})(?::x-oauth-basic|:)?@\w"
_ORACLE_PASSWORD = r"""jdbc:oracle:\w+:\w+/([^\s"'\0]{1,128})@"""
_GO_PASSWORD = r"""\w:([^\s"'\0]{1,128})@(?:tcp|unix)\($"""
_WEBHOOK_TOKEN = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/T\w+/\w+/(?:\d+/)?(\w{20,})"
    r"|/api/webhooks/\d+/([\w-]{40,})|/IncomingWebhook/(\w{32})"
)
_PGPASS = (
    r":(?:\d{4,5}|\*):(?:[A-Za-z_][\w-]{0,62}|\*):(?:[A-Za-z_][\w.@-]{0,62}|\*):([^\s\":\0]{6,128}?)\\*(?![^\s\"])"
)
_PASSWORD_HASH = r"\$(?:2[aby]\$\d\d|apr1|[156y]|argon2id?)\$[\w./$=,+]{20,}"

_ARGUMENT = rf"""(?:{QUOTE}([^\s"'\0]{{4,128}}?){QUOTE}|(?!(?<= )-)([^\s"'`\0]{{4,128}}?)\\*(?![^\s"'`]))"""
_SAME_COMMAND = r"(?:[^\n\v|;]|(?<=[\\ \r\v])[\n\v]){0,300}?"
# To other programs these options mean something else.
_PASSWORD_OPTIONS = {
    "mysql": r"\w* (?:{}(?<= ))?-p",
    "mariadb": r"[\w-]* (?:{}(?<= ))?-p",
    "sshpass": " -p ?",
    "mongo": r"\w* (?:{}(?<= ))?-p ",
    "login": " (?:{}(?<= ))?-p ",
    "redis-cli": " (?:{}(?<= ))?-a ",
    "sqlcmd": " (?:{}(?<= ))?-P ?",
    "zip": " (?:{}(?<= ))?-P ",
    "htpasswd": r" -[a-zA-Z]*b[a-zA-Z]* \S+ \S+ ",
    "smbclient": r" (?:{}(?<= ))?-U ?[^\s%]+%",
    "http": r"s? (?:{}(?<= ))?-a [^\s:]+:",
    "ConvertTo-SecureString": " (?:-String )?",
    "ldap": r"\w+ (?:{}(?<= ))?-w ",
    "mosquitto_": r"\w+ (?:{}(?<= ))?-P ",
    "ipmitool": " (?:{}(?<= ))?-P ",
    "cypher-shell": " (?:{}(?<= ))?-p ",
    "twine": " (?:{}(?<= ))?-p ",
    "7z": "a? (?:{}(?<= ))?-p",
    "lftp": r" (?:{}(?<= ))?-u [^\s,]+,",
    "openssl": " enc (?:{}(?<= ))?-k ",
    "ssh-keygen": " (?:{}(?<= ))?-[NP] ",
    "nuget": " (?:{}(?<= ))?-k ",
    "curl": rf" (?:{{}}(?<= ))?(?:-[a-zA-Z]*u|--user|--proxy-user)[ =]?(?:{QUOTE})?[^\s:]*:",
}
# These take a password or a key by position.
_CALLEES = (
    *("auth", "auth=", "auth = ", "login", "credential", "credentials", "authentication", "getconnection", "mysqli"),
    *("mysqli_connect", " pdo", "fernet", "jwt.sign", "jwt.verify", "jwt.encode", "jwt.decode"),
    *("sequelize", "create_superuser", "create_user", "wifi.begin", "authhandler", "cookieparser", "('stripe')"),
    *("credentials = ", "hmac.new", "createhmac", "hmac256", "aes.new", "keyfor", "key(encoding.utf8.getbytes"),
)
# These take other things too, so only a generated value counts.
_CLIENT_CALL = r"\((?<=Client\()(?<!getClient\()(?<!findClient\()"
_LAST_LETTERS = "".join(f"[{''.join(sorted({name[at] for name in _CALLEES}))}]" for at in (-3, -2, -1))  # a quick test
_LOGIN_CALL = rf"\((?<={_LAST_LETTERS}\()(?:" + "|".join(rf"(?<={re.escape(name)}\()" for name in _CALLEES) + ")"
_POSITIONAL = rf"""[(,] ?b?{QUOTE}((?![\w.+-]+@\w+\.)[^\s"'\0]{{6,128}}?){QUOTE}(?=[,).])"""
_RABBITMQ_USER = rf"rabbitmqctl (?:add_user|change_password) \S{{1,64}} {_ARGUMENT}"
_KEY_IN_A_PATH = r"\.(?:infura\.io(?:/ws)?|alchemy\.com|exchangerate-api\.com)/v\d/([\w-]{20,})"
_SQL_PASSWORD = (
    r"""(?i:identified (?:with \w{1,40} )?by) \\*['"]([^\s'\0]{4,128}?)\\*['"](?![.,] )"""
    r"|IDENTIFIED BY ([\w#$-]{6,128});"
)
_PIPED_PASSWORD = (
    rf"""echo (?:-n )?(?:{QUOTE})?(?:\w+:)?([^\s"'\0]{{4,128}}?)(?:{QUOTE})? ?\| ?"""
    r"(?:sudo -S|(?:sudo )?chpasswd|[^\n|]{0,200}?(?:--(?:password-stdin|with-token)| secrets? (?:put|create|set)))"
)

_SCHEMES = re.compile(r"b(?:earer|asic) ")
_SHORT_OPTIONS = re.compile(r"-(?<= -)(?:[paPwUAkN]|[a-zA-Z]{0,5}[ub]|-user|-proxy-user)")


def find_credentials(text: str, lower: str, spans: list[Span]) -> None:
    """Add to `spans`. `text` is ASCII and begins with a space. A test for one character costs next to nothing."""
    if _SCHEMES.search(lower):
        _find_authorizations(text, lower, spans)
    if "@" in text:
        _find_in_addresses(text, spans)
    if "=" in text and ("?" in text or "&" in text or ";" in text):
        _find_in_queries(text, spans)
    if ("=" in text or "/" in text) and "ook" in lower:
        _find_cookies(text, lower, spans)
        if "hook" in text:
            _add(_WEBHOOK_TOKEN, text, spans)
    if "-" in text and _SHORT_OPTIONS.search(text):
        _find_in_commands(text, spans)
    if "/" in text and "://" in text:
        _add(_KEY_IN_A_PATH, text, spans)
    if "q" in text and "_" in text and "rabbitmqctl" in text:
        _add(_RABBITMQ_USER, text, spans, _is_given)
    if "V" in text and "PRIVATE KEY" in text:
        _find_private_keys(text, spans)
    if "(" in text:
        _find_in_calls(text, lower, spans)
    if "|" in text and "echo " in text:
        _add(_PIPED_PASSWORD, text, spans, _is_given)
    if "$" in text:
        _add(_PASSWORD_HASH, text, spans)
    if ("F" in text or "@" in text) and "identified " in lower:
        _add(_SQL_PASSWORD, text, spans, _is_given)
    if ("4" in text and "432:" in text) or ("*" in text and ":*:" in text):
        _add(_PGPASS, text, spans, values.looks_like_a_password)
    if "S" in text and "Secret" in text:
        _find_kubernetes_data(text, spans)


def _find_authorizations(text: str, lower: str, spans: list[Span]) -> None:
    for found in re.finditer(rf"bearer +(?:{QUOTE} ?\+ ?{QUOTE})?([\w.~+/%|-]{{8,}}(?<![.|])=*)", lower):
        if _is_bearer_token(text[found.start(1) : found.end()]):
            spans.append((found.start(1), found.end(), SECRET))
    for found in re.finditer(r"basic +([a-z0-9+/]{6,}=*)", lower):
        if _is_user_and_password(text[found.start(1) : found.end()]):
            spans.append((found.start(1), found.end(), SECRET))


def _add(pattern: str, text: str, spans: list[Span], is_secret: Callable[[str], bool] = bool) -> None:
    """The secret is the last group that took part, or else the whole match."""
    for found in re.finditer(pattern, text):
        if is_secret(found[group := found.lastindex or 0]):
            spans.append((*found.span(group), SECRET))


def _is_given(password: str) -> bool:
    return not (
        values.is_stand_in(password)
        or re.fullmatch(r"[$%{][\w{(].*[})]|\[.*\]|.|(?i:password|passwd|pass|pwd|token)", password)
    )


def _is_bearer_token(word: str) -> bool:
    if re.fullmatch(r"[A-Z_]+|[A-Z]?[a-z]{1,19}(?:[_./-][A-Z]?[a-z]{1,19})*", word):
        return False  # "Bearer YOUR_API_KEY", "bearer token-based"
    return len(word) >= 20 or any(map(str.isdigit, word))


def _is_user_and_password(word: str) -> bool:
    try:
        return re.fullmatch(rb"[!-9;-~]*:[ -~]*", base64.b64decode(word)) is not None
    except binascii.Error:
        return False


def _find_in_queries(text: str, spans: list[Span]) -> None:
    if re.search(_LONG_PARAMETER, text):
        _add(f"{SIGNATURE_NAME}({SIGNATURE})", text, spans)
        _add(_OTHER_PARAMETER, text, spans, values.looks_random)


def _find_in_addresses(text: str, spans: list[Span]) -> None:
    if "://" in text:
        for pattern in _URL_PASSWORDS:
            _add(pattern, text, spans, _is_given)
        _add(_TOKEN_AS_USER, text, spans, values.looks_random)
    if "jdbc:oracle" in text:
        _add(_ORACLE_PASSWORD, text, spans, _is_given)
    for host in re.finditer(r"@(?:tcp|unix)\(", text):
        found = re.compile(_GO_PASSWORD).search(text, max(0, host.start() - 130), host.end())
        if found and _is_given(found[1]):
            spans.append((*found.span(1), SECRET))


def _find_cookies(text: str, lower: str, spans: list[Span]) -> None:
    for header in re.finditer(
        rf"cookie(?:{QUOTE})?\]?(?: ?[:=] ?| )(?:{QUOTE})?((?:[\w.-]+=[^\s;\"'\\]*(?:; ?)?)+)", lower
    ):
        for cookie in re.compile(r"=([^;\0]{16,})").finditer(text, *header.span(1)):
            if values.looks_random(cookie[1]):
                spans.append((*cookie.span(1), SECRET))


def _find_in_commands(text: str, spans: list[Span]) -> None:
    for program, option in _PASSWORD_OPTIONS.items():
        if program in text:
            before = option.replace("{}", _SAME_COMMAND)
            _add(rf"{program}(?<!\w{program}){before}{_ARGUMENT}", text, spans, _is_given)


def _find_in_calls(text: str, lower: str, spans: list[Span]) -> None:
    for call in re.finditer(_LOGIN_CALL, lower):
        for found in _arguments(text, call.start()):
            may_be_a_user = found.start() == call.start() and not values.is_generated(found[1], shortest=20)
            if not may_be_a_user and values.looks_like_a_password(found[1]) and _is_given(found[1]):
                spans.append((*found.span(1), SECRET))
    for call in re.finditer(_CLIENT_CALL, text):
        for found in _arguments(text, call.start()):
            if values.is_generated(found[1], shortest=20) and _is_given(found[1]):
                spans.append((*found.span(1), SECRET))


def _arguments(text: str, bracket: int) -> Iterator[re.Match[str]]:
    """A call's arguments that are strings, given by position."""
    if not re.compile(r"""[^"'`\n\v]{0,200}["'`]""").match(text, bracket):
        return
    arguments = re.compile(r"""(?:[^\n\v)]|(?<!["'])\)(?=\S{0,99}["'])){0,300}\)?""").match(text, bracket + 1)
    assert arguments is not None
    yield from re.compile(_POSITIONAL).finditer(text, bracket, arguments.end())


def _find_kubernetes_data(text: str, spans: list[Span]) -> None:
    """Every value of a Secret is one, whatever its name."""
    if re.search(KUBERNETES_SECRET, text):
        for data in re.finditer(r'"(?:data|stringData)\\*": ?\{[^{}]*', text):
            spans += [
                (*found.span(1), SECRET) for found in re.compile(r'": ?\\*"([^"\\\0]+)').finditer(text, *data.span())
            ]
    for document in (
        re.finditer(r"(?s).+?(?:[\n\v][^\n\v]{0,200}?---[\r\n\v]|\Z)", text) if "kind: Secret" in text else ()
    ):
        if not re.search(r"kind: Secret\b", document[0]):
            continue
        for block in re.compile(r"(?<![a-z])(?:data|stringData):(?=[\r\n\v])").finditer(text, *document.span()):
            at = block.end()
            entry = re.compile(
                rf"{NEXT_LINE}(?<=  )(?!(?:kind|type):)[\w.-]+: (?:{QUOTE})?([^\s\"'\\|>]{{4,}}|\0+)(?:{QUOTE})?"
            )
            while found := entry.match(text, at):
                at = found.end()
                if found[1][0] != "\0" and _is_given(found[1]):
                    spans.append((*found.span(1), SECRET))


def _find_private_keys(text: str, spans: list[Span]) -> None:
    header = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
    whole = re.compile(r"((?:[^-\0]|-(?!----[A-Z]))*)-----END [A-Z0-9 ]{0,30}-----")
    cut_short = re.compile(rf"(?:(?:\s+|[\r\n\v]+{MARGIN}[ \t]*)[A-Za-z0-9+/=]{{16,}}(?![\w.:-]))+")
    for found in header.finditer(text):
        body = whole.match(text, found.end())
        # Source code may split a key into strings, or have the two marks as constants with other code between them.
        if body is None or not _is_key_material(body[1]):
            body = cut_short.match(text, found.end())
        if body:
            spans.append((found.start(), body.end(), SECRET))


def _is_key_material(body: str) -> bool:
    if not re.search(r"[\"']", body):
        return re.search(r"[A-Za-z0-9+/]{16}", body) is not None
    return 2 * sum(map(len, re.findall(r"[A-Za-z0-9+/]{40,}", body))) > len(body.replace(" ", ""))
