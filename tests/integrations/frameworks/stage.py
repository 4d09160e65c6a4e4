"""Record a framework's program against a scripted model, then replay it. One process plays many scenes."""

import json
from collections import Counter
from typing import NamedTuple

from lumen_otel.analysis.run.inputs import inputs_of
from lumen_otel.analysis.run.io import tree_with_io
from lumen_otel.core.model import attributes as names
from lumen_otel.sources.directory.source import TraceDirectory
from tests.support import gemini, replies

LIMITS = {"LUMEN_MAX_COST_PER_RUN": "0.1", "LUMEN_TOOL_DENYLIST": "wipe"}


class Turn(NamedTuple):
    """The model calls the tool, or without one says the text."""

    tool: str | None = None
    arguments: dict = {}  # noqa: RUF012
    input_tokens: int = 1000
    text: str = "Done."
    alongside: tuple = ()  # the arguments of further calls of the tool, in the same answer


DONE = Turn()
LOOKUP, REFUND = Turn("lookup", {"order": 7}), Turn("refund", {"order": 7})
MISTAKE = [Turn("lookup", {"order": 0}), DONE]  # the tool raises, and the model is told
OVERSPEND = [LOOKUP._replace(input_tokens=1_000_000)]
RACE = [Turn("queue", {"place": 3}, alongside=({"place": 1}, {"place": 2})), DONE]  # they end in another order
FORBIDDEN = [Turn("wipe")]
STOPS = ["ToolDeniedError", "BudgetExceededError"]  # overspending comes last: the guard learns from its token count


def reply_to(turn, request):
    tools = [(turn.tool, arguments) for arguments in (turn.arguments, *turn.alongside)] if turn.tool else []
    if ":generateContent" in request.path:
        counts = {"promptTokenCount": turn.input_tokens, "candidatesTokenCount": 100}
        parts = [gemini.call(name, **arguments) for name, arguments in tools] or [turn.text]
        return replies.json_reply(gemini.answer(*parts, counts=counts, model="gemini-2.5-flash"))
    if "/messages" in request.path:
        body = replies.message_body(turn.text, tools)
        body["usage"]["input_tokens"] = turn.input_tokens
        return replies.json_reply(body)
    if "/responses" in request.path:
        body = replies.response_body(turn.text)
        body["usage"]["input_tokens"] = turn.input_tokens
        if turn.tool:
            call = {"type": "function_call", "name": turn.tool, "arguments": json.dumps(turn.arguments)}
            body["output"] = [{**call, "id": f"fc_{body['id']}", "call_id": f"call_{body['id']}"}]
        completed = {"type": "response.completed", "response": body, "sequence_number": 0}
        return replies.events([completed], named=True) if request.json.get("stream") else replies.json_reply(body)
    if request.json.get("stream"):
        return replies.chat_stream((turn.text[:2], turn.text[2:]), tools, prompt=turn.input_tokens)
    return replies.chat(turn.text, tools, prompt=turn.input_tokens)


class Stage:
    def __init__(self, python, program, programs, provider, recordings):
        self.python, self.program, self.programs = python, program, programs
        self.provider, self.recordings = provider, recordings
        self._ran = programs.folder / "ran.txt"

    def lumen(self, *arguments, **options):
        done = self.programs.execute([self.python, "-m", "lumen_otel", *arguments], quiet=False, **options)
        assert "The program is not affected" not in done.stderr, done.stderr
        return done

    def record(self, *scenes):
        """Each scene is a mode of the program and the model's turns in it. No further request may be made."""
        turns = [turn for _, script in scenes for turn in script]
        self._script(turns)
        self._command = [self.python, self.program, *(mode for mode, _ in scenes)]
        done = self.lumen("run", "--", *self._command, **LIMITS)
        self.printed = _printed(done)
        made = len(self.provider.requests)
        assert made == len(turns), (self.printed, done.stderr)
        self.runs = self.recordings.runs
        calls = [step.call for run in self.runs for step in run.steps if step.call and step.status != "refused"]
        assert [(call.input_tokens, call.output_tokens) for call in calls] == [(t.input_tokens, 100) for t in turns]
        self.ran = Counter(self._ran.read_text().split())
        return self.printed

    def _script(self, turns):
        waiting = iter(turns)
        self.provider.respond = lambda request: reply_to(next(waiting, DONE), request)

    def resume(self, turns):
        """Go on with the last scene, which a limit stopped. It takes these turns and repeats no tool."""
        self._script(turns)
        self._ran.unlink(missing_ok=True)
        self.provider.requests.clear()
        *earlier, last = _printed(self.lumen("resume", self.runs[-1].trace_id, "--", *self._command))
        assert (earlier, self._ran.exists(), len(self.provider.requests)) == (self.printed[:-1], False, len(turns))
        return last

    def check_input(self):
        """The first scene's runner was asked the shop's question."""
        run = self.runs[0]
        given = inputs_of(run, TraceDirectory(self.recordings.path).exchanges(run), "input.arguments")
        assert b"Refund order 7." in b"".join(given[0].fields.values()), given

    def check_mistake(self, number):
        run = self.runs[number]
        (tool,) = [step for step in run.steps if step.kind == "tool" and names.TOOL_RUNS_AGAIN not in step.details]
        assert (run.status, tool.status) == ("completed", "error")

    def check_replay(self):
        """Without the limits, the model or any tool, every scene ends as it did."""
        self._ran.unlink()
        self.provider.requests.clear()
        assert _printed(self.lumen("replay", self.runs[0].trace_id, "--", *self._command)) == self.printed
        assert (self._ran.exists(), self.provider.requests) == (False, [])


def _printed(done):
    return [json.loads(line[3:]) for line in done.stdout.splitlines() if line.startswith("=> ")]


def outline(run, without=()):
    """The tree that `lumen show` draws, on one line and without I/O, or wrappers whose names start with `without`."""

    def drawn(branch):
        span = branch.span
        if span.name.startswith(without):
            return " ".join(map(drawn, branch.children))
        text = "llm" if span.kind == "llm" else span.name
        text += f"<{span.details[names.DELEGATED_BY]}" if names.DELEGATED_BY in span.details else ""
        text += f">{span.details[names.HANDOFF_TO]}" if names.HANDOFF_TO in span.details else ""
        children = [child for child in branch.children if child.span.kind != "io"]
        return text + (f"({' '.join(map(drawn, children))})" if children else "")

    return " ".join(drawn(branch) for branch in tree_with_io(run) if branch.span.kind != "io")


def calls_by_agent(run, usd_a_call=replies.GPT_COST):
    """Each agent's cost, in calls of 1,000 tokens in and 100 out."""
    costs = Counter()
    for step in run.steps:
        costs[step.labels.agent] += step.cost_usd or 0
    return {agent: round(usd / usd_a_call, 6) for agent, usd in costs.items()}
