"""A replay gives the program what it drew by chance, and a recording gives away nothing else."""

import asyncio
import base64
import copy
import inspect
import json
import os
import pickle
import random
import runpy
import secrets
import shutil
import string
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import choice, getrandbits
from random import random as random_float
from types import SimpleNamespace
from unittest import mock
from uuid import uuid4

import pydantic
import pytest

import lumen_otel
from lumen_otel import recorded, replaying, tool, trace
from lumen_otel.analysis.run.inputs import inputs_of
from lumen_otel.distro.hosts.asgi import serve_asgi
from lumen_otel.integrations.chance import compiled
from lumen_otel.recording.chance import generators
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.requests.chance import CHANCE_API, Drawn
from tests.support.rerunning import rerun


@tool
def use(value):
    """What it draws for itself is not drawn in a replay."""
    return [random.random(), random.choice(range(99)), new_id()] and value


def new_id():
    return uuid4().hex[:8]


class Ticket(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid4)


@dataclass
class Job:
    id: uuid.UUID = field(default_factory=uuid4)


def shuffled(items):
    random.shuffle(items)
    return items


def temporary_name():
    with tempfile.NamedTemporaryFile(suffix=".txt") as file:
        return file.name


def short_uuid():
    """Stands in for the library, whose own `uuid()` does the same."""
    number = eval(
        "(lambda: uuid4().int)()", {"__name__": "shortuuid.main", "__file__": "site-packages", "uuid4": uuid4}
    )
    alphabet = sorted({*string.ascii_letters, *string.digits} - {*"01IOl"})
    return "".join(alphabet[number // 57**place % 57] for place in range(22))[::-1]


SOURCES = {
    "floats": lambda: [random.random(), random_float(), random.uniform(1, 9), random.expovariate(2)],
    "choices": lambda: [choice(range(10**6)), random.choices("abc", [1, 2, 3], k=9), random.sample(range(99), 9)],
    "shuffle": lambda: shuffled([*range(500)]),
    "numbers": lambda: [random.randint(1, 6), f"{random.randint(10**6, 10**9):,}", random.randrange(5, 10**9, 5)],
    "bits": lambda: [getrandbits(8), f"{getrandbits(128):032x}", random.randbytes(16).hex()],
    "letters": lambda: ["".join(random.choices(string.ascii_letters, k=9)), choice(string.ascii_letters)],
    "letter by letter": lambda: "-".join(choice(string.digits) for _ in range(12)),
    "digits": lambda: [random.randint(0, 9) for _ in range(8)],
    "short codes": lambda: ["".join(random.choices(string.ascii_uppercase, k=4)) + " and" for _ in range(3)],
    "password": lambda: "".join(random.choices(string.ascii_letters * 3 + string.punctuation, k=16)),
    "instance": lambda: [random.Random().random(), random.Random().randint(1, 10**4)],
    "uuids": lambda: [str(uuid.uuid4()), str(uuid.uuid1()), str(Ticket().id), Job().id.hex],
    "short ids": lambda: [new_id(), f"ID{uuid4().hex[:6].upper()}", uuid4().hex[-4:], str(uuid4()).split("-")[1]],
    "other ids": lambda: [base64.urlsafe_b64encode(uuid4().bytes).decode()[:11], str(uuid4().int)[:9]],
    "shortuuid": lambda: [short_uuid(), short_uuid()[:12]],
    "decimal id": lambda: f"{uuid4().int % 10**8:08}",
    "tempfile": temporary_name,
}


@pytest.fixture(autouse=True)
def unseeded():
    random.seed()


def stored_values():
    source = TraceDirectory("traces")
    found = [given for run in source.runs() for given in inputs_of(run, source.exchanges(run), CHANCE_API)]
    return [draw.value for given in found for _, draws in Drawn.of(given.fields).streams for draw in draws]


@pytest.mark.parametrize("source", SOURCES)
def test_a_strict_replay_gets_the_same_values(record, source):
    def program():
        return [use(SOURCES[source]()) for _ in range(2)]

    run, then = record(program)
    now, outcome = rerun(run, program, strict=True)
    assert (now, outcome.divergence, outcome.tolerated) == (then, None, [])
    assert then[0] != then[1]
    with replaying(run, strict=True):  # and without the `trace()` that was around it
        assert program() == then


def test_a_temporary_folder_that_was_left_behind_or_is_elsewhere_is_no_divergence(record, tmp_path, monkeypatch):
    made = []

    def program():
        made.append(tempfile.mkdtemp())
        use(f"Write to {made[-1]}/out.txt")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run, _ = record(program)
    assert rerun(run, program, strict=True)[1].divergence is None
    shutil.rmtree(made[0])
    (tmp_path / "other").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "other"))
    assert rerun(run, program, strict=True)[1].divergence is None
    assert len(set(made)) == 3


@pytest.mark.parametrize("generator", [random, random.Random()], ids=["module", "instance"])
def test_draws_that_a_replay_skips_do_not_shift_a_seeded_programs(record, generator):
    @recorded
    def load():
        return generator.random()

    def program():
        generator.seed(42)
        return [use([generator.random(), load(), new_id()]) for _ in range(3)]

    run, then = record(program)
    now, outcome = rerun(run, program, strict=True)
    assert (now, outcome.divergence) == (then, None)


def in_tasks(work, delays):
    async def later(number):
        await asyncio.sleep(delays[number])
        return await asyncio.to_thread(work, number) if number % 2 else work(number)

    async def main():
        return await asyncio.gather(*map(later, range(len(delays))))

    return asyncio.run(main())


def in_a_pool(work, delays):
    with ThreadPoolExecutor(len(delays)) as pool:
        return list(pool.map(lambda number: time.sleep(delays[number]) or work(number), range(len(delays))))


def in_threads(work, delays):
    found = {}

    def later(number):
        time.sleep(delays[number])
        found[number] = work(number)

    threads = [threading.Thread(target=later, args=(number,)) for number in range(len(delays))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [found[number] for number in range(len(delays))]


@pytest.mark.parametrize("concurrently", [in_tasks, in_a_pool, in_threads])
def test_concurrent_work_gets_its_own_values_in_any_order(record, concurrently):
    def program(delays):
        drawn = concurrently(lambda number: [number, random.random(), new_id()], delays)
        return use(drawn)

    delays = [0, 0.005, 0.01, 0.015]
    run, then = record(lambda: program(delays))
    now, outcome = rerun(run, lambda: program(delays[::-1]), strict=True)
    assert (now, outcome.divergence) == (then, None)


def test_a_scripts_runs_replay_together_and_each_alone(instrumented):
    def job():
        before = new_id(), random.random()
        with trace("job") as run:
            return run.trace_id, use([*before, new_id(), random.random()])

    instrumented()
    runs, then = zip(*(job() for _ in range(3)), strict=True)
    lumen_otel.uninstrument()
    now, outcome = rerun(runs[-1], lambda: tuple(job()[1] for _ in range(3)), in_trace=False, strict=True)
    assert (now, outcome.divergence) == (then, None)
    with replaying(runs[1], strict=True):
        assert job()[1] == then[1]


def test_one_request_of_a_busy_server_replays_alone_to_the_same_response(instrumented):
    def make_app():
        persona, instance = random.random(), new_id()

        async def app(scope, receive, send):
            request_id, variant = new_id(), random.random()
            await asyncio.sleep(0)
            use([scope["path"], persona, instance, request_id, variant])
            await asyncio.sleep(0)
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": json.dumps([str(uuid4()), random.random()]).encode()})

        return app

    async def request(app, path):
        sent = []

        async def send(message):
            sent.append(message)

        await serve_asgi(app, {"type": "http", "method": "GET", "path": path}, None, send)
        return sent[-1]["body"]

    async def serve(*paths):
        app = make_app()
        return await asyncio.gather(*(request(app, path) for path in paths))

    instrumented()
    then = asyncio.run(serve(*(f"/{number}" for number in range(20))))
    lumen_otel.uninstrument()
    [run] = [run for run in TraceDirectory("traces").runs() if "'/13'" in run.steps[0].input_preview]
    with replaying(run.trace_id, strict=True):
        assert asyncio.run(serve("/13")) == [then[13]]


@pytest.mark.parametrize(("choices", "kept"), [({"mode": "resume"}, 2), ({"mode": "fork", "live_from": 2}, 1)])
def test_new_work_gets_fresh_ids(record, choices, kept):
    ids = []

    def program(steps):
        for _ in range(steps):
            ids.append(new_id())
            use(ids[-1])
        raise OSError("down")

    run, _ = record(lambda: program(2))
    _, outcome = rerun(run, lambda: program(4), repeat_tools=True, **choices)
    assert (outcome.divergence, outcome.live_steps) == (None, 4 - kept)
    assert ids[2 : 2 + kept] == ids[:kept] and len(set(ids)) == 6 - kept


def test_a_resume_goes_on_with_an_id_that_only_a_tools_result_showed(record):
    def program(fails):
        job = new_id()
        save = tool(lambda part: f"saved {job}/{part}")
        return [save(1), 1 / 0 if fails else save(2)], job

    run, _ = record(lambda: program(True))
    (saved, job), _ = rerun(run, lambda: program(False), mode="resume")
    assert saved == [f"saved {job}/1", f"saved {job}/2"]


def test_a_resume_can_itself_be_replayed(record):
    def program(steps):
        found = [use([new_id(), random.random()]) for _ in range(steps)]
        return found if steps > 1 else 1 / 0

    run, _ = record(lambda: program(1))
    resumed, _ = rerun(run, lambda: program(3), mode="resume")
    assert rerun("last", lambda: program(3), strict=True)[0] == resumed


def test_a_secret_that_no_step_shows_is_not_stored(record):
    def program():
        token = uuid4()
        use(f"The reference is {token.hex[:6]}.")
        made = [uuid4(), random.randint(10**5, 10**6), getrandbits(128), random.randbytes(16), temporary_name()]
        made += [
            "".join(random.choices(string.ascii_letters, k=20)),
            "".join(choice(string.ascii_letters) for _ in "123456"),
        ]
        made += ["".join(random.sample(string.ascii_letters, 12)), random.Random(secrets.randbits(64)).random()]
        made += [[random.randint(0, 9) for _ in range(6)], [choice([*string.ascii_letters]) for _ in range(6)]]
        use("finished")
        return token, made

    _, (token, _) = record(program)
    assert stored_values() == [token.hex[:6] + "?" * 26]


def test_what_the_system_gave_is_neither_stored_nor_repeated(record):
    drawn = []

    def program():
        system = random.SystemRandom()
        drawn.append(
            [secrets.token_hex(), secrets.randbelow(10**12), os.urandom(8), system.random(), system.getrandbits(64)]
        )
        use("finished")

    run, _ = record(program)
    rerun(run, program)
    assert stored_values() == [] and all(then != now for then, now in zip(*drawn, strict=True))


@pytest.mark.parametrize("setting", [("LUMEN_CONTENT_CAPTURE", "metadata_only"), ("LUMEN_RECORD_IO", "false")])
def test_nothing_is_stored_without_content_or_io(record, setting, monkeypatch):
    monkeypatch.setenv(*setting)
    record(lambda: use([random.random(), new_id()]))
    assert [len(run.steps) + len(run.inputs) for run in TraceDirectory("traces").runs()] == [1]


def test_stored_values_do_not_predict_the_next(record):
    """Whoever knows the whole state at one of them knows no later one past the next hundred."""

    def program():
        clone = random.Random(0)
        super(random.Random, clone).setstate(super(random.Random, random._inst).getstate())
        values = use([random.random() for _ in range(400)])
        return [value == super(random.Random, clone).random() for value in values]

    _, is_predicted = record(program)
    assert len(stored_values()) == 400 and not any(is_predicted[100:])


@pytest.mark.parametrize("seed", [7, 2**31 + 5, 1.5, "text", os.urandom(32)], ids=type)
@pytest.mark.parametrize("drawn_before", [None, 0, 1, 2000])
def test_a_program_that_seeds_itself_gets_its_own_stream(record, seed, drawn_before):
    def start():
        random.seed(seed)
        return [random.random() for _ in range(drawn_before or 0)]

    def draw():
        return [(random.random(), random.randint(1, 99), random.getrandbits(40)) for _ in range(300)]

    start()
    expected = draw()
    is_early = drawn_before is not None  # before Lumen starts
    start() if is_early else random.seed()
    _, drawn = record(lambda: [is_early or start(), use(draw())][1])
    assert drawn == expected
    assert len(stored_values()) == (900 if seed == 7 else 0)


CLOCKS = {
    "seconds": time.time,
    "whole seconds": lambda: int(time.time()),
    "milliseconds": lambda: int(time.time() * 1000),
    "nanoseconds": time.time_ns,
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("is_early", [False, True], ids=["in the run", "before Lumen starts"])
def test_a_program_that_seeds_from_the_clock_keeps_its_stream_and_replays(record, clock, is_early):
    def start(seed):
        random.seed(seed)
        generators_now[:] = [random, random.Random(seed)]

    def program(seed):
        is_early or start(seed)
        return use([generator.randint(1, 999) for generator in generators_now for _ in range(150)])

    generators_now, seed = [], CLOCKS[clock]()
    start(seed)
    reference = random.Random(seed)
    expected = [reference.randint(1, 999) for _ in range(150)] * 2
    run, then = record(lambda: program(seed))
    start(seed - 1)
    now, outcome = rerun(run, lambda: program(seed - 1), strict=True)
    assert (then, now, outcome.divergence) == (expected, expected, None)


def test_a_stream_that_was_seeded_long_before_goes_on_unchanged(record):
    reference = random.Random(7)
    random.seed(7)
    assert random.randbytes(100_000) == reference.randbytes(100_000)
    _, drawn = record(lambda: use([random.random() for _ in range(300)]))
    assert drawn == [reference.random() for _ in range(300)]


def test_a_saved_state_repeats_and_little_of_it_is_stored(record):
    def program():
        state = random.getstate()
        first = [random.random() for _ in range(500)]
        random.setstate(state)
        return use(first == [random.random() for _ in range(500)])

    assert record(program)[1] is True
    assert len(stored_values()) == generators._MOST_OF_ONE_STATE


def test_a_hot_loop_stores_next_to_nothing_and_later_draws_repeat(record):
    def program():
        for _ in range(50_000):
            random.random()
        return [use([random.random(), random.randint(1, 99), new_id()]), use(random.random())]

    run, then = record(program)
    assert len(stored_values()) < 12
    assert rerun(run, program, strict=True)[0] == then


def test_the_functions_stay_what_they_were(instrumented):
    functions = (random.random, random.getrandbits, random.seed, random.Random.random, uuid.uuid4, uuid.uuid1)
    signatures, code = [*map(inspect.signature, functions)], uuid.uuid4.__code__
    instrumented()
    now = (random.random, random.getrandbits, random.seed, random.Random.random, uuid.uuid4, uuid.uuid1)
    assert [*map(inspect.signature, now)] == signatures
    assert pickle.loads(pickle.dumps(uuid.uuid4)) is uuid4 and 0 <= pickle.loads(pickle.dumps(random.random))() < 1
    assert pickle.loads(pickle.dumps(random.Random.random)) is random.Random.random
    generator = random.Random()
    assert copy.deepcopy(generator).random() == pickle.loads(pickle.dumps(generator)).random() == generator.random()
    with mock.patch("random.random", return_value=0.5), mock.patch.object(generator, "random", return_value=0.5):
        assert (random.random(), generator.uniform(0, 4)) == (0.5, 2)
    with pytest.raises(ValueError, match=r"negative|positive"):
        random.getrandbits(-1)
    lumen_otel.uninstrument()
    assert (random.random, random_float, uuid.uuid4.__code__) == (functions[0], functions[0], code)


def test_a_finaliser_can_draw_while_python_exits():
    source = """
import random, tempfile, uuid, lumen_otel
lumen_otel.instrument()
class Last:
    def __del__(self):
        print(uuid.uuid4().version, random.Random(1).randint(1, 9), bool(tempfile.mktemp()))
last = Last()
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("4 3 True\n", "")


def test_numba_is_told_of_the_functions_that_replace_those_it_knows(instrumented, monkeypatch):
    """Numba is too large to install for this, so a table stands in for its own."""
    overloads = {}
    extending = SimpleNamespace(overload=lambda function: lambda typer: overloads.update({function: typer}))
    monkeypatch.setitem(sys.modules, "numba.extending", extending)
    monkeypatch.setitem(sys.modules, "numba.cpython.randomimpl", SimpleNamespace())
    monkeypatch.setattr(compiled, "_has_taught", False)
    instrumented()
    assert overloads.keys() == {random.random, random.getrandbits}
    assert 0 <= overloads[random.random]()() < 1 and overloads[random.getrandbits](int)(3) < 8


@pytest.mark.parametrize("seed", ["", "7"])
def test_a_divergence_names_numpy_only_where_the_code_draws_unseeded(record, tmp_path, seed):
    file = tmp_path / "shots.py"
    file.write_text(f"import numpy\ndef ask(text): use([text, numpy.random.default_rng({seed}).random()])")
    ask = runpy.run_path(str(file), {"use": use})["ask"]
    run, _ = record(lambda: ask("one"))
    _, outcome = rerun(run, lambda: ask("two"))
    assert ("If that came from NumPy" in outcome.divergence) == (not seed)
