"""An MCP client that calls the tools which PROMPT lists. With an argument, it is the server."""

import asyncio
import os
import sys

import mcp.server
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


def serve():
    server = mcp.server.MCPServer("shop", log_level="CRITICAL")

    @server.tool(annotations=mcp.types.ToolAnnotations(readOnlyHint=True))
    def lookup(order: str) -> str:
        return f"{order} is lost"

    @server.tool()
    def refund(order: str) -> str:
        with open("refunds.txt", "a") as file:
            print(order, file=file)
        return "refunded"

    server.run()


async def visit():
    server = StdioServerParameters(command=sys.executable, args=[__file__, "serve"])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await session.list_tools()
        for name, order in (call.split(":") for call in os.environ["PROMPT"].split()):
            print((await session.call_tool(name, {"order": order})).content[0].text)


serve() if sys.argv[1:] else asyncio.run(visit())
