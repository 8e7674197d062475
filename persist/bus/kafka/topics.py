"""The names of our topics and groups, and the making of the topics."""

import re
from collections.abc import Iterable
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from persist.bus.base import Group
from persist.bus.kafka.clients import Clients
from persist.bus.kafka.metadata import TopicIdRequest
from persist.errors import PersistError, Unavailable
from persist.model.limits import MIB
from persist.model.origin import NAME_PATTERN
from persist.settings.storage import BusSettings

# Compaction never touches the newest segment, and a collector reads the whole topic when it starts.
# Confluent Cloud takes only the second of these, and MSK Serverless neither.
_SMALL_SEGMENTS = (
    {"segment.bytes": str(16 * MIB), "min.cleanable.dirty.ratio": "0.1"},
    {"segment.bytes": str(50 * MIB)},
)
_CONFIG_REFUSED = (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)
_REPLICAS = 3


def _configs(compacted: bool, replicas: int) -> list[dict[str, str]]:
    """What to ask for beside the cleanup policy, best first. Managed services fix some settings themselves."""
    safety = {"min.insync.replicas": "2"} if replicas >= 3 else {}
    tuned = [config | safety for config in _SMALL_SEGMENTS] if compacted else []
    return [*tuned, safety, {}] if safety else [*tuned, {}]


class Topics:
    def __init__(self, clients: Clients, settings: BusSettings) -> None:
        self._clients = clients
        self._prefix = settings.kafka_prefix
        self._partitions = settings.kafka_partitions
        self._replicas = settings.kafka_replicas
        self._ensured: set[str] = set()
        self.checkpoints = f"{self._prefix}.checkpoints"
        self.feed = f"{self._prefix}.feed"

    def changes(self, region: str) -> str:
        return f"{self._prefix}.changes.{region}"

    def group_id(self, group: Group) -> str:
        return f"{self._prefix}.{group.name}"

    def groups_among(self, group_ids: Iterable[str]) -> list[Group]:
        pattern = re.compile(rf"{re.escape(self._prefix)}\.([^.]+)\.({NAME_PATTERN})\.([0-9a-f]{{16}})")
        return sorted(Group(*match.groups()) for match in map(pattern.fullmatch, group_ids) if match)

    async def regions(self) -> set[str]:
        pattern = re.compile(f"{re.escape(self.changes(''))}({NAME_PATTERN})")
        return {match[1] for match in map(pattern.fullmatch, await self.existing()) if match}

    async def existing(self) -> dict[str, list[TopicPartition]]:
        """Those of our topics that this user may see, with their partitions."""
        async with self._clients.admin("list the topics") as admin:
            # To ask for a topic by name would make the broker create it, with the wrong settings.
            counts = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
        ours = (topic for topic in counts if topic.startswith(f"{self._prefix}."))
        return {topic: [TopicPartition(topic, number) for number in range(counts[topic])] for topic in ours}

    async def id_of(self, topic: str) -> str:
        """Before Kafka 2.8 topics have no IDs, and the name has to do."""
        async with self._clients.admin(f"describe the topic {topic}") as admin:
            try:
                response = await admin._send_request(TopicIdRequest(topic))
            except NotImplementedError:
                return topic
            code, _, (high, low), *_ = response.topics[0]
            if code not in (errors.NoError.errno, errors.UnknownTopicOrPartitionError.errno):
                raise errors.for_code(code)()
        if code:
            raise Unavailable(f"The Kafka topic {topic} was deleted. A collector of its region will create it again.")
        return f"{high % 2**64:016x}{low % 2**64:016x}" if high or low else topic

    async def under_replicated(self) -> dict[str, str]:
        """By topic. One that was created while brokers were down stays so when they return."""
        async with self._clients.admin("list the topics") as admin:
            wanted, topics = await self._wanted_replicas(admin), await admin.describe_topics()
        return {
            name: f"The Kafka topic {name} has a replication factor of {replicas}, not {wanted}. "
            f"Raise it with kafka-reassign-partitions.sh, or accept it with --kafka-replicas {replicas}."
            for topic in topics
            if (name := topic["topic"]) == self.checkpoints or name.startswith(self.changes(""))
            # A service that replicates by other means may list none.
            if 0 < (replicas := min((len(it["replicas"]) for it in topic["partitions"]), default=wanted)) < wanted
        }

    async def _wanted_replicas(self, admin: Any) -> int:
        return self._replicas or min(_REPLICAS, len((await admin.describe_cluster())["brokers"]))

    async def ensure(self, topic: str) -> None:
        if topic not in self._ensured:
            if topic in await self.existing():
                await self.refuse_lossy(topic)
            else:
                await self.create(topic)
            self._ensured.add(topic)

    def forget(self) -> None:
        """After a failure nothing is certain: a topic may have been deleted."""
        self._ensured.clear()

    async def create(self, topic: str, *, dry_run: bool = False) -> None:
        compacted = topic == self.checkpoints
        partitions, policy = (1, "compact") if compacted else (self._partitions, "delete")
        async with self._clients.admin(f"create the topic {topic}") as admin:
            replicas = await self._wanted_replicas(admin)
            for config in _configs(compacted, replicas):
                new = NewTopic(topic, partitions, replicas, topic_configs={"cleanup.policy": policy} | config)
                _, code, *message = (await admin.create_topics([new], validate_only=dry_run)).topic_errors[0]
                if (error := errors.for_code(code)) not in _CONFIG_REFUSED:
                    break
            if error is errors.InvalidReplicationFactorError:
                raise Unavailable(f"The Kafka topic {topic} needs {replicas} brokers to be up. See --kafka-replicas.")
            if error.retriable or error is errors.UnknownError:
                raise error()
        why = "".join(filter(None, message)).rstrip(".") or error.__name__
        if error in _CONFIG_REFUSED:
            raise PersistError(
                f"Kafka refuses to create the topic {topic} ({why}). Check --kafka-partitions and --kafka-replicas, "
                f"or have it created with cleanup.policy={policy}."
            )
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise PersistError(
                f"The Kafka topic {topic} is missing or hidden from this user, who may not create it ({why}). "
                f"Have it created with cleanup.policy={policy}, and grant the ACLs that docs/operations.md lists."
            )

    async def refuse_lossy(self, topic: str) -> None:
        """Compaction would silently drop all but one change of each namespace."""
        if topic != self.checkpoints and "compact" in (await self.cleanup_policy(topic) or ""):
            raise PersistError(f"The Kafka topic {topic} is compacted, which loses changes. Set cleanup.policy=delete.")

    async def cleanup_policy(self, topic: str) -> str | None:
        """None if this user may not know."""
        async with self._clients.admin(f"describe the topic {topic}") as admin:
            resource = ConfigResource(ConfigResourceType.TOPIC, topic, {"cleanup.policy": None})
            (response,) = await admin.describe_configs([resource])
        *_, entries = response.resources[0]
        return next((value for name, value, *_ in entries if name == "cleanup.policy"), None)
