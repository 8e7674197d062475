"""Saying what a result may lack: gaps, and clusters that have gone silent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from persist.model.limits import CLOCK_TOLERANCE
from persist.model.notices import GapCause
from persist.model.origin import Origin, StoredCluster
from persist.model.times import time_at_ms
from persist.query.base import QueryContext
from persist.query.filters import Window
from persist.query.lazy import Condition, sa, tables, views
from persist.query.words import counted, duration, moment

MAX_AGE = timedelta(minutes=10)
"""How far behind a cluster may be and still count as current."""


class Watch(Struct):
    resource: str
    current_at: datetime
    stale: bool


class GapRow(Struct, kw_only=True):
    region: str
    cluster: str
    resource: str
    namespace: str
    cause: str
    started_at: datetime
    finished_at: datetime


def read_clusters(ctx: QueryContext) -> list[StoredCluster]:
    sql = sa.select(*(tables.clusters.c[name] for name in StoredCluster._fields))
    return sorted(
        (StoredCluster(*row) for row in ctx.rows(sql.where(ctx.partly_visible(tables.clusters)))),
        key=lambda it: it.origin,
    )


def read_watches(ctx: QueryContext, max_age: timedelta = MAX_AGE) -> dict[Origin, list[Watch]]:
    it, found = tables.watches.c, defaultdict(list)
    sql = sa.select(it.region, it.cluster, it.resource, it.current_at).where(ctx.partly_visible(tables.watches))
    for region, cluster, resource, at in sorted(ctx.rows(sql)):
        found[Origin(region, cluster)].append(Watch(resource, at, at < ctx.now - max_age))
    return found


def read_gaps(ctx: QueryContext, window: Window, limit: int | None = None) -> list[GapRow]:
    """The newest first."""
    it = tables.gaps.c
    sql = sa.select(tables.gaps).where(visible_gaps(ctx), *window.overlaps(it.started_at, it.finished_at))
    order = it.finished_at.desc(), it.cluster, it.resource, it.namespace, it.cause, it.started_at
    return ctx.read(sql.order_by(*order).limit(limit), GapRow)


def visible_gaps(ctx: QueryContext) -> Condition:
    everywhere = sa.and_(tables.gaps.c.namespace == "", ctx.partly_visible(tables.gaps))
    return sa.or_(everywhere, ctx.visible(tables.gaps))


class GapTotals(NamedTuple):
    """One cluster's gaps in a window. Time that is in several gaps counts once."""

    cluster: str
    gaps: int
    causes: list[str]
    started_at: datetime
    finished_at: datetime
    seconds: int
    unwatched_seconds: int  # the part inside the window, after the cluster was first seen and before it fell silent

    def describe(self) -> str:
        return (
            f"Cluster {self.cluster} has {counted(self.gaps, 'gap')} ({', '.join(self.causes)}): "
            f"{duration(self.seconds)} of history was missed between {moment(self.started_at)} and "
            f"{moment(self.finished_at)}."
        )


def sum_gaps(ctx: QueryContext, window: Window, *conditions: Condition) -> dict[tuple[str, str], GapTotals]:
    """By cluster and region. A fleet has too many gaps to read them all."""
    gap, cluster, until = tables.gaps.c, tables.clusters.c, _end_of(window, ctx.now)
    matching = visible_gaps(ctx), *window.overlaps(gap.started_at, gap.finished_at), *conditions
    if not ctx.rows(sa.select(gap.cluster).where(*matching).limit(1)):  # as for most jobs, and far cheaper to build
        return {}
    start, end, first_seen = (
        views.unix_time(time, ctx.connection.dialect.name)
        for time in (gap.started_at, gap.finished_at, cluster.first_seen_at)
    )
    place = gap.cluster, gap.region
    reached = sa.func.max(end).over(partition_by=place, order_by=(start, end), rows=(None, -1))
    silent = cluster.last_seen_at < min(until, ctx.now - MAX_AGE)
    it = (
        sa.select(*place, gap.cause, gap.started_at, gap.finished_at)
        .add_columns(start.label("since"), end.label("until"), reached.label("reached"))
        .add_columns(views.greatest(first_seen, int(window.since.timestamp()) if window.since else 0).label("low"))
        .add_columns(sa.case((silent, cluster.last_seen_second), else_=int(until.timestamp())).label("high"))
        .outerjoin(tables.clusters, sa.and_(cluster.cluster == gap.cluster, cluster.region == gap.region))
        .where(*matching)
        .subquery()
    ).c
    new = views.greatest(it.reached, it.since)  # what is earlier was counted with another gap
    lengths = it.until - new, views.least(it.high, it.until) - views.greatest(it.low, new)
    sql = sa.select(it.cluster, it.region, it.cause, sa.func.count(), sa.func.min(it.started_at))
    sql = sql.add_columns(sa.func.max(it.finished_at), *(sa.func.sum(views.greatest(each, 0)) for each in lengths))
    totals = {}
    for key, rows in groupby(sorted(ctx.rows(sql.group_by(it.cluster, it.region, it.cause))), lambda row: row[:2]):
        _, _, causes, counts, starts, ends, seconds, unwatched = zip(*rows, strict=True)
        times = min(starts), max(ends), int(sum(seconds)), int(sum(unwatched))
        totals[key] = GapTotals(key[0], sum(counts), list(causes), *times)
    return totals


def _end_of(window: Window, now: datetime) -> datetime:
    return min(window.until or now, now)


class Completeness:
    def __init__(self, ctx: QueryContext, window: Window) -> None:
        self.clusters = read_clusters(ctx)
        self._since, self._until, self._now = window.since, _end_of(window, ctx.now), ctx.now
        self._watches = read_watches(ctx)
        self._omissions = ctx.service.omissions
        self._gaps = sum_gaps(ctx, window, is_missing_in_sql(ctx))

    def warnings(self) -> list[str]:
        ahead = describe_future(self.clusters, self._now)
        return [*map(GapTotals.describe, self._gaps.values()), *self.late(), *ahead, *self._omissions]

    def late_start(self) -> list[str]:
        """For totals, if the window begins over a day before the history does."""
        first = min((it.first_seen_at for it in self.clusters), default=None)
        if not (first and self._since and first - self._since > timedelta(days=1)):
            return []
        return [f"The history begins at {moment(first)}: the window's time before that may be missing."]

    def share(self) -> float | None:
        """Of the window, or else of each collected cluster's history, and until a retired one was last seen."""
        collected = [it for it in self.clusters if it.collected]
        whole = watched = timedelta()
        # A cluster that joined after the window takes nothing from the others' share of it.
        for it in [it for it in collected if it.first_seen_at < self._until] or collected:
            start, until = self._since or it.first_seen_at, self._until
            until = min(it.last_seen_at, until) if it.retired else until
            if start < until:
                gaps = self._gaps.get((it.cluster, it.region))
                silent_from = [it.last_seen_at] if self._is_silent(it) else []
                end = min([until, *silent_from, *(watch.current_at for watch in self._stuck(it))])
                missed = timedelta(seconds=gaps.unwatched_seconds if gaps else 0)
                if self._stuck(it) and not silent_from:  # a forbidden kind has a gap for the same time
                    missed = max(missed - (until - max(end, start)), timedelta())
                whole += until - start
                watched += max(end - max(start, it.first_seen_at) - missed, timedelta())
        return watched / whole if whole else None

    def late(self) -> Iterator[str]:
        """The clusters that are silent or behind."""
        for it in self.clusters:
            stuck = self._stuck(it)
            if stuck and is_heard(it, self._watches[it.origin], self._now - MAX_AGE):
                kinds, since = ", ".join(watch.resource for watch in stuck), min(watch.current_at for watch in stuck)
                yield f"Cluster {it.cluster} is behind on {kinds}: their changes since {moment(since)} are not known."
            elif self._is_silent(it):
                last = moment(it.last_seen_at)
                yield f"Cluster {it.cluster} has been silent since {last}: nothing after that is known."

    def _stuck(self, cluster: StoredCluster) -> list[Watch]:
        watches = () if cluster.retired else self._watches.get(cluster.origin, ())
        return [it for it in watches if it.stale and it.current_at < self._until]

    def _is_silent(self, cluster: StoredCluster) -> bool:
        return (
            cluster.collected and not cluster.retired and cluster.last_seen_at < min(self._until, self._now - MAX_AGE)
        )


def is_heard(cluster: StoredCluster, watches: Sequence[Watch], oldest: datetime) -> bool:
    """Whether its collector still reports. One stuck watch holds `last_seen_at` back, but not the other watches."""
    return cluster.last_seen_at >= oldest or any(not it.stale for it in watches)


def describe_future(clusters: Sequence[StoredCluster], now: datetime) -> list[str]:
    return [
        f"Cluster {it.cluster} was last seen in the future, at {moment(it.last_seen_at)}, which inflates its hours. "
        "A worker repairs that as it starts, or run `persist rebuild`."
        for it in clusters
        if it.last_seen_at > now + CLOCK_TOLERANCE
    ]


def is_missing_in_sql(ctx: QueryContext) -> Condition:
    """What retention took from another sink is in SQL, unless SQL has since been refilled from the archive."""
    from persist.db.positions import read_states

    gap = tables.gaps.c
    refilled = (
        sa.and_(gap.region == region, gap.started_at < time_at_ms(state.refilled_at))
        for region, state in read_states(ctx.connection).items()
    )
    from_archive = sa.and_(gap.resource == "archive", sa.or_(sa.false(), *refilled))
    return sa.or_(gap.cause != GapCause.BUS_RETENTION.value, gap.resource == "sql", from_archive)
