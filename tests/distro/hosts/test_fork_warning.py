"""Python's warning of a fork beside threads is given for the program's threads, and never for Lumen's."""

import os
import sys
import threading

import pytest

from tests.support.servers import unused_port

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

FORKS = """
import _thread, os, sys, threading, time, warnings
from lumen_otel import event, tool

def warnings_of(forks):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(forks):
            tool(lambda: event("step"))()
            if os.fork() == 0:
                os._exit(0)
            os.wait()
        warnings.warn("another", DeprecationWarning)
    return len(seen) - 1

print(warnings_of(30))
done = threading.Event()
(own := threading.Thread(target=done.wait)).start()
print(warnings_of(1))
done.set()
own.join()
_thread.start_new_thread(time.sleep, (60,))  # as a library in C would
print(warnings_of(1), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize(("name", "metrics"), [("previous", "otlp,prometheus"), ("new-python", None)])
def test_only_the_programs_own_threads_cause_it(name, metrics, environment, programs, collector):
    collector.delay = threading.Event()  # so that the export's threads cannot be stopped
    exporting = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_METRICS_EXPORTER": metrics,
        "OTEL_EXPORTER_PROMETHEUS_PORT": str(unused_port()),
    }
    scripts = environment(name).path / "bin"
    _, program = programs.write(FORKS, prelude="")
    command = [scripts / "opentelemetry-instrument", scripts / "python", program]
    done = programs.execute(command, LUMEN_MAX_COST_PER_RUN="1", **(exporting if metrics else {}))
    collector.delay.set()
    by_lumen, by_a_thread, by_an_unknown_thread = map(int, done.stdout.split())
    assert (by_lumen, by_a_thread) == (0, 1)
    assert by_an_unknown_thread == 1 or sys.platform != "linux"
