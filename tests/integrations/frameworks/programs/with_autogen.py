"""Two AutoGen agents, in a Swarm and as each other's tool."""

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import CancellationToken
from autogen_ext.models.openai import OpenAIChatCompletionClient
from shop import MODEL, QUESTION, play
from shop_tools import lookup, refund, wipe


def agent(name, tools, **options):
    client = OpenAIChatCompletionClient(model=MODEL)
    return AssistantAgent(name, client, tools=tools, max_tool_iterations=5, **options)


def swarm(**options):
    triage = agent("triage", [lookup, wipe], handoffs=["billing"], **options)
    members = [triage, agent("billing", [refund], **options)]
    return Swarm(members, termination_condition=TextMentionTermination("Done"))


async def plain():
    return (await swarm().run(task=QUESTION)).messages[-1].content


async def streamed():
    *_, result = [event async for event in swarm(model_client_stream=True).run_stream(task=QUESTION)]
    return result.messages[-1].content


async def alone():
    triage = agent("triage", [lookup, wipe, AgentTool(agent("billing", [refund]))])
    return (await triage.run(task=QUESTION)).messages[-1].content


async def direct():
    asked = [TextMessage(content=QUESTION, source="user")], CancellationToken()
    await agent("triage", [lookup]).on_messages(*asked)
    *_, response = [event async for event in agent("billing", [wipe]).on_messages_stream(*asked)]
    return response.chat_message.content


play(plain=plain, streamed=streamed, alone=alone, direct=direct)
