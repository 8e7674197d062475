"""Following one resource: list, then watch for ever, and know up to when nothing can have been missed.

A watch never says "you are current", so each round asks the server for its version first. The informer is current as
of that question once it has reached that version, and as of the round's end if the server ended it on time and idle.
The same question reveals an etcd restore, after which a watch would stay silent.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec import Raw

from persist.collector import metrics
from persist.errors import InvalidRecord, NotFound, PersistError, Unavailable
from persist.kube.client import Client
from persist.kube.errors import Expired, Forbidden, ServerError, error_in
from persist.kube.resources import EVENTS, Resource
from persist.kube.wire import read_event, read_outline, read_whole
from persist.model.change import Object, Operation, version_number
from persist.model.checkpoint import Position
from persist.model.notices import GapCause
from persist.runtime.outages import backoff

log = logging.getLogger(__name__)

_SHORT_ROUND_SECONDS = 1
IDLE_SECONDS = 0.5
_delays = partial(backoff, longest=2)  # what a restarted server does before we are back is lost
_OPERATIONS = {operation.value: operation for operation in Operation}


@dataclass(frozen=True)
class Intervals:
    """How often the collector does things, and how long it waits, in seconds."""

    watch: int = 30  # the length of one watch; on a quiet cluster, its end is what shows that we are current
    silence: float = 10  # past that length, after which the connection is dead
    heartbeat: float = 60
    checkpoint: float = 2
    discovery: float = 5
    denied: float = 15  # between tries of what is forbidden
    grace: float = 0.3  # for an owner to arrive on another watch
    lease: int = 12
    sample: int = 30  # between the samples that are read from Prometheus, as between DCGM's own
    stop: float = 8  # for the last changes, heartbeat and checkpoint


class Restored(Exception):
    """The cluster went back in time: begin a new epoch."""


class Scope(NamedTuple):
    resource: Resource
    namespace: str = ""

    @property
    def key(self) -> str:
        """Names its position in the checkpoint."""
        return f"{self.namespace}/{self.resource.name}" if self.namespace else self.resource.name


def misshapen(error: Exception) -> InvalidRecord:
    """Whatever an object trips over, it stops nothing. The error's own message may quote it."""
    return InvalidRecord(f"it has an unexpected shape ({type(error).__name__})")


class Informer(ABC):
    def __init__(self, client: Client, scope: Scope, intervals: Intervals, position: Position | None = None) -> None:
        self.scope = scope
        self.version = int(position.resource_version) if position and position.resource_version else None
        self.newest_version = self.version or 0  # that the server ever showed
        self.current_at = position.current_at if position else None
        self.lost = position.lost if position else None
        self.expired_version = position.expired_version if position else None
        self.started = False  # it has been current, or turned out to be forbidden or gone
        self.denied = self.gone = False
        self.problem: str | None = None
        self.arrived = 0.0  # when the objects in hand did, on the monotonic clock
        self.listed_at = client.now()  # when the first page of the last list arrived
        self._client, self._intervals = client, intervals
        self._read = read_whole if scope.resource == EVENTS else read_outline
        self.backlog_until = 0  # the versions up to this one were written while we were away
        self._filled = False
        self._steady = False

    @abstractmethod
    async def take(self, operation: Operation, obj: Object) -> None:
        """Handle one version of one object, as `read_outline` gives it. It may come again."""

    @abstractmethod
    def listed(self, version: int, uids: set[str]) -> None:
        """A list is complete, and held these objects."""

    @abstractmethod
    def forbidden(self, error: Forbidden) -> None:
        """Access has just been found to be denied."""

    async def run(self) -> None:
        """Returns when the cluster no longer serves the resource."""
        delays = _delays()
        while True:
            try:
                await (self._round() if self._filled else self._list())
                delays = _delays()
            except NotFound:
                self.started, self.gone, self.problem = True, True, None
                return
            except PersistError as error:
                self._steady = False
                if isinstance(error, Expired):  # the server is back, and all is missed until the list
                    delays = _delays()
                await asyncio.sleep(max(self._recover(error), next(delays)))

    async def finish(self) -> None:
        """After `run` was cancelled, catch up one last time."""
        if self._filled and not (self.denied or self.problem):
            self._steady = False
            with suppress(PersistError, Restored):
                await self._round()

    def _recover(self, error: PersistError) -> float:
        """Get ready for the next try, and tell how long to wait before it."""
        self.problem = None
        if isinstance(error, Expired):
            metrics.RELISTS.labels(self.scope.resource.name).inc()
            self.expired_version = self.version
            self.version, self._filled, self.lost = None, False, self.lost or GapCause.WATCH_EXPIRED
            self.moved()
        elif isinstance(error, Forbidden):
            if not self.denied:
                self.forbidden(error)
            self.denied = self.started = True
            self.lost, self.current_at = GapCause.ACCESS_DENIED, self.current_at or self._client.now()
            self.moved()
            return self._intervals.denied
        elif isinstance(error, InvalidRecord):
            self.problem = f"The list of {self.scope.key} is unreadable: {error}."
        else:
            self.problem = str(error)
        return error.retry_after if isinstance(error, ServerError) else 0

    async def _list(self) -> None:
        asked_at = self._client.now()
        uids: set[str] = set()
        try:
            async with aclosing(self._client.pages(*self.scope)) as pages:
                async for version, items in pages:
                    self._check_direction(version)
                    self.arrived = time.monotonic()
                    if not uids:
                        self.listed_at = self._client.now()
                    for content in items:
                        await self._take_listed(content, uids)
        except Expired:
            raise Unavailable(f"The list of {self.scope.key} expired before its last page.") from None
        self.listed(version, uids)
        self._filled, self.problem = True, None
        if self.version is None:
            self.version = version
            self.became_current(asked_at)

    async def _take_listed(self, content: Raw, uids: set[str]) -> None:
        try:
            obj = self._read(content)
            uids.add(obj["metadata"].get("uid", ""))
            await self._take(Operation.LISTED, obj)
        except InvalidRecord as error:
            self.skip(error)

    async def _round(self) -> None:
        assert self.version is not None
        # Until all is known to be well, rounds are short, so that it is known soon.
        seconds = self._intervals.watch if self._steady else _SHORT_ROUND_SECONDS
        if not self._steady:
            await self.resuming(self.version)
        asked_at = self._client.now()
        goal = await self._client.current_version(*self.scope)
        self._check_direction(goal)
        self.backlog_until = 0 if self._steady else goal
        opened_at, opened = self._client.now(), time.monotonic()
        busy, reached = opened, False
        async with aclosing(self._client.watch(*self.scope, self.version, seconds, self._intervals.silence)) as batches:
            async for lines in batches:
                if await self._take_lines(lines):
                    busy = time.monotonic()
                if not reached and (reached := self.version >= goal):
                    self.became_current(asked_at)
        ended = time.monotonic()
        if ended - opened >= seconds and ended - busy >= IDLE_SECONDS:
            if self._steady and self.scope.resource == EVENTS:
                # Events are not cached, so no bookmark comes, and a quiet watch's version would expire.
                self.version = max(self.version, goal)
            reached = True
            self.became_current(opened_at + timedelta(seconds=seconds - IDLE_SECONDS))
        self._steady, self.problem = reached, None
        await asyncio.sleep(opened + IDLE_SECONDS - ended)  # no hot loop on a server that hangs up at once

    async def _take_lines(self, lines: list[bytes]) -> bool:
        """Tells whether there was more than bookmarks."""
        self.arrived = time.monotonic()
        busy = False
        try:
            for line in lines:
                try:
                    busy |= await self._take_line(line)
                except InvalidRecord as error:
                    busy = True
                    self.skip(error)
        finally:
            self.moved()
        return busy

    async def _take_line(self, line: bytes) -> bool:
        event = read_event(line)
        if event.type == "ERROR":
            raise error_in(event)
        obj = self._read(event.object)
        version = version_number(obj["metadata"]["resourceVersion"])
        if operation := _OPERATIONS.get(event.type):
            try:
                await self._take(operation, obj)
            except InvalidRecord as error:
                self.skip(error)
        self.version = max(self.version or 0, version)
        return operation is not None

    async def _take(self, operation: Operation, obj: Object) -> None:
        try:
            await self.take(operation, obj)
        except (PersistError, Restored):
            raise
        except Exception as error:
            raise misshapen(error) from None

    def _check_direction(self, version: int) -> None:
        if version < max(self.newest_version, self.version or 0):
            raise Restored
        self.newest_version = version

    def became_current(self, at: datetime) -> None:
        if self.denied:
            log.info("May now watch %s", self.scope.key)
        self.current_at, self.lost, self.expired_version, self.problem = at, None, None, None
        self.started, self.denied = True, False
        self.moved()

    async def resuming(self, version: int) -> None:  # noqa: B027
        """A watch is about to go on from `version`, after a start or a break."""

    def moved(self) -> None:  # noqa: B027
        """`version`, `current_at` or `lost` has changed."""

    def skip(self, error: InvalidRecord) -> None:
        metrics.UNREADABLE.labels(self.scope.resource.name).inc()
        log.warning("Skipped one of %s after version %s: %s", self.scope.key, self.version, error)
