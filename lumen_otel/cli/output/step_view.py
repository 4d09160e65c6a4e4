"""Write one step, input or piece of I/O with its content: briefly for a transcript, or with every detail."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.analysis.run.content import AttemptSummary, Message, StepContent, value_text
from lumen_otel.analysis.run.inputs import title_of
from lumen_otel.analysis.run.io import IoContent
from lumen_otel.analysis.run.transcript import Turn
from lumen_otel.analysis.run.unheld_tools import KNOWN_FROM, effects_of, naming_setting
from lumen_otel.cli.output.run_view import outcome
from lumen_otel.cli.output.terminal import Piece, Terminal
from lumen_otel.core.formatting import counted, elapsed, local_time
from lumen_otel.core.model.run import ModelCall, Run, Span

_LABEL_WIDTH = 10
_SHORT_VALUE = 64
_BASES = {
    "list": "list price of the reported usage",
    "reported": "reported by the provider",
    "estimated": "list price of estimated usage",
    "partial": "partial",
}


def write_turn(terminal: Terminal, run: Run, turn: Turn, with_notes: bool = True) -> None:
    _write_title(terminal, run, turn)
    _write_content(terminal, run, turn, with_notes)


def write_whole_step(terminal: Terminal, run: Run, turn: Turn) -> None:
    _write_title(terminal, run, turn)
    for label, fact in _facts(run, turn):
        terminal.content(fact, lead=_label(label))
    terminal.line()
    _write_content(terminal, run, turn, with_notes=True)


def write_whole_io(terminal: Terminal, run: Run, number: int, content: IoContent) -> None:
    call = run.io[number - 1]
    took = "" if call.duration_ms is None else f" · {elapsed(call.duration_ms)}"
    terminal.line((f"I/O {number}  ", "bold"), (call.name, "bold blue"), (took, "dim"))
    for label, fact in _common_facts(run, call):
        terminal.content(fact, lead=_label(label))
    _write_sides(terminal, run, call, content)


def write_whole_input(terminal: Terminal, run: Run, number: int, content: IoContent) -> None:
    given = run.inputs[number - 1]
    terminal.line((f"Input {number}  ", "bold"), (title_of(given), "bold blue"))
    _write_sides(terminal, run, given, content)


def _write_sides(terminal: Terminal, run: Run, call: Span, content: IoContent) -> None:
    for parts, style in ((content.request, "dim"), (content.response, "green")):
        if parts:
            terminal.line()
        for name, value in parts.items():
            terminal.content(_spread(value), lead=_label(name.removesuffix("_status"), style))
    if isinstance(ended := outcome(run, call), tuple):
        terminal.content(*ended, lead=_label("ended"))
    for note in content.notes:
        terminal.prose(note, "yellow", "  ")


def _write_title(terminal: Terminal, run: Run, turn: Turn) -> None:
    step, spend = turn.step, Spend.of(run, [turn.step])
    facts = [] if step.duration_ms is None else [elapsed(step.duration_ms)]
    facts += [f"{spend.input_tokens:,} in, {spend.output_tokens:,} out"] if spend.with_usage else []
    facts += [spend.label()] if step.call else []
    name = (step.name, "bold cyan") if step.kind == "tool" else (step.title, "bold")
    terminal.line((f"Step {turn.number}  ", "bold"), name, ("".join(f" · {fact}" for fact in facts), "dim"))


def _common_facts(run: Run, step: Span) -> Iterator[tuple[str, str]]:
    yield "run", run.trace_id
    yield "agent", step.labels.agent or run.agent_id
    yield "started", f"{local_time(step.start_ns // 1_000_000):%Y-%m-%d %H:%M:%S %z}"
    yield "status", step.status + (", replayed" if step.replayed else "")


def _facts(run: Run, turn: Turn) -> Iterator[tuple[str, str]]:
    _, step, content, _ = turn
    yield from _common_facts(run, step)
    if setting := naming_setting([step]):
        yield "function", f"{KNOWN_FROM}. To name it, in lumen.toml: {setting}"
    if effects := effects_of(step):
        yield "seen", "\n".join(effects)
    if step.call is not None:
        yield from _call_facts(step.call)
    for number, attempt in enumerate(content.attempts, 1):
        yield f"attempt {number}", f"{attempt.method} {attempt.url}\n{_attempt_outcome(attempt)}"
    if content.parameters:
        yield "request", ", ".join(f"{name}={value_text(value)}" for name, value in content.parameters.items())
    if content.tools:
        yield "tools", ", ".join(content.tools)


def _call_facts(call: ModelCall) -> Iterator[tuple[str, str]]:
    if call.provider:
        yield "provider", call.provider + (f" at {call.host}" if call.host else "")
    for usage in call.usages:
        units = [
            f"{value:,} {name.removesuffix('_tokens').replace('_', ' ')}"
            for name in usage.__struct_fields__
            if type(value := getattr(usage, name)) in (int, float) and value and (name, value) != ("requests", 1)
        ]
        terms = [term for term in (usage.service_tier, usage.speed, usage.inference_geo) if term]
        terms += ["estimated"] * usage.estimated + [usage.model] * (len(call.usages) > 1)
        yield "usage", ", ".join(units) + (f" ({', '.join(terms)})" if terms else "")
    cost = call.cost
    basis = cost.basis if cost.basis == "estimated" and cost.note else _BASES.get(cost.basis, cost.basis)
    yield "price", basis + (f", entry {cost.matched}" if cost.matched else "")
    if cost.note:
        yield "note", cost.note
    if call.first_chunk_ms is not None:
        yield "streamed", f"first chunk after {elapsed(call.first_chunk_ms)}"
    if call.finish_reasons:
        yield "finish", ", ".join(call.finish_reasons)


def _attempt_outcome(attempt: AttemptSummary) -> str:
    if attempt.duration_ms is None:
        return "no answer recorded"
    answer = f"{attempt.status or 'no response'} after {elapsed(attempt.duration_ms)}"
    return f"{answer}: {attempt.error}" if attempt.error else answer


def _write_content(terminal: Terminal, run: Run, turn: Turn, with_notes: bool) -> None:
    _, step, content, _ = turn
    if content.repeated_messages:
        terminal.content(f"({counted(content.repeated_messages, 'earlier message')})", "dim", _label(""))
    for message in content.messages:
        _write_message(terminal, message, _label(message["role"]))
    for answer in content.answers:
        _write_message(terminal, answer, _label("answer", "green"))
    _write_tool_values(terminal, content)
    if step.output_preview and not (content.answers or content.has_result):
        terminal.content(step.output_preview, lead=_label("preview"))
    if isinstance(ended := outcome(run, step), tuple):
        terminal.content(*ended, lead=_label("ended"))
    for note in content.notes if with_notes else ():
        terminal.prose(note, "yellow", "  ")


def _write_tool_values(terminal: Terminal, content: StepContent) -> None:
    if content.arguments is not None:
        spelled = [f"{name} = {_spread(value)}" for name, value in content.arguments.items()]
        terminal.content("\n".join(spelled) or "(none)", lead=_label("arguments"))
    if content.has_result:
        terminal.content(_spread(content.result), lead=_label("result", "green"))


def _write_message(terminal: Terminal, message: Message, label: Piece) -> None:
    for index, part in enumerate(message["parts"]):
        terminal.content(*_part(part), lead=_label("") if index else label)


def _part(part: dict[str, Any]) -> tuple[str, str]:
    """A part's text and style."""
    kind = part["type"]
    if kind == "text":
        return part["content"], ""
    if kind == "reasoning":
        return f"(thinking) {part['content']}", "dim"
    if kind == "tool_call":
        return f"→ {part['name']} {_spread(part['arguments'])}", "cyan"
    if kind == "tool_call_response":
        return _spread(part["response"]), ""
    if kind == "blob" and "size" in part:
        return f"[{part.get('mime_type') or part.get('modality')}, {part['size']} bytes]", "dim"
    return f"[{kind}] {_spread({name: value for name, value in part.items() if name != 'type'})}", "dim"


def _spread(value: Any) -> str:
    """On one line if it is short."""
    text = value_text(value)
    return text if len(text) <= _SHORT_VALUE else value_text(value, indent=2)


def _label(name: str, style: str = "dim") -> Piece:
    return f"  {name[:_LABEL_WIDTH]:<{_LABEL_WIDTH}} ", style
