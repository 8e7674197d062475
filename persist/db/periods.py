"""Storing inventories, and the periods that follow from them: nodes' states and queues' quotas."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, Table, func, select

from persist.db import tables as t
from persist.db.bulk import Writes, insert_missing
from persist.db.clusters import of
from persist.db.database import Database
from persist.derive.allocations import OPEN
from persist.derive.batch import Entry
from persist.derive.periods import Segment, periods_of
from persist.model.change import digest
from persist.model.limits import EARLIEST_TIME, LATEST_TIME
from persist.model.notices import Inventory, Report
from persist.model.origin import Origin
from persist.model.times import time_at

_MOST_NAMES = 1000  # in one statement
_decode = msgspec.msgpack.Decoder(Report).decode


def record_inventories(connection: Connection, entries: Sequence[Entry[Inventory]]) -> None:
    by_kind: dict[tuple[Origin, str], list[Inventory]] = defaultdict(list)
    for origin, _, notice in entries:
        by_kind[origin, notice.kind].append(notice)
    for (origin, kind), notices in by_kind.items():
        history = _History(connection, origin, kind)
        if not (notices := history.prune(notices)):
            continue
        history.add(notices)
        names = {name for it in notices for name in it.reports}
        concerns_all = len(names) > _MOST_NAMES or any(it.listed or it.current_at or it.pruned for it in notices)
        history.derive([it.at for it in notices], None if concerns_all else names)


def remove_inventories(connection: Connection, origin: Origin, times: Collection[datetime]) -> None:
    """Take back those of these times."""
    for kind in t.PERIODS:
        history = _History(connection, origin, kind)
        if history.remove(times):
            history.derive(times, None)


def stored_kinds(database: Database, origin: Origin) -> list[Any]:
    with database.reading() as connection:
        return sorted(connection.scalars(select(t.reports.c.kind).where(of(t.reports, origin)).distinct()))


def prunings(database: Database, origin: Origin, before: datetime) -> list[Inventory]:
    """For each kind, up to its last list before this time, which says all that later periods need."""
    it, report = t.lists.c, t.reports.c
    older = select(report.name).where(
        of(t.reports, origin), report.kind == it.kind, report.reported_at < it.reported_at
    )
    query = select(it.kind, func.max(it.reported_at)).where(of(t.lists, origin), it.listed, it.reported_at < before)
    with database.reading() as connection:
        rows = sorted(connection.execute(query.where(older.exists()).group_by(it.kind)))
    return [Inventory(kind=kind, at=at, pruned=True) for kind, at in rows]


def _tombstone(origin: Origin, kind: str) -> str:
    """In place of a UID."""
    return f"{origin.region}/{kind}"


class _History:
    """Of one kind in one cluster."""

    def __init__(self, connection: Connection, origin: Origin, kind: str) -> None:
        self._connection, self._origin, self._kind = connection, origin, kind
        self._key = origin._asdict() | {"kind": kind}

    def prune(self, notices: Sequence[Inventory]) -> list[Inventory]:
        """Carry out those that prune, and return the ones that no pruning, then or earlier, covers."""
        key = {"cluster": self._origin.cluster, "uid": _tombstone(self._origin, self._kind)}
        stored = self._connection.scalar(select(t.pruned.c.ended_at).filter_by(**key)) or EARLIEST_TIME
        horizon, writes = max([stored, *(it.at for it in notices if it.pruned)]), Writes()
        if horizon > stored:
            writes.replace(t.pruned, key | {"ended_at": horizon, "details": False, "logs": False, "usage_from": None})
            writes.flush(self._connection)
            for time in (t.reports.c.reported_at, t.lists.c.reported_at):
                self._connection.execute(time.table.delete().where(self._in(time.table), time < horizon))
        return [it for it in notices if it.at >= horizon]

    def add(self, notices: Sequence[Inventory]) -> None:
        reports = [
            self._key | {"name": name, "reported_at": notice.at} | _stored(report)
            for notice in notices
            for name, report in notice.reports.items()
        ]
        lists = [
            self._key | {"reported_at": it.at, "listed": it.listed, "current_at": it.current_at or it.at}
            for it in notices
            if it.listed or it.current_at
        ]
        for table, rows in ((t.reports, reports), (t.lists, lists)):
            if rows:
                insert_missing(self._connection, table, rows)

    def remove(self, times: Collection[datetime]) -> int:
        deletions = (it.delete().where(self._in(it), it.c.reported_at.in_(times)) for it in (t.reports, t.lists))
        return sum(self._connection.execute(deletion).rowcount for deletion in deletions)

    def derive(self, times: Collection[datetime], names: Collection[str] | None) -> None:
        """From the last list before these times to the first after them."""
        lists = self._connection.execute(select(t.lists).where(self._in(t.lists))).all()
        edges = sorted({EARLIEST_TIME, *(it.reported_at for it in lists if it.listed), LATEST_TIME})
        low = max((edge for edge in edges if edge < min(times)), default=EARLIEST_TIME)
        high = min((edge for edge in edges if edge > max(times)), default=LATEST_TIME)
        edges = [edge for edge in edges if low <= edge <= high]
        reports = self._reports(edges, names)

        table, writes = t.PERIODS[self._kind], Writes()
        stale = table.c.listed_at >= low, table.c.listed_at < high
        self._connection.execute(table.delete().where(self._in(table, names), *stale))
        for start, end in pairwise(edges):
            breaks = [_second(it.current_at) for it in lists if start < it.reported_at <= end]
            segment = Segment(_second(start) or None, _second(end), min(breaks, default=OPEN))
            listed_next = {name: own[0][1] for name, own in reports[end].items() if own[0][0] == end}
            for name in reports[start].keys() | listed_next.keys():
                own = [(_second(at), report) for at, report in reports[start].get(name, ())]
                rows = _rows(segment, own, listed_next.get(name))
                writes.insert(table, *(self._key | {"name": name, "listed_at": start} | row for row in rows))
        writes.flush(self._connection)

    def _reports(
        self, edges: Sequence[datetime], names: Collection[str] | None
    ) -> dict[datetime, dict[str, list[tuple[datetime, Report]]]]:
        """In order, by the list before them and by name."""
        it, found = t.reports.c, defaultdict[datetime, Any](lambda: defaultdict(list))
        query = select(it.reported_at, it.precedence, it.name, it.content)
        query = query.where(self._in(t.reports, names), it.reported_at.between(edges[0], edges[-1]))
        for at, _, name, content in sorted(self._connection.execute(query)):
            found[edges[bisect_right(edges, at) - 1]][name].append((at, _decode(content)))
        return found

    def _in(self, table: Table, names: Collection[str] | None = None) -> ColumnElement[bool]:
        here = of(table, self._origin) & (table.c.kind == self._kind)
        return here if names is None else here & table.c.name.in_(names)


def _stored(report: Report) -> dict[str, Any]:
    content = msgspec.msgpack.encode(report)
    return {"precedence": f"{report.version:020d}{not report.rows:d}{digest(content)}", "content": content}


def _rows(segment: Segment, reports: Sequence[tuple[int, Report]], following: Report | None) -> Iterator[Any]:
    for position, (start, end, known, row) in enumerate(periods_of(segment, reports, following)):
        yield asdict(row) | {
            "position": position,
            "known": known,
            "start_second": start,
            "end_second": end,
            "started_at": time_at(start),
            "finished_at": None if end == OPEN else time_at(end),
        }


def _second(time: datetime) -> int:
    return OPEN if time == LATEST_TIME else int(time.timestamp())
