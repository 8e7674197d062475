"""Which rows of a relation are replaced together, and which stay though SQL has them no more.

Rows leave SQL in two ways. A correction removes them while what they are about remains, and the export follows it.
`prune` removes them with what they are about, and the export keeps them.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from math import fsum
from operator import itemgetter
from typing import Any, TypeAlias

from persist.db.snapshot import Snapshot, time_column
from persist.model.records import RELATIONS

Key: TypeAlias = tuple[Any, ...]
"""Of a group. It starts with the cluster."""
Row: TypeAlias = dict[str, Any]

_IDS = "uid", "audit_id", "pod_uid", "job_uid"
_HOUR = timedelta(hours=1)
_ROUNDING = 1e-6
_ENDS = {"start_second": min, "end_second": max}
_terms = itemgetter("kind", "tenant", "owner", "queue", "gpu_model", "capacity_type")


class Groups:
    """For rows that are about a cluster and a time, and are never pruned."""

    def __init__(self, relation: str, snapshot: Snapshot) -> None:
        self._relation, self._snapshot = relation, snapshot
        self.columns: Sequence[str] = "cluster", str(time_column(relation))

    def key(self, values: Sequence[Any]) -> Key:
        """From a row's values of `columns`."""
        return tuple(values)

    def staying(self, absent: Collection[Key]) -> set[Key]:
        """Of groups that SQL has no rows of."""
        return {key for key in absent if self._is_before_history(key[0], key[-1])}

    @cached_property
    def _first_seen(self) -> dict[Key, datetime]:
        return self._snapshot.earliest("clusters", ["cluster"])

    def _is_before_history(self, cluster: str, time: datetime) -> bool:
        """Then the row came from another database."""
        return (cluster,) not in self._first_seen or time + _HOUR <= self._first_seen[cluster,]

    def _unknown(self, objects: Collection[Key]) -> set[Key]:
        left = set(objects)
        for relation in ("pods", "jobs", "changes"):
            left -= set(map(tuple, self._snapshot.find(relation, left, "uid")))
        return left


class _Current(Groups):
    """For rows that say how things stand now."""

    def staying(self, absent: Collection[Key]) -> set[Key]:
        return {key for key in absent if key[0] and key[:1] not in self._first_seen}


class _Periods(Groups):
    """`prune` removes all of a kind up to some time."""

    def __init__(self, relation: str, snapshot: Snapshot) -> None:
        super().__init__(relation, snapshot)
        kept_apart = [name for name in ("cluster", "kind") if name in RELATIONS[relation].columns]
        self.columns = *kept_apart, self.columns[-1]

    def staying(self, absent: Collection[Key]) -> set[Key]:
        earliest = self._snapshot.earliest(self._relation, self.columns[:-1]) if absent else {}
        return {key for key in absent if key[:-1] not in earliest or key[-1] < earliest[key[:-1]]}


class _OfObjects(Groups):
    """For rows that belong to a pod or a job."""

    def __init__(self, relation: str, snapshot: Snapshot) -> None:
        super().__init__(relation, snapshot)
        self.columns = "cluster", *(name for name in _IDS if name in RELATIONS[relation].columns)

    def key(self, values: Sequence[Any]) -> Key:
        return values[0], next(filter(None, values[1:]), "")

    def staying(self, absent: Collection[Key]) -> set[Key]:
        return self._unknown(absent)


class _Details(_OfObjects):
    """For rows that are pruned before their job. One that SQL has in another month has moved."""

    def staying(self, absent: Collection[Key]) -> set[Key]:
        found = self._snapshot.find(self._relation, {key[:2] for key in absent}, *self.columns[1:])
        return set(absent) - set(map(self.key, found))


class _Versions(_Details):
    def __init__(self, relation: str, snapshot: Snapshot) -> None:
        super().__init__(relation, snapshot)
        self.columns = "cluster", "uid", "resource_version", "operation"

    def key(self, values: Sequence[Any]) -> Key:
        return *values[:3], values[3] == "DELETED"


class Usage(Groups):
    """In SQL, pruned holders live on as totals. The export keeps their own rows, and of each total only the rest."""

    _AMOUNTS = tuple(name for name, it in RELATIONS["usage_hourly"].columns.items() if it.type is float)

    def __init__(self, relation: str, snapshot: Snapshot) -> None:
        super().__init__(relation, snapshot)
        self.columns = "cluster", "namespace", "hour"

    def pruned_jobs(self, jobs: Collection[Key]) -> set[Key]:
        return self._unknown(jobs)

    def merge(self, old: Sequence[Row], new: Sequence[Row], pruned_jobs: Collection[Key]) -> list[Row]:
        """Of one namespace and hour. On each set of terms, the result sums to what SQL has."""
        if not any(row["pruned"] for row in new):
            return [*new, *self._from_elsewhere(old, new, pruned_jobs)]
        before, now = _grouped(old, _terms), _grouped(new, _terms)
        return [row for terms, own in now.items() for row in self._split_totals(before[terms], own, pruned_jobs)]

    def _from_elsewhere(self, old: Sequence[Row], new: Sequence[Row], pruned_jobs: Collection[Key]) -> list[Row]:
        """What this database never had, since it has no total for it either."""
        holders = set(map(_holder, new))
        return [
            row
            for row in old
            if (row["cluster"], row["job_uid"]) in pruned_jobs
            or (
                not row["job_uid"]
                and _holder(row) not in holders
                and self._is_before_history(row["cluster"], row["hour"])
            )
        ]

    def _split_totals(self, old: Sequence[Row], new: Sequence[Row], pruned_jobs: Collection[Key]) -> list[Row]:
        totals = [row for row in new if row["pruned"]]
        now = _grouped((row for row in new if not row["pruned"]), _holder)
        gone = {
            holder: own
            for holder, own in _grouped((row for row in old if not row["pruned"]), _holder).items()
            # A holder that is no job is pruned a pod at a time.
            if (holder[:2] in pruned_jobs if holder[1] else _size(now.get(holder, ())) < _size(own))
        }
        if not (totals and gone):
            return list(new)
        kept = [row for own in (now | gone).values() for row in own]
        rest = {
            name: fsum([*(row[name] or 0 for row in new), *(-(row[name] or 0) for row in kept)])
            for name in self._AMOUNTS
            if all(row[name] is not None for row in totals)
        }
        if all(abs(it) < _ROUNDING for it in rest.values()):
            return kept
        span = {name: end(row[name] for row in totals) for name, end in _ENDS.items() if name in totals[0]}
        return [*kept, totals[0] | dict.fromkeys(self._AMOUNTS) | rest | span]


def _grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[key(row)].append(row)
    return found


def _holder(row: Row) -> Key:
    return row["cluster"], row["job_uid"], row["kind"], row["holder_name"]


def _size(rows: Sequence[Row]) -> list[float]:
    return [fsum(row[name] for row in rows) for name in ("gpu_hours", "cpu_hours", "memory_gib_hours")]


_SPECIAL: dict[str, type[Groups]] = {
    **dict.fromkeys(("clusters", "watches", "dead_letters"), _Current),
    **dict.fromkeys(("node_states", "quotas", "capacity_intervals"), _Periods),
    **dict.fromkeys(("events", "actions"), _Details),
    "changes": _Versions,
    **dict.fromkeys(("usage_hourly", "usage_intervals"), Usage),
}


def groups_of(relation: str, snapshot: Snapshot) -> Groups:
    usual = Groups if RELATIONS[relation].columns.keys().isdisjoint(_IDS) else _OfObjects
    return _SPECIAL.get(relation, usual)(relation, snapshot)
