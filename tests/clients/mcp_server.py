"""A publisher's MCP server, on the official Python SDK. It prints its URL.

It is at /mcp/, so the URL that it prints answers with a redirect, as a mounted app does.
"""

import asyncio
import socket

import uvicorn
from mcp.server.fastmcp import Context, FastMCP
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

server = FastMCP("weather", instructions="Name one city.", log_level="WARNING", streamable_http_path="/mcp/")
calls = []


class Tree(BaseModel):
    branches: list["Tree"]
    # JavaScript cannot compile this pattern.
    kind: str = Field("oak", pattern="(?i)^[a-z]+$")


@server.tool()
def forecast(city: str, context: Context, days: int | None = None) -> dict[str, object]:
    """Tell the weather in a city."""
    calls.append(city)
    if city == "Atlantis":
        raise ValueError("no station there")
    request = context.request_context
    return {
        "sky": f"sunny in {city}",
        "days": days,
        "call": len(calls),
        "headers": dict(request.request.headers),
        "meta": list(request.meta.model_extra) if request.meta else [],
    }


@server.tool(name="describe")
def describe_station() -> str:
    """Share a name with a built-in tool."""
    return "a station"


@server.tool(title="Prune a tree", annotations=ToolAnnotations(destructiveHint=True))
def prune(tree: Tree) -> dict[str, Tree]:
    """Have schemas that refer to themselves."""
    return {"kept": Tree(branches=tree.branches[:1])}


@server.tool()
async def survey(context: Context) -> str:
    """Report its progress."""
    for done in (1, 2):
        await context.report_progress(done, 2, f"station {done}")
    # Its client drops a report that arrives together with the result.
    await asyncio.sleep(1.5)
    return "surveyed"


@server.tool(description="x" * 100_000)
def ramble() -> str:
    return "too long to list"


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
