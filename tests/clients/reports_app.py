"""A FastAPI app that knows nothing of payments. It has a login, an upload, events and a WebSocket."""

import asyncio
import hashlib
import secrets
import socket

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.requests import HTTPConnection
from fastapi.responses import StreamingResponse

token, news = secrets.token_hex(), asyncio.Event()


def signed_in(connection: HTTPConnection):
    if connection.headers.get("authorization") != f"Bearer {token}":
        raise HTTPException(401, "sign in")


app, private = FastAPI(), APIRouter(dependencies=[Depends(signed_in)])
app.add_middleware(
    CORSMiddleware,
    allow_origins=["https://app.example.com"],
    allow_credentials=True,
    allow_headers=["Authorization"],
)


@app.post("/login")
async def login():
    return {"token": token}


@private.post("/news")
async def announce():
    news.set()


@private.get("/reports")
async def reports():
    return ["7"]


@private.get("/reports/{report}/export")
async def export(report: str):
    return {"report": report}


@private.get("/reports/events")
async def events():
    async def pieces():
        news.clear()
        yield "data: first\n\n"
        await news.wait()
        yield "data: last\n\n"

    return StreamingResponse(pieces(), media_type="text/event-stream")


@private.post("/uploads")
async def upload(request: Request):
    digest = hashlib.sha256()
    async for piece in request.stream():
        digest.update(piece)
    return {"sha256": digest.hexdigest()}


@private.websocket("/live")
async def live(peer: WebSocket):
    await peer.accept()
    async for text in peer.iter_text():
        await peer.send_text(f"heard {text}")


app.include_router(private)
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
