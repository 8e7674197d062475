"""Reading from Prometheus how much the recorded pods use. Nothing else in the collector waits for it.

The checkpoint says up to when all figures are on the bus. A new collector reads that hour again from its start.
"""

import asyncio
from collections.abc import Callable, Collection
from contextlib import closing
from datetime import datetime
from functools import partial

from msgspec.structs import replace
from prometheus_client import Gauge

from persist.collector.informer import Intervals
from persist.collector.lifetimes import Lifetimes
from persist.collector.meter import Answers, Meter
from persist.collector.outbox import Outbox
from persist.collector.xids import xid_events
from persist.errors import Unavailable
from persist.model.change import Object, Operation, Stamps, object_change
from persist.model.checkpoint import Checkpoint, PodLifetime
from persist.model.snapshots import PodSnapshot
from persist.model.times import DAY, HOUR, second, time_at
from persist.normalize.catalog import Catalog
from persist.prometheus.client import Prometheus, TooLarge
from persist.prometheus.exporters import OF_CONTAINERS, Quantity, among, expression
from persist.runtime.outages import OutageLog, backoff
from persist.runtime.tasks import in_thread
from persist.settings.prometheus import PrometheusSettings

AGE = Gauge("persist_utilization_age_seconds", "Time since the last sample that was read from Prometheus.")

_FIRST_READ = DAY
_LONGEST_CATCH_UP = 15 * DAY  # Prometheus's retention by default
_MOST_POINTS = 250_000  # in one answer, which bounds memory
_MOST_NAMED = 200
# In steps of 30 seconds:
_FRESH = 4  # how long a sample counts, which allows for one lost scrape in a minute's interval
_LINGER = _FRESH + 2  # how long a pod's series may outlast it, since an exporter is late too
_PUBLISH_EVERY = 20  # for pods that still run
_LATE_SAMPLES = 30  # after which an hour with blanks is read once more


class UtilizationReader:
    def __init__(
        self, settings: PrometheusSettings, catalog: Catalog, outbox: Outbox, saved: Checkpoint, intervals: Intervals
    ) -> None:
        self._prometheus, self._catalog, self._outbox = Prometheus(settings), catalog, outbox
        self._step, self._fresh = intervals.sample, _FRESH * intervals.sample
        now = second(outbox.now())
        since = second(saved.measured_until) if saved.measured_until else now - _FIRST_READ
        self._published_until = min(max(since, now - _LONGEST_CATCH_UP), now)
        self._meter = Meter(self._published_until // HOUR * HOUR, self._step)
        self._again: Meter | None = None
        self._most_steps = HOUR // self._step
        self.pods = Lifetimes(saved.measures_due)

    def saved_in(self, checkpoint: Checkpoint) -> Checkpoint:
        until = time_at(self._published_until)
        return replace(checkpoint, measured_until=until, measures_due=self.pods.for_checkpoint())

    def note(self, pod: Object, stamps: Stamps | None) -> None:
        outbox = self._outbox
        snapshot = self._catalog.read(object_change(outbox.origin, pod, Operation.LISTED, outbox.epoch, outbox.now()))
        assert isinstance(snapshot, PodSnapshot)
        self.pods.note(pod, snapshot, stamps or Stamps(), outbox.now())

    async def run(self, pods_known_at: Callable[[], datetime | None]) -> None:
        """`pods_known_at` gives the time up to which every pod has been noted."""
        delays, outage = backoff(self._step / 30, self._step), OutageLog("utilization", essential=False)
        with closing(self._prometheus):
            while True:
                now = second(self._outbox.now())
                AGE.set(now - self._meter.until)
                try:
                    if known_at := pods_known_at():  # and a scrape takes a moment to be stored
                        await self._catch_up(min(second(known_at), now - self._step // 2) // self._step * self._step)
                except Unavailable as error:
                    outage.report(str(error))
                    await asyncio.sleep(next(delays))
                else:
                    outage.end()
                    delays = backoff(self._step / 30, self._step)
                    await asyncio.sleep(self._step / 6)

    async def _catch_up(self, until: int) -> None:
        while (meter := self._meter).until < until:
            await self._read(meter, until)
            is_over, ended = meter.until == meter.hour + HOUR, self.pods.due(meter.until)
            everyone = is_over or meter.until - self._published_until >= _PUBLISH_EVERY * self._step
            await self._publish(meter, None if everyone else ended)
            self.pods.published(ended, meter.hour - HOUR)
            if everyone:
                self._published_until = max(self._published_until, meter.until)
            if is_over:
                self._meter = Meter(meter.until, self._step)
                # A store that is written to remotely may get an outage's samples late.
                is_recent = until - meter.until < _LATE_SAMPLES * self._step
                self._again = Meter(meter.hour, self._step) if meter.has_blanks and is_recent else None
        if (again := self._again) and until >= again.hour + HOUR + _LATE_SAMPLES * self._step:
            while again.until < again.hour + HOUR:
                await self._read(again, until)
            await self._publish(again, None)
            self._again = None

    async def _read(self, meter: Meter, until: int) -> None:
        """Take the meter on, as far as one answer should reach."""
        since, until = meter.until, min(until, meter.hour + HOUR)
        pods = self.pods.between(since - self._fresh, until, _LINGER * self._step)
        if not pods:
            meter.until = until
            return
        affordable = int(_MOST_POINTS / sum(max(1, it.gpus) for it in pods))
        steps = range(since, until, self._step)[: max(1, min(self._most_steps, affordable))]
        try:
            answers = await in_thread(partial(self._ask, pods, steps))
        except TooLarge:
            if len(steps) == 1:
                raise
            self._most_steps = len(steps) // 2
            return
        self._most_steps += 1
        await in_thread(partial(meter.add, answers, pods, steps[-1] + self._step))
        outbox = self._outbox
        for event in await in_thread(lambda: list(xid_events(answers, pods, steps, self._fresh))):
            outbox.add(object_change(outbox.origin, event, Operation.ADDED, outbox.epoch, outbox.now()))

    def _ask(self, pods: Collection[PodLifetime], steps: range) -> Answers:
        # cAdvisor has every container of the cluster, under one spelling.
        names = {it.name for it in pods}
        ours = [among("namespace", {it.namespace for it in pods})]
        ours += [among("pod", names)] if len(names) <= _MOST_NAMED else []
        answers = {}
        for it in Quantity if any(pod.gpus for pod in pods) else OF_CONTAINERS:
            query = expression(it, self._prometheus.labels, self._fresh, *(ours if it in OF_CONTAINERS else ()))
            lead = self._fresh if it in (Quantity.BUSY, Quantity.XID) else self._step
            answers[it] = self._prometheus.query(query, steps[0] - lead, steps[-1], self._step)
        return answers

    async def _publish(self, meter: Meter, uids: Collection[str] | None) -> None:
        for notice in meter.notices(uids):
            await self._outbox.room()
            self._outbox.publish(notice)
        await self._outbox.flush()
