"""Cutting a window into the hours, days, weeks or months of a zone, in Python and in SQL. Times are Unix seconds."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta, tzinfo
from itertools import groupby, pairwise
from typing import Any, TypeAlias

from persist.model.times import DAY, HOUR
from persist.query.base import InvalidQuery, QueryContext
from persist.query.lazy import Column, Select, sa, views

Span: TypeAlias = tuple[int, int]

UNITS = ("hour", "day", "week", "month")
_MOST_PERIODS = 100_000
_MOST_SPANS = 100  # which is eight years by the months of a zone


class Periods:
    """With no unit, the window is one period."""

    def __init__(self, since: int, until: int, unit: str | None, zone: tzinfo) -> None:
        self._zone = zone
        self.bounds = [since]
        while unit and (start := self._next_start(self.bounds[-1], unit)) < until:
            self.bounds.append(start)
            if len(self.bounds) > _MOST_PERIODS:
                raise InvalidQuery(f"That window has over {_MOST_PERIODS:,} {unit}s. Ask for a shorter one.")
        self.bounds.append(until)

    def start_of(self, second: int) -> int:
        return self.bounds[bisect_right(self.bounds, second) - 1]

    def name(self, second: int, unit: str) -> str:
        local = datetime.fromtimestamp(second, self._zone)
        if unit == "hour":
            return local.replace(minute=0).isoformat(timespec="minutes")
        day = local.date() - timedelta(local.weekday() if unit == "week" else 0)  # a week is named by its Monday
        return f"{day:%Y-%m}" if unit == "month" else day.isoformat()

    def _next_start(self, second: int, unit: str) -> int:
        local = datetime.fromtimestamp(second, self._zone)
        if unit == "hour":
            return second + HOUR - local.minute * 60 - local.second
        if unit == "month":
            day = (local.date().replace(day=28) + timedelta(4)).replace(day=1)
        else:
            day = local.date() + timedelta(7 - local.weekday() if unit == "week" else 1)
        # Where clocks go back over midnight, it can come twice.
        midnights = (int(datetime.combine(day, time(fold=fold), self._zone).timestamp()) for fold in (0, 1))
        return next((midnight for midnight in midnights if midnight > second), second + HOUR)


def whole_days(bounds: Sequence[int]) -> list[Span]:
    """The runs of UTC days that none of these times cuts through."""
    spans: list[Span] = []
    for since, until in pairwise(bounds):
        start, end = since + -since % DAY, until - until % DAY
        if start < end:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans[:_MOST_SPANS]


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
) -> Iterator[tuple[tuple[Any, ...], int, list[int]]]:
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

    amounts: dict[tuple[Any, ...], dict[int, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0] * len(rates)))
    steps: dict[tuple[Any, ...], dict[int, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0] * len(rates)))
    position = {bound: at for at, bound in enumerate(bounds)}
    for row in ctx.rows(grouped):
        key, head, tail = row[:width], position[row[width]], position[row[width + 1]]
        for at in range(len(rates)):
            rate, total, in_tail = map(round, row[width + 2 + 3 * at : width + 5 + 3 * at])
            if head < tail:
                total -= in_tail + rate * (bounds[tail] - bounds[head + 1])
                amounts[key][tail][at] += in_tail
                steps[key][head + 1][at] += rate
                steps[key][tail][at] -= rate
            amounts[key][head][at] += total
    for key, own in amounts.items():
        held = [0] * len(rates)
        for here, following in pairwise(sorted(steps[key])):
            held = [rate + step for rate, step in zip(held, steps[key][here], strict=True)]
            for period in range(here, following) if any(held) else ():
                seconds = bounds[period + 1] - bounds[period]
                own[period] = [amount + rate * seconds for amount, rate in zip(own[period], held, strict=True)]
        yield from ((key, bounds[period], it) for period, it in own.items())
        own.clear()
