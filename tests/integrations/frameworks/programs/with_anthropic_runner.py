"""The tool runner of Anthropic's SDK, with functions and with the SDK's own memory tool."""

from anthropic import Anthropic, AsyncAnthropic, beta_async_tool, beta_tool
from anthropic.lib.tools._beta_builtin_memory_tool import BetaLocalFilesystemMemoryTool
from shop import QUESTION, play
from shop_tools import lookup, refund, wipe

import lumen_otel

ASKED = {"model": "claude-haiku-4-5", "max_tokens": 100, "messages": [{"role": "user", "content": QUESTION}]}


def runner():
    tools = [beta_tool(lookup), beta_tool(wipe), BetaLocalFilesystemMemoryTool()]
    return Anthropic().beta.messages.tool_runner(tools=tools, **ASKED)


def by_turns():
    turns = runner()
    return [bool(turns.generate_tool_call_response()) for _ in turns]


async def plain():
    turns = AsyncAnthropic().beta.messages.tool_runner(tools=[beta_async_tool(refund)], **ASKED)
    with lumen_otel.trace("billing"):
        return (await turns.until_done()).content[0].text


play(sync=lambda: runner().until_done().content[0].text, by_turns=by_turns, plain=plain)
