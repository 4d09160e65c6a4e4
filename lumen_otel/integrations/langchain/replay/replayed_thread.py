"""Give each turn of a replayed or forked thread the state that it had when it was recorded."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from typing import Any, NoReturn

from langgraph.checkpoint.base import CheckpointTuple

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import encode_value
from lumen_otel.integrations.langchain import snapshots
from lumen_otel.integrations.langchain.replay import savers
from lumen_otel.integrations.langchain.replay.route import Access, Route
from lumen_otel.integrations.langchain.replay.turns import Start, Turn, UnusableStateError
from lumen_otel.replay.gate import ReplayGate

_INTERRUPT_ID_AS_KEY = re.compile(rb'"[0-9a-f]{32}":')


@dataclasses.dataclass
class Use:
    """One call of a graph's method."""

    gate: ReplayGate
    saver: Any  # the program's
    configurable: dict[str, Any]
    input: Any
    route: Route = dataclasses.field(default_factory=Route)

    def leave_out_input(self) -> None:
        self.route.given, self.input = self.input, None
        self.route.details[names.GRAPH_CONTINUED] = True
        self.configurable.pop("checkpoint_id", None)


class ReplayedThread:
    """In a replay or a fork, everything happens on the copy. The store is read only for what the recording lacks."""

    def __init__(self, thread_id: str, copy: savers.MemoryCopy) -> None:
        self.id = thread_id
        self.copy = copy
        self.turns: list[Turn] = []  # those still to come
        self.is_known = False
        self.is_renamed = False  # its turns were recorded under another id
        self._is_filled = False
        self._has_run = False

    def prepare(self, use: Use, access: Access) -> bool:
        """True if the call is to use the copy."""
        turn = None
        if access == "run" and self.turns:
            turn = next((turn for turn in self.turns if has_input(use.gate, turn, use.input)), self.turns[0])
            self.turns.remove(turn)
        self._fill(use, turn)
        return True

    def empty(self) -> None:
        self.copy.delete_thread(self.id)
        self._is_filled = True

    def _fill(self, use: Use, turn: Turn | None) -> None:
        asked_for = use.configurable.get("checkpoint_id")
        wanted = savers.address(self.id, use.configurable.get("checkpoint_ns") or "", asked_for)
        if turn is not None:
            self._begin(use, turn, has_its_checkpoint=bool(asked_for and self.copy.get_tuple(wanted)))
        elif not self._is_filled and self.turns:
            self._load(use, self.copy, self.turns[0].starts)
        elif not self._is_filled:
            savers.write_whole(self.copy, self.id, "", savers.read_whole(use.saver, savers.address(self.id)))
        self._is_filled = True
        if use.configurable.get("checkpoint_id") and self.copy.get_tuple(wanted) is None:
            namespace = wanted["configurable"]["checkpoint_ns"]
            savers.write_whole(self.copy, self.id, namespace, savers.read_whole(use.saver, wanted))

    def _begin(self, use: Use, turn: Turn, *, has_its_checkpoint: bool) -> None:
        """A turn goes on from the one before it, unless something that is not being replayed moved the thread."""
        latest = self.copy.get_tuple(savers.address(self.id))
        follows = latest is not None and latest.metadata.get("step") == turn.starts[0].outline.get("step")
        was_continued = names.GRAPH_CONTINUED in turn.span.details
        if not (self._has_run and ((follows and not was_continued) or has_its_checkpoint or use.gate.has_gone_live)):
            self.copy.delete_thread(self.id)
            self._load(use, self.copy, turn.starts)
            if was_continued:
                use.leave_out_input()
            elif use.input is None and names.GRAPH_REPEATS in turn.span.details:  # as the recorded resume did
                self._restore_input(use, turn)
        else:
            absent = (one for one in turn.starts[1:] if not self.copy.get_tuple(savers.address(self.id, one.namespace)))
            self._load(use, self.copy, list(absent))
        self._has_run = True

    def _restore_input(self, use: Use, turn: Turn) -> None:
        try:
            use.input = turn.starts[0].given(may_be_masked=use.gate.plan.is_sealed)
        except UnusableStateError as why:
            self._stop(use, f"{why}, and its checkpointer does not have it. Pass the graph its input again")

    def _load(self, use: Use, saver: Any, starts: list[Start]) -> None:
        for start in starts:
            if start.checkpoint_id is not None:
                try:
                    chain = [start.checkpoint(may_be_masked=use.gate.plan.is_sealed)]
                except UnusableStateError as why:
                    chain = self._from_the_store(use, start, str(why))
                savers.write_whole(saver, self.id, start.namespace, chain)

    def _from_the_store(self, use: Use, start: Start, why: str) -> list[CheckpointTuple]:
        try:
            chain = savers.read_whole(use.saver, savers.address(self.id, start.namespace, start.checkpoint_id))
        except Exception as error:
            self._stop(use, f"{why}, and its checkpointer fails with {type(error).__name__}: {error}")
        if not chain:
            self._stop(use, f"{why}, and its checkpointer no longer has checkpoint {start.checkpoint_id}")
        # The store also has what the recorded run went on to write.
        left = Counter(map(tuple, start.outline.get("writes", ())))
        writes = []
        for write in chain[-1].pending_writes or ():
            left[write[:2]] -= 1
            if left[write[:2]] >= 0:
                writes.append(write)
        return [*chain[:-1], chain[-1]._replace(pending_writes=writes)]

    def _stop(self, use: Use, why: str) -> NoReturn:
        use.gate.stop(f"Thread {self.id!r} cannot be put back as the recorded run found it: {why}.")


def has_input(gate: ReplayGate, turn: Turn, given: Any) -> bool:
    if (recorded := turn.starts[0].fields.get(snapshots.INPUT)) is None:
        return given is not None  # too large to keep
    sides = (_INTERRUPT_ID_AS_KEY.sub(b'"":', side) for side in (recorded, encode_value(given)))
    return gate.matcher.is_same_value(*sides)
