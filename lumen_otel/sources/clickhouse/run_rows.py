"""Gather spans into one row for each trace, in SQL, as `ingest/pipeline.py` does in Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.totals import GAP_MODEL, Totals
from lumen_otel.sources.clickhouse.dedup import Uncounted
from lumen_otel.sources.clickhouse.prices import Prices
from lumen_otel.sources.clickhouse.span_columns import (
    COPY_RANK,
    IS_ENTRY,
    SETTLED_ID,
    SPAN_KEY,
    own_label,
    read_spans,
    text,
    traces_within,
)
from lumen_otel.sources.clickhouse.sql import Query, Values, look_up, nearest
from lumen_otel.sources.queries import Period

_IS_PAID = "NOT replayed AND status != 'unfinished'"
# The bits of a span's `flags`.
_FLAGS = {
    "calls": "kind = 'llm' AND NOT is_duplicate AND (status != 'refused' OR usd != 0 OR has_usage)",
    "no_price": f"kind = 'llm' AND {_IS_PAID} AND usd < 0",
    "in_flight": "NOT replayed AND status = 'unfinished' AND is_running",
    "cut_off": "NOT replayed AND status = 'unfinished' AND NOT is_running",
    "partial": f"{_IS_PAID} AND usd >= 0 AND is_partial",
    "with_usage": "NOT replayed AND has_usage",
    "saving_unknown": "NOT replayed AND is_saving_unknown",
    "replayed": "replayed",
    "gaps": "kind = 'gap' AND status != 'refused'",
    "estimated": "is_estimated",
    "running": "status = 'unfinished' AND is_running",
    "stopped": f"status = 'refused' AND {text(names.REFUSED_BY)} NOT IN {names.RULES_THAT_STOP_NO_RUN}",
    "events": f"{text(names.HAS_EVENTS)} != ''",
    "expects_parent": f"if(stored = '', NOT {IS_ENTRY}, {text(names.AWAITS_PARENT)} != '')",
    "mirror": "is_mirror",
    "foreign": "is_foreign",
    "step": "kind IN ('llm', 'tool') AND NOT is_duplicate",
}
# In the order that they are sorted by. Of a span's copies, the one that knows most comes first.
_FIELDS = {
    "start_ns": "start_ns",
    "id": f"reinterpretAsUInt64(reverse(unhex(if({SETTLED_ID} = '', SpanId, {SETTLED_ID}))))",
    "rank": COPY_RANK,
    "parent": "reinterpretAsUInt64(reverse(unhex(ParentSpanId)))",
    "kind": "kind",
    "status": "status",
    "flags": "toUInt32(" + " + ".join(f"{1 << at} * ({flag})" for at, flag in enumerate(_FLAGS.values())) + ")",
    "title": f"multiIf(kind = 'llm', model, kind = 'gap', '{GAP_MODEL}', name)",
    "usd": f"if({_IS_PAID}, greatest(usd, 0), 0)",
    "cache_saved_usd": f"if({_IS_PAID}, saved_usd, 0)",
    "input_tokens": "if(has_usage AND NOT replayed, input, 0)",
    "cache_read_tokens": "if(has_usage AND NOT replayed, read, 0)",
    "output_tokens": "if(has_usage AND NOT replayed, output, 0)",
    "end_ns": "start_ns + if(status = 'unfinished', 0, toInt64(Duration))",
}


class Scan(NamedTuple):
    """Which traces a query reads, and what was found out about them first."""

    period: Period
    uncounted: Uncounted
    prices: Prices


def flag(name: str) -> str:
    """Of a span that is called `s`."""
    return f"bitTest(s.flags, {list(_FLAGS).index(name)})"


# A call's part of each counter of a `Totals`.
COUNTERS = {
    **{name: flag(name) for name in list(_FLAGS)[: list(_FLAGS).index("estimated")]},
    **{name: f"s.{name}" for name in ("usd", "cache_saved_usd", "input_tokens", "output_tokens", "cache_read_tokens")},
    "estimated_usd": f"s.usd * {flag('estimated')}",
    "split": "0",
}
AMOUNTS = f"[{', '.join(f'toFloat64({part})' for part in COUNTERS.values())}]"


def totals_of(amounts: Sequence[float]) -> Totals:
    """From a sum of `AMOUNTS`, which is empty if there was nothing to add."""
    named: dict[str, Any] = {name: n if "usd" in name else int(n) for name, n in zip(COUNTERS, amounts, strict=False)}
    return Totals(**named)


def run_rows(scan: Scan, values: Values, labels: Mapping[str, str], fields: Mapping[str, str]) -> Query:
    """Each row has `spans`, in start order and each once, and for each span `is_step`, `is_call` and its `labels`.

    A gap passes for a call, since it adds to the totals.
    `labels` gives a column's name for each key. `fields` are further fields of a span.
    """
    where = traces_within(*scan.period, values)
    query = read_spans(where, counted_elsewhere=_is_among(scan.uncounted.across_traces, values))
    query.add(is_duplicate=_is_among(scan.uncounted.in_trace, values))
    scan.prices.price(query, values)
    labels = {"agent": "agents", **labels}
    fields = {**_FIELDS, **fields, **{column: own_label(key, values) for key, column in labels.items()}}
    query.add(**{f"f_{name}": expression for name, expression in fields.items()})
    types = ", ', ', ".join(f"'{name} ', toTypeName(f_{name})" for name in fields)
    span = f"CAST(({', '.join(f'f_{name}' for name in fields)}), concat('Tuple(', {types}, ')'))"
    query.add(span=span)
    traces = query.select("TraceId, groupArray(span) AS copies", "GROUP BY TraceId")
    query = Query(f"({traces})", ["TraceId", "copies"])
    # I/O and scores have no part in a run's times, status or totals.
    counted = "arrayFilter(s -> s.kind NOT IN ('io', 'score'), copies)"
    query.add(in_order=f"arraySort(s -> (s.start_ns, s.id, s.rank), {counted})")
    query.add(spans="arrayFilter((s, n) -> n = 1, in_order, arrayEnumerateUniq(arrayMap(s -> s.id, in_order)))")
    # Numbering ids and parents together gives a parent its span's place, or a later one if it is not there.
    numbered = "arrayEnumerateDense(arrayConcat(arrayMap(s -> s.id, spans), arrayMap(s -> s.parent, spans)))"
    query.add(size="length(spans)", places="arrayEnumerate(spans)")
    query.add(parents=f"arrayMap((p, i) -> if(p > size, i, p), arraySlice({numbered}, size + 1), places)")
    _inherit(query, labels)
    query.add(
        is_step=f"arrayMap(s -> {flag('step')}, spans)",
        is_call=f"arrayMap(s -> {flag('calls')} OR {flag('gaps')}, spans)",
        lead_at="greatest(arrayFirstIndex(s -> s.kind IN ('process', 'agent'), spans), 1)",
    )
    is_step_or_gap = f"{flag('step')} OR {flag('gaps')}"
    query.add(
        run_start_ns="spans[1].start_ns",
        last_step_ns=f"greatest(run_start_ns, arrayMax(arrayMap(s -> s.start_ns * ({is_step_or_gap}), spans)))",
        run_agent="if(agents[lead_at] != '', agents[lead_at], spans[lead_at].title)",
    )
    is_a_run = f"""has(is_step, 1) OR arrayExists(s -> {flag("events")} OR s.kind = 'gap', spans)
        OR (arrayExists(s -> s.kind IN ('agent', 'node', 'retriever'), spans)
            AND NOT arrayExists(s -> {flag("mirror")}, spans))"""
    query.add(is_a_run=is_a_run)
    return query


def is_active(period: Period, values: Values) -> str:
    """Whether a row is a run that was under way in the period."""
    since, until = (values.put(at, "Int64") for at in period)
    return f"is_a_run AND last_step_ns >= {since} AND run_start_ns < {until}"


def _is_among(span_keys: list[int], values: Values) -> str:
    return f"toString({SPAN_KEY}) IN {values.texts(map(str, span_keys))}" if span_keys else "0"


def _inherit(query: Query, labels: Mapping[str, str]) -> None:
    """Lumen puts on each of its own spans the labels that it inherits, so its runs need a search only for nodes."""
    lent, found = {}, {}
    for key, column in labels.items():
        is_heir = f"s.{column} = ''" + ("" if key == "node" else f" AND {flag('foreign')}")
        is_searched = f"arrayExists(s -> {is_heir}, spans) AND arrayExists(s -> s.{column} != '', spans)"
        own, values = f"{column}_own", f"{column}_lent"
        lent[own] = f"arrayMap(s -> s.{column}, spans)"
        lent[values] = f"arrayResize({own}, size * ({is_searched}))"
        lent[f"{column}_parents"] = f"arrayResize(parents, length({values}))"
        found[column] = f"if(empty({values}), {own}, {look_up(values, f'{column}_at')})"
    query.add(**lent)
    query.add(**{f"{one}_at": nearest(f"{one}_parents", f"arrayMap(v -> v != '', {one}_lent)") for one in found})
    query.add(**found)
