"""An ordinary Python service. FastAPI's router is this one, with its redirect for a missing slash."""

import socket

import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route


async def items(request):
    return PlainTextResponse(f"the goods for {(await request.body()).decode()}")


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
app = Starlette(routes=[Route("/items/", items, methods=["POST"])])
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
