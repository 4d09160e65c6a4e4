"""What a run's I/O and inputs held, as text for the page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from lumen_otel.analysis.run.content import value_text
from lumen_otel.analysis.run.inputs import title_of
from lumen_otel.analysis.run.io import read_io
from lumen_otel.core.model.run import Run, Span
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.web.documents.figures import Json

# A run may hold thousands of bodies of a megabyte each.
_CHARS_FOR_A_RUN = 4_000_000
_FEWEST_CHARS = 500


def io_documents(run: Run, exchanges: Mapping[str, Sequence[Exchange]]) -> Json:
    """By span id."""
    return {call.span_id: document for call, document in _documents(run.io, exchanges, "--io")}


def input_documents(run: Run, exchanges: Mapping[str, Sequence[Exchange]]) -> list[Json]:
    return [{"title": title_of(given), **document} for given, document in _documents(run.inputs, exchanges, "--input")]


def _documents(
    calls: list[Span], exchanges: Mapping[str, Sequence[Exchange]], option: str
) -> Iterator[tuple[Span, Json]]:
    for number, call in enumerate(calls, 1):
        limit, content = max(_CHARS_FOR_A_RUN // len(calls), _FEWEST_CHARS), read_io(call, exchanges)
        sides = {"request": content.request, "response": content.response}
        texts = {
            side: [(name, value_text(one, indent=2)) for name, one in parts.items()] for side, parts in sides.items()
        }
        if any(len(text) > limit for parts in texts.values() for _, text in parts):
            content.notes.append(f"Long text is cut here. To read it whole, give lumen show {option} {number}.")
        shown = {side: [(name, text[:limit]) for name, text in parts] for side, parts in texts.items()}
        yield call, {**shown, "notes": content.notes}
