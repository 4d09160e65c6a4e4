"""Send each use of a LangGraph thread to its in-memory copy or to the program's store."""

from __future__ import annotations

import asyncio
import threading
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel.main import ensure_config  # type: ignore[attr-defined]

from lumen_otel.core.model import attributes as names
from lumen_otel.integrations.langchain.replay import savers
from lumen_otel.integrations.langchain.replay.replayed_thread import ReplayedThread, Use, has_input
from lumen_otel.integrations.langchain.replay.resumed_thread import ResumedThread
from lumen_otel.integrations.langchain.replay.route import ROUTE_KEY, Access
from lumen_otel.integrations.langchain.replay.turns import Turn, recorded_turns
from lumen_otel.recording.gates import Gate
from lumen_otel.replay.gate import ReplayGate

_SAVER_KEY, _TASK_KEY = "__pregel_checkpointer", "__pregel_task_id"


class _Threads:
    """Of one replay: the recorded turns that no thread has yet, and the threads that the program has used."""

    def __init__(self, gate: ReplayGate) -> None:
        self.unassigned: dict[str | None, list[Turn]] = {}
        self.used: dict[str, ReplayedThread] = {}
        turns = recorded_turns(gate.script)
        if gate.plan.mode != "resume" and not gate.matcher.is_same_program:
            turns.sort(key=lambda turn: not turn.is_own)
        for turn in turns:
            self.unassigned.setdefault(turn.thread, []).append(turn)

    def get(self, gate: ReplayGate, thread_id: str, saver: Any, access: Access, given: Any) -> ReplayedThread:
        if (thread := self.used.get(thread_id)) is None:
            kind = ResumedThread if gate.plan.mode == "resume" else ReplayedThread
            thread = self.used[thread_id] = kind(thread_id, savers.MemoryCopy(saver))
            named = (name for name in self.unassigned if gate.matcher.is_same_name(name, thread_id))
            thread.turns = self.unassigned.pop(thread_id if thread_id in self.unassigned else next(named, ""), [])
            thread.is_known = bool(thread.turns)
        if access == "run" and not thread.is_known:  # a program that makes up its thread ids
            alike = (name for name, turns in self.unassigned.items() if has_input(gate, turns[0], given))
            thread.turns = self.unassigned.pop(next(alike, ""), [])
            thread.is_known = thread.is_renamed = True
        return thread


_replays: WeakKeyDictionary[Gate, _Threads] = WeakKeyDictionary()
_lock = threading.Lock()


def _thread(gate: ReplayGate, thread_id: object, saver: Any, access: Access, given: Any) -> ReplayedThread:
    with _lock:
        if gate not in _replays:
            _replays[gate] = _Threads(gate)
        return _replays[gate].get(gate, str(thread_id), saver, access, given)


def deleted_from_copy(gate: Gate, saver: Any, thread_id: object) -> bool:
    """False if the saver is to delete it itself. `thread_id` is None for a deletion of only some checkpoints."""
    if isinstance(saver, savers.MemoryCopy):
        return False
    if not isinstance(gate, ReplayGate):
        gate.unchecked("deleting a graph's checkpoints")
        return True
    if gate.plan.mode == "resume":
        return False
    if thread_id is not None:
        _thread(gate, thread_id, saver, "update", None).empty()
    return True


def rerouted(
    gate: Gate, graph: Any, access: Access, options: dict[str, Any], loop: asyncio.AbstractEventLoop | None
) -> dict[str, Any]:
    """The arguments of a graph's method, changed to name the saver and the input that it should have."""
    configurable = dict(ensure_config(graph.config, options.get("config")).get("configurable", {}))
    saver = configurable.get(_SAVER_KEY, graph.checkpointer)
    is_routed = _TASK_KEY in configurable and ROUTE_KEY in configurable  # by the graph around this one
    if is_routed or not isinstance(saver, BaseCheckpointSaver) or configurable.get("thread_id") is None:
        return options
    if not isinstance(gate, ReplayGate):
        gate.unchecked("opening a graph's thread")
        return options
    saver = saver.original if isinstance(saver, savers.MemoryCopy) else saver
    thread = _thread(gate, configurable["thread_id"], saver, access, options.get("input"))
    use = Use(gate, saver if loop is None else savers.Blocking(saver, loop), configurable, options.get("input"))
    if is_on_copy := thread.prepare(use, access):
        use.route.details[names.GRAPH_ON_COPY] = True
    configurable[_SAVER_KEY] = thread.copy if is_on_copy else saver
    if access == "run":
        configurable[ROUTE_KEY] = use.route
        options = {**options, "input": use.input}
    return {**options, "config": {**(options.get("config") or {}), "configurable": configurable}}
