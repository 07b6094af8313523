"""The ASGI middleware: it asks Farebox about each request."""

import asyncio
import hashlib
import os
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import quote

from .answer import Message, Receive, Send, encode, error_answer, listed, send_answer
from .rail import Json, NoAnswer, Rail, log
from .sale import Sale

App = Callable[[Message, Receive, Send], Awaitable[None]]

# No other header leaves the service, so its own logins and cookies stay with it.
ABOUT_PAYING = re.compile(
    r"payment|^crawler-|^signature"
    r"|^(sign-in-with-x|idempotency-key|accept|user-agent|sec-fetch-(dest|mode))$"
)
CREDENTIAL = re.compile(r"authorization|payment-|crawler-|(x-payment|sign-in-with-x|cookie)$")
# A browser that pays on the 402 page sends this one.
PAYMENT_COOKIE = re.compile(r"(?:^|;)\s*(farebox_payment=[^;]*)")
# A `Host` with a path in it would make one route's URL that of another.
HOST = re.compile(rb"[\w.:\[\]-]*")
BOUNDARY = re.compile(rb'multipart/.*;\s*boundary="?([^";]+)', re.IGNORECASE)


class Enforce:
    """Lets a request through only when it is paid for or free.

    A handler reads the payment in `request.state.paid`, which is None while the listing is free.

    Args:
        listing: The slug or the id of the listing that prices the routes.
        paths: Only paths that start with one of these are priced. By default all are.
        url: Where Farebox is. By default `FAREBOX_URL`, or else `http://127.0.0.1:8402`.
        api_key: The publisher's API key. By default `FAREBOX_API_KEY`.
        public_url: The origin that buyers use. By default it is that of each request.
        max_body_bytes: The largest request body.
    """

    def __init__(
        self,
        app: App,
        listing: str,
        *,
        paths: Sequence[str] = ("",),
        url: str | None = None,
        api_key: str | None = None,
        public_url: str | None = None,
        max_body_bytes: int = 8 * 1024 * 1024,
    ) -> None:
        api_key = (api_key or os.environ.get("FAREBOX_API_KEY", "")).strip()
        if not api_key:
            raise ValueError("farebox: set FAREBOX_API_KEY, or give `api_key`")
        self._paths = (paths,) if isinstance(paths, str) else tuple(paths)
        if any(re.search(r"^[^/]|[{}*]", path) for path in self._paths):
            raise ValueError("farebox: each of `paths` is the plain start of a path, like /users/")
        self._rail = Rail(url or os.environ.get("FAREBOX_URL", "http://127.0.0.1:8402"), api_key)
        self._app, self._listing = app, listing
        self._public_url, self._max_body_bytes = public_url, max_body_bytes

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, self._draining(receive), send)
        path, root = scope["path"], scope.get("root_path", "")
        if not (path.startswith(self._paths) or path.removeprefix(root).startswith(self._paths)):
            return await self._app(scope, receive, send)
        if not HOST.fullmatch(dict(scope["headers"]).get(b"host", b"")):
            wrong = error_answer(400, "invalid_request", "the Host header is not a host")
            return await send_answer(scope, send, wrong)

        body, request = _Body(scope, receive), self._describe(scope)
        try:
            settled, asked_at = await self._settle(request, body)
        except _TooLarge:
            message = f"the body is cut short or over {self._max_body_bytes} bytes"
            return await send_answer(scope, send, error_answer(413, "body_too_large", message))
        except NoAnswer as error:
            log.error("failing closed: %s", error)
            settled, asked_at = {}, 0
        state = scope.setdefault("state", {})
        if "receipt" in settled:
            sale = Sale(self._rail, settled["receipt"], asked_at, request)
            if await body.has_buyer_left():
                return await sale.abandon()
            state["paid"] = sale.paid
            return await sale.serve(lambda *ends: self._app(scope, *ends), scope, body.receive, send)
        if "free" in settled:
            state["paid"] = None
            return await self._app(scope, body.receive, send)
        down = error_answer(503, "unavailable", "payments cannot be taken now; try again")
        await send_answer(scope, send, settled.get("response", down))

    def _draining(self, receive: Receive) -> Receive:
        async def receive_and_drain() -> Message:
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                await self._rail.drain()
            return message

        return receive_and_drain

    def _describe(self, scope: Message) -> Json:
        host = dict(scope["headers"]).get(b"host", b"localhost").decode("latin-1")
        origin = self._public_url or f"{scope.get('scheme', 'http').replace('ws', 'http')}://{host}"
        path = (scope.get("raw_path") or b"").decode("latin-1").split("?")[0] or quote(scope["path"])
        query = scope.get("query_string", b"").decode("latin-1")
        return {
            "resource": self._listing,
            "method": scope.get("method", "GET"),
            "url": origin.rstrip("/") + path + (f"?{query}" if query else ""),
            "path": path,
            "headers": [kept for header in listed(scope["headers"]) if (kept := _for_farebox(header))],
            "client": (scope.get("client") or [None])[0],
            "callId": secrets.randbits(48) + 1,
            "willComplete": True,
            "stage": "mayCollect",
        }

    async def _settle(self, request: Json, body: "_Body") -> tuple[Json, float]:
        """Gives the outcome, and when it was asked for. It adds the body's digests to `request`."""
        has_payment = any(CREDENTIAL.match(header["name"]) for header in request["headers"])
        # A body is not read until something needs it, so an unpaid upload takes no memory.
        if body.exists and not has_payment:
            settled = await self._rail.settle(request | {"bodyUnread": True})
            if not settled.get("needsBody"):
                return settled, 0
        request |= await body.digests(self._max_body_bytes)
        asked_at, is_heard = time.monotonic(), False
        try:
            settled = await self._rail.settle(request)
            is_heard = settled.get("refusal", {}).get("reason") != "unavailable"
            return settled, asked_at
        finally:
            # The call may have taken a lease, which would make the buyer's next try a second sale.
            if has_payment and not is_heard:
                self._rail.report({"unheard": {key: request[key] for key in ("callId", "headers")}})


def _for_farebox(header: Json) -> Json | None:
    """The part of a header that bears on paying, if any does."""
    name, value = header["name"], header["value"]
    if name == "cookie":
        cookie = PAYMENT_COOKIE.search(value)
        return {"name": name, "value": cookie[1]} if cookie else None
    is_wanted = value.lower().startswith("payment ") if name == "authorization" else ABOUT_PAYING.search(name)
    return header if is_wanted else None


class _TooLarge(Exception):
    pass


class _Body:
    """A request's body, which the app can still receive after it has been read."""

    def __init__(self, scope: Message, receive: Receive) -> None:
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive = receive
        self._read: list[Message] = []
        is_chunked = b"transfer-encoding" in self._headers or scope.get("http_version") == "2"
        length = self._headers.get(b"content-length", b"" if is_chunked else b"0")
        has_none = length == b"0" or (not length and scope.get("method") in ("GET", "HEAD"))
        self._is_http = scope["type"] == "http"
        self.exists = self._is_http and not has_none

    async def receive(self) -> Message:
        return self._read.pop() if self._read else await self._receive()

    async def has_buyer_left(self) -> bool:
        """Once the body has been read, the only message that can be waiting says so."""
        try:
            async with asyncio.timeout(0):
                return self._is_http and str((await self._receive())["type"]) == "http.disconnect"
        except TimeoutError:
            return False

    async def digests(self, max_bytes: int) -> Json:
        body, has_more = bytearray(), self._is_http
        while has_more:
            message = await self._receive()
            body += message.get("body", b"")
            if message["type"] != "http.request" or len(body) > max_bytes:
                raise _TooLarge
            has_more = message.get("more_body", False)
        self._read = [{"type": "http.request", "body": bytes(body)}] if self._is_http else []
        digests = {"bodyDigest": encode(hashlib.sha256(body).digest())}
        # Clients pick a new boundary for each try, so a multipart body also gets a digest without it.
        if body and (named := BOUNDARY.match(self._headers.get(b"content-type", b""))):
            parts = (hashlib.sha256(part).digest() for part in body.split(b"--" + named[1].strip()))
            digests["contentDigest"] = encode(hashlib.sha256(b"".join(parts)).digest())
        return digests
