"""Say what a request may use and cost, from its size and from what this process has seen of such requests."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from lumen_otel.core.dialects import Reply, Request
from lumen_otel.core.dialects.lenient_json import MAX_DEPTH, as_text, loads
from lumen_otel.core.model.usage import Usage
from lumen_otel.core.pricing import Pricer
from lumen_otel.core.system.lru import LRU
from lumen_otel.limits import token_bounds
from lumen_otel.limits.accounts import units
from lumen_otel.recording.open_span import Trial
from lumen_otel.recording.steps.attempt import Attempt, Target

# Held for what a request does not bound, unless recent calls took more.
OUTPUT_ALLOWANCE = 4096
SHORT_ANSWER = 100  # what must have room, before any answer has been seen
UNSEEN_INPUT_ALLOWANCE = 20_000
AUDIO_ALLOWANCE_SECONDS = 600
PAGE_ALLOWANCE = 100
FIRST_CALL_FACTOR = 4  # many first calls can start together, with nothing known of any
TRIAL_SHARE = 0.1  # of a trial's cap: the least that it reserves in place of an allowance

_RECENT_CALLS = 16
_PER_NEW_TURN = 32
_REMEMBERED_MESSAGES = 100_000
_CACHE_MARKERS = frozenset({"cache_control", "cachePoint", "prompt_cache_breakpoint", "prompt_cache_key"})


class Bounds(NamedTuple):
    """In the ledger's units. They are equal for a call whose cost has a true upper bound."""

    needed: int  # must be free for the call to go ahead
    held: int


class Unpriced(NamedTuple):
    model: str
    reason: str


@dataclass
class Forecast:
    attempt: Attempt
    model: str
    fingerprint: int  # of the whole request
    input_tokens: int  # an upper bound of what the request shows
    is_open: bool
    counted_tokens: int  # what the provider reported for the part that it has been sent before
    counted_messages: int | None  # how many messages that part holds; None if there is no such part
    tier: str | None = None  # where it is not the request that says so
    has_tool_models: bool = False

    def likely_input_tokens(self) -> int:
        request, endpoint = self.attempt.request, self.attempt.target.endpoint
        if self.counted_messages is not None:
            request = Request(history=request.history[self.counted_messages :], is_json=True)
        usage = endpoint.dialect.estimate(Usage(self.model), endpoint, request, Reply())
        return self.counted_tokens + (usage.input_tokens or 0)


class _Seen(NamedTuple):
    unseen_input: int  # reported beyond the bound: search results, or a gateway's own prompt
    output: int


class Forecaster:
    def __init__(self) -> None:
        self._counted: LRU[int | str, int] = LRU(10_000)  # by fingerprint, and by response id
        self._seen: LRU[tuple[str, bool], deque[_Seen]] = LRU(512)
        self._identities: LRU[int, int] = LRU(_REMEMBERED_MESSAGES)  # by the hash of a message's bytes

    def forecast(self, attempt: Attempt) -> Forecast:
        """A conversation resends its history, whose exact count is far lower than its bytes."""
        request, target = attempt.request, attempt.target
        dialect, model = target.endpoint.dialect, request.model or ""
        fields = (item for item in request.fields.items() if item[0] not in _CACHE_MARKERS)
        fingerprint = hash((target.callee, *((name, self._identity(value)) for name, value in fields)))
        counted, start = 0, None
        for number, message in enumerate(request.history, 1):
            fingerprint = hash((fingerprint, self._identity(message)))
            if (known := self._counted.get(fingerprint)) is not None:
                counted, start = known, number
        around = token_bounds.settings_size(target.endpoint, request, model)
        messages = token_bounds.messages_size(dialect, request.history[start or 0 :], model)
        if start is None and dialect.previous_response_field:
            counted = self._counted.get(as_text(request.value(dialect.previous_response_field)) or "", 0)
        tokens = counted + messages.tokens + (around.tokens if start is None else _PER_NEW_TURN)
        return Forecast(attempt, model, fingerprint, tokens, around.is_open or messages.is_open, counted, start)

    def _identity(self, raw: bytes) -> int:
        """Equal for messages, or fields, that differ only in where caching is asked for."""
        if (identity := self._identities.get(exact := hash(raw))) is None:
            value = loads(raw)
            identity = exact if value is None else hash(_unmarked(value, 0))
            self._identities.put(exact, identity)
        return identity

    def learn(self, forecast: Forecast) -> None:
        reply = forecast.attempt.reply
        if reply is None or not reply.usages:
            return
        read = sum(usage.input_tokens or 0 for usage in reply.usages)
        written = sum(usage.output_tokens or 0 for usage in reply.usages)
        kind = (forecast.model, forecast.is_open)
        seen = self._seen.get(kind) or deque(maxlen=_RECENT_CALLS)
        seen.append(_Seen(max(read - forecast.input_tokens, 0), written))
        self._seen.put(kind, seen)
        if len(reply.usages) == 1 and not reply.usages[0].estimated:
            if not forecast.is_open:
                self._counted.put(forecast.fingerprint, read)
            if reply.response_id and forecast.attempt.target.endpoint.dialect.keeps_responses:
                self._counted.put(reply.response_id, read + written)

    def bounds(self, forecast: Forecast, pricer: Pricer) -> Bounds | Unpriced:
        request, target = forecast.attempt.request, forecast.attempt.target
        if (batch := target.endpoint.dialect.batched_requests(request)) is not None:
            return self._of_batch(target._replace(endpoint=batch[0]), batch[1], pricer)
        bounds = self._of_model(forecast, pricer)
        if isinstance(bounds, str):
            return Unpriced(forecast.model, bounds)
        for usage in target.endpoint.dialect.tool_usages(request):  # which need not run, so they need no room
            cost = pricer.ceiling(usage, (), provider=target.provider, host=target.host, at=time.time())
            if cost.usd is None:
                return Unpriced(usage.model, cost.note or "it has no price")
            bounds, forecast.has_tool_models = Bounds(bounds.needed, bounds.held + units(cost.usd)), True
        return bounds

    def in_a_trial(self, forecast: Forecast, bounds: Bounds, pricer: Pricer, trial: Trial) -> Bounds:
        """All that is held must be free, so that the cap is kept. A whole allowance is more than a small cap has."""
        if bounds.needed == bounds.held:
            return bounds
        read, written = trial.most_tokens
        written = max([written, *(one.output for one in self._seen.get((forecast.model, forecast.is_open), ()))])
        long_call = _price(forecast, pricer, max(read, forecast.input_tokens), 2 * written, audio_seconds=1, pages=1)
        share = units((trial.max_cost_usd or 0.0) * TRIAL_SHARE)
        held = min(bounds.held, max(bounds.needed, share, 0 if isinstance(long_call, str) else long_call))
        return Bounds(held, held)

    def _of_batch(self, target: Target, bodies: list[bytes], pricer: Pricer) -> Bounds | Unpriced:
        """All of it is needed: unlike calls made in turn, its requests cannot be stopped once one has cost too much."""
        held = 0
        for body in bodies:
            forecast = self.forecast(Attempt(target, body, "application/json"))
            forecast.tier = "batch"
            if isinstance(bounds := self.bounds(forecast, pricer), Unpriced):
                return bounds
            held += bounds.held
        return Bounds(held, held)

    def _of_model(self, forecast: Forecast, pricer: Pricer) -> Bounds | str:
        """Or the reason why the model has no price."""
        request, endpoint = forecast.attempt.request, forecast.attempt.target.endpoint
        seen = [*self._seen.get((forecast.model, forecast.is_open), ())]
        caution = 1 if seen else FIRST_CALL_FACTOR
        unseen, outputs = zip(*seen or [_Seen(0, SHORT_ANSWER)], strict=True)
        least_in = most_in = forecast.input_tokens + max(unseen)
        if forecast.is_open:
            least_in = forecast.input_tokens + min(unseen)
            most_in = max(most_in, forecast.input_tokens + UNSEEN_INPUT_ALLOWANCE * caution)
        answers = endpoint.dialect.answers_asked(request)
        maximum = endpoint.dialect.most_output(request)
        if endpoint.operation in ("embeddings", "rerank"):
            least_out = most_out = 0
        elif maximum:
            least_out = most_out = maximum * answers
        else:
            least_out, most_out = min(outputs), max(*outputs, OUTPUT_ALLOWANCE * caution * answers)
        held = _price(forecast, pricer, most_in, most_out, audio_seconds=AUDIO_ALLOWANCE_SECONDS, pages=PAGE_ALLOWANCE)
        if isinstance(held, str):
            return held
        if (least_in, least_out) == (most_in, most_out):
            return Bounds(held, held)
        needed = _price(forecast, pricer, least_in, least_out, audio_seconds=1, pages=1)
        return Bounds(held if isinstance(needed, str) else min(needed, held), held)


def _unmarked(value: Any, depth: int) -> Hashable:
    if depth >= MAX_DEPTH:
        return os.urandom(8)  # equal to nothing
    if type(value) is dict:
        kept = {name: _unmarked(item, depth + 1) for name, item in value.items() if name not in _CACHE_MARKERS}
        return frozenset(kept.items())
    if type(value) is not list:
        return value if type(value) is str else (repr(value),)
    blocks = [item for item in value if not (type(item) is dict and item and item.keys() <= _CACHE_MARKERS)]
    # Only a block can carry a marker, so programs wrap a plain text in one for as long as it does.
    if len(blocks) == 1 and type(only := blocks[0]) is dict and only.keys() - _CACHE_MARKERS == {"type", "text"}:
        return _unmarked(only["text"], depth + 1)
    return tuple(_unmarked(item, depth + 1) for item in blocks)


def _price(
    forecast: Forecast, pricer: Pricer, read: int, written: int, *, audio_seconds: float, pages: int
) -> int | str:
    request, target = forecast.attempt.request, forecast.attempt.target
    operation = target.endpoint.operation
    usage = Usage(
        forecast.model,
        read,
        written,
        input_audio_seconds=audio_seconds if operation in ("transcription", "translation") else 0,
        pages=pages if operation == "ocr" else 0,
    )
    plain, variants = target.endpoint.dialect.possible_usages(request, usage)
    if forecast.tier is not None:
        plain, *variants = [replace(one, service_tier=forecast.tier) for one in (plain, *variants)]
    cost = pricer.ceiling(plain, variants, provider=target.provider, host=target.host, at=time.time())
    return (cost.note or "it has no price") if cost.usd is None else units(cost.usd)
