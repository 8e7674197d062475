"""The consumer loop of one sink in one region: fetch, write, and only then commit."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar

from msgspec.structs import replace
from prometheus_client import Counter, Gauge, Histogram

from persist.bus.base import Bus, CommitToken, Delivery, Group, Loss
from persist.db.positions import Restored
from persist.errors import PersistError, Unavailable
from persist.model.change import Change
from persist.model.checkpoint import Checkpoint, Position, located
from persist.model.limits import MIB
from persist.model.notices import Gap, GapCause
from persist.model.origin import Origin, parse_source
from persist.model.times import now_ms
from persist.runtime.batching import Batch, Batcher
from persist.runtime.outages import retry_until_available
from persist.runtime.tasks import cancel, in_thread, race, wait_at_most
from persist.worker.admission import Admission
from persist.worker.sink import Sink

T = TypeVar("T")
log = logging.getLogger(__name__)

FLUSH_SECONDS = 20
"""On stop, what is held gets this long: less than the 30 s that Kubernetes gives a pod."""
_FETCH_BYTES = 4 * MIB  # decoding more at once would keep the event loop from its other work
_LAG_SECONDS = 5
_PUBLISH_DELAY = timedelta(minutes=1)  # a change may have happened this long before it was published

_LABELS = ["sink", "region"]
RECORDS = Counter("persist_sink_records", "Changes that a sink has stored.", _LABELS)
DEAD_LETTERS = Counter("persist_dead_letters", "Records that a sink has dead-lettered.", _LABELS)
GAPS = Counter("persist_sink_gaps", "Times that the bus dropped records before a sink had them.", _LABELS)
LAG = Gauge("persist_sink_lag_records", "Records of this worker's partitions that a sink has yet to store.", _LABELS)
DELAY = Histogram(
    "persist_sink_delay_seconds",
    "Time from the collector seeing a change to a sink having stored it.",
    _LABELS,
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600, 3600),
)
NEWEST = Gauge(
    "persist_sink_newest_change_timestamp_seconds",
    "When a cluster's collector saw the newest change or heartbeat of a sink's last batch, in Unix time.",
    [*_LABELS, "cluster"],
)


class _Unsubscribe(Exception):
    """This subscription ends, and what it holds is left on the bus."""


async def consume(
    bus: Bus, sink: Sink, region: str, admission: Admission, error_budget: int, stop: asyncio.Event
) -> None:
    """Run until `stop` is set. A store that is replaced or restored meanwhile gets a new subscription."""
    for counter in (RECORDS, DEAD_LETTERS, GAPS):
        counter.labels(sink.name, region)  # an alert on an increase needs to have seen the zero
    identify = partial(in_thread, partial(sink.identity, region))
    while not stop.is_set():
        identity = await race(stop.wait(), retry_until_available(f"sink {sink.name} of region {region}", identify))
        if not stop.is_set():
            try:
                with suppress(_Unsubscribe):
                    await ConsumerLoop(bus, sink, region, identity, admission, error_budget, stop).run()
            except Restored:
                log.warning("The database went back in time. Region %s goes on from where it now stands.", region)


class ConsumerLoop:
    """One subscription's life."""

    def __init__(
        self,
        bus: Bus,
        sink: Sink,
        region: str,
        identity: str,
        admission: Admission,
        error_budget: int,
        stop: asyncio.Event,
    ) -> None:
        self._bus, self._sink, self._region, self._identity = bus, sink, region, identity
        self._admission, self._error_budget, self._stop = admission, error_budget, stop
        self._name = f"sink {sink.name} of region {region}"
        self._labels = sink.name, region
        self._batcher = Batcher(sink.limits, lambda batch: asyncio.create_task(self._store(batch)))
        self._changed = asyncio.Event()
        self._followed: set[tuple[str, str]] = set()  # topic ID and cluster
        group = Group.of(sink.name, region, identity)
        self._positions = positions = sink.positions(group)
        load = partial(self._in_database, positions.load) if positions else None
        self._subscription = bus.subscribe(group, self._drain, load)

    async def run(self) -> None:
        try:
            await race(self._stop.wait(), self._fetch(), self._flush_when_due(), self._report_lag())
            try:
                async with asyncio.timeout(FLUSH_SECONDS):
                    await self._drain()
            except TimeoutError:
                log.warning("%s did not finish in time; its last records stay on the bus", self._name)
        finally:
            await cancel(filter(None, [self._batcher.writing]))
            await self._subscription.close()

    async def _fetch(self) -> None:
        part, limits = f"reading for {self._name}", self._sink.limits
        while True:
            while self._batcher.batch.full:
                await self._flush_if_due()
            size = min(limits.max_bytes - self._batcher.batch.size, _FETCH_BYTES)
            fetch = partial(self._subscription.fetch, limits.max_records - len(self._batcher.batch), size)
            delivery = await retry_until_available(part, fetch)
            await self._admission.refresh()
            if delivery.token:
                await self._add(delivery, delivery.token)
            await asyncio.sleep(0)  # a fetch from a full buffer never waits

    async def _add(self, delivery: Delivery, token: CommitToken) -> None:
        records = await self._admission.decode(delivery.records, self._region)
        for loss in delivery.losses:
            # What retention took is in the archive, or else the archive's own sink records the gap.
            if not await self._request_refill() and loss.started_at:
                await self._record_gap(loss, loss.started_at)
        await self._follow_clusters(token.topic_id, {it.source for it in records if isinstance(it, Change)})
        batch = self._batcher.batch
        for record, position in zip(records, delivery.positions, strict=True):
            if isinstance(record, Change):
                batch.add(record)
                batch.positions.setdefault(record.id, position)
            else:
                batch.add(located(record, position))
        batch.token = token
        self._changed.set()

    async def _flush_when_due(self) -> None:
        while True:
            await self._written()
            await wait_at_most(self._changed, self._batcher.batch.due_in)
            self._changed.clear()
            await self._flush_if_due()

    async def _flush_if_due(self, *, early: bool = False) -> None:
        if await self._written() and (early or self._batcher.batch.due_in == 0):
            self._batcher.flush()
            self._changed.set()

    async def _drain(self) -> None:
        """Wait until all that was fetched is written and committed."""
        while self._batcher.writing or self._batcher.batch.token is not None:
            await self._flush_if_due(early=True)

    async def _written(self) -> bool:
        """Wait for the write under way. False if another task has meanwhile started the next."""
        if writing := self._batcher.writing:
            await asyncio.wait([writing])
            writing.result()
        return self._batcher.writing in (writing, None)

    async def _in_database(self, call: Callable[..., T], *arguments: object) -> T:
        return await retry_until_available(f"positions of {self._name}", partial(in_thread, partial(call, *arguments)))

    async def _request_refill(self) -> bool:
        return self._positions is not None and await self._in_database(self._positions.request_refill)

    async def _follow_clusters(self, topic_id: str, sources: Iterable[str]) -> None:
        """A cluster that turns up in another topic shows that its old one is gone, with whatever was unread there."""
        new = {(topic_id, parse_source(source).cluster) for source in sources} - self._followed
        if new and self._positions:
            clusters = [cluster for _, cluster in new]
            for cluster, since in (await self._in_database(self._positions.moved, topic_id, clusters)).items():
                await self._request_refill()
                await self._record_gap(Loss(since, datetime.now(UTC), GapCause.BUS_REPLACED), since, [cluster])
            await self._in_database(self._positions.follow, topic_id, clusters)
            self._followed |= new

    async def _record_gap(self, loss: Loss, since: datetime, clusters: Sequence[str] = ()) -> None:
        """Without `clusters`, each of the region gets the gap: whose the lost records were is lost with them."""
        log.warning("The bus lost changes of %s to %s before %s had them", since, loss.finished_at, self._name)
        gap = Gap(resource=self._sink.name, cause=loss.cause, started_at=since, finished_at=loss.finished_at)
        await retry_until_available(
            f"reading for {self._name}", partial(_publish_gap, self._bus, self._region, gap, clusters)
        )
        GAPS.labels(*self._labels).inc()

    async def _store(self, batch: Batch) -> None:
        dead_letters, self._subscription.errors = await self._write(batch)
        self._count(batch, dead_letters)
        await self._retry(f"committing for {self._name}", partial(self._subscription.commit, batch.token))

    async def _write(self, batch: Batch) -> tuple[int, int]:
        """Return the number of dead letters, and how much of the error budget is now spent."""
        token, positions = batch.token, self._positions
        suspect = positions is None  # a database that was replaced shows it by its offsets

        def attempt() -> tuple[int, int]:
            nonlocal suspect
            if suspect and self._sink.identity(self._region) != self._identity:
                log.warning("%s came back as a new one, which starts from the earliest change", self._name)
                raise _Unsubscribe
            suspect = True
            with positions.advancing(token.topic_id, token.offsets) if positions else nullcontext():
                dead_letters = len(batch.rejects) + self._sink.write_batch(batch) if batch else 0
                return dead_letters, self._spend_error_budget(batch, dead_letters)

        return await self._retry(self._name, partial(in_thread, attempt))

    async def _retry(self, part: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Wait out an outage, but not once we are to stop."""

        async def unless_stopping() -> T:
            try:
                return await attempt()
            except Unavailable as outage:
                if self._stop.is_set():
                    log.warning("The last records for %s stay on the bus: %s", self._name, outage)
                    raise _Unsubscribe from None
                raise

        return await retry_until_available(part, unless_stopping)

    def _spend_error_budget(self, batch: Batch, dead_letters: int) -> int:
        """Each dead letter spends one, and each good record earns one back."""
        good = len(batch) - dead_letters
        spent = max(0, min(self._subscription.errors, self._error_budget) + dead_letters - good)
        if dead_letters and spent > self._error_budget:
            raise PersistError(
                f"The {self._name} met a flood of dead letters ({spent} more than good records), and left the rest "
                "on the bus. See the reasons in `persist dead-letters` or the archive's rejected/, then upgrade, "
                "or raise --max-dead-letters to dead-letter them all."
            )
        return spent

    def _count(self, batch: Batch, dead_letters: int) -> None:
        RECORDS.labels(*self._labels).inc(len(batch) - dead_letters)
        if dead_letters:
            DEAD_LETTERS.labels(*self._labels).inc(dead_letters)
            log.warning("%s dead-lettered %d of %d records", self._name, dead_letters, len(batch))
        now, delay = time.time(), DELAY.labels(*self._labels)
        times_by_source = defaultdict(list)
        for change in batch.changes:
            times_by_source[change.source].append(change.time.timestamp())
        for source, times in times_by_source.items():
            NEWEST.labels(*self._labels, parse_source(source).cluster).set(max(times))
            for seen_at in times:
                delay.observe(now - seen_at if seen_at < now else 0)

    async def _report_lag(self) -> None:
        while True:
            with suppress(Unavailable):
                LAG.labels(*self._labels).set(await self._subscription.lag())
            await asyncio.sleep(_LAG_SECONDS)


async def _publish_gap(bus: Bus, region: str, gap: Gap, clusters: Sequence[str]) -> None:
    """It also has the collectors list again, or a job whose end was lost would run for ever.

    A collector that finds a checkpoint of a later epoch goes on from it, and this one has no version to resume from.
    """
    checkpoints = {name: saved for name, saved in (await bus.checkpoints()).items() if saved.region == region}
    clusters, since = clusters or list(checkpoints), gap.started_at - _PUBLISH_DELAY
    await bus.publish([gap.change(Origin(region, name), datetime.now(UTC)) for name in clusters or ["unknown"]])
    for cluster in clusters if gap.resource in ("sql", "archive") else ():
        lost = Checkpoint(region=region, cluster=cluster, cluster_uid=None, epoch=0, positions={}, scope="unknown")
        saved = checkpoints.get(cluster, lost)
        positions = {key: Position("", min(it.current_at, since), gap.cause) for key, it in saved.positions.items()}
        await bus.save_checkpoint(replace(saved, epoch=max(now_ms(), saved.epoch + 1), positions=positions))
