"""Recording what is known of whole clusters: how current they are, their capacity, and their gaps."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from math import fsum
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, Table, func, select

from persist.db import tables
from persist.db.announcements import announce_gap
from persist.db.bulk import Writes, insert_missing, rows_where, storable
from persist.db.database import Database
from persist.db.feed import NewEntry
from persist.derive.batch import Batch, Entry
from persist.model.change import decode_json
from persist.model.limits import EARLIEST_TIME
from persist.model.notices import Census, Gap, GapCause, Heartbeat, Inventory, Notice, Recovery, Retirement
from persist.model.origin import ClusterIdentity, Origin, StoredCluster
from persist.model.snapshots import Snapshot
from persist.model.times import DAY, HOUR, time_at

_AN_HOUR = timedelta(hours=1)

Samples = dict[int, dict[str, float]]
"""GPUs by model, at each second of an hour that had a heartbeat."""


class Freshness(NamedTuple):
    """The greatest wins: a collector's word outranks the times in imported files."""

    collected: bool
    last_seen_second: int  # up to which usage is billed; 0 when only plain manifests were seen
    last_seen_at: datetime
    cluster_uid: str = ""
    identity: str = ""
    heartbeat: bytes = b""

    @classmethod
    def of(cls, row: Any) -> "Freshness":
        told = row.cluster_uid or "", row.identity or "", row.heartbeat or b""
        return cls(row.collected, row.last_seen_second, row.last_seen_at, *told)

    @property
    def day(self) -> int:
        return int(self.last_seen_at.timestamp()) // DAY

    def columns(self) -> dict[str, Any]:
        return self._asdict() | {"cluster_uid": self.cluster_uid or None}


def stored_clusters(database: Database) -> list[StoredCluster]:
    """Retired ones last."""
    with database.reading() as connection:
        rows = connection.execute(select(*(tables.clusters.c[name] for name in StoredCluster._fields)))
        return sorted((StoredCluster(*row) for row in rows), key=lambda it: (it.retired, it.cluster, it.last_seen_at))


def identities(clusters: Sequence[StoredCluster]) -> dict[str, ClusterIdentity]:
    """Those of the names that a collector has used."""
    return {it.cluster: it.cluster_identity or ClusterIdentity() for it in clusters if it.collected}


def holders(database: Database, uids: Collection[str]) -> dict[str, set[str]]:
    """For each of these objects or Events that is stored, the names of the clusters that have it."""
    found = defaultdict(set)
    with database.reading() as connection:
        for table in (tables.objects, tables.events):
            for uid, cluster in rows_where(connection, select(table.c.uid, table.c.cluster), table.c.uid, uids):
                found[uid].add(cluster)
    return found


def known_clusters(database: Database, identity: ClusterIdentity, uids: Collection[str]) -> dict[str, ClusterIdentity]:
    """By name. One that no collector has identified, and that holds any of a cluster's `uids`, has its `identity`."""
    known, holding = identities(stored_clusters(database)), sorted(set().union(*holders(database, uids).values()))
    return known | {name: identity for name in holding if known.get(name) in (None, ClusterIdentity())}


def record_clusters(connection: Connection, batch: Batch) -> datetime:
    """Move each cluster's first and last time, and return the latest time in the batch.

    Workers share these rows, so this comes last in a transaction, and locks only a row that it must change.
    """
    clusters, (first, days) = tables.clusters, _observed(batch)
    query = select(clusters).where(clusters.c.cluster.in_({origin.cluster for origin in first}))
    stored = {Origin(row.region, row.cluster): row for row in connection.execute(query)}
    for origin in sorted(first):
        row, news = stored.get(origin), list(days[origin].values())
        if not row:
            insert_missing(
                connection, clusters, [origin._asdict() | {"first_seen_at": first[origin]} | min(news).columns()]
            )
        elif row.first_seen_at <= first[origin] and row.collected and not any(it.collected for it in news):
            continue
        row = connection.execute(select(clusters).where(of(clusters, origin)).with_for_update()).one()
        if first[origin] < row.first_seen_at:
            connection.execute(clusters.update().where(of(clusters, origin)), {"first_seen_at": first[origin]})
        *earlier, newest = sorted([Freshness.of(row), *news])
        _keep_earlier_days(connection, origin, {it.day: it for it in earlier if it.day != newest.day})
        if origin not in stored or newest != Freshness.of(row):
            set_freshness(connection, origin, newest)
    for origin, _, notice in batch.notices(Retirement):
        row = connection.execute(select(clusters).where(of(clusters, origin)).with_for_update()).one()
        if not row.retired_at or (row.retired_at, row.access_cluster or "") < (
            notice.retired_at,
            notice.access_cluster or "",
        ):
            connection.execute(clusters.update().where(of(clusters, origin)), asdict(notice))
    return max(max(by_day.values()).last_seen_at for by_day in days.values())


def of(table: Table, origin: Origin) -> ColumnElement[bool]:
    return (table.c.region == origin.region) & (table.c.cluster == origin.cluster)


def _observed(batch: Batch) -> tuple[dict[Origin, datetime], dict[Origin, dict[int, Freshness]]]:
    """Each cluster's first time, and its greatest freshness on each day."""
    first: dict[Origin, datetime] = {}
    days: dict[Origin, dict[int, Freshness]] = defaultdict(dict)
    for origin, change, content in batch.entries:
        time = content.dated(change.time) if isinstance(content, Notice) else change.time
        second = int(time.timestamp())
        if isinstance(content, Heartbeat):
            uid, identity = storable(content.cluster_uid or "", 128), storable(change.identity, 4000)
            new = Freshness(True, second, time, uid, identity, bytes(change.data))
        else:
            new = Freshness(False, second if _tells_time(content) else 0, time)
        first[origin] = min(time, first.get(origin, time))
        day = second // DAY
        days[origin][day] = max(new, days[origin].get(day, new))
    return first, days


def _tells_time(content: Snapshot | Notice) -> bool:
    """A plain manifest has only its file's time, which says nothing of how long the cluster's jobs have run."""
    identity = getattr(content, "identity", None)
    return (
        identity.created_at is not None
        if identity
        else not isinstance(content, Census | Gap | Recovery | Inventory | Retirement)
    )


def _keep_earlier_days(connection: Connection, origin: Origin, days: dict[int, Freshness]) -> None:
    if not days:
        return
    table, writes = tables.last_seen, Writes()
    rows = connection.execute(select(table).where(of(table, origin), table.c.day.in_(days)))
    stored = {row.day: Freshness.of(row) for row in rows}
    for day, freshness in days.items():
        if day not in stored or stored[day] < freshness:
            writes.replace(table, origin._asdict() | {"day": day} | freshness.columns())
    writes.flush(connection)


def set_freshness(connection: Connection, origin: Origin, freshness: Freshness) -> None:
    """The newest heartbeat also says what is watched."""
    connection.execute(tables.clusters.update().where(of(tables.clusters, origin)), freshness.columns())
    if freshness.heartbeat:
        connection.execute(tables.watches.delete().where(of(tables.watches, origin)))
        writes = Writes()
        for resource, current_at in decode_json(freshness.heartbeat, Heartbeat).watches.items():
            writes.insert(tables.watches, origin._asdict() | {"resource": resource, "current_at": current_at})
        writes.flush(connection)


def extend_calendar(connection: Connection, times: Sequence[datetime]) -> None:
    """Keep `hours` unbroken, and covering these times."""
    if not times:
        return
    hours = tables.hours
    ends = select(*(select(end(hours.c.hour)).scalar_subquery() for end in (func.min, func.max)))
    first, last = connection.execute(ends).one()
    if first is None:  # two writers that each began it would leave a hole between them, so they take turns
        connection.execute(select(tables.properties).with_for_update())
        first, last = connection.execute(ends).one()
    low, high = _hour_of(min(times)), _hour_of(max(times))
    spans = [(low, high)] if first is None else [(low, first - _AN_HOUR), (last + _AN_HOUR, high)]
    rows = [
        {"hour": time_at(second), "start_second": second}
        for start, end in spans
        for second in range(int(start.timestamp()), int(end.timestamp()) + 1, HOUR)
    ]
    if rows:
        insert_missing(connection, hours, rows)


def _hour_of(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def record_heartbeats(connection: Connection, entries: Sequence[Entry[Heartbeat]], writes: Writes) -> None:
    taken: dict[tuple[Any, ...], Samples] = defaultdict(dict)
    for origin, _, heartbeat in entries:
        if heartbeat.gpus is not None:
            hour = _hour_of(heartbeat.seen_at)
            _add_sample(taken[*origin, hour], int((heartbeat.seen_at - hour).total_seconds()), heartbeat.gpus)
    if not taken:
        return
    it = tables.capacity_samples.c
    query = select(tables.capacity_samples).where(
        it.cluster.in_({key[1] for key in taken}), it.hour.in_({key[2] for key in taken})
    )
    for row in connection.execute(query):
        if (key := (row.region, row.cluster, row.hour)) in taken:
            for second, gpus in read_samples(row.samples).items():
                _add_sample(taken[key], second, gpus)
    for (region, cluster, hour), samples in taken.items():
        _write_samples({"region": region, "cluster": cluster, "hour": hour}, samples, writes)


def remove_samples(connection: Connection, origin: Origin, times: Collection[datetime]) -> None:
    """Take the heartbeats of these times out of their hours' capacity."""
    table, writes, seconds = tables.capacity_samples, Writes(), {time.replace(microsecond=0) for time in times}
    for row in connection.execute(
        select(table).where(of(table, origin), table.c.hour.in_(set(map(_hour_of, times))))
    ).all():
        for stale in (table, tables.capacity):
            connection.execute(stale.delete().where(of(stale, origin), stale.c.hour == row.hour))
        samples = read_samples(row.samples).items()
        if left := {second: gpus for second, gpus in samples if row.hour + timedelta(seconds=second) not in seconds}:
            _write_samples(origin._asdict() | {"hour": row.hour}, left, writes)
    writes.flush(connection)


def read_samples(content: bytes) -> Samples:
    return msgspec.msgpack.decode(content, type=Samples)


def _write_samples(where: dict[str, Any], samples: Samples, writes: Writes) -> None:
    writes.replace(tables.capacity_samples, where | {"samples": msgspec.msgpack.encode(samples)})
    for model in {model for gpus in samples.values() for model in gpus}:
        mean = fsum(gpus.get(model, 0) for gpus in samples.values()) / len(samples)
        writes.replace(tables.capacity, where | {"gpu_model": model, "gpus": mean})


def _add_sample(samples: Samples, second: int, gpus: dict[str, float]) -> None:
    old = samples.get(second, {})
    samples[second] = {model: max(old.get(model, 0.0), gpus.get(model, 0.0)) for model in old.keys() | gpus.keys()}


class _GapKey(NamedTuple):
    region: str
    cluster: str
    resource: str
    namespace: str
    cause: str
    started_at: datetime


def record_gaps(connection: Connection, batch: Batch, writes: Writes) -> list[NewEntry]:
    """A gap has its latest end, less what was read back from there.

    Return what the feed should tell: each whose end is new, unless it may yet be read back.
    """
    gaps, recoveries = _by_gap(batch.notices(Gap)), _by_gap(batch.notices(Recovery))
    if not (told := gaps.keys() | recoveries.keys()):
        return []
    old_gaps, old_recoveries = (_stored(connection, table, told) for table in (tables.gaps, tables.recoveries))
    news = []
    for key in sorted(told):
        old_end = next((it.finished_at for it in old_gaps[key]), None)
        end = max((it.finished_at for it in (*gaps[key], *old_gaps[key])), default=None)
        is_final = any(not it.backfilling for it in gaps[key])
        if best := max((*old_recoveries[key], *recoveries[key]), key=_how_far_read, default=None):
            if isinstance(best, Recovery):
                read = {"finished_at": best.finished_at, "missed_until": best.missed_until}
                writes.replace(tables.recoveries, key._asdict() | read)
            if not end or end <= best.finished_at:
                end, is_final = best.missed_until and min(best.missed_until, best.finished_at), True
        if end is None:
            connection.execute(tables.gaps.delete().filter_by(**key._asdict()))
        elif end != old_end:
            writes.replace(tables.gaps, row := key._asdict() | {"finished_at": end})
            is_open = key.cause == GapCause.ACCESS_DENIED
            news += [announce_gap(row, grown=is_open and bool(old_end))] if is_final else []
    return news


def _how_far_read(recovery: Any) -> tuple[datetime, timedelta]:
    return recovery.finished_at, recovery.finished_at - (recovery.missed_until or EARLIEST_TIME)


def _by_gap(entries: Sequence[Entry[Any]]) -> dict[_GapKey, list[Any]]:
    found = defaultdict(list)
    for origin, _, it in entries:
        found[_GapKey(*origin, storable(it.resource, 317), it.namespace, it.cause, it.started_at)].append(it)
    return found


def _stored(connection: Connection, table: Table, keys: Collection[_GapKey]) -> dict[_GapKey, list[Any]]:
    among = (table.c[name].in_({getattr(key, name) for key in keys}) for name in ("cluster", "started_at"))
    found = defaultdict(list)
    for row in connection.execute(select(table).where(*among)):
        found[_GapKey(*(getattr(row, name) for name in _GapKey._fields))].append(row)
    return found
