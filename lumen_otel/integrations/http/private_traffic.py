"""Tell the HTTP that is never stored, and take the credentials out of the rest.

What is private is made again by a resume, unasked, unless it is seen to change something. So no rule takes in a whole
vendor: an agent may well file a Sentry issue or fetch a prompt from LangSmith.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlencode

from lumen_otel.core.redaction.environment import HIDDEN
from lumen_otel.core.redaction.names import LONGEST_NAME, is_credential_name

_METADATA_HOSTS = (
    r"169\.254\.[\d.]+",
    r"100\.100\.100\.200",
    r"fd00:ec2::\w+",
    r"metadata(\.google\.internal|\.goog)?",
)
_SECRET_HOSTS = (
    r"(vpce-[\w-]+\.)?(secretsmanager|kms|sts|cognito-identity|portal\.sso|oidc)(-fips)?"
    r"(\.[a-z]{2}-[\w-]+)?(\.vpce)?\.(amazonaws\.com(\.cn)?|api\.aws)",
    r"(secretmanager|cloudkms|iamcredentials|sts|oauth2|securetoken)(\.[\w-]+\.rep)?\.googleapis\.com",
    r"[\w-]+\.(vault|managedhsm)\.(azure\.(net|cn)|usgovcloudapi\.net)",
    r"login\.(microsoftonline\.(com|us)|windows\.net)",
    r"api\.doppler\.com|(\w+\.)?infisical\.com|api\.akeyless\.io|[\w.-]+\.1password\.(com|eu|ca)",
)
_TELEMETRY_HOSTS = (
    r"[\w.-]*ingest(\.\w+)?\.sentry\.io",
    r"(us|eu)(-assets)?\.i\.posthog\.com",
    r"[\w.-]*(intake[\w.-]*|\.agent)\.datadoghq\.(com|eu)",
    r"((log|metric|trace)-api|collector[\w-]*)(\.eu\d*)?\.(newrelic\.com|nr-data\.net)",
    r"api\.segment\.io|api2?\.amplitude\.com|api(-eu)?\.mixpanel\.com|[\w.-]+\.scarf\.sh",
    r"telemetry\.crewai\.com|otlp\.agentops\.ai|trace\.wandb\.ai|[\w.-]+\.in\.applicationinsights\.azure\.com",
)
_HOSTS = "|".join((*_METADATA_HOSTS, *_SECRET_HOSTS, *_TELEMETRY_HOSTS))

_PATH_STARTS = (
    *("/latest/meta-data", "/latest/api/token", "/computeMetadata/", "/metadata/identity/"),
    *("/v1/secret/", "/v1/auth/", "/telemetry/proxy/", "/intake/v2/", "/metrics/job/", "/api/public/otel/"),
)
_PATH_ENDS = (
    *("/token", "/access_token", "/access_tokens", "/accessToken", "/oauth.v2.access", "/login", "/signin", "/sign_in"),
    *("/v1/traces", "/v1/traces/ingest", "/api/v2/spans", "/v0.4/traces", "/v0.5/traces", "/v0.7/config"),
    *("/envelope", "/api/public/ingestion", "/runs/multipart", "/model_prices_and_context_window.json"),
)
_OTLP_PATH_ENDS = ("/v1/logs", "/v1/metrics")
_USER_AGENTS = (b"OTel-OTLP", b"sentry.python", b"posthog-python", b"analytics-python", b"lumen-otel")
_AWS_TARGETS = (b"secretsmanager.", b"AmazonSSM.GetParameter", b"TrentService.", b"AWSCognitoIdentityService.")
_CHANGING_OPERATION = (
    rb"\.(Admin)?(Add|Change|Confirm|Create|Delete|Disable|Enable|Forgot|Put|Remove|Resend|Reset|Restore|Revoke|Rotate"
    rb"|Schedule|Set|SignUp|Update)"
)
_SECRET_STORE_PATHS = ("/v1/secret/", "/v1/auth/", "/api/v1/namespaces/", "/v3/configs/")
_ONLY_READS = (
    r"/(log_?in|sign_?in|session|refresh|renew|lookup|capabilities|unwrap|(en|de)crypt|sign|verify)(?![a-z])|/token$"
)
_LONGEST_TOKEN_REQUEST = 16 * 1024
_SHORTEST_SECRET = 12  # a shorter value would be found in texts that have nothing to do with it

_CREDENTIAL_HEADER = (
    r"auth(?!enticate)|cookie|token|secret|session|csrf|xsrf|password|signature|(api|subscription)-?key|-key$"
    r"|jwt|credential|assertion|oidc|hmac|passphrase|client-(cert|principal$)"
)
_NOT_A_CREDENTIAL = r"page|next|cursor|continuation|sync|idempotency|limit"
_CREDENTIAL_PARAMETER = (
    r"(?i)x-(amz|goog)-(algorithm|credential|date|expires|signedheaders|signature)|oauth_\w+|awsaccesskeyid"
    r"|sig|signature|token|auth|appid|app_key|jwt|pass|pwd|sessionid"
)
_TOKEN_IN_PATH = (
    r"(?<=/bot)\d+:[\w-]{20,}|(?<=/webhooks/)\d+/[\w-]{40,}|(?<=^/services/)T\w+/B\w+/\w{20,}"
    r"|(?<=/with/key/)[\w-]+|(?<=^/hooks/catch/)\d+/\w+"
)
_WEBHOOK = r"(?i)(^|[./])(web)?hook(s|b2|-test)?[./]"
_RANDOM_SEGMENT = r"(?<=/)(?=[^/]*[A-Za-z])(?=[^/]*[\dA-Z])[\w@=-]{20,}(?![^/])"
_TOKEN_IN_REPLY = (
    rb'(?i)"((access|refresh|id)_?token|SecretString|SecretBinary|SecretAccessKey|client_token)"\s*:\s*"'
    rb"|(^|&)(access|refresh|oauth)_token="
)


@lru_cache(maxsize=1024)
def is_private_host(host: str) -> bool:
    """A cloud's metadata service, a secret manager, a token service, or where telemetry is taken in."""
    return re.fullmatch(_HOSTS, host.lower().strip("[]").rstrip(".")) is not None


def is_private(method: str, host: str, path: str, headers: Mapping[bytes, bytes], body: object) -> bool:
    """`path` is without its query, and `headers` have names in lower case."""
    path, user_agent = path.rstrip("/"), headers.get(b"user-agent", b"")
    if is_private_host(host) or path.endswith(_PATH_ENDS) or path.startswith(_PATH_STARTS):
        return True
    if user_agent.startswith(_USER_AGENTS) or b"x-vault-token" in headers or b"x-sentry-auth" in headers:
        return True
    if path.startswith("/api/v1/namespaces/") and path.split("/")[5:6] == ["secrets"]:  # Kubernetes
        return True
    if user_agent.startswith(b"langsmith-") and (path.endswith("/info") or (method != "GET" and "/runs" in path)):
        return True
    if method != "POST":
        return False
    if headers.get(b"x-amz-target", b"").startswith(_AWS_TARGETS):
        return True
    text = body if isinstance(body, bytes) else b""
    if path.endswith(_OTLP_PATH_ENDS):
        return b"protobuf" in headers.get(b"content-type", b"") or b'"resource' in text[:20]
    return len(text) <= _LONGEST_TOKEN_REQUEST and (
        text.startswith((b"grant_type=", b"Action=AssumeRole")) or b"&grant_type=" in text or b'"grant_type"' in text
    )


def changes_something(method: str, host: str, path: str, headers: Mapping[bytes, bytes]) -> bool:
    """Of a private request: whether it writes a secret or changes an account, which must not happen twice."""
    if method in ("GET", "HEAD", "OPTIONS") or headers.get(b"user-agent", b"").startswith(b"langsmith-"):
        return False
    if method == "DELETE" or method == "PATCH":
        return not path.startswith("/metrics/job/")
    if operation := headers.get(b"x-amz-target"):
        return re.search(_CHANGING_OPERATION, operation) is not None
    if method == "PUT" and is_private_host(host):
        return path != "/latest/api/token"
    is_a_store = (
        path.startswith(_SECRET_STORE_PATHS) or b"x-vault-token" in headers or host.startswith("secretmanager.")
    )
    return is_a_store and re.search(_ONLY_READS, path) is None


def holds_tokens(body: bytes) -> bool:
    """Whether a response is a token service's or a secret manager's, wherever it came from."""
    may_hold = b"oken" in body or b"Secret" in body  # much quicker than the pattern
    return may_hold and not body.lstrip().startswith(b"<") and re.search(_TOKEN_IN_REPLY, body) is not None


@lru_cache(maxsize=256)
def is_credential_header(name: bytes) -> bool:
    text = name.decode("latin-1")
    return re.search(_CREDENTIAL_HEADER, text) is not None and re.search(_NOT_A_CREDENTIAL, text) is None


def is_credential(name: bytes, value: bytes) -> bool:
    """A header, by its name or by its scheme."""
    return is_credential_header(name) or value[:7].lower().startswith((b"bearer ", b"basic "))


def is_credential_parameter(name: str, value: str) -> bool:
    if re.fullmatch(_CREDENTIAL_PARAMETER, name) or is_credential_name(name[-LONGEST_NAME:]):
        return True
    # These also name a row or a country.
    return name in ("key", "code") and re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[\w.~+/=-]{20,}", value) is not None


def parameters_of(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True, errors="backslashreplace")


def path_without_credentials(host: str, path: str) -> str:
    """Webhooks, and Telegram's bots, have their token in the path. The very same text if it has none."""
    address = host + path
    if not ("hook" in address or path.startswith(("/bot", "/file/bot", "/services/", "/trigger/"))):
        return path
    plain = unquote(path)
    kept = re.sub(_TOKEN_IN_PATH, "-", plain)
    if webhook := re.search(_WEBHOOK, address):
        start = max(0, webhook.end() - len(host) - 1)
        kept = kept[:start] + re.sub(_RANDOM_SEGMENT, "-", kept[start:])
    return path if kept == plain else kept


def url_without_credentials(url: str) -> str:
    """The very same text if it has none."""
    rest, mark, fragment = re.sub(r"(?<=//)[^/?#]*@", "", url, count=1).partition("#")
    address, question_mark, query = rest.partition("?")
    if parts := re.fullmatch(r"(\w+://([^/]*))(/.*)", address):
        address = parts[1] + path_without_credentials(parts[2], parts[3])
        rest = address + question_mark + query
    if any(is_credential_parameter(*one) for one in parameters_of(fragment)):
        mark = fragment = ""
    given = parameters_of(query)
    kept = [one for one in given if not is_credential_parameter(*one)]
    return (rest if kept == given else f"{address}?{urlencode(kept)}".rstrip("?")) + mark + fragment


def secrets_in(headers: Iterable[tuple[bytes, bytes]], query: str = "") -> list[bytes]:
    """The credentials that these carry, longest first, to be looked for in a body that repeats them."""
    found = {value.encode() for name, value in parameters_of(query) if is_credential_parameter(name, value)}
    for name, value in headers:
        if name == b"cookie":
            found.update(cookie.partition(b"=")[2].strip(b'" ') for cookie in value.split(b";"))
        elif name == b"set-cookie":
            found.add(value.partition(b";")[0].partition(b"=")[2].strip(b'" '))
        elif is_credential(name, value) and b"session-id" not in name:  # an id, which the body is likely to name
            found.add(value.rpartition(b" ")[2])
    return sorted((secret for secret in found if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)


def without_secrets(text: bytes, secrets: Iterable[bytes]) -> bytes:
    """The very same object if it has none."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN.encode())
    return text
