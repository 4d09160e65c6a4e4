"""Of the recorded steps that a request repeats but for timestamps and UUIDs, choose the one that it really is."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import islice
from typing import Any

from lumen_otel.replay.entry import Entry
from lumen_otel.replay.script import Script
from lumen_otel.storage.requests.request_key import RequestKey, mapped, normaliser, parsed
from lumen_otel.storage.requests.volatile import UUID, VOLATILE, is_made_up

_MOST_COMPARED = 1000
_ID_FIELDS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId")
_HOLDING_CALLS = ("tool_calls", "content", "toolUse", "toolResult")  # and not a tool's data, where an id has meaning
_ANY_ID = re.compile(rb'"(?:id|call_id|toolUseId)":\s*"([^"]*)"')
_TOOL_CALL = re.compile(rb"tool_?call|tool_?use|call_id", re.IGNORECASE)


class Tolerance:
    """An order's id or a booking's date looks like any other UUID or time, and another one means other work."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._without_ignored = normaliser(script.plan.ignore, has_mask_key=True)
        self._volatile = re.compile("|".join(VOLATILE))
        self._of_part = cache(self._find)
        self.without_own_call_ids = cache(self._without_own_call_ids)
        self._of_entry = cache(lambda entry: self._values(entry.asked()))

    def choose(self, asked: RequestKey, candidates: Iterable[Entry]) -> Entry | None:
        """The first of those that have most in common with the request."""
        if not (compared := list(islice(candidates, _MOST_COMPARED))):
            return None
        values = self._values(asked)
        known = values & self._in_requests
        meant = {value for value in values if not self._may_vary(value)}  # the recorded step must have these too
        best, most = None, -1
        for entry in compared:
            if meant <= (recorded := self._of_entry(entry)) and (shared := len(known & recorded)) > most:
                best, most = entry, shared
            if most == len(known):
                break
        return best

    def allows(self, recorded: RequestKey, live: RequestKey) -> bool:
        return all(map(self._may_vary, self._values(live) - self._values(recorded)))

    def _without_own_call_ids(self, raw: bytes) -> bytes:
        """Some clients put ids of their own on a model's tool calls. Those only pair a call with its result."""
        if self._script.plan.strict or not _TOOL_CALL.search(raw):
            return raw
        message = parsed(raw)
        blanked = self._blanked(message)
        return raw if blanked == message else json.dumps(blanked).encode()

    def _blanked(self, node: Any) -> Any:
        if type(node) is list:
            return [*map(self._blanked, node)]
        if type(node) is not dict:
            return node
        is_a_call = "function" in node or node.get("type") == "tool_use"
        ids = (name for name in (*_ID_FIELDS, *("id",) * is_a_call) if type(node.get(name)) is str)
        own_ids = {name: "" for name in ids if node[name] not in self.ids_in_answers}
        if is_a_call or not node.keys().isdisjoint(_ID_FIELDS):
            return node | own_ids
        return node | {name: self._blanked(node[name]) for name in _HOLDING_CALLS if name in node}

    @cached_property
    def ids_in_answers(self) -> set[str]:
        """An id that a model gave tells its conversation from any other."""
        answers = (each.received for exchanges in self._script.exchanges.values() for each in exchanges)
        return {found.decode("latin-1") for one in answers if one and one.body for found in _ANY_ID.findall(one.body)}

    def _may_vary(self, value: str) -> bool:
        if self._script.plan.mode != "replay":
            return is_made_up(value)  # real work will go on from the answer
        is_known = UUID.fullmatch(value) and (value in self._in_requests or value in self._uuids_in_answers)
        return not is_known or is_made_up(value)  # concurrent requests may have been given each other's

    @cached_property
    def _in_requests(self) -> set[str]:
        return set().union(*map(self._of_entry, self._script.entries))

    @cached_property
    def _uuids_in_answers(self) -> set[str]:
        answers = (exchange.received for entry in self._script.entries for exchange in entry.exchanges)
        return {found for one in answers if one and one.body for found in UUID.findall(one.body.decode("latin-1"))}

    def _values(self, asked: RequestKey) -> frozenset[str]:
        return frozenset[str]().union(*map(self._of_part, (*asked.without_labels().fields.values(), *asked.history)))

    def _find(self, raw: bytes) -> frozenset[str]:
        found: set[str] = set()

        def collect(value: Any) -> None:
            found.update(self._volatile.findall(str(self._without_ignored(value))))

        mapped(parsed(raw), collect)
        return frozenset(found)
