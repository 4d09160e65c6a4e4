"""Deleting takes every byte of some runs and none of the others, whatever writers do and wherever it is cut short."""

import itertools
import os
import shutil
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lumen_otel.analysis.retention import delete, finish_deleting, prune
from lumen_otel.core.system import locks
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.deletion.delete import DeletionError, remove_runs
from lumen_otel.storage.deletion.footprint import recordings_size
from lumen_otel.storage.graph_threads import ThreadMark
from lumen_otel.storage.journal.records import FORMAT
from lumen_otel.storage.layout import Layout
from tests.support.journals import Writer, read_back
from tests.support.recordings import Recordings

A, B, C = RUNS = ["a1" * 16, "b2" * 16, "c3" * 16]


def remove(folder, *trace_ids):
    return remove_runs(Layout(folder), trace_ids, TraceDirectory(folder).forget)


def left_of(folder, *texts):
    names = " ".join(path.name for path in Layout(folder).root.rglob("*")).encode()
    everything = Recordings(folder).every_byte() + names
    return [text for text in texts if (text if isinstance(text, bytes) else text.encode()) in everything]


MESSAGES = [b"message-one", b"message-two", b"message-three", b"\xf5LJmessage-four"]
STEPS = st.tuples(
    st.integers(0, 1),
    st.sampled_from(RUNS),
    st.lists(st.sampled_from(MESSAGES), max_size=4),
    st.sampled_from([1, 1, 3]),
    st.sampled_from([False, False, False, True]),
)


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(STEPS, min_size=1, max_size=8),
    st.sets(st.sampled_from(RUNS), min_size=1),
    st.lists(st.sampled_from(["exited", "dead", "live", "dies afterwards"]), min_size=2, max_size=2),
)
def test_deleted_runs_leave_nothing_and_the_others_read_back_as_before(steps, doomed, fates):
    with tempfile.TemporaryDirectory() as top:
        folder = os.path.join(top, "traces")
        Layout(folder).create()
        writers = [Writer(folder), Writer(folder)]
        for writer, run, history, attempts, rolls in steps:
            writers[writer].step(run, history, attempts, rolls)
        for writer, fate in zip(writers, fates, strict=True):
            {"exited": writer.exit, "dead": writer.die}.get(fate, writer.tick)()
        before, _ = read_back(shutil.copytree(folder, os.path.join(top, "copy")))
        expected = ({run: kept for run, kept in before.items() if run not in doomed}, [])

        remove(folder, *doomed)
        assert read_back(folder) == expected
        for writer, fate in zip(writers, fates, strict=True):
            (writer.tick if fate == "live" else writer.die)()
        assert read_back(folder) == expected
        shared = {message for _, run, history, _, _ in steps if run not in doomed for message in history}
        spans = [span.span_id for run in doomed & before.keys() for span in before[run][0]]
        assert left_of(folder, *doomed, *spans, *(set(MESSAGES) - shared)) == []
        for writer in writers:
            writer.die()


def test_a_live_writer_keeps_its_segment_until_it_seals_and_never_brings_the_trace_file_back(tmp_path):
    writer = Writer(tmp_path).step(A, [b"secret" * 100]).step(B, [b"kept"])  # neither trace file is written yet
    removal = remove(tmp_path, A)
    assert (removal.waiting_runs, removal.freed_bytes) == ({A}, 0)
    assert 600 < removal.waiting_bytes < 1200
    assert list(read_back(tmp_path)[0]) == [B]
    writer.step(B, [b"kept", b"later"]).tick()
    assert left_of(tmp_path, A, "secret") == []
    writer.step(C, [b"kept"]).exit()
    assert {run: len(spans) for run, (spans, _) in read_back(tmp_path)[0].items()} == {B: 2, C: 1}


def test_a_writer_without_a_deleted_run_goes_on_in_its_segment(tmp_path):
    holder, other = Writer(tmp_path).step(A), Writer(tmp_path).step(B)
    remove(tmp_path, A)
    other.tick()
    assert list(Layout(tmp_path).segments().values()) == [".open", ".open"]
    assert Layout(tmp_path).deleted_runs() == {A}
    holder.exit()
    other.exit()
    assert Layout(tmp_path).deleted_runs() == set()


def test_marks_and_strays_go_and_what_is_not_the_runs_stays(tmp_path):
    layout = Layout(tmp_path)
    Writer(tmp_path).step(A).step(B).exit()
    key = layout.mask_key()
    for thread, run in (("one", A), ("two", B)):
        ThreadMark(layout, thread).take_over(run)
    stray = layout.journal / "tmpab12_cd3.tmp"
    shutil.copy(layout.trace_file(A), stray)
    os.utime(stray, (1, 1))
    others = [tmp_path / "notes.json", tmp_path / "tmpab12_cd3.tmp", layout.journal / "ledger.sqlite"]
    for path in others:
        path.write_text("mine")
    remove(tmp_path, A)
    assert left_of(tmp_path, A) == []
    assert [path.read_text() for path in others] == ["mine"] * 3
    assert (layout.existing_mask_key(), ThreadMark(layout, "two").take_over(C)) == (key, B)


def test_a_process_keeps_its_resume_mark_as_long_as_one_of_its_runs(tmp_path):
    writer = Writer(tmp_path).step(A).step(B)
    writer.exit()
    mark = Layout(tmp_path).journal / f"{writer.journal.writer.encode().hex()}.resumed"
    mark.write_text(f"\n{C} {A}")
    remove(tmp_path, A)
    assert mark.exists()
    remove(tmp_path, B)
    assert not mark.exists()


def test_damaged_bytes_are_removed_and_reported_and_readers_still_see_the_damage(tmp_path):
    writer = Writer(tmp_path).step(A, [b"the secret of A"]).step(B, [b"kept"])
    (file,) = Layout(tmp_path).journal.glob("*.open")
    file.write_bytes(file.read_bytes().replace(b"the secret", b"THE secret"))
    writer.exit()
    before, problems = read_back(tmp_path)
    (problem,) = remove(tmp_path, A).problems
    assert "is damaged" in problem
    assert left_of(tmp_path, A, "secret") == []
    assert read_back(tmp_path) == ({B: before[B]}, problems)
    assert problems


def test_content_goes_even_when_damage_took_every_record_that_names_the_run(tmp_path):
    writer = Writer(tmp_path).step(A, [b"secret"]).step(B)
    writer.tick()
    (file,) = Layout(tmp_path).journal.glob("*.open")
    file.write_bytes(file.read_bytes().replace(A.encode(), b"?" * 32))
    writer.exit()
    source = TraceDirectory(tmp_path)
    delete(source, source.find(A))
    assert left_of(tmp_path, A, "secret") == []


@pytest.mark.parametrize("ending", ["exit", "die"])
def test_a_segment_of_a_newer_format_is_left_alone_and_reported(tmp_path, ending):
    getattr(Writer(tmp_path, FORMAT + 1).step(A), ending)()
    (file,) = Layout(tmp_path).journal.glob("*-000001.*")
    before = file.read_bytes()
    removal = remove(tmp_path, A)
    assert (file.read_bytes(), removal.is_complete) == (before, False)
    assert "upgrade Lumen" in removal.problems[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_deletion_killed_at_any_change_harms_no_run_and_is_finished_by_the_next(tmp_path):
    original = tmp_path / "original"
    Writer(original).step(A, [b"shared", b"secret"]).step(B, [b"shared"]).step(A, rolls=True).step(C).exit()
    before, _ = read_back(original)
    for survived in itertools.count():
        folder = shutil.copytree(original, tmp_path / str(survived))
        if (pid := os.fork()) == 0:
            _remove_until(folder, survived)
        if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0:
            break
        now, problems = read_back(folder)
        assert (now, problems) == (before if A in now else {B: before[B], C: before[C]}, [])
        for stray in Layout(folder).temporary_files():
            os.utime(stray, (1, 1))
        remove(folder, A) if A in now else finish_deleting(TraceDirectory(folder))
        assert left_of(folder, A, "secret") == []
        assert read_back(folder) == ({B: before[B], C: before[C]}, [])
    assert survived >= 5


def _remove_until(folder, survived):
    changes = itertools.count()

    def mortal(change):
        return lambda *arguments: os.kill(os.getpid(), 9) if next(changes) == survived else change(*arguments)

    try:
        os.replace, os.unlink = mortal(os.replace), mortal(os.unlink)
        type(folder).unlink = lambda path, missing_ok=False: os.unlink(path) if path.exists() else None
        remove(folder, A)
    finally:
        os._exit(0)


def test_pruning_to_a_size_takes_the_fewest_oldest_runs_and_rewrites_each_segment_once(tmp_path, monkeypatch):
    runs = [f"{number:032x}" for number in range(1, 41)]
    writer = Writer(tmp_path)
    for number, run in enumerate(runs):
        writer.step(run, [os.urandom(50_000 if number == 25 else 500)], rolls=number == 9)
    writer.exit()
    layout, replaced, replace = Layout(tmp_path), [], os.replace
    limit = recordings_size(layout) - 70_000
    preview = prune(TraceDirectory(tmp_path), max_bytes=limit, dry_run=True)
    assert len(layout.trace_ids()) == 40
    monkeypatch.setattr(os, "replace", lambda old, new: (replaced.append(str(new)), replace(old, new)))
    done = prune(TraceDirectory(tmp_path), max_bytes=limit)
    assert [run.trace_id for run in done.runs] == runs[:26]
    assert sorted(read_back(tmp_path)[0]) == runs[26:]
    assert (preview.runs, preview.removal, preview.kept_bytes) == (done.runs, done.removal, done.kept_bytes)
    assert done.kept_bytes == recordings_size(layout) <= limit
    assert [name[-14:] for name in replaced if name.endswith(".sealed")] == ["-000002.sealed"]


@pytest.mark.skipif(os.name != "posix", reason="needs fork's sharing of descriptors")
def test_a_child_forked_during_a_deletion_does_not_block_the_next(tmp_path, monkeypatch):
    Writer(tmp_path).step(A).step(B).exit()
    acquire, inherited = locks.acquire, []

    def acquire_and_share(*arguments):
        inherited.append(os.dup(fd := acquire(*arguments)))  # as a fork does
        return fd

    monkeypatch.setattr(locks, "acquire", acquire_and_share)
    remove_runs(layout := Layout(tmp_path), [A], lambda trace_ids: None)
    is_held = locks.is_held(layout.journal / "deleting.lock")
    for fd in inherited:
        os.close(fd)
    assert inherited and not is_held


def test_a_run_that_is_being_resumed_is_neither_pruned_nor_deleted(tmp_path):
    (origin := Writer(tmp_path)).step(A).exit()
    Writer(tmp_path).step(B).exit()
    directory = TraceDirectory(tmp_path)
    with locks.holding(directory.layout.resume_mark(origin.journal.writer)):
        assert [run.trace_id for run in prune(directory, max_bytes=0).runs] == [B]
        with pytest.raises(DeletionError, match="is being resumed"):
            delete(directory, directory.find(A))
    assert [run.trace_id for run in prune(directory, max_bytes=0).runs] == [A]
