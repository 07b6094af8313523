"""The FastAPI service of `tests/e2e/existing/enforce.rs`, which says what each route does."""

import asyncio
import os
import socket

import uvicorn
from farebox_enforce import Enforce
from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import PlainTextResponse, RedirectResponse, StreamingResponse

runs, gate = [], asyncio.Event()
app = FastAPI(default_response_class=PlainTextResponse)
app.add_middleware(Enforce, listing=os.environ["LISTING"], paths=["/sell"], public_url=os.environ["PUBLIC_URL"])
sell = APIRouter(prefix="/sell", dependencies=[Depends(lambda: runs.append(1))])


@sell.api_route("/goods", methods=["GET", "POST"])
async def goods(request: Request):
    request.state.paid.charge("0.003")
    return f"run {len(runs)} for {request.state.paid.amount}{(await request.body()).decode()}"


@sell.get("/throws")
async def throws():
    raise RuntimeError("it broke")


@sell.get("/moved")
async def moved(request: Request):
    request.state.paid.charge(0.0)
    return RedirectResponse("/sell/goods")


@sell.get("/gated")
async def gated():
    await gate.wait()
    return PlainTextResponse("opened", headers={"X-Farebox-Charge": "0.004"})


@sell.get("/{ending}")
async def in_two_pieces(ending: str, request: Request):
    if ending == "metered":
        request.state.paid.charge(0.001)

    async def pieces():
        yield "first"
        await gate.wait()
        if ending == "breaks":
            raise RuntimeError("it broke")
        request.state.paid.charge(0.002)
        yield " last"

    return StreamingResponse(pieces())


@app.get("/runs")
async def count():
    return str(len(runs))


@app.get("/open")
async def open_gate():
    gate.set()
    return ""


app.include_router(sell)
listener = socket.create_server(("127.0.0.1", 0), backlog=512)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
