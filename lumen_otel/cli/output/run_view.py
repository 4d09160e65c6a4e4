"""Draw a run: its heading, and its tree of agents and steps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from lumen_otel.analysis.cost.spend import percent
from lumen_otel.analysis.run.inputs import title_of
from lumen_otel.analysis.run.io import io_numbers, is_fold, tree_with_io
from lumen_otel.analysis.run.resume_chain import relation
from lumen_otel.analysis.run.summaries import RunSummary, most_expensive_step
from lumen_otel.analysis.run.tree import Branch, events_by_branch
from lumen_otel.analysis.run.unheld_tools import effects_of, how_it_is_known, naming_setting
from lumen_otel.cli.output.amounts import CostColumn, token_cells, write_caveats
from lumen_otel.cli.output.documents import Column
from lumen_otel.cli.output.event_view import event_words
from lumen_otel.cli.output.terminal import Piece, Row, Terminal, status_style
from lumen_otel.core.formatting import counted, elapsed, local_time
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import Run, Span
from lumen_otel.core.model.scores import scores_of, shown_value

_DEEPEST_INDENT = 6  # deeper levels would leave no room for a name


def write_heading(terminal: Terminal, recorded: Run) -> None:
    run, tools = RunSummary.of(recorded), sum(step.kind == "tool" for step in recorded.steps)
    style, spend = status_style(run.status), run.spend
    title: list[Piece] = [(run.agent_id, "bold"), "  ", (run.status, style)]
    if terminal.text(*title, "  ", run.trace_id).cell_len <= terminal.width:
        terminal.line(*title, "  ", (run.trace_id, "dim"))
    else:  # an id that is broken over two lines cannot be copied
        terminal.line(*title)
        terminal.line((run.trace_id, "dim"))
    calls = f"{counted(spend.calls, 'model call')}, {counted(tools, 'tool call')}"
    started = f"{local_time(run.started_at_ms):%Y-%m-%d %H:%M:%S}"
    terminal.line(f"{started} · {elapsed(run.duration_ms)} · {calls} · ", (spend.label(), "bold"))
    labels = {"user": run.labels.user_id, "session": run.labels.session_id, **run.labels.tags}
    if named := [f"{name}={value}" for name, value in labels.items() if value is not None]:
        terminal.prose("  ".join(named), "dim")
    write_caveats(terminal, spend)
    if run.ending:
        terminal.line((run.ending, style))


def write_run(terminal: Terminal, run: Run, events: Sequence[Event] = (), *, folds_io: bool = True) -> None:
    summary = RunSummary.of(run)
    write_heading(terminal, run)
    if parent := run.parent_trace_id:
        terminal.line((f"{relation(run)} run {parent[:8]}", "dim"))
    if tried := run.detail(names.TRIES):
        terminal.line((f"A trial of run {tried!s:.8}. Its tools were answered or held.", "dim"))
    _write_inputs(terminal, run)
    for score in scores_of(run).values():
        comment = " ".join((score.comment or "").split())
        terminal.prose(comment, lead=(f"Score: {score.name}={shown_value(score.value)}  ", "bold"))
    terminal.line()
    if not summary.step_count and not any(span.kind in ("gap", "io") for span in run.spans):
        terminal.line("No model or tool call is recorded in this run.")
        for event in events:
            terminal.line(*event_words(event))
        return
    roots, numbers_of_io = tree_with_io(run, folds=folds_io), io_numbers(run)
    drawn = list(_walk(roots, beneath := events_by_branch(run, roots, events)))
    costs = CostColumn(terminal, (branch.spend for branch, _, _ in drawn if isinstance(branch, Branch)))
    most_expensive = most_expensive_step(run)
    number_width = len(str(summary.step_count))
    rows: list[Row] = []
    for branch, joint, rails in drawn:
        if isinstance(branch, Event):
            rows.append(terminal.text((" " * (number_width + 2) + joint, "dim"), *event_words(branch)))
            continue
        span = branch.span
        is_most_expensive = most_expensive is not None and branch.step == most_expensive
        style = "bold magenta" if is_most_expensive else "" if branch.step else "bold"
        took = "-" if span.duration_ms is None or span.kind == "gap" else elapsed(span.duration_ms)
        rows.append(
            [
                terminal.text((str(branch.step or ""), "dim")),
                terminal.text(
                    (joint, "dim"), *(_io_title(branch, numbers_of_io) if span.kind == "io" else _title(branch))
                ),
                *map(terminal.text, (took, *token_cells(branch.spend))),
                costs.cell(branch.spend, style) if branch.spend.has_spending else terminal.text(),
                terminal.text(("*" if is_most_expensive else "", style)),
            ]
        )
        has_rows_beneath = (branch.children and not is_fold(branch)) or span.span_id in beneath
        margin = " " * (number_width + 2) + rails + ("│ " if has_rows_beneath else "  ")
        rows += [terminal.text((margin, "dim"), note) for note in _notes(run, branch)]
    numbers = [Column(title, is_number=True) for title in ("Time", "In", "Out", costs.title)]
    terminal.table([Column("#", is_number=True), Column("Step", shrinks=True), *numbers, Column("")], rows)
    setting, has_input = naming_setting(run.steps), any(not given.is_command for given in run.inputs)
    if most_expensive is not None or numbers_of_io or setting or has_input:
        terminal.line()
    if most_expensive is not None:
        share = percent(run.steps[most_expensive - 1].cost_usd or 0.0, summary.spend.usd)
        whole = "cost" if summary.spend.is_complete else "known cost"
        terminal.line(
            ("*", "bold magenta"), (f" Step {most_expensive} is the most expensive: {share} of the {whole}.", "dim")
        )
    if has_input:
        terminal.prose("Add --input N or --input all to read what it was given.", "dim")
    if numbers_of_io:
        has_folds = any(isinstance(branch, Branch) and is_fold(branch) for branch, _, _ in drawn)
        terminal.prose(f"Add --io N to read one whole{', or --io all to list them all' if has_folds else ''}.", "dim")
    if setting:
        terminal.prose("To limit and replay a tool that is known from the conversation, name its function:", "dim")
        terminal.line((f"  {setting}  # in lumen.toml", "dim"))


def _write_inputs(terminal: Terminal, run: Run) -> None:
    """The first of each sort, on one line."""
    alike: dict[str, list[tuple[int, Span]]] = {}
    for number, given in enumerate(run.inputs, 1):
        alike.setdefault(given.bare_name, []).append((number, given))
    for (number, given), *others in alike.values():
        title = title_of(given) + (f" (and {len(others):,} more)" if others else "")
        terminal.cut_line((f"input {number} ", "dim"), (title, "blue"), "  ", given.input_preview or "")


def outcome(run: Run, span: Span) -> Piece | None:
    """How a span ended, unless it ended well."""
    if span.status == "ok":
        return None
    if span.status != "unfinished":
        return f"{span.status}: {span.failure}" if span.failure else span.status, status_style(span.status)
    if span.kind == "io" and run.status not in ("running", "crashed"):
        return "unfinished: it outlasted the run", "dim"
    if span.writer in run.live_writers:
        return "unfinished: still running", status_style("running")
    return "unfinished: its process died here", status_style("crashed")


def _walk(roots: list[Branch], events: Mapping[str | None, list[Event]]) -> Iterator[tuple[Branch | Event, str, str]]:
    """Each branch and event, with the lines to draw before it and beneath it."""
    pending = [(root, "", "") for root in _latest_first(roots, events.get(None, []))]
    while pending:
        branch, joint, rails = pending.pop()
        yield branch, joint, rails
        if isinstance(branch, Event) or is_fold(branch):
            continue
        rails = rails[: 3 * _DEEPEST_INDENT]
        for index, child in enumerate(_latest_first(branch.children, events.get(branch.span.span_id, []))):
            pending.append((child, rails + ("├─ " if index else "└─ "), rails + ("│  " if index else "   ")))


def _latest_first(branches: list[Branch], events: list[Event]) -> list[Branch | Event]:
    def time_of(item: Branch | Event) -> int:
        return item.time_ns if isinstance(item, Event) else item.span.start_ns

    items: list[Branch | Event] = [*events, *branches]
    return sorted(items, key=time_of)[::-1]


def _io_title(branch: Branch, numbers: Mapping[str, int]) -> list[Piece]:
    span, calls = branch.span, [child.span for child in branch.children]
    handle = f"{numbers[calls[0].span_id]}-{numbers[calls[-1].span_id]}" if calls else numbers[span.span_id]
    status = span.details.get(names.STATUS_CODE) if span.status == "ok" else None
    replayed = (" (replayed)" if span.replayed else "", "green")
    return [(f"io {handle} ", "dim"), (span.name, "blue"), (f" → {status}" if status else "", "dim"), replayed]


def _title(branch: Branch) -> list[Piece]:
    span = branch.span
    if span.kind == "gap":
        return [(f"gap: {span.name}", "yellow")]
    if branch.step is None:
        return [(span.name, "bold")]
    replayed = (" (replayed)" if span.replayed else "", "green")
    if span.kind == "tool":
        return [(span.title, "cyan"), replayed]
    asked = span.call.tool_calls if span.call else ()
    return [span.title, (f" → {', '.join(asked)}" if asked else "", "dim"), replayed]


def _notes(run: Run, branch: Branch) -> Iterator[Piece]:
    span, call = branch.span, branch.span.call
    # What a step says of its own end, each span around it would only repeat.
    is_as_a_child = any((one.span.status, one.span.failure) == (span.status, span.failure) for one in branch.children)
    inherited = branch.step is None and span.kind != "io" and (span.status == "unfinished" or is_as_a_child)
    if not inherited and (ended := outcome(run, span)):
        yield ended
    if span.is_gap:
        yield f"not recorded: {span.title}", "yellow"
    if known := how_it_is_known(span):
        yield known, "yellow" if effects_of(span) else "dim"
    if delegator := span.details.get(names.DELEGATED_BY):
        yield f"delegated by {delegator}", "blue"
    if target := span.details.get(names.HANDOFF_TO):
        yield f"hands off to {target}", "blue"
    facts = []
    if span.kind == "node" and (changed := span.details.get(names.GRAPH_CHANGED)) and not branch.children:
        facts.append(f"changed {', '.join(changed)}")
    if call is not None:
        tokens = (
            (call.cache_read_tokens, "from cache"),
            (call.cache_write_tokens, "written to cache"),
            (call.reasoning_tokens, "reasoning"),
        )
        facts += [f"{call.attempts} attempts"] if call.attempts > 1 else []
        facts += [f"{number:,} {kind}" for number, kind in tokens if number]
        facts += ["cost reported by the provider"] if call.cost.basis == "reported" else []
    if facts:
        yield ", ".join(facts), "dim"
    if call is not None and call.cost.basis not in ("list", "reported"):
        yield f"{call.cost.basis}: {call.cost.note or 'the provider reported no usage'}", "yellow"
