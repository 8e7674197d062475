"""The hours that were held in each period, from the allocations and from their sums by UTC day."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from persist.derive.allocations import GIB, MICRO, NANO
from persist.model.times import DAY, HOUR
from persist.query.base import QueryContext
from persist.query.integrals import Key, bound_before, integrate, number
from persist.query.lazy import Column, Select, sa, tables, views
from persist.query.periods import Span, whole_days


class Held(NamedTuple):
    key: Key
    bound: int  # that begins its period
    gpu_hours: float
    cpu_hours: float
    gib_hours: float


def held_hours(
    ctx: QueryContext, keys: Callable[[sa.Table], Select], bounds: Sequence[int], by_day: bool
) -> Iterator[Held]:
    """By the columns that `keys` selects from a table. A key and a period may come more than once.

    With `by_day`, whole days come from their sums, which name no holder, pod or node.
    """
    cuts = (it for it in ctx.namespace_creations() if bounds[0] < it < bounds[-1])
    days = whole_days(sorted({*bounds, *cuts})) if by_day else []
    if days:
        yield from _of_days(ctx, keys(tables.daily_usage), bounds, days)
    edges = [bounds[0], *(edge for span in days for edge in span), bounds[-1]]
    rest = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
    it, finer = tables.allocations.c, sorted({*bounds, *edges})
    rates = it.gpu_nanos, it.cpu_nanos, it.memory_bytes * views.double(1)
    for (sql, end), counted in zip(reaching(keys(tables.allocations), bounds[0], rest), (days, []), strict=True):
        for key, second, (gpu, cpu, memory) in integrate(ctx, sql, it.start_second, end, rates, finer):
            if not any(start <= second < end for start, end in counted):
                bound = bounds[bisect_right(bounds, second) - 1]
                yield Held(key, bound, gpu / (HOUR * NANO), cpu / (HOUR * NANO), memory / (HOUR * GIB))


def reaching(allocations: Select, since: int, spans: Sequence[Span]) -> list[tuple[Select, Column]]:
    """In two parts that their index serves, each with the second at which its allocations end so far.

    First the summed ones that may reach into these spans, which are nearly all. Then any other that ends after `since`.
    """
    it = tables.allocations.c
    ends_near = (it.end_second.between(number(start), number(end + DAY)) for start, end in spans)
    short = allocations.where(it.summed == sa.true(), sa.or_(sa.false(), *ends_near))
    long = allocations.where(it.summed == sa.false(), it.end_second > number(since))
    return [(short, it.end_second), (views.up_to_now(long, tables.allocations), views.held_until)]


def _of_days(ctx: QueryContext, keys: Select, bounds: Sequence[int], days: Sequence[Span]) -> Iterator[Held]:
    it = tables.daily_usage.c
    within = (it.start_second.between(number(start), number(end - 1)) for start, end in days)
    rows = keys.add_columns(bound_before(it.start_second, bounds).label("bound"))
    *key, gpus, cpus, gibs = (
        rows.add_columns(it.gpu_micros, it.cpu_micros, it.gib_micros).where(sa.or_(*within)).subquery().c
    )
    totals = (sa.func.sum(it * views.double(1)) / views.double(HOUR * MICRO) for it in (gpus, cpus, gibs))
    for row in ctx.rows(sa.select(*key, *totals).group_by(*key)):
        yield Held(row[:-4], *row[-4:])
