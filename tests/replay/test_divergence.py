"""A change is caught at its step; what merely varies between runs is tolerated, and said."""

import contextlib
import copy
import random

import openai
import pytest

from lumen_otel import ReplayDivergedError, replaying, tool
from lumen_otel.storage.journal.records import FORMAT, Header, frame
from tests.support import replies
from tests.support.replies import GPT

CARD, OTHER_CARD = "4242424242424242", "5555555555554444"


@pytest.fixture
def ask(provider):
    with openai.OpenAI() as client:
        yield lambda text, **options: client.chat.completions.create(
            model=GPT, messages=[{"role": "user", "content": text}], **options
        )


@tool
def lookup(**arguments):
    return "found"


def test_the_message_names_the_step_the_field_both_sides_and_the_next_move(record, ask, provider):
    run, _ = record(lambda: [ask("Hi"), ask("You are a careful support agent.")])
    with pytest.raises(ReplayDivergedError) as raised, replaying(run):
        ask("Hi")
        ask("You are a quick support agent.")
    assert str(raised.value) == (
        "Step 2 differs from the recording at messages[0].content\n"
        '  recorded: "You are a careful support agent."\n'
        '  now:      "You are a quick support agent."\n'
        "To go on with the recorded answers: add loose=True\n"
        f"To try this change for real: lumen replay {run[:8]} --live-from 2 -- CMD"
    )
    assert provider.requests == []


def test_a_swallowed_divergence_holds_and_is_raised_at_the_end(record, ask, provider):
    run, _ = record(lambda: ask("Hi"))
    with pytest.raises(ReplayDivergedError, match="Step 1 differs"), replaying(run):
        with contextlib.suppress(Exception):
            ask("Changed")
        with pytest.raises(ReplayDivergedError):
            ask("Hi")
    assert provider.requests == []


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ("ask", r"Step 2, lookup\(order='A1'\), was recorded, but the program never asked"),
        ("ask lookup ask", "Step 3, gpt-4o-mini, is past the end"),
        ("ask ask", r"Step 2 differs from the recording at what is called\n.*lookup\(order='A1'\)\n.*gpt-4o-mini"),
    ],
)
def test_a_missing_an_extra_or_another_step(calls, message, record, ask):
    steps = {"ask": lambda: ask("Hi"), "lookup": lambda: lookup(order="A1")}
    run, _ = record(lambda: [step() for step in steps.values()])
    with pytest.raises(ReplayDivergedError, match=message), replaying(run):
        for name in calls.split():
            steps[name]()


def leaves(node, path=""):
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        place = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".lstrip(".")
        yield from leaves(item, place) if isinstance(item, dict | list) else [(node, key, place)]


@pytest.mark.slow
def test_every_seeded_mutation_is_caught_at_its_step_and_field(record, provider):
    schema = {"type": "object", "properties": {"order": {"type": "string", "maxLength": 8}}, "required": ["order"]}
    tools = [{"type": "function", "function": {"name": "lookup", "description": "Find it.", "parameters": schema}}]
    steps, history = [], [{"role": "system", "content": "Be careful. " * 30}]
    for turn in range(4):
        history.append({"role": "user", "content": f"Question {turn}"})
        steps.append(
            {"model": GPT, "messages": history, "tools": tools, "temperature": 0.5, "logprobs": False, "seed": 7}
        )
        steps[-1] = copy.deepcopy(steps[-1])
        steps.append({"order": f"A{turn}", "options": {"depth": 2, "fields": ["price", "state"]}})
    client = openai.OpenAI()

    def program(plan):
        for step in plan:
            client.chat.completions.create(**step) if "model" in step else lookup(**step)

    run, _ = record(lambda: program(steps))
    rng = random.Random(4)
    for _ in range(120):
        plan, at = copy.deepcopy(steps), rng.randrange(len(steps))
        holder, key, path = rng.choice(list(leaves(plan[at])))
        old = holder[key]
        if isinstance(old, str):
            cut = rng.randrange(len(old))
            holder[key] = rng.choice([old + " ", old[:cut] + old[cut + 1 :], old[:cut] + "x" + old[cut:]])
        else:
            holder[key] = (not old) if isinstance(old, bool) else old + 1
        with pytest.raises(ReplayDivergedError) as raised, replaying(run):
            program(plan)
        assert str(raised.value).startswith(f"Step {at + 1} differs from the recording at {path}\n")
    assert provider.requests == []


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("2026-12-31T23:59:58.123456+00:00", "2027-01-01T00:00:02Z"),
        ("2026-12-31 23:59:58", "2027-01-01 00:00:02.5"),
        ("Thursday, December 31, 2026", "Friday, January 1, 2027"),
        ("Thu Dec 31 23:59:58 2026", "Fri Jan  1 00:00:02 2027"),
        ("1798761598.25", "1798761602.5"),
        ("3f2b8c1e-9d4a-4e7b-8a6c-0123456789ab", "00000000-9d4a-4e7b-8a6c-ba9876543210"),
    ],
)
def test_timestamps_and_uuids_are_tolerated_and_reported_unless_strict(then, now, record, ask, caplog):
    run, _ = record(lambda: [ask(f"It is {then}."), lookup(at=then)])
    with replaying(run) as replay:
        ask(f"It is {now}.")
        lookup(at=now)
    assert replay.outcome.tolerated == [
        f'step 1 at messages[0].content: "It is {then}." is now "It is {now}."',
        f'step 2 at at: "{then}" is now "{now}"',
    ]
    assert "Tolerated a difference in step 1" in caplog.text
    caplog.clear()
    with pytest.raises(ReplayDivergedError), replaying(run, strict=True):
        ask(f"It is {now}.")


def test_an_exact_match_beats_a_tolerated_one(record, ask, provider):
    provider.queue(replies.chat("Thursday"), replies.chat("Friday"))
    run, _ = record(lambda: [ask("2026-12-31?"), ask("2027-01-01?")])
    with replaying(run):
        assert [ask(day).choices[0].message.content for day in ("2027-01-01?", "2026-12-31?")] == ["Friday", "Thursday"]


def test_the_users_own_patterns(record, ask, tmp_path, caplog):
    run, _ = record(lambda: ask("Ticket T-17 on host a1"))
    (tmp_path / "lumen.toml").write_text("replay_ignore = ['T-\\d+']")
    with replaying(run, ignore=[r"host \w+"]):
        ask("Ticket T-99 on host b2")
    caplog.clear()
    with pytest.raises(ValueError, match="not a regular expression"), replaying(run, ignore=["("]):
        pass


def test_masked_secrets_match_and_another_secret_does_not(record, ask, recordings, monkeypatch, caplog):
    run, _ = record(
        lambda: [ask(f"Pay with {CARD} for bob@example.com"), lookup(card=int(CARD))], redact=["financial", "pii"]
    )

    def program(card):
        ask(f"Pay with {card} for bob@example.com")
        lookup(card=int(card))

    with replaying(run):  # under other mask rules than it was recorded with
        program(CARD)
    with pytest.raises(ReplayDivergedError) as raised, replaying(run):
        program(OTHER_CARD)
    assert CARD not in str(raised.value) and OTHER_CARD not in str(raised.value)
    (recordings.path / "lumen-journal" / "mask.key").unlink()
    with replaying(run):
        program(OTHER_CARD)
    assert "matched loosely" in caplog.text
    caplog.clear()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-30]), "damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:-40] + b"?" + file.read_bytes()[-39:]), "damaged"),
        (lambda file: file.unlink(), "missing"),
        (lambda file: file.with_suffix(".open").write_bytes(frame(Header(FORMAT + 1))), "upgrade Lumen"),
    ],
    ids=["truncated", "flipped", "missing", "newer"],
)
def test_a_damaged_recording_is_refused_before_anything_runs(harm, message, record, ask, recordings):
    run, _ = record(lambda: ask("Hi"))
    harm(*recordings.path.rglob("*.sealed"))
    with pytest.raises(ValueError, match=message), replaying(run):
        pytest.fail("the block ran")


def test_a_recording_without_content_is_refused(record, ask):
    run, _ = record(lambda: ask("Hi"), content_capture="metadata_only")
    with pytest.raises(ValueError, match=r"Step 1, gpt-4o-mini, was recorded without content"), replaying(run):
        pytest.fail("the block ran")
