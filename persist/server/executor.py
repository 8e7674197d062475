"""Running the server's queries: in threads, a few at a time, and only while the database is fit."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from persist.db.database import Database
from persist.db.deadline import Deadline
from persist.db.schema import REVISION, require_schema, revision_of
from persist.errors import PersistError, Unavailable
from persist.model.origin import StoredCluster
from persist.model.visibility import Visibility
from persist.query.base import LocalService, Query
from persist.query.choices import ClustersQuery, Kinds, NamespacesQuery
from persist.runtime import health
from persist.runtime.outages import OutageLog
from persist.runtime.tasks import wait_at_most

R = TypeVar("R")
T = TypeVar("T")
log = logging.getLogger(__name__)

_PART = "server"
QUERY_THREADS = 8
REPORT_THREADS = 4
STUCK_SECONDS = 5
_GRACE_SECONDS = 1
_MOST_WAITING = 200
_CHECK_SECONDS = 5.0
_RECHECK_SECONDS = 0.25
_QUIET_SECONDS = 5  # a worker that starts with us may be making the tables


class Outage(Unavailable):
    """An outage in words that are fit for callers. Any other may name the database, a bucket or a cluster's address."""


class _Pool:
    """Threads of its own, so that slow queries hold up neither the other pool nor a worker in the same process."""

    def __init__(self, name: str, size: int, essential: bool) -> None:
        self._name, self._size, self._essential = name, size, essential
        self._threads = ThreadPoolExecutor(size, name)
        self._free = asyncio.Semaphore(size)
        self._waiting = 0
        self._stuck: asyncio.TimerHandle | None = None
        self.running: dict[asyncio.Future[Any], Deadline] = {}

    async def run(self, work: Callable[[], T], deadline: Deadline) -> T:
        if self._waiting >= _MOST_WAITING:
            raise Outage(f"The server has too many {self._name} to run. Try again.")
        self._waiting += 1
        try:
            await self._free.acquire()
        finally:
            self._waiting -= 1
        loop = asyncio.get_running_loop()
        future = loop.run_in_executor(self._threads, work)
        self.running[future] = deadline
        future.add_done_callback(self._finished)
        if len(self.running) == self._size:
            reason = f"All {self._size} threads for {self._name} have been busy for over {STUCK_SECONDS} seconds."
            self._stuck = loop.call_later(STUCK_SECONDS, self._report, reason)
        try:
            return await asyncio.shield(future)  # its thread is busy until the database has let go
        except asyncio.CancelledError:
            deadline.cancel()
            raise

    def _report(self, reason: str) -> None:
        log.warning("%s", reason)
        health.waiting(self._name, reason, self._essential)

    def _finished(self, future: "asyncio.Future[Any]") -> None:
        del self.running[future]
        future.exception()  # or it would be logged, if nobody waits for it any more
        self._free.release()
        if self._stuck:
            self._stuck.cancel()
        health.ready(self._name)

    def close(self) -> None:
        self._threads.shutdown(wait=False)


class QueryExecutor:
    def __init__(self, service: LocalService) -> None:
        self._service = service
        self._queries = _Pool("queries", QUERY_THREADS, essential=True)
        # If stuck reports failed the readiness probe, Kubernetes would stop sending any request at all.
        self._reports = _Pool("reports", REPORT_THREADS, essential=False)
        self._fit = self._stopping = False

    async def run(
        self, query: Query[R], visibility: Visibility | None, render: Callable[[R], T], omissions: tuple[str, ...] = ()
    ) -> T:
        """Cancelling the task cancels the query. Its time limit includes the wait for a thread."""
        if not self._fit:
            raise Outage("The server is waiting for its database. Try again; its log says why.")
        service = replace(self._service, visibility=visibility, omissions=omissions)
        deadline = Deadline(service.timeout)

        def work() -> T:
            if self._stopping:
                raise Outage("The server is stopping. Try again.")
            return render(service.run(query, deadline))

        try:
            async with asyncio.timeout(service.timeout):
                return await (self._reports if query.is_report else self._queries).run(work, deadline)
        except TimeoutError:
            deadline.check()
            raise

    async def namespaces(self) -> dict[str, Kinds]:
        return await self.run(NamespacesQuery(), None, dict)

    async def clusters(self) -> list[StoredCluster]:
        return await self.run(ClustersQuery(), None, list)

    async def watch(self, stop: asyncio.Event) -> None:
        """Keep `/readyz` true to the database's state. Only a setup that has never worked is an error.

        Soon after `stop`, the queries that still run are cancelled.
        """
        health.waiting(_PART, "opening the database")
        quiet_until, worked, outage = time.monotonic() + _QUIET_SECONDS, False, OutageLog(_PART)
        while not stop.is_set():
            try:
                await asyncio.to_thread(_check, self._service.database)
            except PersistError as error:
                if not (worked or isinstance(error, Unavailable)):
                    raise
                self._fit = False
                health.waiting(_PART, str(error))
                if time.monotonic() > quiet_until:
                    outage.report(str(error))
            else:
                outage.end()
                self._fit = worked = True
                health.ready(_PART)
            await wait_at_most(stop, _CHECK_SECONDS if self._fit else _RECHECK_SECONDS)
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._cancel_all)

    def _cancel_all(self) -> None:
        self._stopping = True
        for deadline in (*self._queries.running.values(), *self._reports.running.values()):
            deadline.cancel()

    def close(self) -> None:
        self._cancel_all()
        self._queries.close()
        self._reports.close()


def _check(database: Database) -> None:
    """Unlike a command, the server never creates or migrates a SQLite file: it only reads."""
    if database.file:
        if not database.file.exists():
            raise Unavailable(f"There is no history at {database.name} yet. Start a worker, or check --db.")
        with database.reading() as connection:
            if (revision_of(connection) or "") < REVISION:
                raise Unavailable(f"The database {database.name} lacks schema {REVISION}. Run `persist migrate`.")
    require_schema(database)
