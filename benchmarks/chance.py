"""Measure what Lumen adds to a draw by chance, to a hot loop of them, to a new task, and to a queue's item.

One process switches Lumen on and off by turns. Every figure is CPU, and the median of the rounds.
"""

import argparse
import asyncio
import queue
import random
import statistics
import sys
import tempfile
import time
import tracemalloc
import uuid
from pathlib import Path

import lumen_otel

HOT = 1_000_000
FEW = 1000
MAX_ADDED_SECONDS = 0.25  # to a million calls of `random.random()`
MAX_KEPT_KILOBYTES = 1000


@lumen_otel.tool
def step():
    pass


def floats(times):
    for _ in range(times):
        random.random()


def integers(times):
    for _ in range(times):
        random.randint(1, 6)


def ids(times):
    for _ in range(times):
        uuid.uuid4()


def tasks(times):
    async def main():
        for _ in range(times):
            await asyncio.create_task(asyncio.sleep(0))

    asyncio.run(main())


def items(times):
    jobs = queue.Queue()
    for number in range(times):
        jobs.put(number)
        jobs.get()


def seconds(work, times):
    started = time.thread_time()
    work(times)
    return time.thread_time() - started


def bare_and_recorded(work, times, rounds):
    bare, recorded = [], []
    for _ in range(rounds):
        bare.append(seconds(work, times))
        random.seed()  # as at a program's start
        with tempfile.TemporaryDirectory() as folder:
            lumen_otel.instrument(trace_dir=folder)
            with lumen_otel.trace("chance"):
                recorded.append(seconds(work, times))
                step()
            lumen_otel.uninstrument()
    return statistics.median(bare), statistics.median(recorded)


def kept_kilobytes():
    """The peak of memory, and the journal, for a run with a hot loop."""
    random.seed()
    with tempfile.TemporaryDirectory() as folder:
        lumen_otel.instrument(trace_dir=folder)
        with lumen_otel.trace("chance"):
            tracemalloc.start()
            floats(HOT)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            step()
        lumen_otel.uninstrument()
        return peak / 1000, sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    cases = [(floats, FEW), (floats, HOT), (integers, FEW), (integers, HOT // 10), (ids, FEW), (ids, HOT // 20)]
    added = {}
    print(f"{'':10}{'calls':>10}{'bare, µs':>10}{'added, µs':>11}")
    for work, times in (*cases, (tasks, FEW * 5), (items, FEW * 5)):
        bare, recorded = bare_and_recorded(work, times, rounds)
        added[work, times] = recorded - bare
        print(f"{work.__name__:10}{times:10,}{bare / times * 1e6:10.2f}{(recorded - bare) / times * 1e6:11.2f}")
    memory, disk = kept_kilobytes()
    print(f"A run with {HOT:,} draws: {memory:.0f} kB of memory at most, and {disk:.1f} kB on disk")
    return int(added[floats, HOT] > MAX_ADDED_SECONDS or max(memory, disk) > MAX_KEPT_KILOBYTES)


if __name__ == "__main__":
    sys.exit(main())
