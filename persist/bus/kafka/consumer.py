"""A consumer's life in a group: it follows its partitions, and notices what retention took."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, NoOffsetForPartitionError, OffsetOutOfRangeError

from persist.bus.base import IDLE_SECONDS, CommitToken, Delivery, Group, LoadOffsets, Loss, OnRevoke, Subscription
from persist.bus.kafka.checkpoints import CheckpointTopic
from persist.bus.kafka.clients import POLL_RECORDS, Clients, bounds, stop_consumer
from persist.bus.kafka.offsets import Commit, committed
from persist.bus.kafka.parts import Part, assemble, part_in
from persist.bus.kafka.topics import Topics
from persist.errors import PersistError, Unavailable
from persist.model.checkpoint import Offset, Offsets, RecordPosition
from persist.model.limits import MIB
from persist.model.notices import GapCause
from persist.model.times import now_ms, time_at_ms

log = logging.getLogger(__name__)

_BOOKMARK_SECONDS = 60
_REVOKE_SECONDS = 8
_JOIN_SECONDS = 40
_SILENCE_MS = 5000
_OPTIONS = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",  # any other would jump over a gap in silence
    "session_timeout_ms": 6000,  # the least that a default broker allows: a killed worker is missed soon
    "heartbeat_interval_ms": 500,
    "rebalance_timeout_ms": 30_000,
    "request_timeout_ms": _JOIN_SECONDS * 1000,
    "max_poll_interval_ms": 2**31 - 1,  # a sink's outage is no reason to leave
    "metadata_max_age_ms": 60_000,
    "fetch_max_bytes": 8 * MIB,
}


@dataclass(eq=False)
class Assignment:
    """The partitions that one rebalance gave us."""

    partitions: list[TopicPartition]
    topic_id: str = ""
    checked_at: float = 0  # when the topic was last seen to be the same one
    positioned: bool = False  # whether the consumer is known to stand at `delivered`
    delivered: Offsets = field(default_factory=dict)
    stored: Offsets = field(default_factory=dict)
    fetched: deque[ConsumerRecord] = field(default_factory=deque)

    def pass_record(self) -> ConsumerRecord:
        record = self.fetched.popleft()
        self.delivered[record.partition] = Offset(record.offset + 1, record.timestamp)
        return record

    def deliver(
        self, records: Sequence[bytes] = (), positions: Sequence[RecordPosition] = (), losses: Sequence[Loss] = ()
    ) -> Delivery:
        return Delivery(records, losses, CommitToken(self.topic_id, dict(self.delivered), self), positions)


class GroupConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        clients: Clients,
        topics: Topics,
        checkpoints: CheckpointTopic,
        group: Group,
        on_revoke: OnRevoke,
        load: LoadOffsets | None,
    ) -> None:
        self._clients, self._topics, self._checkpoints = clients, topics, checkpoints
        self._group, self._on_revoke, self._load = group, on_revoke, load
        self._topic = topics.changes(group.region)
        self._group_id = topics.group_id(group)
        self._consumer = AIOKafkaConsumer(**clients.options(group_id=self._group_id, **_OPTIONS))
        self._assignment: Assignment | None = None
        self._committing: asyncio.Task[None] | None = None
        self._unassigned_at = time.monotonic()
        self.errors: int | None = None  # as found with the offsets of a new assignment, until someone takes it

    async def start(self) -> None:
        await self._topics.id_of(self._topic)  # says so if the topic is missing
        async with self._clients.trying(f"join {self._group_id}"):
            await self._consumer.start()
            self._consumer.subscribe([self._topic], listener=self)

    async def stop(self) -> None:
        self._assignment = None
        await stop_consumer(self._consumer)
        if self._committing:
            self._committing.cancel()
            await asyncio.gather(self._committing, return_exceptions=True)

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._assignment = Assignment(sorted(assigned))

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        if self._assignment:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REVOKE_SECONDS):
                    await self._on_revoke()
        self._assignment, self._unassigned_at = None, time.monotonic()

    async def fetch(self, max_records: int, max_bytes: int) -> Delivery:
        assignment = self._assignment
        if assignment and assignment.partitions:
            if not assignment.positioned and not assignment.fetched:
                return await self._seek(assignment)
            if time.monotonic() - assignment.checked_at > IDLE_SECONDS:
                return await self._check(assignment)
        elif assignment and not self._consumer.partitions_for_topic(self._topic):
            raise Unavailable(f"The Kafka topic {self._topic} was deleted.")  # aiokafka would look again in a minute
        if not (assignment and assignment.fetched):
            async with self._reading():
                await self._fill(assignment, max_records, max_bytes)
        if not (assignment and assignment.fetched):
            if not self._assignment and time.monotonic() - self._unassigned_at > _JOIN_SECONDS:
                raise Unavailable(f"Kafka has not let us join {self._group_id}.")
            return Delivery()
        if (part := part_in(assignment.fetched[0])) and part.number == part.of:
            return await self._take_oversize(assignment, part)
        return _take_ordinary(assignment, max_records, max_bytes)

    async def commit(self, token: CommitToken, errors: int) -> bool:
        if not (assignment := self._assignment) or assignment is not token.assignment:
            return False
        commits = {
            TopicPartition(self._topic, number): it.for_kafka() for number, it in _commits(token, errors).items()
        }
        async with self._clients.trying(f"commit the offsets of {self._group_id}"):
            try:
                # Cancelled while its request is out, aiokafka's commit would print a traceback later.
                self._committing = asyncio.create_task(self._consumer.commit(commits))
                await asyncio.wait([self._committing])
                if self._committing.cancelled():  # by `stop`
                    return False
                self._committing.result()
            except (CommitFailedError, IllegalStateError):  # the assignment has moved
                return False
        assignment.stored = token.offsets
        return True

    async def lag(self) -> int:
        if not (assignment := self._assignment) or not assignment.stored:
            return 0
        async with self._clients.trying(f"read the offsets of {self._topic}"):
            ends = await self._consumer.end_offsets(assignment.partitions)
        return sum(max(0, end - assignment.stored[partition.partition].offset) for partition, end in ends.items())

    async def _fill(self, assignment: Assignment | None, max_records: int, max_bytes: int) -> None:
        wait_ms, size = 250, 0
        try:
            async with asyncio.timeout(1):  # in a rebalance, getmany ignores its own timeout
                while fetched := await self._consumer.getmany(timeout_ms=wait_ms, max_records=POLL_RECORDS):
                    if not assignment or assignment is not self._assignment:
                        return  # these are of a newer assignment, whose seeking goes back to them
                    for records in fetched.values():
                        assignment.fetched += records
                        size += sum(record.serialized_value_size for record in records)
                    if len(assignment.fetched) >= max_records or size >= max_bytes:
                        return
                    wait_ms = 0
        except TimeoutError:
            pass
        except (OffsetOutOfRangeError, NoOffsetForPartitionError):
            if assignment:
                assignment.positioned = False

    def _reading(self) -> AbstractAsyncContextManager[None]:
        return self._clients.trying(f"read {self._topic} as {self._group_id}", _JOIN_SECONDS)

    async def _require_same_topic(self, assignment: Assignment) -> None:
        """aiokafka knows a topic by its name, and would go on in a new one from the offsets of the old."""
        topic_id = await self._topics.id_of(self._topic)
        if assignment.topic_id not in ("", topic_id):
            raise Unavailable(f"The Kafka topic {self._topic} was deleted and created again.")
        assignment.topic_id, assignment.checked_at = topic_id, time.monotonic()

    async def _check(self, assignment: Assignment) -> Delivery:
        """Date the partitions that had nothing new at their last fetch."""
        await self._require_same_topic(assignment)
        if assignment is not self._assignment:
            return Delivery()
        silent = False
        for partition in assignment.partitions:
            end, fetched_at = self._consumer.highwater(partition), self._consumer.last_poll_timestamp(partition)
            if assignment.delivered[partition.partition].offset == end:
                assignment.delivered[partition.partition] = Offset(end, fetched_at)
                silent |= now_ms() - fetched_at > _SILENCE_MS
        if silent:
            await self.lag()  # to aiokafka, a broker that is gone looks like a quiet partition
            assignment.checked_at = time.monotonic()
        return assignment.deliver()

    async def _seek(self, assignment: Assignment) -> Delivery:
        """Stand where we left off; or, where that is gone, at the earliest record, and say what was lost."""
        await self._require_same_topic(assignment)
        offsets, losses = (assignment.delivered, []) if assignment.delivered else await self._last_stored(assignment)
        now, partitions = now_ms(), assignment.partitions
        async with self._reading():
            firsts = await self._consumer.beginning_offsets(partitions)
            oldest = await self._consumer.offsets_for_times(dict.fromkeys(partitions, 0))
            ends = await self._consumer.end_offsets(partitions)
        if assignment is not self._assignment:
            return Delivery()
        lost = []
        for partition in partitions:
            earliest = Offset(firsts[partition], oldest[partition].timestamp if oldest[partition] else now)
            start = offsets.get(partition.partition, earliest)
            if not earliest.offset <= start.offset <= ends[partition]:
                lost += [start.at, earliest.at]
                start = earliest
            assignment.delivered[partition.partition] = Offset(start.offset, start.at or earliest.at)
            self._consumer.seek(partition, start.offset)
        if lost:
            losses.append(Loss(time_at_ms(min(lost)), time_at_ms(max(lost))))
        if self._load and any(first and number not in offsets for (_, number), first in firsts.items()):
            losses.append(Loss(None, time_at_ms(now)))
        assignment.positioned, assignment.stored = True, assignment.stored or dict(assignment.delivered)
        return assignment.deliver(losses=losses)

    async def _last_stored(self, assignment: Assignment) -> tuple[Offsets, list[Loss]]:
        commits = await committed(self._clients, self._group_id, assignment.partitions)
        self.errors = max((commit.errors for commit in commits.values()), default=0)
        if self._load:
            return await self._load(assignment.topic_id), []
        if len(commits) < len(assignment.partitions):
            bookmarks = await self._checkpoints.bookmarks(self._group)
            commits = {
                number: bookmarks[number] for _, number in assignment.partitions if number in bookmarks
            } | commits
        replaced = {number: it.at for number, it in commits.items() if it.topic_id not in ("", assignment.topic_id)}
        losses = (
            [Loss(time_at_ms(min(replaced.values())), time_at_ms(now_ms()), GapCause.BUS_REPLACED)] if replaced else []
        )
        return {number: Offset(it.offset, it.at) for number, it in commits.items() if number not in replaced}, losses

    async def _take_oversize(self, assignment: Assignment, part: Part) -> Delivery:
        last = assignment.fetched[0]
        async with self._clients.reader(f"read {self._topic}") as reader:
            (held,) = (await bounds(reader, [TopicPartition(last.topic, last.partition)])).values()
            whole = await assemble(reader, last, part, held.start)
        since = assignment.delivered[last.partition].at
        assignment.pass_record()
        if whole is None and held.start > 0:
            return assignment.deliver(losses=[Loss(time_at_ms(min(since, last.timestamp)), time_at_ms(last.timestamp))])
        # A lone part ends as a dead letter.
        return assignment.deliver([whole or last.value or b""], [(last.partition, last.offset, last.timestamp)])


def _commits(token: CommitToken, errors: int = 0) -> dict[int, Commit]:
    return {number: Commit(it.offset, it.at, token.topic_id, errors) for number, it in token.offsets.items()}


def _take_ordinary(assignment: Assignment, max_records: int, max_bytes: int) -> Delivery:
    records: list[bytes] = []
    positions, size = [], 0
    while assignment.fetched and len(records) < max_records and size < max_bytes:
        part = part_in(assignment.fetched[0])
        if part and part.number == part.of:
            break
        record = assignment.pass_record()
        if not part:
            records.append(record.value or b"")
            positions.append((record.partition, record.offset, record.timestamp))
            size += len(records[-1])
    return assignment.deliver(records, positions)


class KafkaSubscription(Subscription):
    """Outlives its consumers: one that fails is replaced, and the next starts again from the last commit."""

    def __init__(self, group: Group, checkpoints: CheckpointTopic, new_consumer: Callable[[], GroupConsumer]) -> None:
        self._group = group
        self._checkpoints = checkpoints
        self._new_consumer = new_consumer
        self._consumer: GroupConsumer | None = None
        self._bookmarked: CommitToken | None = None
        self._bookmark_due = 0.0

    async def fetch(self, max_records: int, max_bytes: int) -> Delivery:
        consumer = self._consumer or await self._join()
        async with self._replacing(consumer):
            delivery = await consumer.fetch(max_records, max_bytes)
        if consumer.errors is not None:
            self.errors, consumer.errors = consumer.errors, None
        return delivery

    async def commit(self, token: CommitToken) -> None:
        if consumer := self._consumer:
            async with self._replacing(consumer):
                if await consumer.commit(token, self.errors):
                    await self._bookmark(token)

    async def lag(self) -> int:
        return await self._consumer.lag() if self._consumer else 0

    async def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            await consumer.stop()

    async def _join(self) -> GroupConsumer:
        self._consumer = consumer = self._new_consumer()
        try:
            await consumer.start()
        except BaseException:
            await self.close()
            raise
        return consumer

    @asynccontextmanager
    async def _replacing(self, consumer: GroupConsumer) -> AsyncIterator[None]:
        try:
            yield
        except PersistError:
            if consumer is self._consumer:
                await self.close()
            raise

    async def _bookmark(self, token: CommitToken) -> None:
        if (
            self._bookmarked
            and self._bookmarked.assignment is token.assignment
            and time.monotonic() < self._bookmark_due
        ):
            return
        self._bookmarked, self._bookmark_due = token, time.monotonic() + _BOOKMARK_SECONDS
        try:
            await self._checkpoints.save_bookmarks(self._group, _commits(token))
        except PersistError as error:
            log.warning("If %s now stops for over a week, its gap may go unrecorded. %s", self._group.sink, error)
