"""The clock, the order of sets and a request's labels cannot be repeated, and are no divergence."""

import json
import random
import string
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import anthropic
import openai
import pytest

from lumen_otel import ReplayDivergedError, recorded, replaying, tool
from lumen_otel.core.dialects import dialect_of
from lumen_otel.replay.match.clock_formats import with_recorded_present
from lumen_otel.replay.match.set_order import SetOrder
from lumen_otel.storage.requests.request_key import RequestKey
from tests.support.replies import CLAUDE, GPT
from tests.support.rerunning import rerun

THEN = datetime(2024, 2, 29, 9, 5, 7, 123456, timezone.utc)
# No two collide in this process, so that no rare pile-up of collisions can fail a test.
COLOURS = [*{hash(name) % 32: name for name in (f"sea green{number}" for number in range(99))}.values()][:12]
CLOCKS = [
    *("%A, %B %d at %I:%M:%S %p", "%c", "%x %X", "%H:%M", "%I:%M %p", "%A", "%a %H:%M %Z", "%B %Y", "%b %d"),
    *("%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d-%b-%Y", "%d %B", "%m/%d/%y", "%A %d %B %Y, %H:%M", "%I%p"),
    *("run_%Y%m%d_%H%M%S.log", "%Y%m%d", "%Y%m%dT%H%M%SZ", "%Y-%m-%d_%H-%M-%S", "%Y%m%d%H%M%S", "%Y%m%d-%H%M"),
    *("%a, %d %b %Y %H:%M:%S %z", "%Y-%m-%dT%H:%M:%S.%f%z", "%B %dth, %Y", "%Y年%m月%d日"),
]
LISTINGS = {
    "repr": lambda items: "{" + repr(list(items))[1:-1] + "}",
    "list": lambda items: f"Pick from {list(items)}.",
    "commas": lambda items: f"Hello, you. Pick from {', '.join(items)}, or say why not.",
    "json": lambda items: json.dumps({"colours": list(items)}),
    "bullets": lambda items: "Colours:\n" + "\n".join(f"- {item}" for item in items) + "\nPick one.",
    "words": lambda items: f"Use {' or '.join(items)}.",
    "numbered": lambda items: "Colours:\n" + "\n".join(f"{at}. {item}" for at, item in enumerate(items, 1)) + "\nGo.",
    "rules": lambda items: "Colours:\n" + "\n---\n".join(items) + "\nPick one.",
    "twice": lambda items: f"{' | '.join(items)} and again {list(items)}",
}


@pytest.fixture
def ask(provider):
    with openai.OpenAI() as client:
        yield lambda text, **options: client.chat.completions.create(
            model=GPT, messages=[{"role": "user", "content": text}], **options
        )


@pytest.mark.parametrize("form", CLOCKS)
def test_the_present_may_differ_in_any_everyday_format_and_another_time_may_not(form):
    def restated(moment):
        return with_recorded_present(f"It is {THEN.strftime(form)}. Go.", f"It is {moment.strftime(form)}. Go.")

    now = datetime.now(timezone.utc)
    other = now + timedelta(days=45, hours=3, minutes=12)
    assert restated(now) == f"It is {THEN.strftime(form)}. Go."
    assert restated(other) == f"It is {other.strftime(form)}. Go."


def test_the_present_is_known_in_another_zone_and_as_a_repr():
    in_india = datetime.now(timezone(timedelta(hours=5, minutes=30), "IST"))
    assert with_recorded_present("Friday 09:05 IST", f"{in_india:%A %H:%M %Z}") == "Friday 09:05 IST"
    assert with_recorded_present(repr({"at": THEN}), repr({"at": datetime.now(timezone.utc)})) == repr({"at": THEN})


@pytest.mark.parametrize("listing", LISTINGS)
def test_a_replay_takes_a_set_in_this_processs_order(record, ask, listing, caplog):
    spell, colours = LISTINGS[listing], set(COLOURS)
    run, _ = record(lambda: ask(f"{THEN:%A %H:%M}, {THEN.timestamp()}: {spell([*colours][::-1])}"))
    with replaying(run) as replay:
        ask(f"{datetime.now():%A %H:%M}, {time.time()}: {spell(colours)}")
    assert len(replay.outcome.tolerated) == 1
    caplog.clear()


@pytest.mark.parametrize("size", [2, 3, 5, 6, 9, 19, 40, 300])
def test_sets_of_any_size_are_recognised(size):
    chance, missed = random.Random(size), 0
    for _ in range(40):
        words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(5, 9))) for _ in range(size)]
        before, after = (f"Tags: {', '.join(items)}. Go." for items in (words, set(words)))
        restated = after
        for items, as_recorded in SetOrder(is_strict=False).reorderings(before, after):
            restated = restated.replace(items, as_recorded)
        missed += restated != before
    assert missed <= 4  # this process's hashes decide, and miss about one set in 300


def test_a_list_that_was_reordered_is_still_a_divergence(record, ask):
    backwards = [*{f"item{number}" for number in range(30)}][::-1]  # no set's order, whatever this process's hashes
    run, _ = record(lambda: ask(", ".join(backwards[15:] + backwards[:15])))
    with pytest.raises(ReplayDivergedError, match="differs from the recording"), replaying(run, strict=True):
        ask(", ".join(backwards))


def test_tools_or_numbered_lines_pass_only_in_a_sets_order_and_otherwise_unchanged(record, ask, caplog):
    def offer(names, lines, description="Paints."):
        tools = [{"type": "function", "function": {"name": name, "description": description}} for name in names]
        ask(LISTINGS["numbered"](lines), tools=tools)

    in_order = [*set(COLOURS)]
    backwards = in_order[::-1]
    recorded_order = backwards[6:] + backwards[:6]
    run, _ = record(lambda: offer(recorded_order, recorded_order))
    with replaying(run, strict=True):
        offer(in_order, in_order)
    for changed in ((backwards, in_order), (in_order, backwards), (in_order, in_order, "Erases.")):
        with pytest.raises(ReplayDivergedError, match="differs from the recording"), replaying(run, strict=True):
            offer(*changed)
    caplog.clear()


@pytest.mark.parametrize(
    ("source", "is_tolerated"),
    [
        ("tags = set(items)\nshown = list(tags)", True),
        ("seen = set()\nseen.add(1)\nshown = [*seen] if 1 in seen else []", True),
        ("shown = 'y' in {'y', 'yes'}", False),
        ("seen: set[str] = set()\nif 1 not in seen: seen.add(len(seen))", False),
        ("shown = sorted(set(items))", False),
    ],
)
def test_a_short_list_passes_for_a_set_only_where_the_code_can_see_a_sets_order(source, is_tolerated, tmp_path):
    file = tmp_path / "agent.py"
    file.write_text(f"{source}\nfound = explains(items)")
    module = {"__name__": "agent", "__file__": str(file), "items": [*set(COLOURS[:2])]}
    module["explains"] = SetOrder(is_strict=False).explains
    # On a thread of its own, since this module makes sets too.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(exec, file.read_text(), module).result()
    assert module["found"] is is_tolerated


def test_a_resume_does_not_repeat_a_tool_that_is_given_a_sets_items(record):
    told = []

    @tool
    def notify(users):
        told.append(users)

    def crash():
        notify([*set(COLOURS)][::-1])
        raise OSError("down")

    run, _ = record(crash)
    _, outcome = rerun(run, lambda: notify(list(set(COLOURS))), mode="resume")
    assert (len(told), outcome.divergence) == (1, None)


def test_labels_are_no_divergence_even_in_a_strict_replay(record, ask, provider):
    def program(user, **more):
        ask("Hi", user=user, metadata={"by": user}, prompt_cache_key=user, extra_body={"request_id": user}, **more)
        with anthropic.Anthropic() as claude:
            messages = [{"role": "user", "content": "Hi"}]
            claude.messages.create(model=CLAUDE, max_tokens=9, messages=messages, metadata={"user_id": user})

    run, _ = record(lambda: program("ann"))
    with replaying(run, strict=True) as replay:
        program("bob", store=False, service_tier="flex", safety_identifier="bob")
    assert (replay.outcome.tolerated, provider.requests) == ([], [])
    with pytest.raises(ReplayDivergedError, match="at temperature"), replaying(run):
        program("bob", temperature=0)


@pytest.mark.parametrize(
    ("api", "label"),
    [("google.generate", "labels"), ("bedrock.converse", "requestMetadata"), ("ollama.chat", "keep_alive")],
)
def test_each_api_has_its_own_labels(api, label):
    assert label in dialect_of(api).known_fields
    assert [*RequestKey(api, {label: b"1", "seed": b"1"}, None, ()).without_labels().fields] == ["seed"]


@pytest.mark.parametrize("mark", [tool, recorded])
def test_a_functions_argument_is_no_label(record, ask, mark):
    @mark
    def history(user):
        return user

    run, _ = record(lambda: ask(history("ann")))
    with pytest.raises(ReplayDivergedError, match="at user"), replaying(run):
        history("bob")
