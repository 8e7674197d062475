"""Where the database stands towards the bus and the archive. It is kept inside, so a restore takes it back too."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, datetime

import msgspec
from sqlalchemy import Connection, select

from persist.db import tables
from persist.db.bulk import insert_missing
from persist.db.database import Database
from persist.db.tables import properties
from persist.model.change import digest
from persist.model.checkpoint import Offsets
from persist.model.times import now_ms, time_at_ms

_PREFIX = "region/"


class Restored(Exception):
    """The database no longer has what it had confirmed."""


class Refill(msgspec.Struct, frozen=True):
    """A replay of the archive that is due. It goes from the newest day back."""

    requested_at: int = msgspec.field(default_factory=now_ms)
    reached: tuple[date, str] | None = None  # the day and cluster that were read last


class RegionState(msgspec.Struct, omit_defaults=True):
    region: str
    offsets: dict[str, Offsets] = {}  # by topic ID, as several buses may feed one database
    groups: dict[str, str] = {}  # the consumer group, by topic ID
    topics: dict[str, str] = {}  # by cluster: the ID of the topic through which its changes come
    archive: str | None = None  # its identity
    archive_location: str = ""
    archive_problem: str | None = None
    written_at: int = 0  # of the last write to the archive that did not come through the bus
    refill: Refill | None = None
    replay_through: int = 0  # when the last record that earlier rules read was published
    damage: str | None = None  # what the last refill could not read
    refilled_at: int = 0  # gaps of the archive before then may be gaps of the database too

    def request_refill(self) -> None:
        self.refill = Refill()
        self.refilled_at = self.refill.requested_at


def read_states(connection: Connection) -> dict[str, RegionState]:
    values = connection.scalars(select(properties.c.value).where(properties.c.name.startswith(_PREFIX)))
    states = (msgspec.json.decode(value, type=RegionState) for value in values)
    return {state.region: state for state in states}


def regions_with_history(connection: Connection) -> set[str]:
    return set(connection.scalars(select(tables.clusters.c.region)))


def read_state(database: Database, region: str) -> RegionState:
    with database.reading() as connection:
        return read_states(connection).get(region) or RegionState(region)


@contextmanager
def editing(database: Database, region: str) -> Iterator[RegionState]:
    with database.writing() as connection, locked(connection, region) as state:
        yield state


@contextmanager
def locked(connection: Connection, region: str) -> Iterator[RegionState]:
    name = _PREFIX + digest(region.encode())  # a region's name may be longer than a property's
    query = select(properties.c.value).where(properties.c.name == name).with_for_update()
    if (value := connection.scalar(query)) is None:
        insert_missing(connection, properties, [{"name": name, "value": _text(RegionState(region))}])
        value = connection.execute(query).scalar_one()
    state = msgspec.json.decode(value, type=RegionState)
    yield state
    if _text(state) != value:
        connection.execute(properties.update().where(properties.c.name == name).values(value=_text(state)))


def _text(state: RegionState) -> str:
    return msgspec.json.encode(state).decode()


class Positions:
    """The stored offsets of one subscription. It raises Restored on finding them behind where it last saw them."""

    def __init__(self, database: Database, region: str, group: str, has_archive: bool) -> None:
        self._database, self._region, self._group, self._has_archive = database, region, group, has_archive
        self._seen: dict[tuple[str, int], int] = {}  # by topic ID and partition

    def load(self, topic_id: str) -> Offsets:
        seen = self._seen.copy()  # a batch may be stored meanwhile
        state = read_state(self._database, self._region)
        _require(state, seen)
        offsets = state.offsets.get(topic_id, {})
        self._remember(topic_id, offsets)
        return offsets

    @contextmanager
    def advancing(self, topic_id: str, offsets: Offsets) -> Iterator[None]:
        """Store the offsets once the block has stored the records before them.

        The connection is taken first. A failover during the block breaks it, so no offset lands on a server that
        lacks the block's transactions.
        """
        with self._database.reading() as connection:
            yield
            seen = self._seen.copy()
            with connection.execution_options(writes=True).begin(), locked(connection, self._region) as state:
                _require(state, seen)
                state.offsets.setdefault(topic_id, {}).update(offsets)
                state.groups[topic_id] = self._group
        self._remember(topic_id, offsets)

    def moved(self, topic_id: str, clusters: Collection[str]) -> dict[str, datetime]:
        """Those whose changes used to come through another topic, with the time up to which that one was read."""
        state = read_state(self._database, self._region)
        before = {cluster: state.topics.get(cluster, topic_id) for cluster in clusters}
        return {
            cluster: time_at_ms(min((it.at for it in state.offsets.get(topic, {}).values()), default=now_ms()))
            for cluster, topic in before.items()
            if topic != topic_id
        }

    def follow(self, topic_id: str, clusters: Collection[str]) -> None:
        with editing(self._database, self._region) as state:
            state.topics |= dict.fromkeys(clusters, topic_id)

    def request_refill(self) -> bool:
        """Return whether there is an archive to refill from."""
        with editing(self._database, self._region) as state:
            if possible := self._has_archive or state.archive is not None:
                state.request_refill()
        return possible

    def _remember(self, topic_id: str, offsets: Offsets) -> None:
        self._seen |= {(topic_id, partition): it.offset for partition, it in offsets.items()}


def _require(state: RegionState, seen: dict[tuple[str, int], int]) -> None:
    for (topic_id, partition), offset in seen.items():
        stored = state.offsets.get(topic_id, {}).get(partition)
        if stored is None or stored.offset < offset:
            raise Restored
