"""Where a command's queries run, and what the names on its command line mean there."""

import getpass
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from persist.cli.terminal import warn
from persist.errors import PersistError
from persist.query.base import LocalService, Query, QueryService, Scope
from persist.query.coverage import CoverageQuery
from persist.query.job import JobQuery
from persist.query.prices import load_prices
from persist.query.rows import JobRef, JobRow
from persist.settings.collector import RedactionSettings
from persist.settings.core import DatabaseSettings, KubeSettings
from persist.settings.server import PriceSettings, TokenSettings, UserSettings
from persist.settings.storage import ArchiveSettings, BusSettings

Q = TypeVar("Q", bound=Query[Any])

_WHO_AM_I_SECONDS = 5


class QuerySettings(TokenSettings, DatabaseSettings):
    """The settings of every command that reads the history."""


@contextmanager
def open_service(
    settings: QuerySettings,
    *,
    archive: ArchiveSettings | None = None,
    prices: PriceSettings | None = None,
    bus: BusSettings | None = None,
    kube: KubeSettings | None = None,
    redaction: RedactionSettings | None = None,
    links: tuple[str, ...] = (),
) -> Iterator[QueryService]:
    """Each command passes only what its queries need. With --server, the server's own settings count instead."""
    if settings.server:
        from persist.client import Client

        if settings.db:
            warn(f"Asking {settings.server}, because --server outranks --db.")
        if prices and prices.prices:
            warn(f"Costs are by the prices of {settings.server}, because --server outranks --prices.")
        with Client.from_settings(settings, warn) as client:
            yield client
        return

    from persist.cli.wiring import open_database

    table = load_prices(prices.prices if prices else None)
    opened = live_logs = None
    if archive:
        from persist.archive import Archive

        opened = Archive(archive)
    if kube:
        from persist.query.live import LiveLogs
        from persist.redaction import Redactor

        live_logs = LiveLogs(kube, Redactor(redaction))
    with open_database(settings) as database:
        yield LocalService(
            database, opened, table, bus=bus, live_logs=live_logs, timeout=settings.query_seconds(), links=links
        )


def pin(service: QueryService, query: Q) -> Q:
    """The query, about exactly the job that its `job` means now, if it names one."""
    if (name := getattr(query, "job", None)) is None:
        return query
    job = find(service, name, query)
    return replace(query, job=job.uid, cluster=job.cluster)


def find(service: QueryService, name: str, scope: Scope) -> JobRow:
    found = service.run(JobQuery(job=name, region=scope.region, cluster=scope.cluster, namespace=scope.namespace))
    warn_of_namesakes(name, found.job, found.namesakes)
    return found.job


def warn_of_namesakes(name: str, job: JobRow, namesakes: Sequence[JobRef]) -> None:
    if namesakes:
        warn(
            f"More than one job is called {name}. This is the newest: {job.uid}, in namespace {job.namespace} of "
            f"cluster {job.cluster}. To list them all: persist jobs --name {job.name} -o wide"
        )


def explain_empty(service: QueryService, query: Query[Any], said: Sequence[str] = ()) -> None:
    """Name the cause, if it is not simply that nothing matches. `said` are the warnings that the result has itself."""
    asked = {name: getattr(query, name) for name in CoverageQuery.__struct_fields__ if hasattr(query, name)}
    found = service.run(CoverageQuery(**asked))
    if found.explanation and not (said and found.lacks in ("watching", "some")):
        warn(found.explanation)


def person(named: str | None, mine: bool, user: UserSettings, kube: KubeSettings) -> str | None:
    if not mine:
        return named
    if named:
        raise PersistError(f"--mine cannot be combined with the name {named}. Leave one out.")
    if user.me:
        return user.me
    name = _who_am_i(kube)
    warn(f"Taking you for {name}. If your jobs have another owner, set --me or PERSIST_ME.")
    return name


def _who_am_i(kube: KubeSettings) -> str:
    """The cluster's name for the caller. Without a cluster, the login."""
    import asyncio

    from persist.kube.client import connect
    from persist.kube.identity import username

    async def ask() -> str | None:
        async with connect(kube) as client:
            return await username(client, _WHO_AM_I_SECONDS)

    with suppress(PersistError):
        if name := asyncio.run(ask()):
            return name
    with suppress(OSError, KeyError):
        return getpass.getuser()
    raise PersistError("Neither a cluster nor this machine says who you are. Set --me or PERSIST_ME.")
