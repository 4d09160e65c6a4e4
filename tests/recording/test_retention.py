"""A recording process prunes by the retention settings, and takes nothing that is in use or not its own."""

import itertools
import os
import random
import threading
import time

import pytest

import lumen_otel
from lumen_otel.core import faults
from lumen_otel.core.config import load_settings
from lumen_otel.core.system import locks
from lumen_otel.recording import current, destination, recorder, upkeep
from lumen_otel.recording.retention import prune
from lumen_otel.storage import sizes, trace_files
from lumen_otel.storage.deletion import expiry
from lumen_otel.storage.deletion.footprint import recordings_size
from lumen_otel.storage.journal.records import Start
from lumen_otel.storage.layout import Layout
from tests.support.journals import Writer, read_back

RUNS = [f"{number + 10:02x}" * 16 for number in range(10)]
OLD, NEW = RUNS[:2]


@pytest.fixture
def layout(recordings, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return Layout(recordings.path)


def age(days, *paths):
    for path in paths:
        os.utime(path, (then := time.time() - days * 86400, then))


def record_old_and_new(layout):
    Writer(layout.root).step(OLD, [b"old words"]).step(NEW, [b"new words"]).exit()
    age(31, layout.trace_file(OLD))


def month(layout):
    return prune(layout, load_settings(retention_days=30), float("inf"))


def step(text="a"):
    with lumen_otel.trace("run") as run:
        lumen_otel.tool(name="look")(lambda text: 1)(text)
    return run.trace_id


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_nothing_is_deleted_unasked(layout, instrumented):
    record_old_and_new(layout)
    instrumented()
    step()
    lumen_otel.uninstrument()
    assert len(layout.trace_ids()) == 3


def test_a_short_program_prunes_as_it_exits_and_loads_none_of_the_command_line(layout, programs, recordings):
    record_old_and_new(layout)
    assert len(recordings.runs) == 2  # which builds the index
    (layout.root.parent / "lumen.toml").write_text("retention_days = 30")
    source = """
        import atexit, sys
        atexit.register(lambda: print({"click", "rich", "lumen_otel.cli"} & set(sys.modules)))
        import lumen_otel
        with lumen_otel.trace("run"):
            lumen_otel.tool(lambda: 1)()
    """
    done = programs.plain(source, prelude="")
    assert (done.stdout, done.stderr) == ("set()\n", "")
    left = recordings.every_byte()
    assert OLD.encode() not in left and b"old words" not in left and b"new words" in left
    assert len(recordings.runs) == 2


def test_a_server_stays_under_its_size_and_keeps_content_with_no_call_pruning(layout, instrumented, monkeypatch):
    monkeypatch.setenv("LUMEN_RETENTION_GB", "1")
    monkeypatch.setenv("LUMEN_MAX_SIZE_GB", "0.0005")
    monkeypatch.setattr(recorder, "TEND_SECONDS", 0.005)
    monkeypatch.setattr(destination, "SURVEY_SECONDS", 0)
    monkeypatch.setattr(sizes, "_LEAST_REST", 0)
    pruners, choose = set(), expiry.Expiry.next_batch
    monkeypatch.setattr(
        expiry.Expiry, "next_batch", lambda *a, **k: pruners.add(threading.current_thread().name) or choose(*a, **k)
    )
    instrumented()
    rng, made = random.Random(0), []
    for _ in range(60):
        made.append(step(rng.randbytes(15_000).hex()))
        wait_for(lambda: layout.trace_file(made[-1]).exists() and recordings_size(layout) <= 400_000)
    assert pruners == {"lumen-upkeep"}
    lumen_otel.uninstrument()
    kept, problems = read_back(layout.root)
    assert 5 < len(kept) < 30 and set(kept) == set(made[-len(kept) :]) and problems == []
    assert all(exchanges[0][0] for _, content in kept.values() for exchanges in content.values())


def test_the_cap_applies_only_once_pruning_has_not_been_enough(layout, instrumented, monkeypatch, caplog):
    Writer(layout.root).step(OLD, [os.urandom(150_000)]).exit()
    monkeypatch.setenv("LUMEN_RETENTION_GB", "1")
    monkeypatch.setenv("LUMEN_MAX_SIZE_GB", "0.0001")
    with locks.holding(layout.resume_mark(next(iter(layout.segments()))[:16])):
        for keeps_content in (True, False):
            lumen_otel.instrument()
            assert current.recorder.destination.keeps_content == keeps_content
            step()
            lumen_otel.uninstrument()
    assert faults.counts["size cap"] and "without content" in caplog.text
    caplog.clear()


@pytest.mark.parametrize("by_size", [False, True])
def test_what_is_in_use_or_not_lumens_stays(by_size, layout):
    running, behind, resumed, crashed, fileless, foreign, newer, ended, damaged = RUNS[:9]
    live, lagging, dead, origin = (Writer(layout.root) for _ in range(4))
    live.journal.append([Start(running, "1" * 16, None, "agent", "a", 1, "a", {})])
    live.journal.close_segment()
    live.tick()
    lagging.step(behind).tick()
    lagging.journal.append([Start(behind, "2" * 16, None, "agent", "a", 1, "a", {})])  # not in its trace file yet
    dead.journal.append([Start(crashed, "3" * 16, None, "agent", "a", 1, "a", {})])
    dead.journal.close_segment()
    dead.tick()
    dead.die()
    origin.step(resumed).exit()
    Writer(layout.root).step(fileless).step(ended).step(damaged).exit()
    layout.trace_file(damaged).write_text("{")
    layout.trace_file(fileless).unlink()
    others = {
        layout.trace_file(foreign): '{"mine": 1}',
        layout.trace_file(newer): '{"lumen": {"format": 99}}',
        layout.root / "notes.json": "{}",
        layout.journal / "budget.sqlite": "the ledger",
    }
    for path, text in others.items():
        path.write_text(text)
    age(0 if by_size else 31, *layout.root.rglob("*"))
    with locks.holding(layout.resume_mark(origin.journal.writer)):
        assert prune(layout, load_settings(), 1) if by_size else month(layout)
    assert set(read_back(layout.root)[0]) == {running, behind, resumed} and not layout.trace_file(damaged).exists()
    assert {path: path.read_text() for path in others} == others
    live.die(), lagging.die()


def test_the_oldest_go_first_in_batches_until_four_fifths_are_left(layout, monkeypatch):
    monkeypatch.setattr(expiry, "BATCH_RUNS", 2)
    process = Writer(layout.root)
    for run in RUNS:
        process.step(run, [os.urandom(20_000)])
    process.exit()
    for days, run in enumerate(RUNS):
        age(days, layout.trace_file(run))
    size = recordings_size(layout)
    assert prune(layout, load_settings(), size * 1.12) == size
    assert prune(layout, load_settings(), size * 0.55, until=0) is None and len(layout.trace_ids()) == 8
    assert prune(layout, load_settings(), size * 0.55) == recordings_size(layout)
    assert sorted(layout.trace_ids()) == RUNS[:4]


@pytest.mark.parametrize("lock", ["retention.lock", "deleting.lock"])
def test_it_gives_way_to_another_process_that_is_deleting(lock, layout):
    record_old_and_new(layout)
    with locks.holding(layout.journal / lock):
        assert month(layout) is None and len(layout.trace_ids()) == 2
    assert month(layout) and layout.trace_ids() == [NEW]


def test_wherever_it_is_cut_short_a_run_is_whole_or_gone_and_the_next_turn_finishes(tmp_path, layout):
    class Killed(BaseException):
        pass

    for last in itertools.count():
        pauses = itertools.count()

        def pause(pauses=pauses, last=last):
            if next(pauses) == last:
                raise Killed

        record_old_and_new(layout := Layout(tmp_path / str(last)))
        whole, _ = read_back(layout.root)
        try:
            month(Layout(layout.root, pause))
            break
        except Killed:
            assert read_back(layout.root) in [(whole, []), ({NEW: whole[NEW]}, [])]
        month(layout)
        assert read_back(layout.root) == ({NEW: whole[NEW]}, []) and not layout.deleted_runs()
    assert last > 5


def test_a_slow_turn_does_not_put_off_the_next_once_the_directory_has_filled_again(layout):
    record_old_and_new(layout)
    sizes.Tally(layout, "retention").restart(0, cpu_seconds=60)
    turns = upkeep.Upkeep(load_settings(retention_gb=1e-7))
    turns.take_last_turn(bytes_written=10)
    assert len(layout.trace_ids()) == 2
    turns.take_last_turn(bytes_written=100)
    assert layout.trace_ids() == []


def test_an_exit_waits_for_a_turn_that_has_just_begun_and_finishes_it(layout, monkeypatch):
    record_old_and_new(layout)
    turns, has_begun = upkeep.Upkeep(load_settings(retention_days=30)), threading.Event()

    def slow_disk(descriptor):
        has_begun.set()
        wait_for(lambda: turns._closed_at)

    monkeypatch.setattr(os, "fsync", slow_disk)
    turns.tend(1)
    assert has_begun.wait(30)
    turns.take_last_turn(1)
    assert layout.trace_ids() == [NEW] and not layout.deleted_runs()


def test_an_exit_that_ran_out_of_time_is_not_repeated_by_the_next_program(layout, monkeypatch):
    record_old_and_new(layout)
    settings = load_settings(retention_days=30)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", itertools.count(step=upkeep.LONGEST_EXIT_SECONDS + 1).__next__)
        upkeep.Upkeep(settings).take_last_turn(1)
    upkeep.Upkeep(settings).take_last_turn(1)
    assert len(layout.trace_ids()) == 2
    (layout.journal / "retention.tally").unlink()
    upkeep.Upkeep(settings).take_last_turn(1)
    assert layout.trace_ids() == [NEW]


def test_a_large_segment_is_sealed_on_another_thread_and_never_at_exit(layout, instrumented, monkeypatch, recordings):
    monkeypatch.setattr(trace_files, "LARGE_SEGMENT_BYTES", 0)
    monkeypatch.setattr(recorder, "TEND_SECONDS", 0.005)
    instrumented()
    step()
    current.recorder.destination.journal.close_segment()
    wait_for(lambda: list(layout.segments().values()) == [".sealed"])
    wait_for(lambda: "lumen-upkeep" not in {thread.name for thread in threading.enumerate()})
    monkeypatch.setattr(upkeep.Upkeep, "tend", lambda self, written: None)
    step()
    lumen_otel.uninstrument()
    assert list(layout.segments().values()) == [".sealed", ".open"]
    assert [run.status for run in recordings.runs] == ["completed"] * 2
    assert set(layout.segments().values()) == {".sealed"}
