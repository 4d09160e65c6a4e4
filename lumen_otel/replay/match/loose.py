"""Under `--loose`, choose the recorded answer for a request that matches none, and report how the two differ."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from itertools import islice, pairwise

from lumen_otel.replay.entry import Entry
from lumen_otel.replay.match.matcher import Matcher
from lumen_otel.replay.plan import Notice, SharedState
from lumen_otel.replay.serve import ordering
from lumen_otel.storage.requests.difference import Difference
from lumen_otel.storage.requests.request_key import RequestKey

_WHAT_IS_CALLED = ("(tool)", "(class)")
_MOST_COMPARED = 50
_MOST_REPORTED = 20  # of one request


def fits(entry: Entry, asked: RequestKey) -> bool:
    """Whether its answer has the form that the request expects: of that API or tool, and a stream only for a stream."""
    recorded = entry.asked()
    if entry.is_reconstructed:  # its answer is built for whichever API asks
        return recorded.fields.get("(tool)") == asked.fields.get("(tool)")
    is_same_callee = all(recorded.fields.get(name) == asked.fields.get(name) for name in _WHAT_IS_CALLED)
    return recorded.api == asked.api and is_same_callee and _streams(recorded) == _streams(asked)


def _streams(request: RequestKey) -> bool:
    return request.history_field is not None and request.fields.get("stream") == b"true"


class LooseMatcher:
    """Gives the answers in recorded order. Where steps overlapped there is no order, so the likest is taken."""

    def __init__(self, matcher: Matcher, shared: SharedState) -> None:
        self._matcher = matcher
        self._shared = shared
        self.given: list[Entry] = []

    def claim(
        self, asked: RequestKey, candidates: Callable[[], Sequence[Entry]], can_wait: bool
    ) -> Generator[float, None, Entry | None]:
        """`candidates` gives those that are still untaken, in order."""
        if _overlap(candidates()) and ordering.others_can_run(can_wait) and not ordering.blocks_other_tasks(can_wait):
            # Another branch may be about to ask for one of them exactly.
            yield from ordering.until(
                lambda: len(candidates()) < 2, self._exact_matches, ordering.ORDER_PATIENCE_SECONDS
            )
        while waiting := candidates():
            first_ended_ns = waiting[0].span.end_ns or 2**63
            beside = [entry for entry in waiting[1:_MOST_COMPARED] if entry.span.start_ns < first_ended_ns]
            entry = min([waiting[0], *beside], key=lambda entry: self._distance(entry, asked))
            if self._matcher.take(entry):
                self.given.append(entry)
                self._report(entry, self._differences(entry, asked))
                return entry
        return None

    def _exact_matches(self) -> int:
        return len(self._matcher.taken) - len(self.given)

    def _differences(self, entry: Entry, asked: RequestKey) -> list[Difference]:
        return list(islice(self._matcher.differences_from(entry, asked), _MOST_REPORTED + 1))

    def _distance(self, entry: Entry, asked: RequestKey) -> float:
        return sum(2 - difference.likeness for difference in self._differences(entry, asked))

    def _report(self, entry: Entry, differing: list[Difference]) -> None:
        found = [f"at {path}: {before} is now {after}" for path, before, after in differing[:_MOST_REPORTED]]
        if len(differing) > _MOST_REPORTED:
            found.append(f"in over {_MOST_REPORTED} places")
        for text in found:
            self._shared.notify(Notice("differed", f"{entry.label}\0{text}"))


def _overlap(entries: Sequence[Entry]) -> bool:
    spans = [entry.span for entry in entries[:_MOST_COMPARED]]
    return any(later.start_ns < (earlier.end_ns or 2**63) for earlier, later in pairwise(spans))


def reported_differences(shared: SharedState) -> tuple[str, ...]:
    """Each once, since a changed prompt is in every later request too."""
    labels: dict[str, list[str]] = {}
    for label, _, text in (notice.partition("\0") for notice in shared.notices("differed")):
        labels.setdefault(text, []).append(label)
    return tuple(
        f"{first} differs {text}" if not others else f"{first} and {len(others)} more differ {text}"
        for text, (first, *others) in labels.items()
    )
