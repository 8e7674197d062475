"""Asking the API server what a resource was like at a past revision, within a budget of requests."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from persist.collector import metrics
from persist.errors import NotFound, PersistError, Unavailable
from persist.kube.client import PAGE_SIZE, Client
from persist.kube.errors import Expired, Forbidden, Rejected, ServerError
from persist.kube.resources import Resource
from persist.kube.wire import Page, read_head, read_outline
from persist.model.change import Object, version_number
from persist.runtime.outages import backoff

_AT_ONCE = 4
_LISTED_FOR_A_REQUEST = 20  # objects, which cost the server about as much as a request does
_REFUSALS = 8  # in a row; a server that is starting refuses for a moment


class Member(NamedTuple):
    """An object, at one version."""

    uid: str
    namespace: str
    name: str
    version: int


class Budget:
    """Requests a second, shared by all that a collector reads back."""

    def __init__(self, rate: int) -> None:
        self._interval = 1 / rate
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._free_at = 0.0

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        async with self._slots:
            while (wait := self._free_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self.pause(self._interval)
            metrics.BACKFILL_REQUESTS.inc()
            yield

    def charge(self, objects: int) -> None:
        self._free_at = max(self._free_at, time.monotonic()) + objects // _LISTED_FOR_A_REQUEST * self._interval

    def pause(self, seconds: float) -> None:
        self._free_at = max(self._free_at, time.monotonic() + seconds)


class Past:
    """Outages are waited out. Expired means that etcd has compacted the revision, and any other error is final."""

    def __init__(self, client: Client, budget: Budget) -> None:
        self._client, self._budget = client, budget

    async def get(self, resource: Resource, namespace: str, name: str, revision: int) -> Object | None:
        """As `read_outline` gives it. A plain GET cannot ask for the past, but a list of one name can."""
        page = await self._page(resource, namespace, revision, {"fieldSelector": f"metadata.name={_escaped(name)}"})
        return read_outline(page.items[0]) if page.items else None

    async def count(self, resource: Resource, namespace: str, revision: int) -> int:
        page = await self._page(resource, namespace, revision, {"limit": 1}, heads=True)
        if page.metadata.next and page.metadata.remaining is None:
            raise Rejected("The API server does not count what a list leaves out")
        return len(page.items or ()) + (page.metadata.remaining or 0)

    async def members(self, resource: Resource, namespace: str, revision: int) -> list[Member]:
        query: dict[str, str | int] = {"limit": PAGE_SIZE}
        members = []
        while True:
            page = await self._page(resource, namespace, revision, query, heads=True)
            for head in map(read_head, page.items or ()):
                members.append(Member(head.uid, head.namespace, head.name, version_number(head.resource_version)))
            if not page.metadata.next:
                return members
            query["continue"] = page.metadata.next

    async def oldest_revision(self, resource: Resource, namespace: str, compacted: int, newest: int) -> int:
        """The first after `compacted` that can still be read; `newest` if there is none before that."""
        while newest - compacted > 1:
            middle = (compacted + newest) // 2
            try:
                await self._page(resource, namespace, middle, {"limit": 1}, heads=True)
                newest = middle
            except Expired:
                compacted = middle
        return newest

    async def _page(
        self, resource: Resource, namespace: str, revision: int, query: Mapping[str, str | int], heads: bool = False
    ) -> Page:
        delays, refusals = backoff(longest=2), 0
        while True:
            try:
                async with self._budget.request():
                    page = await self._client.page_at(resource, namespace, revision, query, heads)
                self._budget.charge(len(page.items or ()))
                return page
            except (Unavailable, Forbidden, NotFound) as error:
                refusals += _is_refusal(error)
                if refusals == _REFUSALS:
                    raise
                self._budget.pause(max(next(delays), error.retry_after if isinstance(error, ServerError) else 0))


def _is_refusal(error: PersistError) -> bool:
    """A server that is away, or that asks for patience, has not refused."""
    return not error.retry_after if isinstance(error, ServerError) else not isinstance(error, Unavailable)


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
