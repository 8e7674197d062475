"""Summing rates over time in SQL, by period. Times are Unix seconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, TypeAlias

from persist.query.base import QueryContext
from persist.query.lazy import Column, Select, sa, views

Key: TypeAlias = tuple[Any, ...]
"""A value for each column that sums are grouped by."""
Steps: TypeAlias = dict[int, int]
"""By how much a level rises at each point."""


def bound_before(second: Column, bounds: Sequence[int]) -> Column:
    """The last of `bounds` at or before a time. No two engines have the same functions for time zones, so this is a
    binary search among the runs of equal steps, and arithmetic within one.
    """
    runs = [(next(run)[0], step) for step, run in groupby(pairwise(bounds), key=lambda it: it[1] - it[0])]

    def search(runs: Sequence[tuple[int, int]]) -> Column:
        if len(runs) == 1:
            return second - (second - number(runs[0][0])) % number(runs[0][1])
        middle = len(runs) // 2
        return sa.case((second < number(runs[middle][0]), search(runs[:middle])), else_=search(runs[middle:]))

    return search(runs)


def number(value: int) -> Column:
    """Written out, since a statement's parameters are few, and two of equal value do not make one GROUP BY key."""
    return sa.literal_column(str(int(value)), sa.BigInteger)


def integrate(
    ctx: QueryContext, keys: Select, start: Column, end: Column, rates: Sequence[Column], bounds: Sequence[int]
) -> Iterator[tuple[Key, int, list[int]]]:
    """Sum each rate times its seconds from `start` to `end`: by the columns of `keys`, and by the bound that begins
    each period. The database sums all that begins in one period and ends in another, however far apart they are.
    """
    since, until, width = number(bounds[0]), number(bounds[-1]), len(keys.selected_columns)
    clipped = views.greatest(start, since).label("began"), views.least(end, until).label("ended")
    sql = keys.add_columns(*(rate.label(f"rate_{at}") for at, rate in enumerate(rates)), *clipped)
    *values, began, ended = sql.where(start < until, end > since, start < end).subquery().c
    if len(bounds) == 2:  # one period needs a third of the sums
        totals = (sa.func.sum(rate * (ended - began)) for rate in values[width:])
        rows = ctx.rows(sa.select(*values[:width], *totals).group_by(*values[:width]))
        yield from ((row[:width], bounds[0], list(map(round, row[width:]))) for row in rows if row[-1] is not None)
        return
    ends = bound_before(began, bounds).label("first_bound"), bound_before(ended - number(1), bounds).label("last_bound")
    *values, began, ended, first, last = sa.select(*values, began, ended, *ends).subquery().c
    sums = (sa.func.sum(it) for rate in values[width:] for it in (rate, rate * (ended - began), rate * (ended - last)))
    grouped = sa.select(*values[:width], first, last, *sums).group_by(*values[:width], first, last)

    amounts: dict[Key, dict[int, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0] * len(rates)))
    steps: dict[Key, list[Steps]] = defaultdict(lambda: [defaultdict(int) for _ in rates])
    position = {bound: at for at, bound in enumerate(bounds)}
    for row in ctx.rows(grouped):
        key, head, tail = row[:width], position[row[width]], position[row[width + 1]]
        for at in range(len(rates)):
            rate, total, in_tail = map(round, row[width + 2 + 3 * at : width + 5 + 3 * at])
            if head < tail:
                total -= in_tail + rate * (bounds[tail] - bounds[head + 1])
                amounts[key][tail][at] += in_tail
                steps[key][at][head + 1] += rate
                steps[key][at][tail] -= rate
            amounts[key][head][at] += total
    for key, own in amounts.items():
        for at, of_rate in enumerate(steps[key]):
            for period, amount in over_whole_periods(of_rate, bounds):
                own[period][at] += amount
        yield from ((key, bounds[period], it) for period, it in own.items())
        own.clear()


def over_whole_periods(steps: Steps, bounds: Sequence[int]) -> Iterator[tuple[int, int]]:
    """A level times the seconds of each period, by its number. `steps` come as such periods begin."""
    level = 0
    for first, following in pairwise(sorted(steps)):
        level += steps[first]
        for period in range(first, following) if level else ():
            yield period, level * (bounds[period + 1] - bounds[period])
