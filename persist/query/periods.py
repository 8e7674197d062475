"""Cutting a window into the hours, days, weeks or months of a zone. Times are Unix seconds."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Sequence
from datetime import datetime, time, timedelta, tzinfo
from itertools import pairwise
from typing import TypeAlias

from persist.model.origin import StoredCluster
from persist.model.times import DAY, HOUR, time_at
from persist.query.base import InvalidQuery, QueryContext
from persist.query.filters import Window
from persist.query.lazy import sa, tables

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


def finest_unit(dimensions: Collection[str]) -> str | None:
    """Of the units of time among these. Its periods must each lie within one of every other's."""
    units = [it for it in UNITS if it in dimensions]
    if units == ["week", "month"]:
        raise InvalidQuery("A week can lie in two months. Group by one of them, or by day as well.")
    return next(iter(units), None)


def whole_days(bounds: Sequence[int]) -> list[Span]:
    """The runs of UTC days that none of these times cuts through."""
    spans: list[Span] = []
    for since, until in pairwise(bounds):
        start, end = since + -since % DAY, until - until % DAY
        if start < end:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans[:_MOST_SPANS]


def periods_of(
    ctx: QueryContext, window: Window, clusters: Sequence[StoredCluster], unit: str | None, zone: tzinfo
) -> Periods | None:
    """Of the part of the window that the history reaches, if it reaches any."""
    if not clusters:
        return None
    first = min(int(it.first_seen_at.timestamp()) for it in clusters)
    last = max(int(it.last_seen_at.timestamp()) for it in clusters)
    hours = [second - second % HOUR for second in (first, last, *_held_beyond(ctx, first, last))]
    since = max(min(hours), int(window.since.timestamp()) if window.since else 0)
    until = min(max(hours) + HOUR, int(window.until.timestamp()) if window.until else max(hours) + HOUR)
    return Periods(since, until, unit, zone) if since < until else None


def _held_beyond(ctx: QueryContext, first: int, last: int) -> list[int]:
    """The earliest second in which something was held before `first`, and the latest after `last`, if any."""
    it = tables.allocations.c
    short, long, closed = it.summed == sa.true(), it.summed == sa.false(), it.finished_at.is_not(None)
    ends = (
        sa.select(end).where(*conditions, ctx.visible(tables.allocations)).scalar_subquery()
        for end, *conditions in (
            (sa.func.min(it.start_second), short, it.end_second < first + DAY),
            (sa.func.min(it.start_second), long),
            (sa.func.max(it.end_second) - 1, short, it.end_second > last),
            (sa.func.max(sa.case((closed, it.end_second - 1), else_=it.start_second)), long, it.end_second > last),
        )
    )
    return [second for second in ctx.rows(sa.select(*ends))[0] if second is not None]


def window_of(query: Window, periods: Periods | None) -> tuple[datetime | None, datetime | None]:
    """An end that the query leaves open is that of the periods."""
    first, last = (time_at(periods.bounds[end]) if periods else None for end in (0, -1))
    return query.since or first, query.until or last
