"""Record, replay and resume a conversation whose session is stored, in one process: the imports are slow."""

import json
import os

import lumen_otel
from lumen_otel.replay.execution import execute
from lumen_otel.replay.plan import Plan
from lumen_otel.replay.script import Script


def traced(program):
    lumen_otel.instrument()
    try:
        with lumen_otel.trace("support") as run:
            result = program()
    except TimeoutError:
        result = "crashed"
    finally:
        lumen_otel.uninstrument()
    return run.trace_id, result


def again(run, program, **choices):
    results = []

    def start(environment, descriptors):
        before = dict(os.environ)
        os.environ.update(environment)
        results.append(traced(program)[1])
        os.environ.clear()
        os.environ.update(before)
        return 0

    script = Script(Plan(run=run, trace_dir=os.path.abspath("traces"), **choices))
    script.check_decided()
    _, outcome = execute(script, {"LUMEN_RUN_ID": os.urandom(16).hex()}, start)
    assert outcome.divergence is None, outcome.divergence
    return results[0]


def play_sessions(say, stored, *kinds):
    """`say(kind, text)` takes a turn, and `stored(kind)` gives the session's texts."""
    for kind in kinds:

        def two_turns(crashes, kind=kind):
            first = say(kind, "Second")
            if crashes:
                raise TimeoutError
            return [first, say(kind, "Third")]

        traced(lambda kind=kind: say(kind, "First"))
        crashed, _ = traced(lambda: two_turns(crashes=True))
        before = stored(kind)
        replayed = again(crashed, lambda: two_turns(crashes=True))
        again(crashed, lambda: two_turns(crashes=True), mode="fork", live_from=1)
        is_unchanged = stored(kind) == before
        resumed = again(crashed, lambda: two_turns(crashes=False), mode="resume")
        print("=>", json.dumps([kind, replayed, is_unchanged, resumed, stored(kind)]))
