"""Figures that depend on how much was held at the same moment, such as free nodes and borrowed quota.

They need every allocation's start and end in order. A database sorts those several times slower than Python does, so it
only groups them, for one part of the window at a time.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, repeat
from typing import Generic, TypeVar

import msgspec

from persist.errors import PersistError
from persist.model.times import DAY
from persist.query.base import QueryContext
from persist.query.held import reaching
from persist.query.integrals import Key, Steps, number, over_whole_periods
from persist.query.lazy import Column, Select, sa, tables, views
from persist.query.periods import Span

S = TypeVar("S", bound=Hashable)

ROWS_AT_ONCE = 100_000


def parts_of(ctx: QueryContext, since: int, until: int) -> Iterator[Span]:
    """In each part, at most `ROWS_AT_ONCE` allocations and node states end. But none is cut shorter than a day."""
    held, node = tables.allocations.c, tables.node_states.c
    while since < until:
        ends = (
            sa.select(end).where(which, end > number(since), end < number(until)).order_by(end)
            for end, which in ((held.end_second, held.summed == sa.true()), (node.end_second, sa.true()))
        )
        limits = ctx.rows(sa.select(*(it.offset(ROWS_AT_ONCE).limit(1).scalar_subquery() for it in ends)))[0]
        end = min(until, *(max(limit or until, since + DAY) for limit in limits))
        yield since, end
        since = end


class HeldEdges:
    """When allocations begin and end within a span, by the columns of `keys`. They stay text until they are needed."""

    def __init__(self, ctx: QueryContext, keys: Select, amount: Column, start: Column, span: Span) -> None:
        if ctx.connection.dialect.name == "mysql":
            ctx.connection.exec_driver_sql("SET group_concat_max_len = 1073741824")
        since, until = map(number, span)
        self.by_key: dict[Key, list[tuple[int, int, str, str]]] = defaultdict(list)
        for part, end in reaching(keys.where(tables.allocations.c.start_second < until), span[0], [span]):
            clipped = views.greatest(start, since).label("began"), views.least(end, until).label("ended")
            *group, began, ended = part.add_columns(amount.label("amount"), *clipped).subquery().c
            lists = (sa.func.aggregate_strings(sa.cast(it, sa.Text), ",") for it in (began, ended))
            sql = sa.select(*group, sa.func.count(), *lists).where(began < ended).group_by(*group)
            for *key, held, count, starts, ends in ctx.rows(sql):
                self.by_key[tuple(key)].append((round(held), count, starts, ends))

    def steps(self, key: Key) -> Steps:
        steps: Steps = defaultdict(int)
        for amount, count, *lists in self.by_key.get(key, ()):
            for step, text in zip((amount, -amount), lists, strict=True):
                seconds = msgspec.json.decode(f"[{text}]")
                if len(seconds) != count:
                    raise PersistError("The database cut its answer short. Raise its max_allowed_packet.")
                for second in seconds:
                    steps[second] += step
        return steps


class Sweep(Generic[S]):
    """Counts the seconds for which things were in each state while they held each amount, by period."""

    def __init__(self, bounds: Sequence[int]) -> None:
        self._bounds = bounds
        self._seconds: dict[tuple[S, int], dict[int, int]] = defaultdict(lambda: defaultdict(int))
        self._whole_periods: dict[tuple[S, int], Steps] = defaultdict(lambda: defaultdict(int))

    def add(self, held: Steps, states: Mapping[int, S], span: Span) -> None:
        """One node or queue. `states` has each by its first second, from the start of the span."""
        times = sorted({*held, *states, span[1]})
        levels = list(accumulate(map(held.get, times, repeat(0))))
        for since, until in pairwise(sorted({*states, span[1]})):
            first, last = bisect_left(times, since), bisect_left(times, until)
            while first < last:
                first = self._add_period(states[since], times, levels, first, last)

    def _add_period(self, state: S, times: Sequence[int], levels: Sequence[int], first: int, last: int) -> int:
        """Count from `times[first]` to the first time that is not before the period's end, and return its index."""
        bounds = self._bounds
        period = bisect_right(bounds, times[first]) - 1
        last = bisect_left(times, bounds[period + 1], first, last)
        seconds = self._seconds[state, period]
        for level, (since, until) in zip(levels[first:last], pairwise(times[first : last + 1]), strict=True):
            seconds[level] += until - since
        if until > bounds[period + 1]:
            tail = bisect_left(bounds, until) - 1
            seconds[level] -= until - bounds[period + 1]
            self._seconds[state, tail][level] += until - bounds[tail]
            self._whole_periods[state, level][period + 1] += 1
            self._whole_periods[state, level][tail] -= 1
        return last

    def integrate(self, rates: Callable[[S, int], tuple[Key, Sequence[int]]]) -> Iterator[tuple[Key, int, list[int]]]:
        """`rates` gives a key and rates for a state and an amount. Sum each times its seconds, by key and bound."""
        sums: dict[tuple[Key, int], list[int]] = {}
        for state, level, period, seconds in self._all_seconds():
            key, own = rates(state, level)
            if any(own):
                before = sums.get((key, period)) or repeat(0)
                sums[key, period] = [total + rate * seconds for total, rate in zip(before, own, strict=False)]
        return ((key, self._bounds[period], totals) for (key, period), totals in sums.items())

    def _all_seconds(self) -> Iterator[tuple[S, int, int, int]]:
        for (state, period), by_level in self._seconds.items():
            yield from ((state, level, period, seconds) for level, seconds in by_level.items())
        for (state, level), steps in self._whole_periods.items():
            yield from ((state, level, *it) for it in over_whole_periods(steps, self._bounds))
