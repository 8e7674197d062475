"""Is the history complete and current?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from persist.errors import PersistError
from persist.model.limits import CLOCK_TOLERANCE
from persist.model.notices import GapCause
from persist.model.origin import ClusterIdentity, StoredCluster
from persist.model.times import DAY
from persist.query.base import Query, QueryContext, Scope, flag
from persist.query.completeness import (
    MAX_AGE,
    GapRow,
    Watch,
    describe_future,
    is_heard,
    read_clusters,
    read_gaps,
    read_watches,
    sum_gaps,
    visible_gaps,
)
from persist.query.coverage import CoverageQuery
from persist.query.filters import Window
from persist.query.lazy import sa, tables
from persist.query.words import counted, duration, moment
from persist.settings.storage import BusSettings

if TYPE_CHECKING:
    from persist.bus.base import Lag
    from persist.db.positions import RegionState

_REASON_LENGTH = 200
_Count = Annotated[int, Meta(ge=0)]
State: TypeAlias = Literal["current", "behind", "stale", "imported", "retired"]


_ADVICE: dict[str, str] = {
    GapCause.WATCH_EXPIRED: "The collector was away, or could not publish, for longer than the API server keeps "
    "changes. What began and ended meanwhile is missing for good. Its log of that time says what held it up.",
    GapCause.CLUSTER_RESTORED: "etcd was restored, and the collector listed everything again. There is nothing to do.",
    GapCause.KIND_INSTALLED: "The kind was installed before the collector noticed it. Only jobs that were deleted "
    "by then are missing. There is nothing to do.",
    GapCause.ACCESS_DENIED: "The collector was not allowed to read this. `persist doctor --role collect` prints the "
    "RBAC rules that it still lacks.",
    GapCause.BUS_RETENTION: "The bus dropped records before this sink read them, so the sink lacks them. Set the "
    "retention longer than any outage of a worker.",
    GapCause.BUS_REPLACED: "The topic was deleted, or the collector moved to another bus, so records that no worker "
    "had read are lost. The collector has listed everything again. Let workers catch up before the next move.",
    GapCause.UNREADABLE: "The collector skipped an object that it could not read. Its log names the object.",
}


class ClusterState(Struct, kw_only=True):
    region: str
    cluster: str
    state: State
    first_seen_at: datetime
    last_seen_at: datetime
    watches: list[Watch]
    cluster_uid: str | None = None
    identity: ClusterIdentity | None = None
    retired_at: datetime | None = None
    access_cluster: str | None = None  # whose RBAC a retired cluster's history is under


class SinkLag(Struct, kw_only=True):
    sink: str
    region: str
    group: str
    records: int
    oldest_at: datetime | None
    behind: bool


class DeadLetters(Struct):
    region: str
    cluster: str
    reason: str
    records: int


class StatusReport(Struct, kw_only=True):
    """Is the history complete and current? It is if there are no `problems`."""

    checked_at: datetime
    problems: list[str]
    clusters: list[ClusterState]
    sinks: list[SinkLag] | None  # None when there is no bus to ask
    gaps: list[GapRow]  # the newest few
    total_gaps: int
    dead_letters: list[DeadLetters]  # the commonest reasons
    total_dead_letters: int
    summary: str = ""  # the answer, for people
    total_reasons: int = 0  # of dead letters
    advice: dict[str, str] = {}  # what each cause of the gaps means, and what to do


class StatusQuery(Query[StatusReport], frozen=True, kw_only=True):
    """Say whether the history is complete and current."""

    max_age_seconds: Annotated[
        _Count, flag("How far behind a cluster or sink may be.", "--max-age", metavar="DURATION")
    ] = MAX_AGE.seconds
    gap_seconds: Annotated[
        _Count, flag("For how long after its end a gap is a problem.", "--gaps-within", metavar="DURATION")
    ] = DAY
    known_dead_letters: Annotated[_Count, flag("How many dead letters to accept.")] = 0
    limit: Annotated[_Count, flag("How many gaps, and reasons for dead letters, to list; 0 for all.")] = 20

    def run(self, ctx: QueryContext) -> StatusReport:
        from persist.db.positions import read_states
        from persist.db.rules import regions_to_correct

        (lags, topic_problems), states = _read_bus(ctx.service.bus), read_states(ctx.connection)
        max_age = timedelta(seconds=self.max_age_seconds)
        sinks = _sinks(ctx, lags, states, max_age) if isinstance(lags, list) else None
        dead_letters, omissions = _dead_letters(ctx), ctx.service.omissions
        unread = sum(it.records for it in dead_letters)
        ctx = ctx.for_totals()  # whoever sees a total must know how complete it is
        stored = read_clusters(ctx)
        clusters = cluster_states(ctx, stored, max_age)

        problems = [
            *omissions,
            *describe_future(stored, ctx.now),
            *_stale(clusters, ctx.now),
            *_behind(sinks or [], ctx.now),
        ]
        problems += _incomplete_stores(ctx, states.values(), clusters)
        problems += [
            f"Corrections of a new release or of new rules have yet to reach the older rows of region {region}. "
            "A worker makes them by itself, or run `persist rebuild`."
            for region in sorted(regions_to_correct(ctx.connection) & {it.region for it in clusters})
        ]
        problems += [] if ctx.visibility else topic_problems
        problems += _gaps(ctx, stored, Window(since=ctx.now - timedelta(seconds=self.gap_seconds)))
        if not clusters:
            problems.append(CoverageQuery(region=self.region, cluster=self.cluster).run(ctx).explanation or "")
        if isinstance(lags, PersistError):
            problems.append(f"The sinks' lag is unknown: {'the bus does not answer.' if ctx.visibility else lags}")
        if unread > self.known_dead_letters:
            problems.append(f"{counted(unread, 'record')} could not be read. See `persist dead-letters`.")
        report = StatusReport(
            checked_at=ctx.now,
            problems=problems,
            clusters=clusters,
            sinks=sinks,
            gaps=read_gaps(ctx, Window(), self.limit or None),
            total_gaps=ctx.rows(sa.select(sa.func.count()).select_from(tables.gaps).where(visible_gaps(ctx)))[0][0],
            dead_letters=dead_letters[: self.limit or None],
            total_dead_letters=unread,
            total_reasons=len(dead_letters),
        )
        report.advice = {it.cause: _ADVICE[it.cause] for it in report.gaps if it.cause in _ADVICE}
        report.summary = f"The history has {counted(len(problems), 'problem')}." if problems else _summary(report)
        return report


def _summary(report: StatusReport) -> str:
    """Only what a collector watches can be called complete or current."""
    watched = [it for it in report.clusters if it.state == "current"]
    gaps = f", but for {counted(report.total_gaps, 'older gap')}" if report.total_gaps else ""
    if not watched:
        last = max(it.last_seen_at for it in report.clusters)
        age = duration((report.checked_at - last).total_seconds())
        how = " or ".join(sorted({it.state for it in report.clusters}))
        return f"No collector watches this history: it is {how}, and ends {age} ago, at {moment(last)}."
    imported = sum(it.state == "imported" for it in report.clusters)
    rest = f" Nothing watches {counted(imported, 'imported cluster')}." if imported else ""
    return f"The history is complete and current{gaps}.{rest}"


def _read_bus(settings: BusSettings | None) -> tuple[list[Lag] | PersistError | None, list[str]]:
    """The lags, or None when there is no bus to ask, and the topics' problems. An outage is only a finding."""
    import asyncio

    from persist.bus import open_bus

    async def ask(settings: BusSettings) -> tuple[list[Lag] | None, list[str]]:
        async with open_bus(settings) as bus:
            return await bus.lag() or ([] if settings.kafka else None), await bus.under_replicated()

    try:
        return asyncio.run(ask(settings)) if settings else (None, [])
    except PersistError as error:
        return error, []


def cluster_states(ctx: QueryContext, clusters: Sequence[StoredCluster], max_age: timedelta) -> list[ClusterState]:
    watches = read_watches(ctx, max_age)
    return [
        ClusterState(
            region=it.region,
            cluster=it.cluster,
            state=_state(it, watches.get(it.origin, []), ctx.now - max_age, ctx.now),
            first_seen_at=it.first_seen_at,
            last_seen_at=it.last_seen_at,
            watches=[] if it.retired else watches.get(it.origin, []),
            cluster_uid=it.cluster_uid,
            identity=it.cluster_identity,
            retired_at=it.retired_at if it.retired else None,
            access_cluster=it.access_cluster if it.retired else None,
        )
        for it in clusters
    ]


def _state(cluster: StoredCluster, watches: Sequence[Watch], oldest: datetime, now: datetime) -> State:
    if cluster.retired:
        return "retired"
    if not cluster.collected:
        return "imported"
    if any(it.stale for it in watches) and is_heard(cluster, watches, oldest):
        return "behind"
    return "current" if oldest <= cluster.last_seen_at <= now + CLOCK_TOLERANCE else "stale"


def _gaps(ctx: QueryContext, clusters: Sequence[StoredCluster], window: Window) -> Iterator[str]:
    """The recent ones, and those that are open: a collector extends them past each heartbeat."""
    gap, cluster = tables.gaps.c, tables.clusters.c
    in_use = gap.cluster.not_in([it.cluster for it in clusters if it.retired])
    yield from (it.describe() for it in sum_gaps(ctx, window, in_use).values())
    sql = sa.select(gap.cluster, gap.resource, gap.started_at).join(
        tables.clusters, sa.and_(cluster.cluster == gap.cluster, cluster.region == gap.region)
    )
    is_open = gap.cause == GapCause.ACCESS_DENIED.value, gap.finished_at >= cluster.last_seen_at
    for name, rows in groupby(sorted(ctx.rows(sql.where(visible_gaps(ctx), in_use, *is_open))), lambda row: row[0]):
        _, resources, starts = zip(*rows, strict=True)
        yield (
            f"The collector of cluster {name} may not read {', '.join(sorted(set(resources)))}, so their history is "
            f"missing from {moment(min(starts))} on. `persist doctor --role collect` prints the RBAC rules to add."
        )


def _stale(clusters: Sequence[ClusterState], now: datetime) -> Iterator[str]:
    for it in clusters:
        stuck = [watch for watch in it.watches if watch.stale]
        if it.state == "stale" and it.last_seen_at < now:
            age = duration((now - it.last_seen_at).total_seconds())
            yield (
                f"Cluster {it.cluster} was last current {age} ago. Check its collector and the worker. "
                "If it is gone for good, run `persist cluster retire`."
            )
        elif stuck:
            kinds = ", ".join(watch.resource for watch in stuck)
            age = duration((now - min(watch.current_at for watch in stuck)).total_seconds())
            yield f"Cluster {it.cluster} is {age} behind on {kinds}. Its collector's log says why."


def _incomplete_stores(
    ctx: QueryContext, states: Iterable[RegionState], clusters: Sequence[ClusterState]
) -> Iterator[str]:
    """Only a caller who may see everything learns where the archive is."""
    seen = {it.region for it in clusters}
    for it in sorted(states, key=lambda it: it.region):
        if ctx.scope.region not in (None, it.region) or (ctx.visibility and it.region not in seen):
            continue
        if it.refill:
            progress = f"has gone back to {it.refill.reached[0]}" if it.refill.reached else "has not begun"
            yield (
                f"The database lacks history of region {it.region} until it is refilled from the archive, which "
                f"{progress}. A worker with the archive does that by itself, or run `persist rebuild`."
            )
        for problem in filter(None, [it.archive_problem, it.damage and f"{it.damage} Then run `persist rebuild`."]):
            yield f"The archive of region {it.region} is incomplete." if ctx.visibility else problem


def _sinks(ctx: QueryContext, lags: Sequence[Lag], states: dict[str, RegionState], max_age: timedelta) -> list[SinkLag]:
    """Another database's group is not this one's concern. A region's lag is that of all its clusters."""
    from persist.bus.base import Group

    # Until a worker has stored its position, the group is the one that the first release named.
    identity = ctx.service.database.identity()
    groups = {name for it in states.values() for name in it.groups.values()}
    groups = groups or {Group.of("sql", lag.region, identity).name for lag in lags}
    everything = read_clusters(replace(ctx, scope=Scope(), visibility=None))
    asked = {it.region for it in everything if ctx.scope.cluster in (None, it.cluster)}
    hidden = {it.region for it in everything if not ctx.sees_whole(it.cluster)}
    return [
        SinkLag(**lag._asdict(), behind=bool(lag.records and lag.oldest_at and lag.oldest_at < ctx.now - max_age))
        for lag in sorted(lags, key=lambda lag: (lag.region, lag.sink, lag.group))
        if lag.sink != "sql" or lag.group in groups
        if ctx.scope.region in (None, lag.region) and lag.region not in hidden
        if lag.region in asked or not (ctx.visibility or ctx.scope.cluster)
    ]


def _behind(sinks: Sequence[SinkLag], now: datetime) -> Iterator[str]:
    """An archive that was replaced leaves its group behind for good, so a sink is as current as its best group."""
    for (region, sink), groups in groupby(sinks, key=lambda it: (it.region, it.sink)):
        best = min(groups, key=lambda it: (it.behind, it.records))
        if best.behind and best.oldest_at:
            age = duration((now - best.oldest_at).total_seconds())
            waiting = counted(best.records, "record")
            yield f"The {sink} sink of region {region} is {age} behind, by {waiting}. Check its worker."


def _dead_letters(ctx: QueryContext) -> list[DeadLetters]:
    """The commonest reason first."""
    it = tables.dead_letters.c
    sql = sa.select(it.region, it.cluster, it.reason, sa.func.count()).where(
        ctx.wholly_visible(tables.dead_letters), it.dismissed.is_(None)
    )
    counts: Counter[tuple[str, str, str]] = Counter()
    for region, cluster, reason, count in ctx.rows(sql.group_by(it.region, it.cluster, it.reason)):
        counts[region, cluster, reason[:_REASON_LENGTH]] += count
    return [DeadLetters(*key, count) for key, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))]
