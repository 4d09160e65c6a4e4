"""Tell which recorded tool calls may run a second time, and which ones Lumen could not keep from doing so."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable

from lumen_otel.analysis.run import replayable
from lumen_otel.core.config import Settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Span
from lumen_otel.core.model.stored_values import unread_class
from lumen_otel.core.model.values import OPAQUE
from lumen_otel.replay.allow import Allowed
from lumen_otel.replay.definitions import has_name
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.plan import Plan
from lumen_otel.storage.requests.request_key import RequestKey

EMBEDDINGS = "embeddings"  # for `--allow`: those whose vectors were not kept are paid for again


class ToolRules:
    """What the recording, the settings as they are now, and the command line say about each tool."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.readonly_tools = settings.readonly_tools
        self.tool_functions = settings.tool_functions
        self._allowed = Allowed(() if plan.trial else plan.allow)
        self._is_a_trial = plan.trial is not None  # where only a read-only tool ever runs
        self._goes_live = not plan.is_sealed
        self._may_embed_again = self._goes_live and self._allowed.tool(EMBEDDINGS)
        self._ignored = plan.ignore

    def apply(self, entries: list[Entry]) -> None:
        """Let the tools run that the user wants to, and the safe ones whose recorded result will not do."""
        for entry in entries:
            if entry.action == "serve" and names.VECTORS_DROPPED in entry.span.details and self._may_embed_again:
                entry.action, entry.is_repeated = "live", True
            if not replayable.has_acted(entry.span) or entry.given is not None:
                continue
            if entry.action == "serve" and (self.is_allowed(entry.span) or self._is_better_run(entry)):
                entry.action, entry.is_repeated = "live", True
            elif self.is_allowed(entry.span) or (entry.action == "undecided" and self.is_safe(entry.span)):
                entry.action = "live"
        unheld = (entry for entry in entries if entry.may_go_unseen and entry.action == "serve")
        calls = sorted((entry for entry in entries if entry.span.kind != "tool"), key=_start_of)
        for tool in [entry.span for entry in unheld if self.is_named(entry.span)]:
            first = bisect_left(calls, tool.start_ns, key=_start_of)
            for inside in calls[first : bisect_left(calls, tool.end_ns or 0, key=_start_of)]:
                inside.is_optional = True

    def _is_better_run(self, entry: Entry) -> bool:
        if not self.is_safe(entry.span):
            return False
        return bool(
            entry.why_unanswerable or self.uncomparable_argument(entry) or (self._goes_live and entry.is_masked)
        )

    def uncomparable_argument(self, entry: Entry) -> str | None:
        """One whose data was not recorded, if that matters."""
        if not self._goes_live or entry.span.kind != "tool" or not entry.is_askable:
            return None
        unread = (name for name, value in entry.asked().fields.items() if unread_class(value))
        return next((name for name in unread if self.must_compare(entry, name)), None)

    def must_compare(self, entry: Entry, argument: str) -> bool:
        """Live work must not go on from another object's result, unless the user has vouched for the order."""
        return self._goes_live and f"{entry.span.name}.{argument}" not in self._ignored

    def is_allowed(self, span: Span) -> bool:
        return span.kind == "tool" and self._allowed.tool(span.name)

    def is_safe(self, span: Span) -> bool:
        if self._is_a_trial:
            return replayable.is_readonly(span, self.readonly_tools)
        return replayable.is_safe_to_repeat(span, self.readonly_tools)

    def may_repeat(self, span: Span) -> bool:
        return self.is_safe(span) or self.is_allowed(span)

    def is_named(self, span: Span) -> bool:
        """Whether `tool_functions` has its function. One that the recording does not know must have the tool's name."""
        if span.details.get(names.TOOL_FUNCTION) in self.tool_functions:
            return True
        return any(has_name(function, span.name) for function in self.tool_functions)

    def will_ask(self, entry: Entry) -> bool:
        """Whether the program is sure to ask the gate before it runs this step."""
        needs_naming = entry.span.kind == "tool" and (entry.may_go_unseen or names.TOOL_FUNCTION in entry.span.details)
        is_langchains = "langchain" in entry.span.details.get(names.IMPORTED_SCOPE, "")  # Lumen holds all of those
        return not needs_naming or is_langchains or self.is_named(entry.span)

    def unrepeatable(self, entries: Iterable[Entry]) -> list[Entry]:
        """The tool calls that did their work, or may have, and that nobody has said may do it again."""
        return [entry for entry in entries if replayable.has_acted(entry.span) and not self.may_repeat(entry.span)]


def _start_of(entry: Entry) -> int:
    return entry.span.start_ns


def has_same_subject(recorded: RequestKey, asked: RequestKey, is_same: Callable[[bytes, bytes], bool]) -> bool:
    """The same tool with the same first argument: a new prompt may well give an old refund a new reason."""
    (name_field, name), *arguments = recorded.fields.items()
    if not asked.is_tool or not is_same(name, asked.fields[name_field]):
        return False
    shown = ((field, value) for field, value in arguments if OPAQUE not in value and field in asked.fields)
    first = next(shown, None)
    return first is None or is_same(first[1], asked.fields[first[0]])
