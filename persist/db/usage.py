"""Keeping the sums of allocations by UTC day, so that a report over a year reads few rows.

A write takes away the allocations that it deletes, and adds its own. Amounts are whole numbers, so the sums are the
same in any order, and what was taken away leaves no trace.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

from sqlalchemy import Connection, select

from persist.db.bulk import Row, Writes, rows_where, sanitize_rows
from persist.db.tables import DAILY_TERMS, allocations, daily_usage
from persist.derive.allocations import GIB, MICRO, NANO
from persist.model.change import digest, encode_change
from persist.model.times import DAY

Differences: TypeAlias = dict[tuple[int, tuple[Any, ...]], Counter[str]]
"""By the start of a day, and a value for each of `DAILY_TERMS`."""

_AMOUNTS = ("allocations", "gpu_micros", "cpu_micros", "gib_micros")


def update_daily_usage(connection: Connection, writes: Writes) -> None:
    """Call this before `writes` is flushed."""
    owners = writes.emptied[allocations]
    keys = {(it["cluster"], it["uid"], it["position"]) for it in writes.deleted[allocations]}
    query = select(allocations).where(allocations.c.summed)
    stored = rows_where(connection, query, allocations.c.uid, {key[1] for key in (*owners, *keys)})
    gone = (
        it._asdict() for it in stored if (it.cluster, it.uid) in owners or (it.cluster, it.uid, it.position) in keys
    )
    differences: Differences = defaultdict(Counter)
    _count(differences, gone, -1)
    _count(differences, writes.inserted[allocations], 1)

    # The day comes first, so that new rows lie together in the index.
    moved = {
        f"{key[0] // DAY}-{digest(encode_change(key))}": key for key, it in differences.items() if any(it.values())
    }
    before = {row.id: row._asdict() for row in rows_where(connection, select(daily_usage), daily_usage.c.id, moved)}
    for id_, (day, terms) in moved.items():
        row: dict[str, Any] = {"id": id_, "start_second": day, **dict(zip(DAILY_TERMS, terms, strict=True))}
        row |= {name: before.get(id_, {}).get(name, 0) + differences[day, terms][name] for name in _AMOUNTS}
        if id_ in before:
            writes.delete(daily_usage, row)
        if row["allocations"]:
            writes.insert(daily_usage, row)


def _count(differences: Differences, rows: Iterable[Row], sign: int) -> None:
    summed = [row for row in rows if row["summed"]]
    for row, terms in zip(summed, sanitize_rows([allocations.c[it] for it in DAILY_TERMS], summed), strict=True):
        start, end = row["start_second"], row["end_second"]
        for day in range(start - start % DAY, end, DAY):
            micros, it = (min(end, day + DAY) - max(start, day)) * MICRO, differences[day, terms]
            it["allocations"] += sign
            it["gpu_micros"] += sign * round(row["gpu_nanos"] * micros / NANO)
            it["cpu_micros"] += sign * round(row["cpu_nanos"] * micros / NANO)
            it["gib_micros"] += sign * round(row["memory_bytes"] * micros / GIB)
