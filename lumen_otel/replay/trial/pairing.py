"""Tell which of a program's new runs takes the place of the chosen one, where its process had several."""

from __future__ import annotations

import threading
from itertools import islice

from lumen_otel.core.model import attributes as names
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.handover.progress import is_in_a_unit
from lumen_otel.replay.match.matcher import Matcher
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial.log import Ended, Paired, note, noted
from lumen_otel.storage.requests.request_key import RequestKey

_MOST_DIFFERENCES = 20
_NO_ONE_RUN = ""


class Pairing:
    """A script may have to go through other runs to reach the chosen one. Those are never tried, only answered."""

    def __init__(self, script: Script, shared: SharedState, matcher: Matcher) -> None:
        self._script, self._shared, self._matcher = script, shared, matcher
        self._chosen = script.run.trace_id
        self._stands_for: dict[str, str] = {}  # by the new run's id
        self._lock = threading.RLock()

    def pair(self, span: OpenSpan, asked: RequestKey | None = None) -> bool:
        """Whether the step is of the run that is being tried. A run's first step decides."""
        *_, root = span.lineage()
        with self._lock:
            if root.trace_id not in self._stands_for:  # another process may have begun it
                self._stands_for |= {pair.trace_id: pair.recorded_id for pair in noted(self._shared, Paired)}
            if root.trace_id not in self._stands_for:
                recorded_id = self._stands_for[root.trace_id] = self._recorded_run(root, asked)
                note(self._shared, Paired(root.trace_id, recorded_id))
                if recorded_id not in (self._chosen, _NO_ONE_RUN) and root.is_open:
                    root.note({names.TRIES: recorded_id})
        return self._stands_for[root.trace_id] == self._chosen

    def is_another_run(self, span: OpenSpan | None) -> bool:
        return span is not None and self._stands_for.get(span.trace_id, self._chosen) != self._chosen

    def may_answer(self, span: OpenSpan, entry: Entry) -> bool:
        recorded_id = self._stands_for[span.trace_id]
        if recorded_id == self._chosen or entry.is_own:
            return recorded_id == self._chosen and entry.is_own
        return recorded_id in (entry.run.trace_id, _NO_ONE_RUN)

    def is_over(self) -> bool:
        """Whether the chosen run has been tried, so that the others need not go on."""
        tried = {pair.trace_id for pair in noted(self._shared, Paired) if pair.recorded_id == self._chosen}
        return bool(tried) and tried <= {ended.trace_id for ended in noted(self._shared, Ended)}

    def _recorded_run(self, root: OpenSpan, asked: RequestKey | None) -> str:
        if self._matcher.is_handed_over and is_in_a_unit():
            return self._chosen
        if self._script.plan.hands_over and not is_in_a_unit():
            return _NO_ONE_RUN  # the server's start-up, or its chores
        first_steps: dict[str, Entry] = {}
        for entry in self._matcher.entries:  # the chosen run's are first, unless the program is the recorded one
            first_steps.setdefault(self._chosen if entry.is_own else entry.run.trace_id, entry)
        if asked is None or not self._script.plan.is_whole_program or first_steps.keys() <= {self._chosen}:
            return self._chosen

        def distance(recorded_id: str) -> tuple[int, bool]:
            entry = first_steps[recorded_id]
            differing = [*islice(self._matcher.differences(entry.asked(), asked), _MOST_DIFFERENCES)]
            return len(differing), (entry.run.lead.kind == "process") != (root.kind == "process")

        free = (one for one in sorted(first_steps, key=distance) if self._shared.claim(f"run {one}"))
        return next(free, _NO_ONE_RUN)
