"""The Kafka bus, put together."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from persist.bus.base import Bus, Finding, Group, Lag, LoadOffsets, OnRevoke, Subscription, record_of
from persist.bus.kafka.checkpoints import CheckpointTopic
from persist.bus.kafka.checks import check
from persist.bus.kafka.clients import Clients
from persist.bus.kafka.consumer import GroupConsumer, KafkaSubscription
from persist.bus.kafka.offsets import lags, trim
from persist.bus.kafka.parts import CLOUD_EVENT, messages_of
from persist.bus.kafka.producer import Message, Producer
from persist.bus.kafka.topics import Topics
from persist.model.change import Change
from persist.model.checkpoint import Checkpoint
from persist.settings.storage import BusSettings


class KafkaBus(Bus):
    def __init__(self, settings: BusSettings) -> None:
        self._clients = Clients(settings)
        self._topics = Topics(self._clients, settings)
        self._producer = Producer(self._clients, self._topics)
        self._checkpoints = CheckpointTopic(self._clients, self._topics, self._producer)

    async def publish(self, changes: Sequence[Change]) -> None:
        by_region: dict[str, list[Message]] = defaultdict(list)
        for change in changes:
            by_region[change.origin.region] += messages_of(change.key.encode(), record_of(change))
        for region, messages in by_region.items():
            await self._producer.send(self._topics.changes(region), messages)

    async def publish_feed(self, events: Sequence[tuple[bytes, bytes]]) -> None:
        await self._producer.send(self._topics.feed, [Message(key, event, CLOUD_EVENT) for key, event in events])

    async def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        await self._checkpoints.save_checkpoint(checkpoint)

    async def checkpoints(self) -> dict[str, Checkpoint]:
        return await self._checkpoints.checkpoints()

    async def regions(self) -> set[str]:
        return await self._topics.regions()

    async def expect(self, sinks: Sequence[str]) -> None:
        """Kafka keeps records for its retention time, whoever has taken them."""

    def subscribe(self, group: Group, on_revoke: OnRevoke, load: LoadOffsets | None = None) -> Subscription:
        new_consumer = partial(GroupConsumer, self._clients, self._topics, self._checkpoints, group, on_revoke, load)
        return KafkaSubscription(group, self._checkpoints, new_consumer)

    async def under_replicated(self) -> list[str]:
        return list((await self._topics.under_replicated()).values())

    async def lag(self) -> list[Lag]:
        return await lags(self._clients, self._topics)

    async def redact(self, redact: Callable[[bytes], bytes], dry_run: bool) -> tuple[int, int]:
        return await trim(self._clients, self._topics, lambda record: redact(record) != record, dry_run)

    async def check(self, *, publish_to: Sequence[str] = (), consume: bool = False) -> list[Finding]:
        return await check(self._clients, self._topics, publish_to, consume)

    async def close(self) -> None:
        await self._producer.close()
        await self._clients.close()
