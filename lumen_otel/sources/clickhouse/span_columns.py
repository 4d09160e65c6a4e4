"""Read each row's attributes in SQL, as `storage/otlp/reading/normalize.py` does in Python."""

from __future__ import annotations

from typing import get_args

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model import conventions
from lumen_otel.core.model.calendar import END_OF_TIME
from lumen_otel.core.model.dedup import SCOPE_NAME
from lumen_otel.core.model.run import SpanKind, SpanStatus
from lumen_otel.core.model.usage import CostBasis
from lumen_otel.sources.clickhouse.connection import TABLE
from lumen_otel.sources.clickhouse.sql import Query, Values, listed
from lumen_otel.storage.otlp.bundle.recorded import STORED_SPAN
from lumen_otel.storage.otlp.reading.normalize import STORED_COST

START_NS = "toUnixTimestamp64Nano(Timestamp)"
END_NS = f"{START_NS} + toInt64(Duration)"
SPAN_KEY = "sipHash64(TraceId, SpanId)"
SETTLED_ID = f"SpanAttributes['{names.SETTLES}']"  # the span that brings a job's cost is read as a copy of this one
# The lowest holds most.
COPY_RANK = f"toUInt8(8 * (status = 'unfinished') + 4 * is_running + if(stored = '', 1 + ({SETTLED_ID} = ''), 0))"
HAS_FAILED = "StatusCode IN ('Error', 'STATUS_CODE_ERROR')"  # the second is older exporters'
IS_ENTRY = "(SpanKind IN ('Server', 'Consumer', 'SPAN_KIND_SERVER', 'SPAN_KIND_CONSUMER'))"


def _enum(literal: object) -> str:
    return "Enum8(" + ", ".join(f"'{name}' = {number}" for number, name in enumerate(get_args(literal))) + ")"


def text(*keys: str) -> str:
    """The first that is not empty."""
    *earlier, last = (f"SpanAttributes['{key}']" for key in keys)
    return "multiIf(" + "".join(f"{one} != '', {one}, " for one in earlier) + f"{last})" if earlier else last


def _either(first: str, second: str) -> str:
    return f"if({first} != '', {first}, {second})"


def _amount(key: str) -> str:
    return f"ifNotFinite(ifNull(toFloat64OrNull({text(key)}), -1), -1)"


def _has(key: str) -> str:
    return f"mapContains(SpanAttributes, '{key}')"


IS_UNCOUNTED = f"ScopeName != '{SCOPE_NAME}' AND {text(names.COST_BASIS, names.COUNTED_BY)} = ''"
_COUNTS = {
    "stated_input": conventions.INPUT,
    "stated_output": conventions.OUTPUT,
    "stated_read": conventions.CACHE_READ,
    "stated_written": conventions.CACHE_WRITE,
    "stated_hour": conventions.CACHE_WRITE_1H,
    "stated_reasoning": conventions.REASONING,
    "stated_audio_in": conventions.INPUT_AUDIO,
    "stated_audio_out": conventions.OUTPUT_AUDIO,
}
_NAMED_KIND = "".join(
    f"lower({text(key)}) IN {listed(label for label in kinds if kinds[label] == kind)}, '{kind}', "
    for key, kinds in conventions.KINDS.items()
    for kind in dict.fromkeys(kinds.values())
)
_STORED_KIND = "JSONExtractString(stored, 'kind')"
_KIND = f"""multiIf(
    stored != '', if({_STORED_KIND} IN {listed(get_args(SpanKind))}, {_STORED_KIND}, 'span'),
    is_mirror OR {text("logfire.span_type")} = 'pending_span', 'span',
    {text(names.TOOL_NAME)} = '{conventions.MERGED_TOOLS}', 'span',
    startsWith(ScopeName, 'logfire') AND status = 'ok' AND operation IN ('chat', 'text_completion')
        AND stated_output < 0, 'span',
    is_foreign, stated_kind,
    {_has(names.GAP_CAUSE)}, 'gap',
    {_has(names.SCORE_VALUE)}, 'score',
    basis != '' OR (replayed AND asked_model != ''), 'llm',
    stated_kind = 'llm' AND NOT startsWith(SpanName, operation), 'span',
    operation = 'invoke_workflow' AND ParentSpanId = '' AND NOT {_has(names.AGENT_NAME)}, 'process',
    {_has(names.GRAPH_NODE)} AND stated_kind = 'span', 'node',
    operation = 'retrieval', 'retriever',
    stated_kind)"""
_WORKFLOW = text(names.WORKFLOW_NAME)
_NAME = f"""multiIf(
    stored != '', JSONExtractString(stored, 'name'),
    kind IN ('process', 'agent') AND operation = 'invoke_workflow' AND {_WORKFLOW} != '', {_WORKFLOW},
    kind IN ('node', 'retriever'), {text(names.GRAPH_NODE, "gen_ai.data_source.id")},
    kind = 'gap', replaceRegexpOne(toString(SpanName), '^gap ', ''),
    kind = 'llm', {_either("asked_model", "model")},
    kind = 'tool', {text(*conventions.TOOL_NAME)},
    kind = 'agent', {text(*conventions.AGENT_NAME)},
    '')"""
_AGENT = f"""multiIf(
    {text(*conventions.AGENT)} != '' OR NOT is_foreign, {text(*conventions.AGENT)},
    kind = 'agent', name,
    ParentSpanId = '' AND NOT startsWith(ServiceName, 'unknown_service'), toString(ServiceName),
    '')"""
_TAGS = (
    f"arrayStringConcat(arraySort(arrayMap((k, v) -> toJSONString([substring(k, {len(names.TAG_PREFIX) + 1}), v]), "
    "mapKeys({0}), mapValues({0}))), ',')"
).format(f"mapFilter((k, v) -> startsWith(k, '{names.TAG_PREFIX}'), SpanAttributes)")
_LABELS = {
    "agent": _AGENT,
    "user": text(*conventions.USER),
    "session": text(*conventions.SESSION),
    "conversation": text(names.CONVERSATION_ID),
    "tag": _TAGS,  # JSON pairs, with commas between
    "node": "if(kind = 'node', name, '')",
}


def own_label(key: str, values: Values) -> str:
    """Empty where the span has none of its own. One tag's value has "=" before it, since it may itself be empty."""
    if not key.startswith("tag:"):
        return _LABELS[key]
    name = values.put(names.TAG_PREFIX + key[4:], "String")
    return f"if(mapContains(SpanAttributes, {name}), concat('=', SpanAttributes[{name}]), '')"


def traces_within(since_ns: int, until_ns: int, values: Values) -> str:
    """A condition that keeps every span of each trace that has a span in the period."""
    if (since_ns, until_ns) == (0, END_OF_TIME):
        return "1"
    since, until = map(values.instant, (since_ns, until_ns))
    # A run may be under way in a period in which none of its spans starts.
    if until_ns == END_OF_TIME or since_ns == 0:
        test = f"Timestamp >= {since}" if since_ns else f"Timestamp < {until}"
        return f"TraceId IN (SELECT TraceId FROM {TABLE} WHERE {test})"
    later = f"SELECT TraceId FROM {TABLE} WHERE Timestamp >= {since}"
    return f"TraceId IN (SELECT TraceId FROM {TABLE} WHERE Timestamp < {until} AND TraceId IN ({later}))"


def read_spans(where: str, counted_elsewhere: str = "0") -> Query:
    """The spans that `counted_elsewhere` holds for are read as plain spans."""
    status, operation = text(names.STATUS), text(names.OPERATION)
    stated = {
        "start_ns": START_NS,
        "stored": text(STORED_SPAN),
        "is_foreign": f"ScopeName != '{SCOPE_NAME}' AND stored = ''",
        "status": f"CAST(multiIf({status} IN {listed(get_args(SpanStatus))}, {status}, "
        f"{text(conventions.DEFERRAL)} != '', 'paused', {HAS_FAILED}, 'error', 'ok') AS {_enum(SpanStatus)})",
        "operation": operation,
        "replayed": f"{text(names.REPLAYED)} = 'true'",
        "is_running": f"{text(names.STILL_RUNNING)} = 'true'",
        "is_guessed": f"{text(names.USAGE_ESTIMATED)} = 'true'",
        "basis": text(names.COST_BASIS),
        "stated_usd": _amount(names.COST_USD),
        "stated_saving": f"ifNull(toFloat64OrNull({text(names.CACHE_SAVED_USD)}), nan)",
        "old_usd": _amount(STORED_COST),
        "asked_model": text(*conventions.REQUEST_MODEL),
        "answered_model": text(*conventions.RESPONSE_MODEL),
        "provider": text(*conventions.PROVIDER),
        "host": text(names.SERVER_ADDRESS),
        "tier": text(*conventions.TIER),
        **{name: f"toFloat64OrNull({text(*keys)})" for name, keys in _COUNTS.items()},
    }
    for name in _COUNTS:  # -1 where there is none
        stated[name] = f"toInt64(ifNull(if({stated[name]} >= 0 AND {stated[name]} < 1e15, {stated[name]}, -1), -1))"
    columns = (
        "TraceId",
        "SpanId",
        "ParentSpanId",
        "SpanName",
        "SpanKind",
        "ServiceName",
        "ScopeName",
        "SpanAttributes",
    )
    query = Query(f"{TABLE} WHERE {where}", [*columns, "Timestamp", "Duration", "StatusCode", "ResourceAttributes"])
    query.add(**stated)
    looks_like_a_call = (
        f"has_counts AND {text(*conventions.KINDS)} = '' AND (asked_model != '' OR answered_model != '')"
    )
    query.add(
        has_counts="stated_input >= 0 OR stated_output >= 0",
        cached="greatest(stated_read, 0) + greatest(stated_written, 0)",
        input="multiIf(stated_input < 0, 0, cached > stated_input, stated_input + cached, stated_input)",
        model="multiIf(answered_model != '' AND status != 'unfinished', answered_model, "
        f"asked_model != '', asked_model, '{conventions.UNKNOWN_MODEL}')",
        stated_kind=f"multiIf({_NAMED_KIND}{looks_like_a_call}, 'llm', 'span')",
        has_stated_cost=f"replayed OR basis = 'unpriced' OR (basis IN {listed(get_args(CostBasis))} "
        "AND stated_usd >= 0 AND stated_usd < 1e15)",
    )
    is_mirror = f"{_has(names.COUNTED_BY)} OR {counted_elsewhere}"
    query.add(is_mirror=is_mirror, kind=f"CAST({_KIND} AS {_enum(SpanKind)})")
    query.add(stated_name=_NAME, has_usage="kind = 'llm' AND has_counts AND status != 'unfinished'")
    query.add(
        name=_either("stated_name", "toString(SpanName)"),
        read="greatest(stated_read, 0)",
        written="greatest(stated_written, stated_hour, 0)",
        output="greatest(stated_output, 0)",
    )
    return query
