"""One paid request: it follows the app's answer, and reports whether that was delivered."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from decimal import Decimal

from .answer import (
    Message,
    RawHeaders,
    Receive,
    Send,
    encode,
    error_answer,
    listed,
    raw,
    send_answer,
)
from .rail import Json, NoAnswer, Rail

MAX_KEPT_BYTES = 1024 * 1024
# An answer that stays open and silent through this many more leases counts as delivered.
MAX_RENEWALS = 15
REDIRECTS = (301, 302, 303, 307, 308)
# A shared cache would give a paid answer to someone who has not paid.
PRIVATE_DIRECTIVE = re.compile(rb'(max-age|no-store|no-cache|no-transform|must-revalidate)[^"]*$')
CHARGE = b"x-farebox-charge"
ZERO = re.compile(r"\$?[0.]+([eE][-+]?\d+)?$")
WITHHELD = re.compile(rb"((.*-)?cache-control|surrogate-control|x-accel-expires|x-farebox-charge)$")


@dataclass(frozen=True)
class Paid:
    """The payment behind a request."""

    settlement_id: str
    """The id of the receipt. It is also a good key for making the handler idempotent."""
    payer: str | None
    """The org that paid, if the address is linked to one."""
    signer: str
    """The address that signed."""
    amount: Decimal
    """In US dollars. If `is_maximum`, it is the most that can be charged."""
    is_maximum: bool = False
    """Whether the app is to say what it charges, as it is on a listing whose scheme is `upto`."""
    _stated: Json = field(default_factory=dict, repr=False, compare=False)

    def charge(self, amount: Decimal | float | str) -> None:
        """States what to take of a maximum, in US dollars. Zero is free, and the last one counts.

        A stream is charged when it ends, so it can state its total as it goes. If its buyer leaves
        first, it is charged the last one stated, or else the next.
        """
        self._stated["charge"] = str(amount)


class Sale:
    def __init__(self, rail: Rail, receipt: Json, asked_at: float, request: Json) -> None:
        shown_id = receipt.get("handlerId") or receipt["settlementId"]
        amount, is_maximum = Decimal(receipt["amount"]), "chargeWithinMs" in receipt
        # It has the `charge`, once the app has stated one.
        self._stated: Json = {}
        self.paid = Paid(shown_id, receipt.get("payer"), receipt["from"], amount, is_maximum, self._stated)
        self._charge_due = asked_at + receipt.get("chargeWithinMs", 0) / 1000
        self._rail, self._receipt, self._request = rail, receipt, request
        # A tenth of a lease is left for the report to travel in.
        self._lease_ends = asked_at + receipt["leaseMs"] / 1000 * 0.9
        self._redirect: Json | None = None
        self._kept_head: Json | None = None
        self._kept_body = bytearray()
        self._has_begun = self._is_over = self._is_overdue = self._has_hung_up = False
        self._charges_at_end = False
        # Our own answer has taken the place of the app's, whose messages go nowhere.
        self._is_replaced = False

    async def serve(
        self,
        app: Callable[[Receive, Send], Awaitable[None]],
        scope: Message,
        receive: Receive,
        send: Send,
    ) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        if time.monotonic() >= self._lease_ends:
            return await self._time_out()
        watch = asyncio.create_task(self._watch())
        try:
            await app(self._on_receive, self._on_send)
        finally:
            # An app that has stopped short has failed, unless the buyer left in the middle.
            ended = self._end(delivered=self._has_begun and self._has_hung_up)
            # It may be sending the answer that takes the app's place.
            if self._is_replaced and not self._has_begun:
                await watch
            watch.cancel()
            await ended

    async def abandon(self) -> None:
        """The buyer left while the payment settled, so the app does not run."""
        await self._end(delivered=False)

    async def _on_receive(self) -> Message:
        message = await self._receive()
        if message["type"].endswith(".disconnect"):
            while self._awaits_charge():
                await asyncio.sleep(0.05)
            self._has_hung_up = True
        return message

    def _awaits_charge(self) -> bool:
        """An app that heard of a hang-up now would stop, and its answer would cost the maximum."""
        is_open = self._charges_at_end if self._has_begun else self.paid.is_maximum
        return is_open and not (self._stated or self._is_over)

    async def _on_send(self, message: Message) -> None:
        kind, is_last = message["type"], False
        if not self._has_begun and not self._is_replaced:
            is_last = kind == "websocket.accept"
            status = 101 if is_last else message.get("status", 403)
            message = {**message, "headers": await self._begin(status, list(message.get("headers", [])))}
        elif kind.endswith("http.response.body"):
            self._kept_body += message.get("body", b"") if self._kept_head else b""
            if len(self._kept_body) > MAX_KEPT_BYTES:
                self._kept_head, self._kept_body = None, bytearray()
            is_last = not message.get("more_body", False)
        else:
            self._kept_head, is_last = None, kind == "http.response.pathsend"
        if self._is_replaced:
            return
        # An answer that is kept or charged now is on record before its end is sent.
        if is_last and self._kept_head:
            self._is_over = True
            answer = self._kept_head | {"body": encode(bytes(self._kept_body))}
            await self._rail.report(self._draft(delivered=True) | {"answer": answer})
        elif is_last and self._charges_at_end:
            await self._end(delivered=True)
        try:
            await self._send(message)
        except OSError:
            if not self._awaits_charge():
                self._has_hung_up = True
                raise
        if is_last or self._is_overdue:
            self._end(delivered=True)

    async def _begin(self, status: int, headers: RawHeaders) -> RawHeaders:
        """Takes the head of the answer, and gives the headers to send."""
        if time.monotonic() >= self._lease_ends:
            await self._time_out()
            return []
        self._has_begun = True
        named = [(name.lower(), value) for name, value in headers]
        others = [header for header in named if not WITHHELD.match(header[0])]
        if status >= 400:
            return others + await self._fail(f"the handler answered {status}") + [(b"cache-control", b"no-store")]
        if self._receipt["keepAnswer"] and status != 101:
            self._kept_head = {"status": status, "headers": listed([it for it in named if it[0] != CHARGE])}
        if stated := [value.decode(errors="replace") for name, value in named if name == CHARGE]:
            self.paid.charge(", ".join(stated))
        location = dict(named).get(b"location", b"") if status in REDIRECTS else b""
        is_whole = status in (101, 204, 304) or b"content-length" in dict(named)
        self._charges_at_end = self.paid.is_maximum and not (is_whole or stated or location)
        if not self._charges_at_end:
            await self._pay_for(status, location.decode(errors="replace"))
        asked = b",".join(value for name, value in named if name == b"cache-control").split(b",")
        directives = [b"private", *filter(PRIVATE_DIRECTIVE.match, map(bytes.strip, asked))]
        marks = raw(self._receipt["headers"])
        if self._redirect:
            # The target may yet fail, so this answer has no signed receipt.
            unsigned = dict(raw(self._receipt["failureHeaders"]))
            marks = [(name, unsigned.get(name, value)) for name, value in marks]
        return [*others, *marks, (b"cache-control", b", ".join(directives))]

    async def _pay_for(self, status: int, location: str) -> None:
        """Takes the money if it has not moved, and announces a redirect."""
        is_worth_the_price = self._request["method"] != "GET" and status in (302, 303)
        # A maximum goes on to the target uncharged, since the work is done and priced there.
        is_uncharged = self.paid.is_maximum and ZERO.match(self._stated.get("charge", "0"))
        is_carried = location and is_uncharged and not is_worth_the_price
        if is_carried:
            await self._announce(status, location, is_worth_the_price=False)
        if self._receipt["collect"] and not (self._redirect or self._is_replaced):
            await self._collect()
        if location and not (is_carried or self._is_replaced):
            await self._announce(status, location, is_worth_the_price=is_worth_the_price)

    async def _collect(self) -> None:
        asked_at = time.monotonic()
        try:
            settled = await self._rail.settle(self._request | self._stated | {"stage": "collect"})
        except NoAnswer:
            settled = {"refusal": {"reason": "unavailable"}}
        if "receipt" in settled:
            self._receipt = settled["receipt"]
            self._lease_ends = asked_at + self._receipt["leaseMs"] / 1000 * 0.9
            return
        self._is_over = self._is_replaced = True
        if settled.get("refusal", {}).get("reason") == "unavailable":
            self._rail.report({"unheard": {key: self._request[key] for key in ("callId", "headers")}})
        down = error_answer(503, "unavailable", "payments cannot be taken now; try again")
        await send_answer(self._scope, self._send, settled.get("response", down))

    async def _announce(self, status: int, location: str, *, is_worth_the_price: bool) -> None:
        """Farebox hears of a redirect before the buyer does, so that the payment covers its target."""
        method, url = self._request["method"], self._request["url"]
        digest = self._request.get("contentDigest", self._request["bodyDigest"])
        self._redirect = {"method": method, "url": url, "digest": digest}
        self._redirect |= {"status": status, "location": location}
        reply = await self._renew()
        if not reply.get("leaseMs"):
            self._redirect = None
            if not (reply.get("leadsAway") or is_worth_the_price):
                message = "the payment cannot follow a redirect now; try again"
                await self._replace(error_answer(503, "unavailable", message))

    async def _watch(self) -> None:
        """Ends a handler that is too slow, and renews the lease of an answer that outlasts it."""
        await asyncio.sleep(min(self._receipt["timeoutMs"] / 1000, self._lease_ends - time.monotonic()))
        if not self._has_begun:
            return await self._time_out()
        renewals = 0
        while time.monotonic() < self._charge_due if self._charges_at_end else renewals < MAX_RENEWALS:
            wakes = min(self._lease_ends, self._charge_due) if self._charges_at_end else self._lease_ends
            await asyncio.sleep(max(wakes - time.monotonic(), 0.5))
            if self._is_over:
                return
            self._is_overdue, renewals = not self._charges_at_end, renewals + 1
            await self._renew()
        self._end(delivered=True)

    async def _renew(self) -> Json:
        asked_at = time.monotonic()
        reply = await self._rail.tell(self._draft(delivered=True) | {"renew": True}) or {}
        self._lease_ends = max(self._lease_ends, asked_at + reply.get("leaseMs", 0) / 1000 * 0.9)
        return reply

    async def _time_out(self) -> None:
        await self._replace(error_answer(504, "upstream_timeout", "the handler did not answer in time"))

    async def _replace(self, answer: Json) -> None:
        if not self._is_replaced:
            self._is_replaced = True
            answer["headers"] += listed(await self._fail(f"the buyer got {answer['status']} in the handler's place"))
            await send_answer(self._scope, self._send, answer)

    async def _fail(self, cause: str) -> RawHeaders:
        """Reports a failure before the buyer sees it, and gives the headers that say so."""
        self._kept_head = None
        reply = await self._end(delivered=False, cause=cause) or {}
        marks = raw(self._receipt["failureHeaders"])
        return [mark for mark in marks if not (reply.get("voided") and mark[0] == b"payment-response")]

    def _draft(self, *, delivered: bool) -> Json:
        named = {key: self._receipt[key] for key in ("settlementId", "attempt")}
        return named | self._stated | {"delivered": delivered, "redirect": self._redirect}

    def _end(self, *, delivered: bool, cause: str | None = None) -> "asyncio.Future[Json | None]":
        """Reports how the delivery ended, unless that has been done."""
        if self._is_over:
            return asyncio.ensure_future(asyncio.sleep(0, None))
        self._is_over = True
        return self._rail.report(self._draft(delivered=delivered) | {"cause": cause})
