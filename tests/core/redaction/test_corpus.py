"""Secrets as files hold them and as a coding agent reads them are masked whole, and code is left alone."""

import json
import random

import pytest

import lumen_otel
from benchmarks.masking.corpus import forms_in, samples, vendors_forms
from benchmarks.masking.values import filled
from lumen_otel.cli import main
from lumen_otel.core.model.values import encode_value
from lumen_otel.core.redaction import PLACEHOLDER
from tests.core.redaction.samples import RANDOM, redactor

REDACTOR = redactor(["credentials", "financial"])
SAMPLES = list(samples([*forms_in("forms.txt"), *vendors_forms()], each=1, seed=7))
KNOWN_MISSES = 11  # forms, which `python -m benchmarks.masking.misses --show 11` prints
NAMED = {
    "AWS_SECRET_ACCESS_KEY={}": "<b40>",
    'JWT_SECRET="{}"': "<b43>=",
    "SECRET_KEY={}": "<j50>",
    "DB_PASSWORD={}": "<p20>",
    "SECRET_KEY_BASE={}": "<h128>",
    "DB_PASSWORD_PROD={}": "<a24>",
    "AZURE_OPENAI_API_KEY_2={}": "<h32>",
    'API_KEY: str = "{}"': "<a32>",
    "- name: DB_PASSWORD\n  value: {}": "<a24>",
    "https://maps.example/api?key={}": "<a32>",
}
CODE = """\
def login(self, user='', passwd='', acct=''):
password = ""; token = None
if password == other.password: return api_key
def sign(private_key: Ed25519PrivateKey, password: bytes | None = None) -> Token:
connect(password=password, api_key=settings.API_KEY, secret=load_secret(name), token=tokens[0])
const { apiKey, password } = req.body; let secret = await vault.read(path2);
PASSWORD_MIN_LENGTH = 12; TOKEN_URL = "https://example.org/oauth2/token"; ACCESS_TOKEN_KEY = "access_token"
fields = ["password", "password2", "username"]; labels = {"password": "Enter your password"}
password: ${{ secrets.DB_PASSWORD }}
password: "{{ vault_db_password }}"
private_key: /etc/ssl/private/server.key
secretKeyRef:\n  name: db-credentials\n  key: password
    password: The user's password, as typed.
print("password: " + password + "!"); log.info("token=%s key=%s", token, key)
rows.sort(key="created_at"); cache_key = "9f86d081884c7d659a2feaa0c55ad015"
mkdir -p build/out1 && docker run -p 8080:80 -u 1000:1000 app && mysql -u root -p shop
arn:aws:secretsmanager:us-west-2:123456789012:secret:database-a1b2c3
"""
ORDINARY = """\
{"key": "<h64>", "value": 3}
{"Key": "<h32>", "ETag": "<h32>"}
{"key": "user:<h24>", "doc_key": "<h32>", "job_key": "<a24>", "after_key": "<b40>"}
{"StartingToken": "<b60>", "scroll_token": "<b60>", "progressToken": "<h16>", "pagination": {"token": "<u40>"}}
{"next": "https://example.org/users?$skiptoken=<u80>"}
[{"token": "##ization"}, {"token": "Ġtokenizer"}, {"token": "state-of-the-art", "pos": "ADJ"}, {"token": "0x<h40>"}]
{"time_to_first_token": "123.45ms", "boarding_pass": "BP-<d6>", "authorization": "approved", "PWD": "/tmp/tmp<l8>"}
cache hit key=<h32> ttl=300
Saved under key <h32>
Next page token: <u40>
gpg: using RSA key <h40>
--- PASS: TestLogin2024 (0.00s)
"registry-auth-token": "5.0.2-beta1",
OpenAI(api_key="not-needed"); Client(api_key="test-key"); headers = {"Authorization": "Bearer invalid-token"}
user, password = "ann", read(name2)
"""
# Each is close to a line above.
NOT_ORDINARY = """\
{"job_token": "«urlkey»"}
{"id": 4, "token": "«urlkey»"}
{"api_keys": {"key": "«urlkey»", "value": 1}}
cached token: «urlkey»
CACHE_URL=https://example.org/?key=«urlkey»
cache cleared; key=«urlkey»
STRIPE_SK=«urlkey»
https://example.org/v1?key=«uuid»
user, password = "ann", "«plain»"
INSERT INTO users (name, password, age) VALUES ('ann', '«plain»', 3);
name,password,age⏎bob,,1⏎ann,«plain»,3
 id | password | age⏎----+----------+----⏎  1 | «plain» | 3
hmac.new(b"«urlkey»", body)
cohere.Client("«<a40>»")
"""


def test_ordinary_traffic_is_kept():
    for line in filled(ORDINARY, random.Random(1)).splitlines():
        raw = json.dumps(line).encode()
        assert REDACTOR.mask_json(raw) == raw


def test_what_only_resembles_ordinary_traffic_is_masked():
    forms = [("", line.replace("⏎", "\n")) for line in NOT_ORDINARY.splitlines()]
    assert [sample.text for sample in samples(forms, each=1, seed=1) if not sample.is_masked_whole(REDACTOR)] == []


def test_the_corpus_is_masked_whole_but_for_a_few_forms():
    missed = [sample.form for sample in SAMPLES if not sample.is_masked_whole(REDACTOR)]
    assert len(missed) < len(SAMPLES) * 0.04
    assert len({form for form in missed if missed.count(form) > 4 and "<b" not in form}) <= KNOWN_MISSES


def test_the_first_look_at_json_passes_over_nothing_that_the_text_would_lose():
    for sample in SAMPLES:
        stored = json.loads(REDACTOR.mask_json(json.dumps(sample.text).encode()))
        assert stored == REDACTOR.mask_text(sample.text)
        assert REDACTOR.mask_text(stored) == stored


def test_no_named_secret_reaches_an_exported_page(record, recordings, tmp_path):
    rng = random.Random(1)
    secrets = [(form, filled(shape, rng)) for form, shape in NAMED.items() for _ in range(300)]
    text = "".join(form.format(secret) + "\n" for form, secret in secrets)
    run, _ = record(lumen_otel.tool(lambda: text))
    main(["export", run, "-o", str(tmp_path / "run.html"), "--no-open"], standalone_mode=False)
    page = (tmp_path / "run.html").read_text()
    assert len(set(PLACEHOLDER.findall(page))) >= len(secrets)
    assert [secret for _, secret in secrets if secret[-10:] in page or secret[:10] in page] == []


def test_code_is_replayed_as_it_was_read(record):
    read = lumen_otel.tool(lambda: CODE)
    run, _ = record(read)
    with lumen_otel.replaying(run), lumen_otel.trace("support"):
        assert read() == CODE


@pytest.mark.parametrize(
    "value",
    [
        *({name: "hunter-two"} for name in ("token", "pass", "pwd", "new_password1", "app_key", "passwordConfirm")),
        *({name: "swordfish"} for name in ("password", "db_pass", "secret", "api_key", "PASSWORD_PROD", "pwd")),
        {"key": RANDOM},
        {"stripe_key": RANDOM},
        {"password": b"swordfish"},
        {"passwords": ["hunter-two"]},
        {"env": [{"name": "API_KEY", "value": "swordfish"}]},
        {"headers": [("X-Api-Key", "hunter2")]},
    ],
    ids=str,
)
def test_a_field_named_like_a_secret_keeps_none(value):
    masked = REDACTOR.mask_json(encode_value(value)).decode()
    assert [secret for secret in ("hunter", "swordfish", RANDOM) if secret in masked] == []
    if len(value) == 1:  # as a tool's argument
        ((name, inner),) = value.items()
        assert PLACEHOLDER.search(REDACTOR.mask_field(name, encode_value(inner)).decode())


@pytest.mark.parametrize(
    "value",
    [
        {"key": "PROJ-1234", "token": "information", "pass": "yes", "eos_token": "<|end_of_text|>"},
        {"key": "reports/2024/q3.pdf", "output_key": "answer_v2", "password_file": "/run/secrets/db1"},
        {"key": "123e4567-e89b-42d3-a456-426614174000", "ClientRequestToken": RANDOM, "public_key": RANDOM},
        {"logprobs": [{"token": "multi-line", "logprob": -0.1}], "auth": "oauth2", "credentials": "same-origin"},
        [{"name": "password", "type": "text"}, {"name": "city", "value": "Paris"}, ["password", "username"]],
    ],
    ids=range(5),
)
def test_other_fields_are_kept(value):
    raw = encode_value(value)
    assert REDACTOR.mask_json(raw) == raw
