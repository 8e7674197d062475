"""The process of `persist demo`: the simulation in place of collectors, with a real bus, worker and server."""

import asyncio
import shlex
import shutil
import sys
from contextlib import AsyncExitStack, closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import SecretStr, ValidationError

from persist.bus.base import Bus
from persist.cli.process import Process
from persist.cli.progress import progress
from persist.cli.terminal import warn
from persist.db.database import Database
from persist.db.feed import regions_due
from persist.demo.fleet import CLUSTERS, PRICES
from persist.demo.publisher import DemoPublisher
from persist.errors import PersistError
from persist.model.change import digest
from persist.runtime.http import url_of
from persist.runtime.outages import retry_until_available
from persist.runtime.process import Part
from persist.runtime.tasks import race
from persist.settings.collector import RedactionSettings
from persist.settings.core import DatabaseSettings, ProcessSettings, default_data_dir
from persist.settings.kinds import KindSettings
from persist.settings.server import PriceSettings, ServerSettings
from persist.settings.sources import variable_of
from persist.settings.storage import ArchiveSettings, BusSettings, SinkSettings, WorkerSettings

_POLL_SECONDS = 0.25
_SINKS = SinkSettings()
_REGIONS = {cluster.origin.region for cluster in CLUSTERS}
_EXAMPLES = (
    "jobs -A --status Failed",
    "failures",
    "nodes",
    "usage --by tenant",
    "usage --since 7d --by holder --sort-by idle_gpu_hours",
    "sql 'SELECT failure_cause, COUNT(*) AS jobs FROM jobs GROUP BY 1 ORDER BY 2 DESC'",
)


class Stores(NamedTuple):
    bus: BusSettings
    database: DatabaseSettings
    archive: ArchiveSettings

    @classmethod
    def of(cls, data_dir: Path | None, kafka: list[str] | None, db: str | None, archive: str | None) -> "Stores":
        """Variables and the config file name the user's real history, so they are not read."""
        folder = (data_dir or default_data_dir() / "demo").expanduser().absolute()
        try:
            bus = BusSettings(data_dir=folder, kafka=tuple(kafka or ()))
        except ValidationError:
            raise PersistError("Wrong value for --kafka: write each broker as HOST:PORT, such as kafka:9092.") from None
        return cls(
            bus,
            DatabaseSettings(data_dir=folder, db=SecretStr(db) if db else None),
            ArchiveSettings(data_dir=folder, archive=archive, segment_age=timedelta(seconds=5)),
        )

    @property
    def are_written_here(self) -> bool:
        return bool(not self.bus.kafka or self.database.db or self.archive.archive)

    @property
    def identity(self) -> str:
        """When it changes, the history is published again. Moving the data folder does not change it."""
        return digest(f"{self.database.db and self.database.url} {self.archive.archive}".encode())

    @property
    def shown_db(self) -> str:
        url = self.database.url
        return "URL" if "@" in url or "password" in url else url

    @property
    def start_over(self) -> str:
        if self.bus.kafka:
            return "To start over, use another Kafka."
        return f"To start over, remove {self.bus.data_dir} or choose another --data-dir."


class Demo:
    def __init__(
        self, settings: ProcessSettings, stores: Stores, prices: PriceSettings, seed: int, days: int, once: bool
    ) -> None:
        self._stores, self._seed, self._days, self._once = stores, seed, days, once
        self._prices = PriceSettings(prices=prices.prices or PRICES)
        self._process = Process(settings, stores.bus, KindSettings(), RedactionSettings())
        self._process.roles.append(self._role)

    def run(self, server: ServerSettings) -> None:
        bus, database, archive = self._stores
        if self._once:  # nothing more is coming, so the last segment need not wait
            archive = archive.model_copy(update={"segment_age": timedelta(seconds=1)})
        if self._stores.are_written_here:
            # On a Kafka that others use, only the demo's own regions are taken.
            worker = WorkerSettings(regions=tuple(_REGIONS) if bus.kafka else ())
            self._process.work(_SINKS, worker, database, archive, self._prices)
            if not self._once:
                self._process.serve(database, archive, self._prices, server)
        self._process.run()

    async def _role(self, bus: Bus, stack: AsyncExitStack) -> list[Part]:
        return [partial(self._simulate_until_stopped, bus)]

    async def _simulate_until_stopped(self, bus: Bus, stop: asyncio.Event) -> None:
        await race(stop.wait(), self._simulate(bus))

    async def _simulate(self, bus: Bus) -> None:
        stores = self._stores
        publisher = await DemoPublisher.open(
            bus, self._process.redactor, self._seed, self._days, stores.identity, stores.start_over
        )
        warn(f"Simulating {len(CLUSTERS)} clusters in {len(_REGIONS)} regions, with {self._days} days of history.")
        with progress("Simulating", publisher.seconds_behind) as advance:
            await publisher.catch_up(advance)
        if stores.are_written_here:
            await _until_stored(bus)
            await _until_recorded(stores.database)
        self._print_next_steps()
        while not self._once:
            await asyncio.sleep(1)
            await publisher.catch_up()

    def _print_next_steps(self) -> None:
        if not self._stores.are_written_here:
            warn("The history is on the bus, for `persist work` to store.")
        else:
            warn(f"The history is stored. Try these{'' if self._once else ' in another terminal'}:")
            for line in _suggestions(self._stores):
                print(f"  {line}", flush=True)
            warn("For every other command, such as `persist show` and `persist logs`, first run:")
            print(f"  {_export(self._stores)}", flush=True)
            if not self._once:
                warn(f"Dashboard: {url_of(self._process.listener)}")
        if not self._once:
            warn("The fleet keeps running. Ctrl-C stops it.")


async def _until_stored(bus: Bus) -> None:
    while (left := await _waiting(bus)) is None:
        await asyncio.sleep(_POLL_SECONDS)
    with progress("Storing", left) as advance:
        while left:
            await asyncio.sleep(_POLL_SECONDS)
            before, left = left, await _waiting(bus) or 0
            advance(before - left)


async def _until_recorded(settings: DatabaseSettings) -> None:
    """Until each finished job has its record.json."""
    with closing(Database(settings.url)) as database:
        while await retry_until_available("records", partial(asyncio.to_thread, _has_records_due, database)):
            await asyncio.sleep(_POLL_SECONDS)


async def _waiting(bus: Bus) -> int | None:
    """The changes that the sinks have yet to store; None until all have joined the bus."""
    least: dict[tuple[str, str], int] = {}
    for lag in await retry_until_available("bus", bus.lag):
        # A store that the demo was given on an earlier start stays behind for good.
        if lag.sink in _SINKS.sinks and lag.region in _REGIONS:
            least[lag.sink, lag.region] = min(lag.records, least.get((lag.sink, lag.region), lag.records))
    return sum(least.values()) if len(least) == len(_SINKS.sinks) * len(_REGIONS) else None


def _has_records_due(database: Database) -> bool:
    with database.reading() as connection:
        return bool(_REGIONS.intersection(regions_due(connection)))


def _suggestions(stores: Stores) -> list[str]:
    own = Path(sys.argv[0]).absolute()
    if own.name == "__main__.py":
        program = [sys.executable, "-m", "persist"]
    else:
        program = ["persist" if shutil.which("persist") == str(own) else str(own)]
    # --db, unlike --data-dir, outranks whatever database that terminal's variables or config file name.
    return [shlex.join([*program, *shlex.split(question), "--db", stores.shown_db]) for question in _EXAMPLES]


def _export(stores: Stores) -> str:
    values = {"db": stores.shown_db, "archive": stores.archive.archive_url}
    return " ".join(["export", *(f"{variable_of(name)}={shlex.quote(value)}" for name, value in values.items())])
