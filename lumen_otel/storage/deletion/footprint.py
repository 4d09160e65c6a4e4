"""Work out how many runs must go for the recordings to fit in a size."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path

from lumen_otel.storage.journal.records import NewerFormatError
from lumen_otel.storage.journal.segments import runs_in, segment_files, without_runs
from lumen_otel.storage.layout import Layout


def recordings_size(layout: Layout) -> int:
    """Bytes in trace files, sidecars and journal segments."""
    return sum(file.size for file in layout.recordings())


def fewest_to_remove(layout: Layout, trace_ids: Sequence[str], max_bytes: int) -> int:
    """How many of `trace_ids`, from the first on; all of them if even that is not enough.

    Runs share messages and are compressed together, so a segment that would be split is tried out in memory.
    """
    excess = recordings_size(layout) - max_bytes
    if excess <= 0:
        return 0
    unfinished = sorted(layout.deleted_runs())  # of an earlier deletion, which the next one finishes
    trace_ids = [*unfinished, *trace_ids]
    place = {trace_id: at for at, trace_id in enumerate(trace_ids)}
    in_trace_files = [0, *accumulate(_own_size(layout, trace_id) for trace_id in trace_ids)]
    segments: dict[Path, tuple[int, list[int]]] = {}
    for file in segment_files(layout):
        with suppress(FileNotFoundError, NewerFormatError):
            if places := sorted(place.get(trace_id, len(trace_ids)) for trace_id in runs_in(layout, file)):
                segments[file] = (_size(file), places)

    @cache
    def freed_in(file: Path, count: int) -> int:
        size, places = segments[file]
        with suppress(FileNotFoundError):  # sealed meanwhile
            parts, _ = without_runs(layout, file, {trace_ids[at] for at in places[:count]})
            return size - sum(map(len, parts or ()))
        return size * count // len(places)

    def is_enough(count: int) -> bool:
        freed, split = in_trace_files[count], []
        for file, (size, places) in segments.items():
            if (going := bisect_left(places, count)) == len(places):
                freed += size
            elif going:
                split.append((file, going))
        if freed >= excess or freed + sum(segments[file][0] for file, _ in split) < excess:
            return freed >= excess
        return freed + sum(freed_in(file, going) for file, going in split) >= excess

    return max(bisect_left(range(len(trace_ids)), True, key=is_enough) - len(unfinished), 0)


def _own_size(layout: Layout, trace_id: str) -> int:
    return _size(layout.trace_file(trace_id)) + _size(layout.sidecar_file(trace_id))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
