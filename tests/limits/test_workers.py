"""A worker bills each job to whoever queued it, or else to no one. Work that a run hands off stays under its limits."""

import asyncio
import copy
import os
import queue
import sys
import threading
from collections import deque
from contextlib import suppress

import openai
import pytest

from lumen_otel import BudgetExceededError, scope, trace, uninstrument
from tests.limits.calls import COST, ask, ask_until_refused, question
from tests.support.programs import LIGHT_PRELUDE

USERS = ["u0", "u1", "u2"]


def users_billed(recordings):
    uninstrument()
    steps = sorted((step for run in recordings.runs for step in run.steps), key=lambda step: step.start_ns)
    return [step.labels.user_id for step in steps]


def serve(block, put, work, done):
    """The first user's request starts the worker, and each waits for its job."""
    worker = threading.Thread(target=work)
    for user in USERS:
        with block(user_id=user):
            put(user)
            if user == USERS[0]:
                worker.start()
            assert done.acquire(timeout=30)
    put(None)
    worker.join()


@pytest.mark.parametrize("block", [trace, scope])
@pytest.mark.parametrize(
    ("kind", "billed"), [(queue.Queue, USERS), (queue.LifoQueue, USERS), (queue.SimpleQueue, ["u0", None, None])]
)
def test_a_thread_that_the_first_request_started(block, kind, billed, limited, recordings):
    limited()
    jobs, done = kind(), threading.Semaphore(0)

    def work():
        for _ in iter(jobs.get, None):
            ask()
            done.release()

    serve(block, jobs.put, work, done)
    assert users_billed(recordings) == billed


def test_a_worker_that_fetches_each_job_in_a_method_and_borrows_from_a_pool(limited, recordings):
    limited()
    done = threading.Semaphore(0)

    class Worker:
        def __init__(self):
            self.jobs, self.pool = queue.Queue(), queue.Queue()

        def next_job(self):
            return self.jobs.get(timeout=30)

        def borrow(self):
            return self.pool.get()

        def give_back(self, client):
            self.pool.put(client)

        def run(self):
            while self.next_job():
                client = self.borrow()
                ask()
                self.give_back(client)
                done.release()

    worker = Worker()
    worker.give_back("a client")
    serve(trace, lambda job: worker.jobs.put(item=job), worker.run, done)
    assert users_billed(recordings) == USERS


def test_a_task_that_waits_for_jobs_with_a_timeout(limited, recordings):
    limited()

    async def work(jobs):
        while True:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asyncio.Queue().get(), 0)
            answer = await asyncio.wait_for(jobs.get(), 30)
            answer.set_result(await asyncio.to_thread(ask))

    async def main():
        jobs, worker = asyncio.Queue(), None
        for user in USERS:
            with trace(user_id=user):
                worker = worker or asyncio.create_task(work(jobs))
                await jobs.put(answer := asyncio.get_running_loop().create_future())
                await answer

    asyncio.run(main())
    assert users_billed(recordings) == USERS


@pytest.mark.parametrize("names_its_user", [False, True])
def test_a_thread_with_a_queue_of_its_own_making(names_its_user, limited, recordings):
    limited()
    jobs, ready, done = deque(), threading.Semaphore(0), threading.Semaphore(0)
    has_work = threading.Condition()

    def put(job):
        with has_work:
            jobs.append(job)
            has_work.notify()
        ready.release()

    def recognisable():
        while True:
            with has_work:
                has_work.wait_for(lambda: jobs)
            if jobs.popleft() is None:
                return
            ask()
            done.release()

    def with_a_trace_for_each_job():
        while ready.acquire() and (user := jobs.popleft()):
            with trace("job", user_id=user):
                ask()
            done.release()

    serve(trace, put, with_a_trace_for_each_job if names_its_user else recognisable, done)
    assert users_billed(recordings) == (USERS if names_its_user else ["u0", None, None])
    assert len(next(run for run in recordings.runs if run.steps).steps) == 1


def test_a_task_serves_others_while_its_run_goes_on_and_each_job_has_its_senders_cap(limited, recordings):
    limited()
    refused = []

    async def work(jobs):
        async with openai.AsyncOpenAI() as client:
            while True:
                user = await jobs.get()
                try:
                    await client.chat.completions.create(**question("Hi."))
                except BudgetExceededError:
                    refused.append(user)
                jobs.task_done()

    async def request(jobs, user):
        with trace(user_id=user, max_cost_usd=0 if user == "u1" else 1):
            await jobs.put(user)  # and does not wait for it

    async def main():
        jobs, first_is_in = asyncio.Queue(), asyncio.Event()

        async def first():
            with trace(user_id="u0", max_cost_usd=0):
                worker = asyncio.create_task(work(jobs))
                first_is_in.set()
                await worker

        long_run = asyncio.create_task(first())
        await first_is_in.wait()
        await asyncio.gather(*(request(jobs, user) for user in USERS[1:]))
        await jobs.join()
        long_run.cancel()
        with suppress(asyncio.CancelledError):
            await long_run

    asyncio.run(main())
    assert (users_billed(recordings), refused) == (["u1", "u2"], ["u1"])


@pytest.mark.parametrize("way", ["loop", "queue", "pool of keys"])
def test_work_that_outlives_its_block_stays_under_its_cap(way, limited, provider, recordings):
    limited()
    has_ended, items = threading.Event(), queue.Queue()
    if way == "pool of keys":
        with trace(user_id="someone else"):
            items.put("key")

    def loop():
        has_ended.wait()
        ask_until_refused(most=20)

    def off_a_queue():
        has_ended.wait()
        with suppress(BudgetExceededError):
            while not items.empty():
                items.get()
                ask()

    def with_a_pool():
        has_ended.wait()
        with suppress(BudgetExceededError):
            for _ in range(20):
                key = items.get()
                ask()
                items.put(key)

    with trace(user_id="u0", max_cost_usd=5 * COST):
        for number in range(20 if way == "queue" else 0):
            items.put(number)
        thread = threading.Thread(target={"loop": loop, "queue": off_a_queue, "pool of keys": with_a_pool}[way])
        thread.start()
    has_ended.set()
    thread.join()
    assert (len(provider.requests), users_billed(recordings)) == (4, ["u0"] * 5)


def test_a_run_that_reads_a_queue_itself_keeps_its_own_steps(limited, recordings):
    limited()
    news = queue.Queue()
    with trace(user_id="u0"):
        news.put("news")
    with trace(user_id="u1"):
        while not news.empty():
            news.get()
            ask()
    assert users_billed(recordings) == ["u1"]


CHILDREN = """
import multiprocessing, subprocess, sys, lumen_otel

def off_a_queue(jobs, done):
    while jobs.get():
        ask()
        done.send(1)

def off_a_pipe(jobs, done):
    while jobs.recv():
        ask()
        done.send(1)

def serve(start, put, wait):
    for user in ("u0", "u1", "u2"):
        with lumen_otel.trace(user_id=user):
            if user == "u0":
                start()
            put(user)
            wait()

if sys.argv[1:]:
    for line in sys.stdin:
        ask()
        print(flush=True)
    sys.exit()

forking = multiprocessing.get_context("fork")
jobs, (ours, theirs) = forking.Queue(), forking.Pipe()
for work, source, put in ((off_a_pipe, theirs, ours.send), (off_a_queue, jobs, lambda job: jobs.put(job))):
    worker = forking.Process(target=work, args=(source, theirs))
    serve(worker.start, put, ours.recv)
    put(None)
    worker.join()

def start():
    global child
    child = subprocess.Popen([sys.executable, __file__, "child"], stdin=-1, stdout=-1, text=True)

serve(start, lambda user: print(user, file=child.stdin, flush=True), lambda: child.stdout.readline())
child.communicate()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_child_processes_that_the_first_request_started(programs, recordings):
    prelude = LIGHT_PRELUDE + "from lumen_otel.recording import workers; workers._LOOKING_SHARE = 1e9\n"
    programs.lumen("run", "--", sys.executable, programs.write(CHILDREN, prelude=prelude)[1], PYTHONWARNINGS="ignore")
    assert users_billed(recordings) == ["u0", None, None, *USERS, "u0", None, None]


def test_a_queue_that_holds_a_runs_job_can_still_be_copied(instrumented):
    instrumented()
    jobs = asyncio.Queue()
    with trace(user_id="u0"):
        jobs.put_nowait("job")
    assert copy.deepcopy(jobs).get_nowait() == jobs.get_nowait() == "job"
