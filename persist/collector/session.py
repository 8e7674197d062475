"""Collecting within one epoch: the informers, with the heartbeats and checkpoints that vouch for them."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from persist.bus.base import Bus
from persist.collector import metrics
from persist.collector.backfill import Backfill
from persist.collector.enricher import Enricher
from persist.collector.epochs import scope_of
from persist.collector.filter import ObjectFilter
from persist.collector.informer import Intervals, Restored
from persist.collector.logs import LogCollector
from persist.collector.lookup import Reporter
from persist.collector.marks import Marks
from persist.collector.outbox import Outbox
from persist.collector.publisher import Pipeline, PublishingInformer
from persist.collector.specs import Specs
from persist.collector.watches import Discovery, Watches
from persist.kube.client import Client
from persist.kube.identity import EVERYWHERE
from persist.kube.resources import EVENTS, PODS
from persist.model.checkpoint import Checkpoint
from persist.model.notices import Heartbeat
from persist.normalize.catalog import Catalog
from persist.redaction import Redactor
from persist.runtime import health
from persist.runtime.outages import OutageLog, retry_until_available
from persist.runtime.tasks import race, until
from persist.settings.collector import CollectorSettings, OtherPods

log = logging.getLogger(__name__)

PART = "collector"
_REPORT_SECONDS, _REPORT_WHEN_READY_SECONDS = 0.1, 0.5


class EpochSuperseded(Exception):
    """Another collector has begun a later epoch, whose changes outrank ours: go on from its checkpoint."""


class LeaseLost(Exception):
    """The lease is lost."""


class Session:
    def __init__(
        self,
        settings: CollectorSettings,
        client: Client,
        bus: Bus,
        catalog: Catalog,
        redactor: Redactor,
        intervals: Intervals,
        discovery: Discovery,
        checkpoint: Checkpoint,
        last_discovery: datetime | None,
    ) -> None:
        self._bus, self._intervals, self._base = bus, intervals, checkpoint
        self._scope = scope_of(discovery, settings)
        self.now = client.now
        self._outbox = outbox = Outbox(bus, checkpoint, client.now)
        filtered = settings.exclude_selector or settings.other_pods is OtherPods.NONE
        all_pods = discovery.namespaces == EVERYWHERE and not filtered
        self._enricher = Enricher(client, catalog, intervals, outbox, all_pods)
        self._logs = LogCollector(settings, client, redactor, outbox, checkpoint, catalog.signatures)
        object_filter = ObjectFilter(client, catalog, outbox, settings, intervals.grace, self._is_starting)
        self._utilization = None
        if settings.prometheus:
            from persist.collector.utilization import UtilizationReader  # others need no second HTTP client

            self._utilization = UtilizationReader(settings, catalog, outbox, checkpoint, intervals)
        self._marks = Marks(checkpoint)
        pipeline = Pipeline(
            client=client,
            intervals=intervals,
            filter=object_filter,
            enricher=self._enricher,
            specs=Specs(redactor),
            logs=self._logs,
            outbox=outbox,
            republish=checkpoint.scope != self._scope,
            utilization=self._utilization,
            backfill_rate=settings.backfill_rate,
            marks=self._marks,
        )
        self._watches = Watches(pipeline, catalog, discovery, last_discovery)
        self._backfill = Backfill(pipeline, lambda: self._watches.publishers)
        self._measured: set[str] = set()
        self._saved, self._saving = self.checkpoint(), asyncio.Lock()
        self._synced = False

    def _is_starting(self, resource_name: str) -> bool:
        return self._watches.is_starting(resource_name)

    def checkpoint(self) -> Checkpoint:
        due, more = self._logs.due()
        checkpoint = replace(self._base, positions=self._watches.positions(), logs_due=due, more_logs_due=more)
        checkpoint = replace(checkpoint, marks=self._marks.all)
        return self._utilization.saved_in(checkpoint) if self._utilization else checkpoint

    def _pods_known_at(self) -> datetime | None:
        watches = [it for it in self._watches.publishers if it.scope.resource == PODS and not it.denied]
        return min((it.current_at for it in watches if it.current_at), default=None) if self._synced else None

    async def run(self, stop: asyncio.Event, end: Awaitable[object]) -> None:
        """Until `end` returns, or raises LeaseLost. Raises Restored or EpochSuperseded when the epoch is over."""
        try:
            measuring = [self._utilization.run(self._pods_known_at)] if self._utilization else []
            await race(self._outbox.run(), self._logs.run(), self._collect(stop, end), *measuring)
        finally:
            metrics.WATCH_AGE.clear()

    async def _collect(self, stop: asyncio.Event, end: Awaitable[object]) -> None:
        try:
            vouching = self._finish_sync(), self._send_heartbeats(), self._save(), self._report()
            await race(end, self._watches.run(), self._backfill.run(), *vouching)
        except (Restored, EpochSuperseded, LeaseLost):
            await race(stop.wait(), self._outbox.flush())  # the cluster itself may no longer have these changes
            raise
        await self._finish()

    async def _finish(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._intervals.stop / 2):
                recording = (it for it in self._watches.informers if isinstance(it, PublishingInformer | Reporter))
                await asyncio.gather(*(informer.finish() for informer in recording if not informer.gone))
        try:
            async with asyncio.timeout(self._intervals.stop / 2):
                await self._heartbeat()
                await self._save_now()
        except TimeoutError:
            log.warning("Stopping without the bus. The next start goes on from the last checkpoint.")

    def _has_started(self) -> bool:
        return all(informer.started for informer in self._watches.informers)

    async def _finish_sync(self) -> None:
        """Once everything has been listed, what this start owed to earlier ones is done."""
        await until(self._has_started)
        self._watches.end_out_of_scope()
        self._logs.forgot_some = False
        await self._heartbeat()
        self._base = replace(self._base, scope=self._scope)
        await self._save_now()
        self._synced = True
        await asyncio.Event().wait()

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self._intervals.heartbeat)
            await self._heartbeat()
            saved = await retry_until_available("epoch check", partial(self._bus.load_checkpoint, self._base.cluster))
            if saved and saved.epoch > self._base.epoch:
                raise EpochSuperseded

    async def _heartbeat(self) -> None:
        """It vouches only for what the bus already has."""
        for publisher in self._watches.publishers:
            publisher.extend_gap()
        await self._outbox.flush()
        allowed = [publisher.scope for publisher in self._watches.publishers if not publisher.denied]
        positions = self._outbox.positions
        if not allowed or any(scope.key not in positions for scope in allowed):
            return
        seen_at = min(positions[scope.key].current_at for scope in allowed)
        watches: dict[str, datetime] = {}
        for scope in (publisher.scope for publisher in self._watches.publishers):
            if (position := positions.get(scope.key)) and (scope in allowed or position.resource_version):
                name = scope.resource.name
                watches[name] = min(position.current_at, watches.get(name, position.current_at))
        uid, gpus = self._base.cluster_uid, self._enricher.gpus()
        self._outbox.publish(Heartbeat(cluster_uid=uid, seen_at=seen_at, gpus=gpus, watches=watches))
        await self._outbox.flush()

    async def _save(self) -> None:
        while True:
            await asyncio.sleep(self._intervals.checkpoint)
            await self._save_now()

    async def _save_now(self) -> None:
        async def attempt() -> None:
            if (checkpoint := self.checkpoint()) != self._saved:
                await self._bus.save_checkpoint(checkpoint)
                self._saved = checkpoint

        watched = (it.scope for it in self._watches.publishers if not it.denied and it.scope.resource != EVENTS)
        self._marks.note(self.now(), [self._outbox.positions.get(scope.key) for scope in watched])
        async with self._saving:
            await retry_until_available("checkpoint", attempt)

    async def _report(self) -> None:
        """Keep readiness, the log and the watches' ages up to date."""
        outage = OutageLog(PART)
        while True:
            is_ready = False
            if problem := self._problem():
                outage.report(problem)
            else:
                outage.end()
                if is_ready := self._synced and self._has_started():
                    health.ready(PART)
                else:
                    health.waiting(PART, "Listing the cluster and catching up.")
            self._measure_ages()
            await asyncio.sleep(_REPORT_WHEN_READY_SECONDS if is_ready else _REPORT_SECONDS)

    def _problem(self) -> str | None:
        if all(publisher.denied for publisher in self._watches.publishers):
            return "Every watch is forbidden. Grant list and watch on pods and jobs."
        return next((f"{one.scope.key}: {one.problem}" for one in self._watches.informers if one.problem), None)

    def _measure_ages(self) -> None:
        now, ages = self.now(), dict[str, float]()
        for publisher in self._watches.publishers:
            if publisher.current_at and not (publisher.denied and publisher.version is None):
                name = publisher.scope.resource.name
                ages[name] = max(ages.get(name, 0), (now - publisher.current_at).total_seconds())
        for name in self._measured - ages.keys():
            metrics.WATCH_AGE.remove(name)
        for name, age in ages.items():
            metrics.WATCH_AGE.labels(name).set(age)
        self._measured = set(ages)
