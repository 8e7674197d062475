"""The informer of a resource whose history is kept: it publishes versions, censuses and gaps."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from msgspec import convert
from msgspec.structs import replace

from persist.collector import metrics
from persist.collector.enricher import Enricher
from persist.collector.filter import ObjectFilter, ReadOwner
from persist.collector.index import Decision
from persist.collector.informer import Informer, Intervals, Restored, Scope
from persist.collector.logs import LogCollector
from persist.collector.marks import Marks
from persist.collector.outbox import Outbox
from persist.collector.restores import RestoreDetector
from persist.collector.specs import Specs
from persist.errors import InvalidRecord
from persist.kube.client import Client
from persist.kube.errors import Forbidden
from persist.kube.resources import EVENTS, PODS, Resource
from persist.kube.wire import read_part
from persist.model.change import Object, Operation, Stamps, object_change, sequence_of, version_number
from persist.model.checkpoint import Position, Stretch
from persist.model.limits import MAX_RECORD_BYTES, MIB
from persist.model.notices import Census, Gap, GapCause, Recovery

if TYPE_CHECKING:
    from persist.collector.utilization import UtilizationReader

log = logging.getLogger(__name__)

_LARGEST_OBJECT_BYTES = MAX_RECORD_BYTES - MIB  # leaves room for the envelope
_CHUNK_UIDS = 5000
_REMEMBERED_EVENTS = 5000
_LONGEST_HOLD = timedelta(minutes=1)


@dataclass(frozen=True)
class Pipeline:
    """What all publishers share."""

    client: Client
    intervals: Intervals
    filter: ObjectFilter
    enricher: Enricher
    specs: Specs
    logs: LogCollector
    outbox: Outbox
    republish: bool  # what is listed, even where the watch can be resumed
    utilization: "UtilizationReader | None"
    backfill_rate: int
    marks: Marks
    # What recent Events are about, which tells a backfill of objects that came and went.
    involved: deque[Object] = field(default_factory=partial(deque, maxlen=_REMEMBERED_EVENTS))
    has_unread: asyncio.Event = field(default_factory=asyncio.Event)  # wakes the backfill


class PublishingInformer(Informer):
    def __init__(self, pipeline: Pipeline, scope: Scope, position: Position | None) -> None:
        super().__init__(pipeline.client, scope, pipeline.intervals, position)
        self._pipeline, self._outbox, self._index = pipeline, pipeline.outbox, pipeline.filter.index
        self._is_pod, self._is_event = scope.resource == PODS, scope.resource == EVENTS
        self._is_job = pipeline.filter.is_job(scope.resource)
        self._identity = {"apiVersion": scope.resource.api_version, "kind": scope.resource.kind}
        self._changes = metrics.CHANGES.labels(scope.resource.name)
        self._logged_until = 0 if pipeline.republish or pipeline.logs.forgot_some else self.version or 0
        self._census: list[Census] = []
        self._restores = RestoreDetector(pipeline.client, scope, position.witness if position else None)
        self.unread = {it.gap: it for it in position.unread} if position else {}
        if self.unread:
            pipeline.has_unread.set()
        self._held: list[Census] = []
        self._missed: Callable[[Recovery], Stretch] | None = None
        # For the checkpoint, until the bus has the first list: whoever goes on from it must record a gap.
        self.first_position = position or Position("", self._outbox.now(), GapCause.WATCH_EXPIRED)

    async def take(self, operation: Operation, obj: Object) -> None:
        if self._is_event and operation is Operation.DELETED:
            return  # it has merely expired
        metadata = obj["metadata"]
        if self._is_event:
            self._pipeline.involved.append(obj.get("involvedObject", {}))
        else:
            self._check_order(operation, metadata)
        obj |= self._identity
        # Where the watch can be resumed it brings every version, and the list only fills the index.
        publish = operation is not Operation.LISTED or self.version is None or self._pipeline.republish
        if await self._pipeline.filter.keeps(self.scope, obj, self.arrived) and (publish or self._is_pod):
            if "status" in obj:
                obj["status"] = read_part(obj["status"])
            has_logs = self._is_pod and self._index.live[metadata["uid"]].decision is Decision.KEPT  # only a job's
            if publish:
                late = operation is Operation.DELETED and int(metadata["resourceVersion"]) <= self.backlog_until
                await self._publish(operation, obj, self.current_at if late else None)
            if has_logs:
                handled = int(metadata["resourceVersion"]) <= self._logged_until
                self._pipeline.logs.consider(obj, handled=handled, urgent=operation is not Operation.LISTED)
            if self._is_pod and (reader := self._pipeline.utilization) and reader.pods.is_news(obj):
                reader.note(obj, await self._pipeline.enricher.of_pod(obj, self._pipeline.specs.of(obj), self.arrived))
        if operation is Operation.DELETED:
            self._forget(metadata["uid"])

    async def take_missed(self, operation: Operation, obj: Object, stretch: Stretch, read_owner: ReadOwner) -> bool:
        """Handle a version that was read back, and tell whether it was published."""
        listed = self._index.live.get(obj["metadata"]["uid"])
        if listed and listed.is_published and listed.version == int(obj["metadata"]["resourceVersion"]):
            return False
        obj |= self._identity
        if not await self._pipeline.filter.keeps_missed(self.scope.resource, obj, read_owner):
            return False
        if "status" in obj:
            obj["status"] = read_part(obj["status"])
        deleted, uid = operation is Operation.DELETED, obj["metadata"]["uid"]
        await self._publish(operation, obj, stretch.gap.started_at if deleted else None, stretch)
        if deleted and self._is_pod and (entry := self._index.find(uid)) and entry.decision is Decision.KEPT:
            self._pipeline.logs.consider(obj, handled=False, urgent=False)  # which records why there are none
            self._pipeline.logs.forget(uid)
        if deleted and self._is_pod and (reader := self._pipeline.utilization):
            reader.note(obj, await self._pipeline.enricher.of_pod(obj, self._pipeline.specs.of(obj), 0))
            reader.pods.gone(uid, stretch.listed_at)
        return True

    def note_unread(self, gap: Recovery, rest: Stretch | None) -> None:
        if rest:
            self.unread[gap] = rest
        else:
            del self.unread[gap]
        self.release_census()
        if not self.gone:
            self.moved()

    def _check_order(self, operation: Operation, metadata: Object) -> None:
        if operation is not Operation.LISTED:
            self._restores.note(operation, metadata)
            return
        known = self._index.find(metadata["uid"])
        if known and version_number(metadata["resourceVersion"]) < known.version:
            raise Restored

    async def resuming(self, version: int) -> None:
        await self._restores.before_resuming(version)

    async def _publish(
        self, operation: Operation, obj: Object, deleted_after: datetime | None, missed: Stretch | None = None
    ) -> None:
        outbox, enricher = self._outbox, self._pipeline.enricher
        arrived = 0 if missed else self.arrived
        await outbox.room()
        spec = self._pipeline.specs.of(obj)
        if self._is_job:
            stamps = await enricher.of_namespace(obj, arrived)
            if deleted_after:
                stamps = replace(stamps or Stamps(), deleted_after=deleted_after)
        else:
            stamps = await enricher.of_pod(obj, spec, arrived) if self._is_pod else None
        self._pipeline.specs.redact(obj, spec)
        epoch, at = (missed.epoch, missed.listed_at) if missed else (outbox.epoch, outbox.now())
        change = object_change(outbox.origin, obj, operation, epoch, at, stamps)
        if len(change.data) > _LARGEST_OBJECT_BYTES:
            raise InvalidRecord(f"it is larger than {_LARGEST_OBJECT_BYTES} bytes")
        outbox.add(change)
        self._changes.inc()

    def _forget(self, uid: str) -> None:
        self._index.remove(uid)
        self._pipeline.logs.forget(uid)
        if self._is_pod and (reader := self._pipeline.utilization):
            reader.pods.gone(uid, self._outbox.now())

    def listed(self, version: int, uids: set[str]) -> None:
        if self._is_event:
            return
        if self.version is None:
            self._missed = self._stretch_until(version)
            self._restores.forget()
        for uid in self._index.uids_in(self.scope):
            if uid not in uids:
                self._forget(uid)
        # With a selector, a job may have become excluded while we were away, and no watch would tell.
        # With something unread, the last collector may still have held its census back.
        if self.version is None or self._pipeline.republish or self._pipeline.filter.selector or self.unread:
            alive = (uid for uid in uids if not (entry := self._index.live.get(uid)) or entry.is_published)
            sequence = sequence_of(self._outbox.epoch, str(version))
            since = min((gap.started_at for gap in self.unread), default=self.current_at)
            self._census = list(census(*self.scope, sequence, alive, since))

    def became_current(self, at: datetime) -> None:
        self._restores.caught_up()
        # Only now, so that the deletions which a resumed watch brings come before the census.
        self._held += (replace(chunk, until=self._outbox.now()) for chunk in self._census)
        self._census = []
        if self.lost and self.current_at:
            # Not until `at`: the server made its list some time after it was asked to.
            gap = _gap_until(self._outbox.now(), self.scope, self.lost, self.current_at)
            self._outbox.publish(replace(gap, backfilling=bool(self._missed)))
            if self._missed:
                stretch = self._missed(convert(gap, Recovery, from_attributes=True))
                self.unread[stretch.gap] = stretch
                self._pipeline.has_unread.set()
            else:
                report_gap(self.scope, self.lost, self.current_at)
        self._missed = None
        self.release_census()
        super().became_current(at)

    def release_census(self) -> None:
        """It would announce jobs as Unknown, so it waits a while for a backfill that can tell how they ended."""
        if self._held:
            recent = self._outbox.now() - _LONGEST_HOLD
            if not (self._is_job and any(it.whole and it.listed_at > recent for it in self.unread.values())):
                for chunk in self._held:
                    self._outbox.publish(chunk)
                self._held = []

    def _stretch_until(self, version: int) -> Callable[[Recovery], Stretch] | None:
        """What a list has passed over, if it is known where that begins."""
        if not (self._pipeline.backfill_rate and self.lost and self.current_at):
            return None
        stretch = partial(Stretch, until=version, listed_at=self.listed_at)
        if (after := self.expired_version) is not None:
            seen = self._restores.last_seen
            witness = seen if seen and seen.version <= after else None
            return partial(stretch, after=after, epoch=self._outbox.epoch, witness=witness)
        if self.lost is not GapCause.CLUSTER_RESTORED and (mark := self._pipeline.marks.nearest(self.current_at)):
            whole = mark.at <= self.current_at and mark.revision <= version
            return partial(stretch, after=mark.revision, epoch=mark.epoch, whole=whole)
        return None

    def moved(self) -> None:
        if self.current_at:
            version = "" if self.version is None else str(self.version)
            witness, unread = self._restores.last_seen, tuple(self.unread.values())
            position = Position(version, self.current_at, self.lost, witness, self.expired_version, unread)
            self._outbox.set_position(self.scope.key, position)

    def forbidden(self, error: Forbidden) -> None:
        log.warning("Going on without %s: %s", self.scope.key, error)
        metrics.GAPS.labels(GapCause.ACCESS_DENIED).inc()

    def extend_gap(self) -> None:
        """While access is denied, the gap is open: each heartbeat moves its end."""
        if self.denied and self.current_at:
            self._outbox.publish(_gap_until(self._outbox.now(), self.scope, GapCause.ACCESS_DENIED, self.current_at))

    def skip(self, error: InvalidRecord) -> None:
        super().skip(error)
        self._restores.forget()
        publish_gap(self._outbox, self.scope, GapCause.UNREADABLE, self.current_at or self._outbox.now())


def publish_gap(outbox: Outbox, scope: Scope, cause: GapCause, start: datetime) -> None:
    """It ends now, and stays."""
    report_gap(scope, cause, start)
    outbox.publish(_gap_until(outbox.now(), scope, cause, start))


def report_gap(scope: Scope, cause: GapCause, start: datetime) -> None:
    metrics.GAPS.labels(cause).inc(cause is not GapCause.ACCESS_DENIED)  # which was counted when it opened
    log.warning("History of %s may be incomplete from %s (%s)", scope.key, start.isoformat(timespec="seconds"), cause)


def _gap_until(end: datetime, scope: Scope, cause: GapCause, start: datetime) -> Gap:
    name = scope.resource.name
    return Gap(resource=name, namespace=scope.namespace, cause=cause, started_at=start, finished_at=max(start, end))


def census(
    resource: Resource, namespace: str, sequence: str, uids: Iterable[str], since: datetime | None
) -> Iterator[Census]:
    """Chunks that together cover every UID, each of which holds without the others."""
    ordered = sorted(uids)
    for start in range(0, len(ordered) or 1, _CHUNK_UIDS):
        end = start + _CHUNK_UIDS
        yield Census(
            api_group=resource.api_group,
            kind=resource.kind,
            namespace=namespace,
            sequence=sequence,
            first_uid=ordered[start] if start else "",
            end_uid=ordered[end] if end < len(ordered) else None,
            uids=ordered[start:end],
            since=since,
        )
