"""Reading back what watches missed, beside them: from the API server's cache as far as it reaches, then from etcd."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from datetime import datetime, timedelta
from enum import IntEnum, auto
from itertools import pairwise

from msgspec import convert
from msgspec.structs import replace

from persist.collector import metrics
from persist.collector.informer import IDLE_SECONDS, Restored, Scope, misshapen
from persist.collector.past import Budget, Past
from persist.collector.publisher import Pipeline, PublishingInformer, report_gap
from persist.collector.search import Hint, Search
from persist.errors import InvalidRecord, PersistError
from persist.kube.errors import Expired, ServerError, error_in, oldest_watchable
from persist.kube.resources import PODS, Resource
from persist.kube.wire import read_event, read_outline
from persist.model.change import Object, Operation, version_number
from persist.model.checkpoint import Stretch
from persist.model.notices import Gap, Recovery
from persist.runtime.tasks import cancel

log = logging.getLogger(__name__)

LONGEST = timedelta(minutes=30)  # after which a gap stays; only a cluster that hardly compacts gets that far
_LONGEST_CREATION = timedelta(seconds=61)  # from an object's timestamp to its write: a request's time limit
_STEP_REVISIONS = 2000  # between two whole lists
_POLL_SECONDS = 0.1
_WATCH_SECONDS = 2


class Stage(IntEnum):
    """All resources finish one before any begins the next, so that the budget goes to what is worth most."""

    CACHE = auto()
    KNOWN_JOBS = auto()  # before pods, which the filter judges by their jobs
    KNOWN_PODS = auto()
    BRIEF_PODS = auto()  # before jobs: they name theirs, and each revision that they explain saves every kind a count
    BRIEF_JOBS = auto()


class Backfill:
    def __init__(self, pipeline: Pipeline, publishers: Callable[[], list[PublishingInformer]]) -> None:
        self.pipeline, self._publishers = pipeline, publishers
        self.budget = Budget(pipeline.backfill_rate or 1)
        self.past = Past(pipeline.client, self.budget)
        self.writers: dict[int, Scope] = {}
        self.owners: dict[str, Hint] = {}  # of what was found, by UID
        self.creations: dict[int, datetime] = {}  # by revision
        self._stages: dict[_Reading, Stage] = {}
        self._stage_changed = asyncio.Event()

    async def run(self) -> None:
        tasks: dict[tuple[PublishingInformer, Recovery], asyncio.Task[None]] = {}
        try:
            while True:
                for key in [key for key, task in tasks.items() if task.done()]:
                    tasks.pop(key).result()
                for publisher in self._publishers():
                    publisher.release_census()
                    for gap, stretch in publisher.unread.items() if publisher.started and not publisher.denied else ():
                        if (publisher, gap) not in tasks:
                            tasks[publisher, gap] = asyncio.create_task(self._read(_Reading(self, publisher, stretch)))
                if not tasks:
                    self.writers.clear()
                    self.owners.clear()
                    self.creations.clear()
                metrics.BACKFILLS.set(len(tasks))
                if not (tasks or any(publisher.unread for publisher in self._publishers())):
                    self.pipeline.has_unread.clear()
                    await self.pipeline.has_unread.wait()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            metrics.BACKFILLS.set(0)
            await cancel(tasks.values())

    async def _read(self, reading: "_Reading") -> None:
        try:
            await reading.run()
        finally:
            self._stages.pop(reading, None)
            self._announce()

    async def turn(self, reading: "_Reading", stage: Stage) -> None:
        if self._stages.get(reading) != stage:
            self._stages[reading] = stage
            self._announce()
        while min(self._stages.values()) < stage:
            await self._stage_changed.wait()

    def _announce(self) -> None:
        self._stage_changed.set()
        self._stage_changed = asyncio.Event()

    def written_by(self, revision: int) -> datetime | None:
        """A revision has no time, but it was written before each later one that created an object."""
        first = min((at for created, at in self.creations.items() if created >= revision), default=None)
        return first and first + _LONGEST_CREATION

    def hints(self) -> list[Hint]:
        told = (_hint(about, about.get("namespace"), about.get("resourceVersion")) for about in self.pipeline.involved)
        return list({hint.uid: hint for hint in (*self.owners.values(), *told) if hint}.values())


class _Reading:
    """Of one stretch. Its progress goes into the checkpoint."""

    def __init__(self, backfill: Backfill, publisher: PublishingInformer, stretch: Stretch) -> None:
        self._backfill, self._pipeline, self._past = backfill, backfill.pipeline, backfill.past
        self._publisher, self._scope, self._stretch = publisher, publisher.scope, stretch
        self._count = 0

    async def run(self) -> None:
        gap, outbox, why = self._stretch.gap, self._pipeline.outbox, "etcd no longer has all of it"
        try:
            async with asyncio.timeout((gap.finished_at + LONGEST - outbox.now()).total_seconds()):
                await self._read()
        except (PersistError, TimeoutError) as error:
            why = str(error) or "it took too long"
            self._stretch = replace(self._stretch, whole=False, whole_after=None)
        except Restored:
            self._stretch = replace(self._stretch, whole_after=None)
            self._leave_gap()
            raise
        if self._stretch.whole:
            log.info("Read back %d versions of %s, which closes its gap", self._count, self._scope.key)
            outbox.publish(gap)
        else:
            log.info("Read back %d versions of %s, but its gap stays: %s", self._count, self._scope.key, why)
            self._leave_gap()
        self._publisher.note_unread(gap, None)

    def _leave_gap(self) -> None:
        gap, whole_after, outbox = self._stretch.gap, self._stretch.whole_after, self._pipeline.outbox
        report_gap(self._scope, gap.cause, gap.started_at)
        missed_until = self._backfill.written_by(whole_after) if whole_after else None
        if missed_until and gap.started_at < missed_until < gap.finished_at:
            outbox.publish(replace(gap, missed_until=missed_until))
        else:
            later = gap.finished_at + timedelta.resolution  # or it would count as a repeat
            outbox.publish(replace(convert(gap, Gap, from_attributes=True), finished_at=later))

    async def _read(self) -> None:
        if not self._pipeline.backfill_rate:
            raise PersistError("--backfill-rate is 0")
        await self._backfill.turn(self, Stage.CACHE)
        # In the order of a watch, a pod could come before the excluded job that etcd alone still knows.
        if self._stretch.after < self._stretch.until and not self._pipeline.filter.selector:
            try:
                await self._read_cache()
            except PersistError as error:  # etcd has it too
                self._backfill.budget.pause(error.retry_after if isinstance(error, ServerError) else 0)
        while self._stretch.after < self._stretch.until:
            try:
                await self._read_etcd()
            except Expired:
                oldest = await self._past.oldest_revision(*self._scope, self._stretch.after, self._stretch.until)
                rest_is_whole = self._stretch.whole or self._stretch.whole_after
                self._progress(after=oldest, witness=None, whole=False, whole_after=oldest if rest_is_whole else None)

    def _progress(self, **fields: object) -> None:
        self._stretch = replace(self._stretch, **fields)
        self._publisher.note_unread(self._stretch.gap, self._stretch)

    async def _read_cache(self) -> None:
        """A restarted server can be watched from where it started, and one request brings all of that."""
        start, until = self._stretch.after, self._stretch.until
        try:
            reached = await self._watch(start, until)
        except Expired as error:
            start = oldest_watchable(error) or until
            reached = self._stretch.after < start < until and await self._watch(start, until)
        if reached:
            self._progress(until=start)

    async def _watch(self, position: int, until: int) -> bool:
        """Tells whether it is sure to have brought everything."""
        while True:
            before = position
            async with self._backfill.budget.request(), aclosing(self._events(position)) as events:
                opened = busy = time.monotonic()
                async for operation, obj in events:
                    position = version_number(obj["metadata"]["resourceVersion"])
                    if operation and position <= until:
                        self._backfill.writers[position] = self._scope
                        await self._found(operation, obj)
                        busy = time.monotonic()
                    if position >= until:
                        return True
            if time.monotonic() - opened >= _WATCH_SECONDS and time.monotonic() - busy >= IDLE_SECONDS:
                return True
            if position == before:
                return False

    async def _events(self, version: int) -> AsyncGenerator[tuple[Operation | None, Object]]:
        watch = self._pipeline.client.watch(*self._scope, version, _WATCH_SECONDS, self._pipeline.intervals.silence)
        async with aclosing(watch) as batches:
            async for lines in batches:
                for event in map(read_event, lines):
                    if event.type == "ERROR":
                        raise error_in(event)
                    yield None if event.type == "BOOKMARK" else Operation(event.type), read_outline(event.object)
                    await asyncio.sleep(0)  # live changes go first

    async def _read_etcd(self) -> None:
        """Oldest first, since that is the end that compaction takes."""
        backfill, stretch, is_pod = self._backfill, self._stretch, self._scope.resource == PODS
        search = Search(self._past, self._scope, self._found, backfill.writers)
        steps = list(pairwise([*range(stretch.after, stretch.until, _STEP_REVISIONS), stretch.until]))
        await backfill.turn(self, known := Stage.KNOWN_PODS if is_pod else Stage.KNOWN_JOBS)
        members = await search.begin(stretch.after)
        if (seen := stretch.witness) and (seen.uid, seen.namespace, seen.name, seen.version) not in members:
            raise Restored  # this is not the past that the watch saw
        for _, end in steps:
            await backfill.turn(self, known)
            await search.advance(end)
        await backfill.turn(self, brief := Stage.BRIEF_PODS if is_pod else Stage.BRIEF_JOBS)
        await search.follow(backfill.hints())
        for start, end in steps:
            await backfill.turn(self, brief)
            await search.sweep(start, end)
            self._progress(after=end, witness=None)

    async def _found(self, operation: Operation, obj: Object) -> None:
        metadata = obj["metadata"]
        namespace, revision = metadata.get("namespace", ""), version_number(metadata["resourceVersion"])

        async def as_it_was(resource: Resource, name: str) -> Object | None:
            return await self._past.get(resource, namespace, name, revision)

        try:
            if operation is Operation.ADDED:
                self._note_creation(metadata, revision)
            published = await self._publisher.take_missed(operation, obj, self._stretch, as_it_was)
            self._count += published
        except Exception as error:
            if isinstance(error, PersistError) and not isinstance(error, InvalidRecord):
                raise
            why = error if isinstance(error, InvalidRecord) else misshapen(error)
            log.warning("Skipped one of %s at version %s: %s", self._scope.key, revision, why)
            self._progress(whole=False, whole_after=None)

    def _note_creation(self, metadata: Object, revision: int) -> None:
        if "creationTimestamp" in metadata:
            self._backfill.creations[revision] = datetime.fromisoformat(metadata["creationTimestamp"])
        for owner in metadata.get("ownerReferences", ()):
            if hint := _hint(owner, metadata.get("namespace"), metadata["resourceVersion"]):
                self._backfill.owners.setdefault(hint.uid, hint)


def _hint(reference: Object, namespace: str | None, revision: str | None) -> Hint | None:
    """An Event's reference may lack any of its fields."""
    kind, name, uid = (reference.get(field) for field in ("kind", "name", "uid"))
    if kind and namespace and name and uid and revision:
        with suppress(InvalidRecord):
            return Hint(kind, namespace, name, uid, version_number(revision))
    return None
