"""Compare what recording costs in an empty directory and beside 100,000 trace files and 50,000 journal segments.

One program makes a single step under `lumen run`; another makes 2,000 runs of one step, as a server does. Each figure
is the whole process's CPU, as the least of the rounds. The earlier files are copies of one run's. Last, the
first program takes a turn at retention, with nothing to delete and with 10,000 old runs.
Exits 1 if either takes over 1.25 times as much in the full directory.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from lumen_otel.storage.layout import SEALED, Layout

TRACE_FILES, SEGMENTS, SLACK = 100_000, 50_000, 1.25
PROGRAM = """
import sys, lumen_otel
look = lumen_otel.tool(name="look")(lambda number: number)
for number in range(int(sys.argv[1])):
    with lumen_otel.trace("request"):
        look(number)
"""


def cpu_seconds(folder, runs, **settings):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "lumen_otel", "run", "--", sys.executable, "-c", PROGRAM, str(runs)]
    subprocess.run(command, env=os.environ | {"LUMEN_TRACE_DIR": str(folder), **settings}, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fill(folder):
    cpu_seconds(folder, 1)
    layout = Layout(folder)
    run, segment = next(folder.glob("*.json")).read_bytes(), next(layout.journal.glob(f"*{SEALED}")).read_bytes()
    for number in range(TRACE_FILES):
        layout.trace_file(f"{number:032x}").write_bytes(run)
    for number in range(SEGMENTS):
        layout.segment_file(f"{number:016x}-000001", SEALED).write_bytes(segment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, ratios = parser.parse_args().rounds, []
    with tempfile.TemporaryDirectory() as scratch:
        fill(full := Path(scratch, "full"))
        print(f"the process that measures the journal, once an hour: {cpu_seconds(full, 1):.2f} s")
        for runs in (1, 2000):
            pairs = [(cpu_seconds(Path(scratch, f"{runs}-{n}"), runs), cpu_seconds(full, runs)) for n in range(rounds)]
            empty, filled = map(min, zip(*pairs, strict=True))
            ratios.append(filled / empty)
            print(f"{runs:5,} runs: {empty:.2f} s when empty, {filled:.2f} s when full ({ratios[-1]:.2f})")
        for old in (0, 10_000):
            for number in range(old):
                os.utime(Layout(full).trace_file(f"{number:032x}"), (0, 0))
            (Layout(full).journal / "retention.tally").unlink(missing_ok=True)
            before = len(Layout(full).trace_ids()) + 1
            seconds = cpu_seconds(full, 1, LUMEN_RETENTION_DAYS="30")
            print(f"a process that prunes {before - len(Layout(full).trace_ids()):,} runs as it exits: {seconds:.2f} s")
        print(f"the peak of any process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB")
    sys.exit("a full directory costs more" if max(ratios) > SLACK else None)


if __name__ == "__main__":
    main()
