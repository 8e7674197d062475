"""Storing how much pods used: the fullest reading of each hour, and its sums over the day and the pod's life.

A reading only ever grows, so neither order nor repeats matter, and the sums are kept by their differences.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from msgspec.structs import asdict
from sqlalchemy import Connection, Table, select

from persist.db.bulk import Row, Writes, rows_where
from persist.db.tables import daily_utilization, pod_utilization, utilization
from persist.derive.batch import Entry, Key
from persist.derive.pruned_usage import TERMS
from persist.model.notices import GPU_TIME, Utilization
from persist.model.times import DAY, second

Reading: TypeAlias = dict[str, Any]

_PODS_AT_ONCE = 50
_GPU_MILLIS = [f"{name}_millis" for name in GPU_TIME]
_SUMS = (*_GPU_MILLIS, "energy_joules", "cpu_millis")
_GREATEST = [it.name for it in pod_utilization.c if it.name not in ("uid", "cluster", "start_second")]


class _Rows:
    """Those of one table that some readings bear on."""

    def __init__(self, connection: Connection, table: Table, readings: Collection[Reading]) -> None:
        self._table, self._key, query = table, [it.name for it in table.primary_key], select(table)
        for name in self._key[2:]:
            times = [it[name] for it in readings]
            query = query.where(table.c[name].between(min(times), max(times)))
        rows = (it._asdict() for it in rows_where(connection, query, table.c.uid, {it["uid"] for it in readings}))
        self._stored = {self._key_of(it): it for it in rows}
        self._changed: dict[tuple[Any, ...], Reading] = {}

    def _key_of(self, reading: Reading) -> tuple[Any, ...]:
        return tuple(reading[name] for name in self._key)

    def get(self, reading: Reading) -> Reading:
        key = self._key_of(reading)
        return self._changed.get(key) or self._stored.get(key, {})

    def put(self, row: Reading) -> None:
        self._changed[self._key_of(row)] = row

    def write(self, writes: Writes) -> None:
        for key, row in self._changed.items():
            (writes.replace if key in self._stored else writes.insert)(self._table, row)


def record_utilization(
    connection: Connection, entries: Sequence[Entry[Utilization]], is_pruned: Callable[[Key], bool], writes: Writes
) -> None:
    readings = [it for entry in entries for it in _readings(entry) if not is_pruned((it["cluster"], it["uid"]))]
    if not readings:
        return
    hours, *sums = (_Rows(connection, it, readings) for it in (utilization, daily_utilization, pod_utilization))
    for reading in readings:
        old = hours.get(reading)
        new = _fuller(old, reading)
        if new != old:
            hours.put(new)
            for totals in sums:
                totals.put(_grown(totals.get(reading), old, new))
    for rows in (hours, *sums):
        rows.write(writes)


def remove_utilization(connection: Connection, pods: Collection[Key]) -> None:
    writes = Writes()
    for table in (utilization, daily_utilization, pod_utilization):
        for key in pods:
            writes.delete_all(table, *key)
    writes.flush(connection)


def measured_parts(connection: Connection, allocations: Sequence[Row]) -> Iterable[Reading]:
    """For each holder's `uid` and measured hour, a row like these that holds nothing, and has rates of GPU time."""
    parts: dict[tuple[Any, ...], Reading] = {}
    for first in range(0, len(allocations), _PODS_AT_ONCE):
        some, hours = allocations[first : first + _PODS_AT_ONCE], defaultdict(list)
        for hour in rows_where(connection, select(utilization), utilization.c.uid, {it["uid"] for it in some}):
            hours[hour.cluster, hour.uid].append(hour)
        for held in some:
            terms = {name: held[name] for name in TERMS} | {"uid": held["job_uid"] or held["uid"]}
            for hour in hours[held["cluster"], held["uid"]]:
                start, end = max(hour.start_second, held["start_second"]), min(hour.end_second, held["end_second"])
                if start < end:
                    span = terms | {"start_second": start, "end_second": end}
                    part = parts.setdefault(tuple(span.values()), span)
                    per_milli = held["gpu_nanos"] / (1000 * (hour.end_second - hour.start_second))
                    for name in GPU_TIME:
                        nanos = round(getattr(hour, f"{name}_millis") * per_milli)
                        part[f"{name}_nanos"] = part.get(f"{name}_nanos", 0) + nanos
    return parts.values()


def _readings(entry: Entry[Utilization]) -> Iterator[Reading]:
    hour = second(entry.content.hour)
    when = {"cluster": entry.origin.cluster, "day": hour // DAY, "hour": entry.content.hour}
    for pod in entry.content.pods:
        yield asdict(pod) | when | {"uid": pod.pod_uid, "start_second": hour + pod.start, "end_second": hour + pod.end}


def _fuller(old: Reading, new: Reading) -> Reading:
    """The greatest of each figure. The three of GPU time go together, and are those of the most measured time."""
    if not old:
        return new
    merged = {name: max((it[name] for it in (old, new) if it[name] is not None), default=None) for name in _GREATEST}
    merged |= zip(_GPU_MILLIS, max([it[name] for name in _GPU_MILLIS] for it in (old, new)), strict=True)
    return old | merged | {"start_second": min(old["start_second"], new["start_second"])}


def _grown(total: Reading, old: Reading, new: Reading) -> Reading:
    """A sum, once one of its hours has gone from `old` to `new`."""
    grown = _fuller(total, new)
    measured = (name for name in _SUMS if grown[name] is not None)
    return grown | {name: (total.get(name) or 0) + (new[name] or 0) - (old.get(name) or 0) for name in measured}
