"""The compacted topic: the collectors' checkpoints, and the workers' bookmarks."""

import logging
from typing import TypeVar

import msgspec

from persist.bus.base import Group
from persist.bus.kafka.clients import Clients, bounds, read
from persist.bus.kafka.offsets import Commit
from persist.bus.kafka.producer import Message, Producer
from persist.bus.kafka.topics import Topics
from persist.model.checkpoint import Checkpoint

T = TypeVar("T")
log = logging.getLogger(__name__)


class CheckpointTopic:
    def __init__(self, clients: Clients, topics: Topics, producer: Producer) -> None:
        self._clients = clients
        self._topics = topics
        self._producer = producer

    async def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        # With the epoch in the key, what a deposed leader writes late cannot compact its successor's away.
        await self._save({f"cluster/{checkpoint.cluster}/{checkpoint.epoch}": checkpoint})

    async def checkpoints(self) -> dict[str, Checkpoint]:
        saved = await self._load("cluster/", Checkpoint)
        return {each.cluster: each for each in sorted(saved.values(), key=lambda each: each.epoch)}

    async def save_bookmarks(self, group: Group, offsets: dict[int, Commit]) -> None:
        """Kafka forgets a group's offsets with their topic, and after an idle week. These outlast them."""
        await self._save({f"group/{group.name}/{partition}": position for partition, position in offsets.items()})

    async def bookmarks(self, group: Group) -> dict[int, Commit]:
        saved = await self._load(f"group/{group.name}/", Commit)
        return {int(partition): position for partition, position in saved.items()}

    async def _save(self, entries: dict[str, msgspec.Struct]) -> None:
        messages = [Message(key.encode(), msgspec.json.encode(value), []) for key, value in entries.items()]
        await self._producer.send(self._topics.checkpoints, messages)

    async def _load(self, prefix: str, shape: type[T]) -> dict[str, T]:
        """The last value of each key that starts with `prefix`, by the rest of the key."""
        entries = {}
        for key, value in (await self._latest()).items():
            if value and key.startswith(prefix.encode()):
                try:
                    entries[key.decode().removeprefix(prefix)] = msgspec.json.decode(value, type=shape)
                except (msgspec.DecodeError, UnicodeError):
                    log.warning("Ignoring an unreadable record in %s", self._topics.checkpoints)
        return entries

    async def _latest(self) -> dict[bytes, bytes | None]:
        topic = self._topics.checkpoints
        latest = {}
        if partitions := (await self._topics.existing()).get(topic):
            async with self._clients.reader(f"read {topic}") as reader:
                for partition, held in (await bounds(reader, partitions)).items():
                    async for record in read(reader, partition, held):
                        latest[record.key or b""] = record.value
        return latest
