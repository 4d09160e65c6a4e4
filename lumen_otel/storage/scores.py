"""Add scores to a run, whichever process recorded it and however long ago."""

from __future__ import annotations

import os
from contextlib import suppress

from lumen_otel.core.config import Settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import MAX_MESSAGE_CHARS, Run
from lumen_otel.core.model.scores import MAX_NAME_CHARS, Score, checked_name, checked_value
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.core.system.clock import now_ns
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.journal.records import FORMAT, SPAN_RECORDS, End, Header, Note, Record, Start
from lumen_otel.storage.journal.segments import read_segment
from lumen_otel.storage.journal.writer import Journal
from lumen_otel.storage.layout import OPEN, Layout
from lumen_otel.storage.trace_files import TraceFile, TraceFileKeeper
from lumen_otel.storage.trace_json import decode_file
from lumen_otel.version import __version__


def masked_score(masker: Masker, score: Score, *, keeps_content: bool) -> Score:
    comment = masker.text(score.comment)[:MAX_MESSAGE_CHARS] if score.comment and keeps_content else None
    return score._replace(name=masker.name(score.name)[:MAX_NAME_CHARS], comment=comment)


def score_records(score: Score, *, trace_id: str, parent_id: str, span_id: str) -> list[Record]:
    return [
        Start(trace_id, span_id, parent_id, "score", score.name, score.time_ns, f"score {score.name}", {}),
        Note(trace_id, span_id, {names.SCORE_VALUE: score.value}),
        End(trace_id, span_id, score.time_ns, "ok", {}, preview=score.comment),
    ]


def after_those_of(run: Run, score: Score) -> Score:
    """It must take the place of an earlier one even if that came from a clock that is ahead."""
    earlier = (span.start_ns + 1 for span in run.spans if span.kind == "score")
    return score._replace(time_ns=max([score.time_ns, *earlier]))


def run_to_score(layout: Layout, trace_id: str) -> Run | None:
    """From its trace file alone. Only a run too new to have one is looked for in the open segments, and given one.

    Raises OSError, and ValueError for a damaged file.
    """
    if layout.is_deleted(trace_id):
        return None
    if (run := _in_its_file(layout, trace_id)) is not None:
        return run
    file = TraceFile(layout, trace_id)
    for segment in (segment for segment, state in layout.segments().items() if state == OPEN):
        with suppress(FileNotFoundError):
            for record in read_segment(layout, segment, SPAN_RECORDS, lambda problem: None):
                if isinstance(record, SPAN_RECORDS) and record.trace_id == trace_id:
                    file.builder.add(segment, record)
    if file.builder.build(layout.is_alive).is_empty:
        # Its writer may have sealed meanwhile, which it does only once the file is there.
        return _in_its_file(layout, trace_id)
    with layout.exclusive():
        return file.write()


def _in_its_file(layout: Layout, trace_id: str) -> Run | None:
    try:
        return decode_file(retry_if_busy(layout.trace_file(trace_id).read_bytes))
    except FileNotFoundError:
        return None


class ScoreWriter:
    """Scores runs of `settings.trace_dir` from outside a traced program, masked as its settings say. Close it."""

    def __init__(self, settings: Settings) -> None:
        layout = Layout(settings.trace_dir)
        masks = settings.redact, tuple(settings.redact_patterns)
        self._journal = Journal(layout, lambda writer: Header(FORMAT, writer, __version__, *masks))
        self._keeper = TraceFileKeeper(self._journal)
        self._masker = Masker(settings.redact, settings.redact_patterns, layout.mask_key)
        self._keeps_content = settings.content_capture == "full"

    def add(self, run: Run, name: str, value: object, comment: str | None = None) -> Score:
        """Raises ValueError for a bad name or value or a run that is not there, and OSError if it cannot write."""
        given = Score(checked_name(name), checked_value(value), comment, now_ns())
        score = masked_score(self._masker, given, keeps_content=self._keeps_content)
        layout = self._journal.layout
        if (stored := run_to_score(layout, run.trace_id)) is None:
            raise ValueError(f"run {run.trace_id[:8]} has no trace file in {layout.root}")
        score = after_those_of(stored, score)
        ids = {"trace_id": run.trace_id, "parent_id": run.lead.span_id, "span_id": os.urandom(8).hex()}
        self._journal.append(score_records(score, **ids))
        with suppress(TimeoutError):  # readers find it in the journal meanwhile
            self._keeper.catch_up(everything=True)
        return score

    def close(self) -> None:
        self._keeper.close()
