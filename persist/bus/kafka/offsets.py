"""How far each reader has come: committed offsets, the lag that they show, and what all have read and may go."""

from collections.abc import Callable
from typing import Any

import msgspec
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import GroupCoordinatorNotAvailableError
from aiokafka.structs import OffsetAndMetadata

from persist.bus.base import Group, Lag
from persist.bus.kafka.clients import Clients, bounds, read
from persist.bus.kafka.topics import Topics
from persist.model.times import time_at_ms


class Commit(msgspec.Struct):
    """An offset as Kafka keeps it for us, in a commit's metadata or in a bookmark. Kafka's own tools give it alone."""

    offset: int = 0
    at: int = 0
    topic_id: str = ""
    errors: int = msgspec.field(default=0, name="strikes")

    def for_kafka(self) -> OffsetAndMetadata:
        return OffsetAndMetadata(self.offset, msgspec.json.encode(self).decode())


async def committed(clients: Clients, group_id: str, partitions: list[TopicPartition]) -> dict[int, Commit]:
    async with clients.admin(f"read the offsets of {group_id}") as admin:
        commits = await admin.list_consumer_group_offsets(group_id, partitions=partitions)
        if len(commits) < len(partitions):  # aiokafka overlooks an error that concerns the whole group
            raise GroupCoordinatorNotAvailableError()
    return {each.partition: _commit_of(commit) for each, commit in commits.items() if commit.offset >= 0}


def _commit_of(commit: OffsetAndMetadata) -> Commit:
    try:
        return msgspec.structs.replace(msgspec.json.decode(commit.metadata or "", type=Commit), offset=commit.offset)
    except msgspec.DecodeError:
        return Commit(commit.offset)


async def lags(clients: Clients, topics: Topics) -> list[Lag]:
    async with clients.admin("list the consumer groups") as admin:
        groups = topics.groups_among(group_id for group_id, *_ in await admin.list_consumer_groups())
    existing = await topics.existing()
    found = []
    async with clients.reader("read the changes") as reader:
        for group in groups:
            if partitions := existing.get(topics.changes(group.region)):
                offsets = await committed(clients, topics.group_id(group), partitions)
                found.append(await _lag(reader, group, partitions, offsets))
    return found


async def _lag(reader: Any, group: Group, partitions: list[TopicPartition], offsets: dict[int, Commit]) -> Lag:
    behind, times = 0, []
    for partition, held in (await bounds(reader, partitions)).items():
        position = offsets.get(partition.partition)
        if waiting := range(max(held.start, position.offset if position else 0), held.stop):
            behind += len(waiting)
            times += [record.timestamp async for record in read(reader, partition, waiting[:1])]
    return Lag(group.sink, group.name, group.region, behind, time_at_ms(min(times)) if times else None)


async def trim(clients: Clients, topics: Topics, leaks: Callable[[bytes], bool], dry_run: bool) -> tuple[int, int]:
    """Kafka cannot change a record, and a replay would store it again. So each partition loses its start, up to the
    last record that leaks, as far as the archive and every other group have read. Count those that go, and that stay.
    """
    async with clients.admin("list the consumer groups") as admin:
        group_ids = [group_id for group_id, *_ in await admin.list_consumer_groups()]
    ours, existing, gone, left = topics.groups_among(group_ids), await topics.existing(), 0, 0
    for region in sorted(await topics.regions()):
        partitions, here = existing[topics.changes(region)], [group for group in ours if group.region == region]
        commits = {group_id: await committed(clients, group_id, partitions) for group_id in group_ids}
        readers = {*map(topics.group_id, here), *(group_id for group_id in commits if commits[group_id])}
        is_archived = any(group.sink == "archive" for group in here)
        async with clients.reader("read the changes") as reader:
            for partition, held in (await bounds(reader, partitions)).items():
                reached = (commits[group_id].get(partition.partition, Commit()).offset for group_id in readers)
                limit = min(reached) if is_archived else 0
                offsets = [it.offset async for it in read(reader, partition, held) if leaks(it.value or b"")]
                due = [offset for offset in offsets if offset < limit]
                gone, left = gone + len(due), left + len(offsets) - len(due)
                if due and not dry_run:
                    async with clients.admin(f"delete records of {partition.topic}") as admin:
                        await admin.delete_records({partition: RecordsToDelete(due[-1] + 1)})
    return gone, left
