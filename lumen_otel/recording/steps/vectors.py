"""Keep the texts and vectors that a query needs to be replayed, and not an indexing job's."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from opentelemetry.context import Context

from lumen_otel.core.model import attributes as names
from lumen_otel.recording.open_span import OpenSpan, Slot, SpanOwner
from lumen_otel.recording.recorder import WITHIN_KEY

# Of texts and vectors, from one call of another model to the next.
MAX_BATCH_BYTES = 4 * 1024 * 1024
MAX_QUERY_BYTES = 2 * 1024 * 1024
_LONGEST_QUERY = 16 * 1024
_LARGEST_QUERY_VECTORS = 128 * 1024
_FIRST_STEPS = 16  # of a run, whose queries are always kept: a search service may never call another model


class _Allowance:
    def __init__(self) -> None:
        self.for_batches = MAX_BATCH_BYTES
        self.for_queries = MAX_QUERY_BYTES


_of_processes: WeakKeyDictionary[SpanOwner, _Allowance] = WeakKeyDictionary()
_OF_RUN: Slot[_Allowance] = Slot()


def is_indexing(context: Context) -> bool:
    return names.INDEXING in str(context.get(WITHIN_KEY))


def another_model_is_called(span: OpenSpan) -> None:
    """The embeddings so far were for something, so there is room for more."""
    if _of_processes and span.recorder in _of_processes:
        *_, root = span.lineage()
        _of_processes[span.recorder] = _Allowance()
        _OF_RUN.put(root, None)


def keeps(span: OpenSpan, context: Context, *, request_size: int, size: int) -> bool:
    """Whether `size` bytes of an embedding step, its texts or its vectors, are to be stored.

    A batch needs room in its process and in its run, since a server may index in one request while it chats in others.
    """
    *_, root = span.lineage()
    of_process = _of_processes.setdefault(span.recorder, _Allowance())
    if request_size <= _LONGEST_QUERY and size <= _LARGEST_QUERY_VECTORS and not is_indexing(context):
        of_process.for_queries -= size
        return of_process.for_queries >= 0 or (root.kind != "process" and root.totals.steps <= _FIRST_STEPS)
    of_run = _OF_RUN.get(root) or _Allowance()
    _OF_RUN.put(root, of_run)
    if size > min(of_process.for_batches, of_run.for_batches):
        return False
    of_process.for_batches -= size
    of_run.for_batches -= size
    return True
