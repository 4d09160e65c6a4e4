"""A message is searched for secrets once, however many conversations there are and whatever their size."""

import json
import os
import subprocess
import sys
import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from lumen_otel.core.redaction import Redactor, cache
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.core.system.fingerprints import SizedCache, fingerprint

RULES = (("credentials", "financial", "pii"), {}, lambda: b"key")
WORDS = ["ada@example.com", "4111 1111 1111 1111", "[masked:email:00000000]", "é\n", '"', "\\", " and ", "x" * 300]
VALUES = st.recursive(
    st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join) | st.just(4111111111111111),
    lambda inner: st.dictionaries(st.sampled_from(["password", "text"]), inner) | inner.map(json.dumps),
    max_leaves=4,
)


def searches_of(monkeypatch):
    searched, mask_json = [], Redactor.mask_json
    monkeypatch.setattr(Redactor, "mask_json", lambda self, raw: searched.append(len(raw)) or mask_json(self, raw))
    return searched


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(VALUES, st.booleans())
def test_what_is_remembered_is_what_a_search_would_give(value, is_ascii):
    masker, redactor, raw = Masker(*RULES), Redactor(*RULES), json.dumps(value, ensure_ascii=is_ascii).encode()
    for _ in range(2):
        assert masker.history([raw]) == [redactor.mask_json(raw)]
        assert masker.fields({"user": raw, "api_key": raw, "new": raw}, frozenset({"user", "api_key"})) == {
            "user": redactor.mask_field("user", raw),
            "api_key": redactor.mask_field("api_key", raw),
            "new": redactor.conceal(raw),
        }


def test_messages_are_searched_once_and_not_kept_whether_or_not_they_are_masked(monkeypatch):
    masker, searched = Masker(*RULES), searches_of(monkeypatch)

    def send_all():
        for number in range(40):
            message = b'"%d %b %b"' % (number, b"ada@example.com" * (number % 2), b"some words, " * 2000)
            assert b"ada@" not in masker.history([message])[0]

    masker.history([b'"ada@example.com"'])  # which compiles the rules
    tracemalloc.start()
    try:
        send_all()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    send_all()
    assert len(searched) == 41 and kept < sum(searched) / 10


def test_more_messages_than_it_remembers_are_not_all_searched_again(monkeypatch):
    monkeypatch.setattr(cache, "MOST_MESSAGES", 1000)
    masker, searched = Masker(*RULES), searches_of(monkeypatch)
    messages = [b'"message %d"' % number for number in range(1100)]
    masker.history(messages)
    searched.clear()
    masker.history(messages)
    assert 100 <= len(searched) < 600


def test_a_sized_cache_stays_within_its_size_and_still_serves_most_of_a_larger_round():
    known, keys, misses = SizedCache(1_000_000), [fingerprint(b"%d" % number) for number in range(1100)], 0
    for _ in range(10):
        for key in keys:
            if known.get(key) is None:
                misses += 1
                known.put(key, "value", 800)
    assert sum(known.get(key) is not None for key in keys) <= 1001 and misses < 5500


def test_fingerprints_are_secret_even_where_pythons_hash_is_not():
    code = "from lumen_otel.core.system.fingerprints import fingerprint as f; print(f(b'a'), f(b'a') == f(bytes([97])))"
    fixed = os.environ | {"PYTHONHASHSEED": "0"}
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=fixed).split() for _ in range(2))
    assert first[0] != second[0] and first[1] == b"True"
