"""Publishing the simulation to a bus, in place of collectors."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Self

import msgspec

from persist.bus.base import Bus
from persist.demo.fleet import CLUSTERS
from persist.demo.simulation import Simulation
from persist.errors import InvalidRecord, PersistError
from persist.model.change import decode_json
from persist.model.checkpoint import Checkpoint, Position
from persist.model.times import MINUTE
from persist.redaction import Redactor
from persist.runtime.outages import retry_until_available

_HOME = CLUSTERS[0]  # whose checkpoint holds the demo's state
_POSITION = "simulation"
_CHUNK = timedelta(days=2)


class DemoState(msgspec.Struct):
    """What is needed to repeat the simulation. It is stored on the bus, as a checkpoint's scope.

    Two fields keep the names under which format 1 stored them.
    """

    seed: int
    days: int
    start: datetime
    stores: str = msgspec.field(name="audience")  # a digest of the database's and the archive's URLs
    live_spans: list[tuple[int, int]] = msgspec.field(name="lively", default_factory=list)


class DemoPublisher:
    """After a restart, it resumes the same simulation from the checkpoint on the bus."""

    def __init__(self, bus: Bus, state: DemoState, redactor: Redactor) -> None:
        self._bus, self._state = bus, state
        self._simulation = Simulation(state.start, state.days, state.seed, redactor)
        self._simulation.live_spans = state.live_spans
        self._published_until = state.start - timedelta(seconds=1)

    @classmethod
    async def open(cls, bus: Bus, redactor: Redactor, seed: int, days: int, stores: str, start_over: str) -> Self:
        """`start_over` is the advice to print if the bus holds a different simulation."""
        saved = await retry_until_available("bus", partial(bus.load_checkpoint, _HOME.origin.cluster))
        if saved is None:
            start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(days=days)
            return cls(bus, DemoState(seed, days, start, stores), redactor)
        try:
            state = decode_json(saved.scope, DemoState)
        except InvalidRecord:
            raise PersistError(f"The bus has a real cluster named {saved.cluster}. {start_over}") from None
        if (state.seed, state.days) != (seed, days):
            raise PersistError(f"This demo began with --seed {state.seed} --days {state.days}. {start_over}")
        publisher = cls(bus, msgspec.structs.replace(state, stores=stores), redactor)
        if state.stores == stores and not await asyncio.to_thread(publisher._resume, saved.positions[_POSITION]):
            raise PersistError(f"This demo began under another version of kube-persist. {start_over}")
        return publisher

    async def catch_up(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Publish all that has happened by now. `advance` gets the seconds of each chunk."""
        now = datetime.now(UTC).replace(microsecond=0)
        if self._extend_live_span(int(now.timestamp())):
            await self._save()
        while self._published_until < now:
            until = min(now, self._published_until + _CHUNK)
            changes = await asyncio.to_thread(list, self._simulation.until(until))
            advance(int((until - self._published_until).total_seconds()))
            self._published_until = until
            if changes:
                await retry_until_available("bus", partial(self._bus.publish, changes))
                await self._save()

    @property
    def seconds_behind(self) -> int:
        return int((datetime.now(UTC) - self._published_until).total_seconds())

    def _resume(self, position: Position) -> bool:
        """Whether repeating the simulation reaches the same resourceVersions."""
        self._simulation.skip(position.current_at)
        self._published_until = position.current_at
        return self._version == position.resource_version

    def _extend_live_span(self, now: int) -> bool:
        """A live span changes the simulation, so it is saved before it is run, and never covers what was published."""
        spans = self._state.live_spans
        if spans and spans[-1][1] > now:
            return False
        start = now - 4 * MINUTE
        if spans and spans[-1][1] >= start:
            start = spans.pop()[0]
        spans.append((start, now + MINUTE))
        return True

    @property
    def _version(self) -> str:
        return str(sum(cluster.version for cluster in self._simulation.clusters.values()))

    async def _save(self) -> None:
        cluster = self._simulation.clusters[_HOME]
        checkpoint = Checkpoint(
            region=cluster.origin.region,
            cluster=cluster.origin.cluster,
            cluster_uid=cluster.uid,
            epoch=cluster.epoch,
            positions={_POSITION: Position(self._version, self._published_until)},
            scope=msgspec.json.encode(self._state).decode(),
        )
        await retry_until_available("bus", partial(self._bus.save_checkpoint, checkpoint))
