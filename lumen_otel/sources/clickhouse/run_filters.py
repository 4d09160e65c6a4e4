"""A `RunFilter` and a sort key, as SQL over the rows of `run_rows.py`."""

from __future__ import annotations

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.calendar import END_OF_TIME
from lumen_otel.core.model.run import TRIAL_TAG
from lumen_otel.sources.clickhouse.run_rows import COUNTERS, flag
from lumen_otel.sources.clickhouse.span_columns import text
from lumen_otel.sources.clickhouse.sql import Values
from lumen_otel.sources.protocol import SourceError
from lumen_otel.sources.queries import RunFilter

NO_SCORES = "ClickHouse cannot filter or group by a score. Copy its runs here with lumen import, and ask again."


def _total(*counters: str) -> str:
    return f"arraySum(arrayMap((s, is) -> is * ({' + '.join(COUNTERS[name] for name in counters)}), spans, is_call))"


ORDERS = {
    "time": "run_start_ns",
    "cost": _total("usd"),
    "tokens": _total("input_tokens", "output_tokens"),
    "duration": "arrayMax(arrayMap(s -> s.end_ns, spans)) - run_start_ns",
    "steps": "arraySum(is_step)",
}
_THREAD = f"if({text(names.GRAPH_IS_OUTERMOST)} != '', cityHash64({text(names.CONVERSATION_ID)}), 0)"
STATUS = f"""multiIf(
    arrayExists(s -> {flag("running")}, spans), 'running',
    arrayExists(s -> s.status = 'unfinished', spans), 'crashed',
    arrayExists(s -> {flag("stopped")}, spans), 'stopped',
    arrayExists((s, p, i) -> p = i AND s.parent != 0 AND {flag("expects_parent")}, spans, parents, places)
        AND NOT (spans[lead_at].kind IN ('process', 'agent') AND spans[lead_at].status IN ('error', 'cancelled')),
    'incomplete',
    arrayExists((s, p, i) -> (p = i OR i = lead_at) AND s.status IN ('error', 'cancelled'), spans, parents, places),
    'failed',
    arrayExists((s, n) -> s.thread != 0 AND s.status = 'paused' AND n = 1, spans,
        arrayReverse(arrayEnumerateUniq(arrayReverse(arrayMap(s -> s.thread, spans))))), 'paused',
    'completed')"""


class RunCondition:
    """`sql` needs rows that have these `labels` and `fields`."""

    def __init__(self, where: RunFilter, values: Values) -> None:
        if where.scores:
            raise SourceError(NO_SCORES)
        self.labels: dict[str, str] = {}
        self.fields = {"thread": _THREAD}
        if where.parent is not None:
            self.fields["parent_run"] = text(names.PARENT_RUN)
        self.needs_prices = where.min_cost is not None or where.max_cost is not None
        usd, steps = f"round({ORDERS['cost']}, 12)", ORDERS["steps"]
        is_complete = f"{_total('no_price', 'in_flight', 'cut_off', 'partial', 'gaps')} = 0"
        since_ns, until_ns = where.started
        called = f"arrayExists(s -> {flag('calls')} AND positionCaseInsensitiveUTF8(s.title, {{}}) > 0, spans)"
        used = "arrayExists((s, is) -> is AND s.kind = 'tool' AND s.title = {}, spans, is_step)"
        tests: list[tuple[str, object, str]] = [
            ("run_start_ns >= {}", since_ns or None, "Int64"),
            ("run_start_ns < {}", None if until_ns == END_OF_TIME else until_ns, "Int64"),
            ("arrayFirst(s -> s.parent_run != '', spans).parent_run = {}", where.parent, "String"),
            ("run_agent = {}", where.agent, "String"),
            ("positionCaseInsensitiveUTF8(run_agent, {}) > 0", where.agent_contains, "String"),
            (f"has({{}}, {STATUS})", list(where.statuses) or None, "Array(String)"),
            *((called, model, "String") for model in where.models),
            *((used, tool, "String") for tool in where.tools),
            ("arrayExists(s -> s.status = 'error', spans) = {}", where.has_errors, "Bool"),
            (f"{usd} >= {{}}", where.min_cost, "Float64"),
            (f"{usd} <= {{}} AND {is_complete}", where.max_cost, "Float64"),
            (f"{steps} >= {{}}", None if where.min_steps is None else min(where.min_steps, END_OF_TIME), "Int64"),
            (f"{steps} <= {{}}", None if where.max_steps is None else min(where.max_steps, END_OF_TIME), "Int64"),
        ]
        for key, label in (("user", where.user), ("session", where.session)):
            if label is not None:
                tests.append((f"nullIf({self.of_lead(key)}, '') = {{}}", label, "String"))
        for name, value in where.tags:
            tag = self.of_lead(f"tag:{name}")
            tests.append(
                (f"{tag} != {{}}", "", "String") if value is None else (f"{tag} = {{}}", f"={value}", "String")
            )
        if not where.with_trials:
            tests.append((f"{self.of_lead(f'tag:{TRIAL_TAG}')} = {{}}", "", "String"))
        clauses = [test.format(values.put(value, kind)) for test, value, kind in tests if value is not None]
        self.sql = " AND ".join(["is_a_run", *clauses])

    def of_lead(self, key: str) -> str:
        return self.labels.setdefault(key, f"label{len(self.labels)}") + "[lead_at]"
