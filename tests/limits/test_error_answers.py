"""A refusal reaches the program through a framework that would give it as the answer.

Agno is not among the tests' libraries, so a stand-in has its entrances and its habit of catching every error.
"""

import asyncio
import importlib
import sys

import pytest

from lumen_otel import BudgetExceededError
from tests.limits.calls import ask

AGENT = """
class Agent:
    def __init__(self, *models):
        self.models = models

    def _answer(self):
        for model in self.models:
            try:
                return model()
            except Exception as error:
                answer = str(error)
        return answer

    def run(self, stream=False):
        return (self._answer() for _ in "x") if stream else self._answer()

    def arun(self, stream=False):
        async def whole():
            return self._answer()

        async def events():
            yield self._answer()

        return events() if stream else whole()

    def serve(self):
        return self.run()
"""


@pytest.fixture
def agent_class(limited, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages/agno/agent").mkdir(parents=True)
    (folder / "agent.py").write_text(AGENT)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    limited(budget_usd=0.01)
    yield importlib.import_module("agno.agent.agent").Agent
    for name in ("agno", "agno.agent", "agno.agent.agent"):
        del sys.modules[name]


def too_expensive():
    return ask(max_tokens=100_000)


def test_each_way_of_running_raises_it(agent_class):
    agent = agent_class(too_expensive)

    async def streamed():
        return [event async for event in agent.arun(stream=True)]

    for run in (
        lambda: agent.run(),
        lambda: list(agent.run(stream=True)),
        lambda: asyncio.run(agent.arun()),
        lambda: asyncio.run(streamed()),
    ):
        with pytest.raises(BudgetExceededError):
            run()


def test_a_fallback_that_answers_and_the_frameworks_own_caller_are_left_alone(agent_class):
    assert agent_class(too_expensive, ask).run().choices
    assert "LUMEN_BUDGET_USD allows" in agent_class(too_expensive).serve()
