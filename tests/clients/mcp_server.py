"""A publisher's MCP server, on the official Python SDK. It prints its URL."""

import socket

import uvicorn
from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

server = FastMCP("weather", log_level="WARNING")
calls = []


class Tree(BaseModel):
    branches: list["Tree"]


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


@server.tool()
def prune(tree: Tree) -> int:
    """Have a schema that refers to itself."""
    return len(tree.branches)


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
