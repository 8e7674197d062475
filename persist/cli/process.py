"""Putting a long-running process together from its roles."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from persist.bus import open_bus
from persist.bus.base import Bus
from persist.errors import PersistError, Unavailable
from persist.model.origin import ClusterIdentity
from persist.normalize.catalog import Catalog
from persist.redaction import Redactor
from persist.runtime.http import bind, serve_http, url_of
from persist.runtime.outages import retry_until_available
from persist.runtime.process import Part, configure_logging, restrict_data_dir, run_parts
from persist.runtime.tasks import in_thread, race
from persist.settings.collector import AuditSettings, CollectorSettings, RedactionSettings
from persist.settings.core import DatabaseSettings, KubeSettings, OriginSettings, ProcessSettings
from persist.settings.feed import FeedSettings
from persist.settings.kinds import KindSettings
from persist.settings.server import AccessSettings, PriceSettings, ServerSettings
from persist.settings.storage import ArchiveSettings, BusSettings, SinkSettings, WorkerSettings

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from persist.archive import Archive
    from persist.db.database import Database
    from persist.derive.prices import Prices

log = logging.getLogger(__name__)

_DATABASE_SECONDS = 20

Role: TypeAlias = Callable[[Bus, AsyncExitStack], Awaitable[list[Part]]]
"""Opens what it needs on the stack, and gives its parts."""


class Process:
    """Add roles, then `run`. They stop in the order in which they were added. Each imports only what it uses."""

    def __init__(
        self, settings: ProcessSettings, bus: BusSettings, kinds: KindSettings, redaction: RedactionSettings
    ) -> None:
        configure_logging(settings)
        self.catalog, self.redactor = Catalog(kinds), Redactor(redaction)
        self.roles: list[Role] = []
        self.listener = bind(settings.listen)
        self._bus = bus
        self._collects = False
        self._database: Database | None = None  # the one that this process writes
        self.open_server: Callable[[AsyncExitStack], Awaitable[tuple[ASGIApp, Part]]] | None = None

    def collect(
        self, kube: KubeSettings, origin: OriginSettings, collector: CollectorSettings, audit: AuditSettings
    ) -> None:
        from persist.collector.collector import collect
        from persist.kube.client import connect

        async def role(bus: Bus, stack: AsyncExitStack) -> list[Part]:
            client = await stack.enter_async_context(connect(kube))
            part = partial(collect, collector, origin, client, bus, self.catalog, self.redactor, audit=audit)
            return [partial(part, stored_clusters=self._stored_clusters) if len(self.roles) > 1 else part]

        self.roles.append(role)
        self._collects = True

    async def _stored_clusters(self, identity: ClusterIdentity, uids: set[str]) -> dict[str, ClusterIdentity]:
        """A collector goes on without its database. What it then gets wrong, the worker refuses."""
        if database := self._database:
            from persist.db.clusters import known_clusters
            from persist.db.schema import require_schema

            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_DATABASE_SECONDS):
                    await in_thread(partial(require_schema, database, create=True))
                    return await in_thread(partial(known_clusters, database, identity, uids))
        return {}

    def work(
        self,
        chosen: SinkSettings,
        worker: WorkerSettings,
        database: DatabaseSettings,
        archive: ArchiveSettings,
        prices: PriceSettings = PriceSettings(),  # noqa: B008
        feed: FeedSettings = FeedSettings(),  # noqa: B008
    ) -> None:
        from persist.archive import Archive
        from persist.db.database import Database
        from persist.maintenance.corrections import Corrector
        from persist.maintenance.recovery import Refiller
        from persist.notifier.consumer import consume
        from persist.notifier.setup import feed_consumers
        from persist.query.prices import load_prices
        from persist.worker.records import RecordWriter
        from persist.worker.sink import SinkContext, open_sinks
        from persist.worker.worker import work

        table = load_prices(prices.prices)

        async def role(bus: Bus, stack: AsyncExitStack) -> list[Part]:
            opened = stack.enter_context(closing(Database(database.url)))
            self._database = opened if "sql" in chosen.sinks else None
            stored = Archive(archive)
            context = SinkContext(chosen, opened, stored, self.catalog)
            sinks, has_archive = open_sinks(context), context.has_archive
            clusters_from = opened if database.db else self._database
            parts: list[Part] = [partial(work, bus, sinks, worker, self.redactor.payload, database=clusters_from)]
            if "sql" in chosen.sinks:
                parts.append(partial(Corrector(opened, self.catalog, has_archive).run, worker.regions))
                parts.append(partial(consume, opened, feed_consumers(opened, bus, self._bus, feed, self._dashboard())))
            if "sql" in chosen.sinks and table:
                parts.append(partial(_store_prices, opened, stored if has_archive else None, table))
            if "sql" in chosen.sinks and has_archive:
                parts.append(partial(RecordWriter(opened, stored).run, worker.regions))
                parts.append(partial(Refiller(opened, stored, self.catalog).run, worker.regions))
            return parts

        self.roles.append(role)

    def _dashboard(self) -> str | None:
        """Its address, if this process serves it and can know."""
        is_known = self.open_server and self.listener.getsockname()[0] not in ("0.0.0.0", "::")
        return url_of(self.listener) if is_known else None

    def serve(
        self,
        database: DatabaseSettings,
        archive: ArchiveSettings,
        prices: PriceSettings,
        server: ServerSettings = ServerSettings(),  # noqa: B008
        access: AccessSettings = AccessSettings(auth="none", live_logs=False),  # noqa: B008
        kube: KubeSettings = KubeSettings(),  # noqa: B008
        origin: OriginSettings = OriginSettings(),  # noqa: B008
    ) -> None:
        """Add the API and the dashboard, after any other role. They are never open to a network by accident.

        Without `access`, as in the demo, nobody signs in and no cluster is asked anything.
        """
        host = self.listener.getsockname()[0]
        if not (auth := access.auth_on(host, server)):
            risk = (
                f"{host} can be reached from other machines, so say who may read the history. "
                "Set --auth token, proxy or local, listen on 127.0.0.1, or pass --allow-unauthenticated."
            )
            if not self.roles:
                raise PersistError(f"Not serving: {risk}")
            log.warning("The API and the dashboard are off: %s", risk)
            return

        from persist.archive import Archive
        from persist.db.database import Database
        from persist.query.base import LocalService
        from persist.query.prices import load_prices
        from persist.server.access.authentication import LocalAuthenticator, local_token
        from persist.server.access.authorizer import Authorizer, open_rbac_authorizer
        from persist.server.api import Api
        from persist.server.app import build_app
        from persist.server.executor import QueryExecutor
        from persist.server.live_logs import ServedLogs

        async def open_server(stack: AsyncExitStack) -> tuple["ASGIApp", Part]:
            opened = stack.enter_context(closing(Database(database.url)))
            # A server alone leaves the embedded bus be, since opening it would create it.
            bus = self._bus if self._bus.kafka or self.roles else None
            live_logs = ServedLogs(kube, access, self.redactor) if access.live_logs else None
            service = LocalService(
                opened,
                Archive(archive),
                default_prices=load_prices(prices.prices),
                bus=bus,
                live_logs=live_logs,
                timeout=server.query_seconds(),
                links=server.links,
            )
            executor = stack.enter_context(closing(QueryExecutor(service)))
            authorizer = Authorizer()
            if auth == "local":
                token = local_token(database.token_file)
                authorizer = Authorizer(auth, LocalAuthenticator(token))
                log.info("Dashboard: %s/#token=%s", url_of(self.listener).replace("0.0.0.0", "127.0.0.1"), token)
            elif access.uses_rbac:
                opening = open_rbac_authorizer(
                    access, kube, origin.cluster, executor.namespaces, executor.clusters, collects=self._collects
                )
                authorizer = await stack.enter_async_context(opening)
            return build_app(Api(executor, authorizer), server, auth), executor.watch

        self.open_server = open_server

    def run(self) -> None:
        asyncio.run(self._run())

    async def _run(self) -> None:
        async with AsyncExitStack() as stack:
            parts: list[Part] = []
            application = None
            if self.roles:
                restrict_data_dir(self._bus.data_dir)
                bus = await stack.enter_async_context(open_bus(self._bus))
                parts = [part for role in self.roles for part in await role(bus, stack)]
            if self.open_server:
                application, watch = await self.open_server(stack)
                parts.append(watch)
            await run_parts([*parts, partial(serve_http, self.listener, application=application)])


async def _store_prices(database: "Database", archive: "Archive | None", table: "Prices", stop: asyncio.Event) -> None:
    from persist.db.schema import require_schema
    from persist.maintenance.prices import change_prices

    def store() -> None:
        require_schema(database, create=True)
        if news := change_prices(database, archive, table):
            log.info("%s", news)

    await race(stop.wait(), retry_until_available("prices", partial(in_thread, store)))
    await stop.wait()
