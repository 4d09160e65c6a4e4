"""A crew whose first agent delegates to the second."""

from crewai import LLM, Agent, Crew, Task
from crewai.tools import BaseTool, tool
from shop import MODEL, QUESTION, play, ran, status_of

import lumen_otel


class Lookup(BaseTool):
    name: str = "Lookup"
    description: str = "Find an order."

    def _run(self, order: int) -> str:
        ran("lookup")
        return status_of(order)


@tool
@lumen_otel.tool
def refund(order: int) -> str:
    """Refund an order."""
    ran("refund")
    return "refunded"


@tool
def wipe() -> str:
    """Delete every order."""
    ran("wipe")


def crew(**options):
    def agent(role, tools, **more):
        return Agent(role=role, goal="Help.", backstory="You help.", llm=LLM(model=MODEL), tools=tools, **more)

    triage = agent("triage", [Lookup(), wipe], allow_delegation=True)
    task = Task(description="{question}", expected_output="A word.", agent=triage)
    return Crew(agents=[triage, agent("billing", [refund])], tasks=[task], tracing=False, **options)


def sync():
    return crew().kickoff({"question": QUESTION}).raw


async def plain():
    return (await crew().akickoff(inputs={"question": QUESTION})).raw


def streamed():
    stream = crew(stream=True).kickoff({"question": QUESTION})
    list(stream)
    return stream.result.raw


def alone():
    agent = Agent(role="triage", goal="Help.", backstory="You help.", llm=LLM(model=MODEL), tools=[Lookup()])
    return agent.kickoff(QUESTION).raw


def prompted():
    """The form in which an agent calls a tool when its model has no function calling."""
    return refund.to_structured_tool().invoke({"order": 7})


play(alone=alone, prompted=prompted, sync=sync, plain=plain, streamed=streamed)
