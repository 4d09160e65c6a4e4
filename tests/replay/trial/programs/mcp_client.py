"""A plain loop over an MCP server's tools. With an argument, it is the server."""

import asyncio
import json
import sys

import shop  # first, since it makes imports quicker

# isort: split
import mcp.server
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


def serve():
    server = mcp.server.MCPServer("shop", log_level="CRITICAL")

    @server.tool("find", annotations=mcp.types.ToolAnnotations(readOnlyHint=True))
    def read(order: str) -> str:
        return f"{order} is lost"

    @server.tool("cancel")
    def write(order: str) -> str:
        with open("cancelled.txt", "a") as file:
            print(order, file=file)
        return "cancelled"

    server.run()


async def visit():
    server = StdioServerParameters(command=sys.executable, args=[__file__, "serve"])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await session.list_tools()
        messages = [{"role": "system", "content": shop.PROMPT}]
        while calls := (reply := shop.chat(messages)).get("tool_calls"):
            asked = calls[0]["function"]
            print(text := (await session.call_tool(asked["name"], json.loads(asked["arguments"]))).content[0].text)
            messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": text}]


serve() if sys.argv[1:] else asyncio.run(visit())
