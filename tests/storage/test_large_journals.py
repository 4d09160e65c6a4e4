"""Disk follows new content, and memory stays the same, however many conversations and files there are."""

import os
import random
import tracemalloc
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage import recovery, sizes
from lumen_otel.storage.deletion.delete import remove_runs
from lumen_otel.storage.journal import exchanges, segments, writer
from lumen_otel.storage.journal.records import Blob, End, Record, cut_between_frames, frame, read_frames
from lumen_otel.storage.journal.tail import JournalFollower
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.sizes import JournalSize
from tests.support.journals import Writer, read_back

RUN = "ab" * 16


@pytest.mark.parametrize("first_turns", [1, 10], ids=["from their start", "met half-way"])
@pytest.mark.parametrize("count", [3, 100])
def test_interleaved_conversations_take_disk_in_proportion_to_what_is_new(count, first_turns, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 100_000)
    rng, process = random.Random(0), Writer(tmp_path)
    histories = [[rng.randbytes(2000) for _ in range(first_turns)] for _ in range(count)]
    for _ in range(15):
        for history in histories:
            history += [rng.randbytes(2000), rng.randbytes(2000)]
            process.step(RUN, history)
    # At worst, each segment is four times the one before, and the last has just repeated everything: 1 + 4/3.
    assert process.journal.bytes_written < 2.4 * sum(map(len, histories)) * 2000
    process.die()


def test_requests_that_continue_no_conversation_do_not_make_segments_larger(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 100_000)
    rng, process = random.Random(0), Writer(tmp_path)
    for _ in range(200):
        process.step(RUN, [b"system", b"example", b"its answer", rng.randbytes(2000), rng.randbytes(100)])
    assert max(path.stat().st_size for path in tmp_path.rglob("*.open")) < 105_000
    process.die()


def test_programs_can_write_trace_files_while_a_dead_writers_large_segment_is_sealed(tmp_path, monkeypatch):
    def seal_beside_a_program(layout, segment):
        with layout.exclusive():
            segments.seal(layout, segment)

    monkeypatch.setattr(recovery, "LARGE_SEGMENT_BYTES", 10)
    monkeypatch.setattr(recovery, "seal", seal_beside_a_program)
    Writer(tmp_path).step(RUN, [b"hello"]).die()
    recovery.settle_dead_writers(Layout(tmp_path))
    assert [*Layout(tmp_path).segments().values()] == [".sealed"]
    assert [*read_back(tmp_path)[0]] == [RUN]


def test_a_large_segment_gives_a_run_the_messages_that_another_sent_first(tmp_path, monkeypatch):
    monkeypatch.setattr(exchanges, "_MOST_UNASKED_BYTES", 0)
    sent = {f"{number:032x}": [b"system", b"part %d" % (number // 2), b"own %d" % number] for number in range(1, 7)}
    process = Writer(tmp_path)
    for run, history in sent.items():
        process.step(run, history)
    process.exit()
    stored = {run: [*content.values()] for run, (_, content) in read_back(tmp_path)[0].items()}
    assert {run: request[1] for run, [[(request, _)]] in stored.items()} == sent


def test_a_large_segment_is_written_followed_sealed_read_and_rewritten_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(segments, "BLOCK_BYTES", 50_000)
    monkeypatch.setattr(exchanges, "_MOST_UNASKED_BYTES", 100_000)
    runs, process, directory = [f"{n:032x}" for n in range(100)], Writer(tmp_path), TraceDirectory(tmp_path)

    def screenshot(run):
        return random.Random(run).randbytes(80_000)

    def stored(run):
        ((exchange,),) = directory.exchanges(directory.find(run)).values()
        return exchange.request()[1]

    remove_runs(directory.layout, ["f" * 32], directory.forget)  # for what it imports
    tracemalloc.start()
    try:
        for run in runs:
            process.step(run, [b"look", screenshot(run)])
        followed = JournalFollower(directory.layout, 0, directory.problems.append).poll()
        assert [record.trace_id for _, record in followed if isinstance(record, End)] == runs
        assert sorted(run.trace_id for run in directory.runs()) == runs
        process.exit()
        assert remove_runs(directory.layout, runs[:50], directory.forget).freed_bytes > 50 * 80_000
        assert stored(runs[-1]) == [b"look", screenshot(runs[-1])]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(directory.layout.segments()), directory.problems) == (1, [])
    assert peak < process.journal.bytes_written / 5


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.binary(max_size=40), max_size=8), st.integers(1, 80), st.integers(0, 400), st.integers(0, 400))
def test_reading_in_stretches_finds_the_same_records_and_damage(payloads, chunk, flipped, cut):
    data = bytearray(b"".join(frame(Blob(number, one)) for number, one in enumerate(payloads))[:cut])
    if flipped < len(data):
        data[flipped] ^= 1 << flipped % 8

    def read(stretches):
        damage = []
        return [one for stretch in stretches for one in read_frames(stretch, get_args(Record), damage.append)], bool(
            damage
        )

    stretches = list(cut_between_frames(bytes(data[at : at + chunk]) for at in range(0, len(data), chunk)))
    assert b"".join(stretches) == data and read(stretches) == read([bytes(data)])


@pytest.fixture
def full(tmp_path, monkeypatch):
    """A journal of many files of 100 bytes, and a count of the looks at them."""
    monkeypatch.setattr(sizes, "FEW_FILES", 10)
    monkeypatch.setattr(sizes, "_LEAST_REST", 0)
    (layout := Layout(tmp_path)).journal.mkdir()
    for number in range(200):
        layout.segment_file(f"{number:016x}-000001", ".sealed").write_bytes(bytes(100))
    looks, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: looks.append(path) or stat(path, **options))
    return layout, looks


def test_a_full_directory_is_measured_once_for_all_processes_and_again_when_it_may_be_over_the_cap(full):
    layout, looks = full
    assert JournalSize(layout).at_a_glance() <= 1100 and len(looks) == 11
    assert JournalSize(layout).after_adding(0, cap=25_000) == 20_000
    layout.segment_file("f" * 16 + "-000001", ".sealed").write_bytes(bytes(6000))
    looks.clear()
    assert JournalSize(layout).at_a_glance() == JournalSize(layout).after_adding(3000, cap=25_000) == 20_000
    assert len(looks) == 22
    assert JournalSize(layout).after_adding(3000, cap=25_000) > 26_000
    assert JournalSize(layout).at_a_glance() > 26_000


@pytest.mark.parametrize("text", [b"", b"x", b"1 2", b"1 2 3\nx", b"9" * 5000, b"5 0 1\n", b"5 %d 1\n" % 10**15])
def test_a_tally_that_is_damaged_old_or_from_the_future_is_measured_anew(text, full):
    layout, _ = full
    (layout.journal / "size.tally").write_bytes(text)
    assert JournalSize(layout).after_adding(0, cap=1e9) == 20_000 + len(text)


def test_a_deletion_ends_the_trust_in_the_last_measurement(full):
    layout, _ = full
    JournalSize(layout).after_adding(0, cap=1)
    remove_runs(layout, [], lambda trace_ids: None)
    assert JournalSize(layout).at_a_glance() <= 1100
