"""Farebox's two operations, `settle` and `complete`, over HTTP."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any

import httpx

Json = dict[str, Any]

log = logging.getLogger("farebox")

# Longer than Farebox takes to settle on the slowest chain.
SETTLE_LIMIT_SECONDS = 65
COMPLETE_LIMIT_SECONDS = 10
# A report that Farebox missed is sent again this often, for a refund window.
RETRY_EVERY_SECONDS = 0.5
RETRY_FOR_SECONDS = 15 * 60
MAX_RETRYING = 1024
MAX_CONNECTIONS = 1024


class NoAnswer(Exception):
    """Farebox did not answer, or refused the call itself."""

    def __init__(self, cause: str, *, is_final: bool = False) -> None:
        super().__init__(cause)
        self.is_final = is_final


class Rail:
    def __init__(self, url: str, api_key: str) -> None:
        self._http = httpx.AsyncClient(
            base_url=f"{url.rstrip('/')}/v1/x402/",
            headers={"authorization": f"Bearer {api_key}"},
            limits=httpx.Limits(max_connections=MAX_CONNECTIONS, max_keepalive_connections=20),
        )
        self._tasks: set[asyncio.Task[Any]] = set()

    async def _post(self, operation: str, body: Json, limit_seconds: float) -> Json:
        try:
            answer = await self._http.post(operation, json=body, timeout=limit_seconds)
            if answer.is_success:
                return dict(answer.json())
        except (httpx.HTTPError, ValueError) as error:
            raise NoAnswer(f"{operation}: {type(error).__name__}") from error
        cause = f"{operation} answered {answer.status_code}: {answer.text[:300]}"
        raise NoAnswer(cause, is_final=answer.status_code < 500)

    async def settle(self, request: Json) -> Json:
        return await self._post("settle", request, SETTLE_LIMIT_SECONDS)

    async def tell(self, report: Json) -> Json | None:
        """None if Farebox did not hear it."""
        try:
            return await self._post("complete", report, COMPLETE_LIMIT_SECONDS)
        except NoAnswer:
            return None

    def report(self, report: Json) -> asyncio.Future[Json | None]:
        """The same, in a task that no cancellation stops, and repeated until it is heard."""
        return asyncio.shield(self.start(self._report(report)))

    async def _report(self, report: Json) -> Json | None:
        reply = await self.tell(report)
        if reply is None and len(self._tasks) < MAX_RETRYING:
            self.start(self._repeat(report))
        return reply

    async def _repeat(self, report: Json) -> None:
        end = time.monotonic() + RETRY_FOR_SECONDS
        while time.monotonic() < end:
            await asyncio.sleep(RETRY_EVERY_SECONDS)
            try:
                await self._post("complete", report, COMPLETE_LIMIT_SECONDS)
            except NoAnswer as error:
                if not error.is_final:
                    continue
                log.error("a report was refused: %s", error)
            return

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def drain(self) -> None:
        """Waits a while for the reports that are still on their way."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=COMPLETE_LIMIT_SECONDS)
