"""What becomes of a store's reads and writes in a replay, a fork or a resume."""

from __future__ import annotations

import copy
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, proxy

from lumen_otel.core.model import attributes as names
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.stores.calls import Conversation, Steps, StoreCall, Work
from lumen_otel.recording.outside import admitted, is_admitted
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import RecordedResponse
from lumen_otel.replay.allow import Allowed
from lumen_otel.replay.gate import ReplayGate, replay_gate_in
from lumen_otel.replay.plan import Notice

_Key = tuple[type, str | int]
_is_building: ContextVar[bool] = ContextVar("lumen_is_building_an_index", default=False)
_reruns: WeakKeyDictionary[ReplayGate, Rerun] = WeakKeyDictionary()


class Rerun:
    """A replay writes to no store, nor a fork to the recorded one. A resume makes only the writes that a store lacks.

    A read that has no answer is made for real, under the seal, as a file's is.
    """

    def __init__(self, gate: ReplayGate) -> None:
        self._gate = gate
        self._mode = gate.plan.mode
        self._allowed = Allowed(gate.plan.allow)
        self._copies: dict[_Key, list[Any]] = {}  # of conversations, as the program has seen and changed them
        self._is_behind: dict[_Key, bool] = {}  # whether a store lacked the first recorded write
        self._unwritten: dict[_Key, list[StoreCall]] = {}  # new writes that were not made
        self._reindexed: set[int] = set()  # the vector stores that lacked what was added to them
        self.has_skipped_indexing = False
        self.may_write = not gate.plan.is_sealed
        self.put_off: list[Work | None] = []  # the indexing that was skipped; None for what cannot be made up for
        self._building = threading.RLock()

    @classmethod
    def of(cls, recorder: Recorder) -> Rerun | None:
        gate = replay_gate_in(recorder.gates)
        if gate is None:
            return None
        return _reruns.get(gate) or _reruns.setdefault(gate, cls(proxy(gate)))

    @cached_property
    def _has_stores(self) -> bool:
        """Whether the release that recorded it knew of stores. If not, they run, and their requests are answered."""
        spans = (span for generation in self._gate.script.generations for run in generation.runs for span in run.spans)
        return any(span.kind == "input" or names.IO_STORE in span.details or span.is_indexing for span in spans)

    def skips_indexing(self) -> bool:
        """Searches are answered, so a replay needs no index."""
        skips = self._gate.plan.is_sealed and self._has_stores and not self._allowed.tool(names.INDEXING)
        skips = skips and not _is_building.get()
        if skips and not self.has_skipped_indexing:
            self.has_skipped_indexing = True
            self._gate.shared.notify(Notice("unindexed"))
        return skips

    def check_is_indexed(self, search: str) -> None:
        if self._mode == "trial":
            self._build_index()
        if self.has_skipped_indexing:
            self._gate.stop(
                f"The program calls {search}, which the recording has no answer for, and the replay has built no index."
                f"\nTo build it, which writes to the vector store, add --allow {names.INDEXING}"
            )

    def _build_index(self) -> None:
        with self._building:
            if not self.put_off or None in self.put_off:
                return
            token = _is_building.set(True)
            try:
                for work in filter(None, self.put_off):
                    work()
            except StepRefusedError:
                raise
            except Exception as error:  # a search of half an index would pass for a real one
                self._gate.stop(f"Building the search index failed with {type(error).__name__}.")
            finally:
                _is_building.reset(token)
            self.put_off, self.has_skipped_indexing = [], False

    def still_has(self, store: Any, ids: list[str]) -> bool:
        """Whether what the recording added is in the vector store. Once it is being rebuilt, all is added again."""
        if id(store) not in self._reindexed:
            with suppress(Exception), admitted():  # many stores cannot say
                if ids and {found.id for found in store.get_by_ids(ids)} >= set(ids):
                    return True
        self._reindexed.add(id(store))
        return False

    def copy_in_use(self, instance: object, identity: object) -> list[Any] | None:
        """None where the real conversation is the one to use."""
        key = _key_of(instance, identity)
        is_real = self._mode == "resume" and (self._gate.has_gone_live or self._is_behind.get(key))
        return None if is_real else self._copies.get(key)

    def answered(self, call: StoreCall, work: Work, served: RecordedResponse) -> Steps:
        key, recorded = _key(call), call.request.recorded
        assert recorded is not None
        has_live_turns = self._mode == "trial" and self._gate.has_gone_live and key in self._copies
        if has_live_turns and not call.is_write:
            return (yield from self._read(call, work))
        if call.is_write and recorded.status == "ok":
            if self._may_catch_up(call) and key not in self._is_behind:  # one in memory has died with its process
                self._is_behind[key] = yield from call.store.lacks(call, self._copies.get(key))
            self._change_copy(call)
            if self._is_behind.get(key):
                return (yield work)
        call.excuse_steps_within(recorded)
        result = served.result()
        if call.is_write:
            return call.store.skipped(call, result)
        self._saw(call, result)
        return result

    def unanswered(self, call: StoreCall, work: Work) -> Steps:
        is_allowed = self._is_allowed(call)
        trial = self._gate.plan.trial
        may_read = trial is not None and not (trial.offline or call.is_write)
        if not self._has_stores or (self._gate.plan.is_sealed and not (is_allowed or may_read)):
            is_admitted.set(False)  # until the call ends
        if not self._has_stores:
            return (yield work)
        if is_allowed:
            self._note_ran(call)
            return (yield work)
        return (yield from self._write(call, work) if call.is_write else self._read(call, work))

    def _note_ran(self, call: StoreCall) -> None:
        if not self._gate.has_gone_live:
            self._gate.shared.notify(Notice("ran", f"ran {call.request.name}"))

    def _is_allowed(self, call: StoreCall) -> bool:
        recorded = call.request.recorded
        is_named = recorded is not None and f"io:{recorded.span_id[:8]}" in self._gate.plan.allow
        return is_named or self._allowed.tool(call.request.target)

    def _may_catch_up(self, call: StoreCall) -> bool:
        return self._mode == "resume" or (self._mode == "fork" and not isinstance(call.store, Conversation))

    def _writes_for_real(self, call: StoreCall) -> bool:
        """A store that lacked the run's first write is not the one that the run's user has."""
        is_a_scratch_store = bool(self._is_behind.get(_key(call))) or not call.store.is_lasting(call.instance)
        return self._mode == "resume" or (self._may_catch_up(call) and is_a_scratch_store)

    def _write(self, call: StoreCall, work: Work) -> Steps:
        store, key, recorded = call.store, _key(call), call.request.recorded
        if self._writes_for_real(call):
            may_be_made = recorded is not None and self._mode == "resume" and not self._is_behind.get(key)
            is_made = may_be_made and not (yield from store.lacks(call, self._copies.get(key)))
            result = self._change_copy(call)
            if recorded is None or not is_made:
                return (yield work)
            call.excuse_steps_within(recorded)
            return store.skipped(call, result)
        if not isinstance(store, Conversation):
            self._unwritten.setdefault(key, []).append(call)
        elif key not in self._copies and self._mode == "fork":
            self._copies[key] = list((yield lambda: store.read(call)))
        return store.skipped(call, self._change_copy(call))

    def _read(self, call: StoreCall, work: Work) -> Steps:
        store, key, recorded = call.store, _key(call), call.request.recorded
        if store.holds == "index":
            self.check_is_indexed(call.request.name)
        if any(store.reads_back(call, write) for write in self._unwritten.get(key, ())):
            self._gate.stop(
                f"The program calls {call.request.name}, which the recording has no answer for, after a write that the "
                f"{self._mode} did not make.\nTo read and write for real, add --allow '{store.name}.*'"
            )
        if self._mode == "replay" and key not in self._copies and store.holds != "vectors":
            self._note_ran(call)
        if not isinstance(store, Conversation):
            return (yield work)
        limit, items = store.limit(call), self._copies.get(key)
        in_copy = items if items is None or limit is None else items[max(len(items) - limit, 0) :]
        if self._mode == "resume" and recorded is None:
            result = yield work
            has_lost_earlier_turns = self._is_behind.get(key) and len(in_copy or ()) > len(result)
            return copy.deepcopy(in_copy) if has_lost_earlier_turns else result
        if in_copy is not None and not self._is_behind.get(key):
            return copy.deepcopy(in_copy)
        result = yield work
        if recorded is not None and limit is None:  # its answer was masked or too large, and the store has grown since
            result = result[: recorded.details.get(names.IO_ITEMS)]
        self._saw(call, result)
        return result

    def _saw(self, call: StoreCall, result: Any) -> None:
        if isinstance(call.store, Conversation):
            key = _key(call)
            if key not in self._copies or call.store.limit(call) is None:
                self._copies[key] = copy.deepcopy(list(result))

    def _change_copy(self, call: StoreCall) -> Any:
        items = self._copies.get(_key(call))
        return call.store.change(call, items) if isinstance(call.store, Conversation) and items is not None else None


def _key(call: StoreCall) -> _Key:
    return _key_of(call.instance, call.identity)


def _key_of(instance: object, identity: object) -> _Key:
    """A program may open the same conversation anew for each turn."""
    return type(instance), repr(identity) if identity else id(instance)
