"""Tell whether a request to a provider would make it do something beside answering."""

from __future__ import annotations

from lumen_otel.core.dialects.lenient_json import as_objects, loads
from lumen_otel.recording.steps.attempt import Attempt

_REMOTE_TOOLS = ("mcp", "mcp_server", "mcp_toolset")


def side_effect_of(attempt: Attempt) -> str | None:
    """The end of a sentence."""
    fields = attempt.request.fields
    if attempt.target.endpoint.operation.startswith(("cancel", "delete")):
        return "cancels work at the provider"
    if loads(fields.get("conversation", b"null")):
        return "adds to a conversation that the provider keeps"
    tools = as_objects(loads(fields.get("tools", b"null")))
    if loads(fields.get("mcp_servers", b"null")) or any(tool.get("type") in _REMOTE_TOOLS for tool in tools):
        return "lets the provider call an MCP server's tools, which Lumen cannot hold"
    return None
