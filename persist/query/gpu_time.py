"""Measured, busy and idle GPU-hours within allocations, so that a report groups them as it groups what was held."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from persist.derive.allocations import NANO
from persist.model.notices import GPU_TIME
from persist.model.times import DAY, HOUR
from persist.query.base import QueryContext
from persist.query.integrals import Key, integrate, number
from persist.query.lazy import Column, Condition, Select, sa, tables, views
from persist.query.periods import whole_days


class GpuTime(NamedTuple):
    key: Key
    bound: int  # that begins its period
    hours: list[float]  # for each of `GPU_TIME`


class _Stretches(NamedTuple):
    keys: Select
    start: Column
    end: Column
    rates: list[Column]


def gpu_time(ctx: QueryContext, held: Select, bounds: Sequence[int]) -> Iterator[GpuTime]:
    """By the columns of `held`, which selects from the allocations."""
    for part in (*_of_readings(ctx, held, bounds), *_of_pruned(ctx, held)):
        for key, bound, nanos in integrate(ctx, *part, bounds):
            yield GpuTime(key, bound, [it / (HOUR * NANO) for it in nanos])


def _of_readings(ctx: QueryContext, held: Select, bounds: Sequence[int]) -> Iterator[_Stretches]:
    """A pod's day counts as a whole. Where a period or an allocation ends inside it, its hours count instead."""
    it, day, hour = tables.allocations.c, tables.daily_utilization.c, tables.utilization.c

    def within(start: int, end: int) -> Condition:
        return day.day.between(number(start // DAY), number((end - 1) // DAY))

    def rates(of: Any) -> list[Column]:
        millis = views.double(1000) * (of.end_second - of.start_second)
        return [it.gpu_nanos * of[f"{name}_millis"] / millis for name in GPU_TIME]

    if not ctx.rows(sa.select(day.day).where(within(bounds[0], bounds[-1])).limit(1)):
        return
    days = held.join_from(tables.allocations, tables.daily_utilization, _same(day, it))
    days = days.where(within(bounds[0], bounds[-1]), day.measured_millis > 0)
    uncut = sa.or_(sa.false(), *(within(*span) for span in whole_days(bounds)))
    whole = sa.and_(uncut, it.start_second <= day.start_second, day.end_second <= it.end_second)
    yield _Stretches(days.where(whole), day.start_second, day.end_second, rates(day))

    hours = days.where(~whole).join_from(tables.daily_utilization, tables.utilization, _same(hour, day, "day"))
    start, end = views.greatest(hour.start_second, it.start_second), views.least(hour.end_second, it.end_second)
    yield _Stretches(hours, start, end, rates(hour))


def _of_pruned(ctx: QueryContext, held: Select) -> Iterator[_Stretches]:
    it, kept = tables.allocations.c, tables.pruned_utilization.c
    if ctx.rows(sa.select(kept.position).limit(1)):
        sql = held.join_from(tables.allocations, tables.pruned_utilization, _same(kept, it, "position"))
        rates: list[Column] = [kept[f"{name}_nanos"] for name in GPU_TIME]
        yield _Stretches(sql.where(it.pruned == sa.true()), it.start_second, it.end_second, rates)


def _same(one: Any, other: Any, *names: str) -> Condition:
    return sa.and_(*(one[name] == other[name] for name in ("uid", "cluster", *names)))
