"""HTTP answers as Farebox writes them, and as ASGI sends them."""

import base64
import json
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from .rail import Json

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
RawHeaders = list[tuple[bytes, bytes]]


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def raw(headers: Iterable[Json]) -> RawHeaders:
    return [(it["name"].encode(), it["value"].encode()) for it in headers]


def listed(headers: Iterable[tuple[bytes, bytes]]) -> list[Json]:
    return [
        {"name": name.decode("latin-1").lower(), "value": value.decode(errors="replace")}
        for name, value in headers
    ]


def error_answer(status: int, error: str, message: str) -> Json:
    headers = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
    headers += [(b"retry-after", b"1")] if status == 503 else []
    body = json.dumps({"error": error, "message": message}).encode()
    return {"status": status, "headers": listed(headers), "body": encode(body)}


async def send_answer(scope: Message, send: Send, answer: Json) -> None:
    prefix = "websocket." if scope["type"] == "websocket" else ""
    if prefix and "websocket.http.response" not in scope.get("extensions", {}):
        return await send({"type": "websocket.close"})
    body = base64.b64decode(answer["body"])
    headers = [header for header in raw(answer["headers"]) if header[0] != b"content-length"]
    if not prefix and answer["status"] not in (204, 304):
        headers.append((b"content-length", str(len(body)).encode()))
    await send({"type": f"{prefix}http.response.start", "status": answer["status"], "headers": headers})
    await send({"type": f"{prefix}http.response.body", "body": body})
