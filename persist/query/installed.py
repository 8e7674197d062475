"""How many GPUs the clusters had, and what became of those that nobody held. Times are Unix seconds.

That comes from `node_states`. History that has none, being the first release's or pruned, has only heartbeats.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from persist.derive.allocations import NANO, OPEN
from persist.model.limits import EARLIEST_TIME
from persist.model.notices import GapCause
from persist.model.origin import Origin
from persist.model.times import HOUR, second, time_at
from persist.query.base import QueryContext
from persist.query.completeness import is_missing_in_sql
from persist.query.filters import is_gpu_model, unindexed
from persist.query.integrals import Key, integrate, number
from persist.query.lazy import Column, Condition, Select, sa, tables, views
from persist.query.periods import Span
from persist.query.sweep import HeldEdges, Sweep, parts_of


class Coverage(NamedTuple):
    """What is known of one cluster's GPUs, and when."""

    known_from: int
    nodes_from: int  # heartbeats count before this, and nodes from then on
    last_seen: int
    last_report: int  # an imported Node may be newer than all pods
    heartbeat: datetime | None  # the hour of the first that bears on the window


class NodeHours(NamedTuple):
    """GPU-hours, but for `free_nodes`."""

    unavailable: float = 0.0
    unallocated: float = 0.0
    unknown: float = 0.0
    on_free_nodes: float = 0.0
    free_nodes: float = 0.0
    on_nodes: float = 0.0  # held
    excess: float = 0.0  # held beyond what the node was seen to have


class _NodeState(NamedTuple):
    key: Key
    gpus: int = 0  # in billionths, like what is held
    down: int = 0
    watched: bool = False  # both the node and its pods

    def rates(self, held: int) -> tuple[Key, Sequence[int]]:
        """For each of `NodeHours`. A GPU that is held is never also unavailable."""
        spare = max(self.gpus - held, 0)
        unavailable = min(spare, self.down)
        left = (spare - unavailable, 0) if self.watched else (0, spare - unavailable)
        free = (self.gpus, NANO) if self.watched and self.gpus and not held and not self.down else (0, 0)
        return self.key, (unavailable, *left, *free, held, max(held - self.gpus, 0))


class _Gaps(NamedTuple):
    """A cluster's, in which a pod may have come and gone unseen. They may overlap, and each list is in order."""

    starts: Sequence[int] = ()
    ends: Sequence[int] = ()

    def cover(self, at: int) -> bool:
        return bisect_right(self.starts, at) > bisect_right(self.ends, at)

    def edges(self, since: int, until: int) -> Iterator[int]:
        for own in self:
            yield from own[bisect_right(own, since) : bisect_left(own, until)]


class Capacity:
    """Of the clusters that the caller sees whole, from the first of `bounds` to the last."""

    def __init__(self, ctx: QueryContext, bounds: Sequence[int]) -> None:
        self._ctx, self._bounds = ctx, bounds
        self.coverage = dict(_coverage(ctx, bounds[0]))

    def known_from(self) -> dict[str, int]:
        """By cluster."""
        latest_first = sorted(self.coverage.items(), key=lambda it: it[1].known_from, reverse=True)
        return {origin.cluster: it.known_from for origin, it in latest_first}

    def changes_of_source(self) -> list[int]:
        """When each cluster's heartbeats begin to count, and when they stop."""
        return [at for it in self.coverage.values() if it.heartbeat for at in (it.known_from, it.nodes_from)]

    def gpu_hours(self, by: Sequence[str], gpu_model: str | None) -> Iterator[tuple[Key, int, float]]:
        """By these columns and by bound: from when each cluster's are known, to its `last_seen_at`."""
        yield from self.by_heartbeats(by, gpu_model, self._bounds)
        if self._has_nodes():
            it = tables.node_states.c
            keys = self._periods(*(it[name] for name in by))
            keys = keys.where(is_gpu_model(tables.node_states, gpu_model)) if gpu_model else keys
            first = self._of_cluster(it, {at: max(own.known_from, own.nodes_from) for at, own in self.coverage.items()})
            start, end = views.greatest(it.start_second, first), views.least(it.end_second, self._own(it, "last_seen"))
            for key, bound, (nanos,) in integrate(self._ctx, keys, start, end, [_nanos(it.gpus)], self._bounds):
                yield key, bound, nanos / (NANO * HOUR)

    def by_heartbeats(
        self, by: Sequence[str], gpu_model: str | None, bounds: Sequence[int], until: int | None = None
    ) -> Iterator[tuple[Key, int, float]]:
        """An hour with none is like the one before. The last counts up to `until`, or its cluster's `last_seen_at`."""
        covered = {at: it for at, it in self.coverage.items() if it.heartbeat and it.nodes_from > bounds[0]}
        if not covered:
            return
        ctx, samples, capacity = self._ctx, tables.capacity_samples, tables.capacity
        sample, bearing = samples.c, min(it.heartbeat for it in covered.values() if it.heartbeat)
        start = views.unix_time(sample.hour, ctx.connection.dialect.name)
        following = sa.func.lead(start).over(partition_by=(sample.cluster, sample.region), order_by=sample.hour)
        last = self._of_cluster(sample, {at: min(it.nodes_from, until or it.last_seen) for at, it in covered.items()})
        reports = (
            sa.select(sample.region, sample.cluster, sample.hour, start.label("since"))
            .add_columns(following.label("following"), last.label("until"))
            .where(sample.cluster.in_(sorted({it.cluster for it in covered})), ctx.wholly_visible(samples))
            .where(sample.hour >= bearing, sample.hour < time_at(bounds[-1]))
            .subquery()
        )
        same = [reports.c[name] == capacity.c[name] for name in ("cluster", "region", "hour")]
        keys = (
            sa.select(*(capacity.c[name] for name in by))
            .join_from(reports, capacity, sa.and_(*same))
            # With no statistics, a planner would scan this range again for each report.
            .where(unindexed(capacity.c.hour) >= bearing)
            .where(is_gpu_model(capacity, gpu_model) if gpu_model else sa.true())
        )
        end = views.least(reports.c.following, reports.c.until)
        for key, bound, (nanos,) in integrate(ctx, keys, reports.c.since, end, [_nanos(capacity.c.gpus)], bounds):
            yield key, bound, nanos / (NANO * HOUR)

    def by_nodes(self, by: Sequence[str], bounds: Sequence[int], until: int) -> Iterator[tuple[Key, int, NodeHours]]:
        """By region, cluster, `node` or columns of `node_states`. A key and a bound may come more than once."""
        if not self._has_nodes():
            return
        ctx, it, gaps = self._ctx, tables.allocations.c, self._gaps()
        on_nodes = sa.select(it.region, it.cluster, it.node).where(ctx.wholly_visible(tables.allocations))
        on_nodes = on_nodes.where(it.node > "", it.gpu_nanos > 0)
        start = views.greatest(it.start_second, self._own(it, "nodes_from"))
        for span in parts_of(ctx, bounds[0], bounds[-1]):
            held, sweep = HeldEdges(ctx, on_nodes, it.gpu_nanos, start, span), Sweep[_NodeState](bounds)
            states = self._states(by, gaps, span[0], min(span[1], until))
            for node in sorted(held.by_key.keys() | states.keys()):  # so that hours are added in the same order
                place = dict(zip(("region", "cluster", "node"), node, strict=True))
                unseen = {span[0]: _NodeState(tuple(map(place.get, by)))}
                sweep.add(held.steps(node), unseen | states.get(node, {}), span)
            for key, bound, nanos in sweep.integrate(cache(_NodeState.rates)):
                yield key, bound, NodeHours(*(amount / (NANO * HOUR) for amount in nanos))

    def seconds_by_state(self) -> Iterator[tuple[Key, str, int]]:
        """How long each node, given by region, cluster and name, was seen in each state."""
        if self._has_nodes():
            it = tables.node_states.c
            keys = self._periods(it.region, it.cluster, it.name, it.state, with_gpus=False)
            keys = keys.where(it.known == sa.true())
            end = views.least(it.end_second, self._own(it, "last_report"))
            for key, _, (seconds,) in integrate(self._ctx, keys, it.start_second, end, [number(1)], self._bounds):
                yield key[:3], key[3], seconds

    def _states(
        self, by: Sequence[str], gaps: Mapping[Key, _Gaps], since: int, until: int
    ) -> dict[Key, dict[int, _NodeState]]:
        """Each node's, by their first seconds."""
        it = tables.node_states.c
        usable = sa.case((it.state == "Ready", _nanos(it.allocatable_gpus)), else_=0)
        told = it.start_second, it.end_second, _nanos(it.gpus), usable, it.known, it.pods_watched
        keys = (it["name" if name == "node" else name].label(None) for name in by)
        sql = self._periods(it.region, it.cluster, it.name, *told, *keys, within=(since, until))
        states: dict[Key, dict[int, _NodeState]] = defaultdict(dict)
        for region, cluster, node, start, end, gpus, ready, known, watched, *key in self._ctx.rows(sql):
            if not (seen := self.coverage.get(Origin(region, cluster))):
                continue
            start, end = max(start, since, seen.nodes_from), min(end, until)
            own, missed = states[region, cluster, node], gaps.get((region, cluster), _Gaps())
            for at in (start, seen.last_seen, seen.last_report, *missed.edges(start, end)):
                if start <= at < end:
                    down = round(gpus - (ready or 0)) if known and at < seen.last_report else 0
                    is_watched = known and watched and at < seen.last_seen and not missed.cover(at)
                    own[at] = _NodeState(tuple(key), round(gpus), down, bool(is_watched))
            if start < end:
                own.setdefault(end, _NodeState(tuple(key)))
        return states

    def _gaps(self) -> dict[Key, _Gaps]:
        it, ctx = tables.gaps.c, self._ctx
        of_pods = sa.or_(
            it.resource == "pods", it.cause.in_([GapCause.BUS_RETENTION.value, GapCause.BUS_REPLACED.value])
        )
        sql = sa.select(it.region, it.cluster, it.started_at, it.finished_at).where(of_pods, is_missing_in_sql(ctx))
        sql = sql.where(it.finished_at > time_at(self._bounds[0]), it.started_at < time_at(self._bounds[-1]))
        spans = defaultdict(list)
        for region, cluster, *times in ctx.rows(sql.where(ctx.wholly_visible(tables.gaps))):
            spans[region, cluster].append(tuple(map(second, times)))
        return {origin: _Gaps(*map(sorted, zip(*own, strict=True))) for origin, own in spans.items()}

    def _periods(self, *columns: Column, within: Span | None = None, with_gpus: bool = True) -> Select:
        it, (since, until) = tables.node_states.c, within or (self._bounds[0], self._bounds[-1])
        sql = sa.select(*columns).select_from(tables.node_states).where(self._ctx.wholly_visible(tables.node_states))
        return sql.where(
            it.end_second > number(since), it.start_second < number(until), it.gpus > 0 if with_gpus else sa.true()
        )

    def _has_nodes(self) -> bool:
        return any(it.nodes_from < OPEN for it in self.coverage.values())

    def _own(self, columns: Any, field: str) -> Column:
        return self._of_cluster(columns, {origin: getattr(it, field) for origin, it in self.coverage.items()})

    @staticmethod
    def _of_cluster(columns: Any, seconds: Mapping[Origin, int]) -> Column:
        """Each row's own cluster's, and 0 for any other."""
        choices = (
            (sa.and_(columns.cluster == origin.cluster, columns.region == origin.region), number(at))
            for origin, at in seconds.items()
        )
        return sa.case(*choices, else_=number(0))


def _coverage(ctx: QueryContext, since: int) -> Iterator[tuple[Origin, Coverage]]:
    it, sample, period = tables.clusters.c, tables.capacity_samples.c, tables.node_states.c

    def own(value: Column, table: sa.Table, *conditions: Condition) -> Column:
        here = table.c.cluster == it.cluster, table.c.region == it.region
        return sa.select(value).where(*here, *conditions).scalar_subquery()

    imported = period.listed_at == EARLIEST_TIME, period.known == sa.true()
    sql = sa.select(
        *(it.region, it.cluster, it.last_seen_second),
        sa.case((it.retired_at > it.last_seen_at, it.retired_at)),
        own(sa.func.min(sample.hour), tables.capacity_samples),
        own(sa.func.max(sample.hour), tables.capacity_samples, sample.hour <= time_at(since)),
        own(sa.func.min(tables.lists.c.reported_at), tables.lists, tables.lists.c.kind == "Node"),
        own(sa.func.max(tables.reports.c.reported_at), tables.reports),
        own(sa.func.min(period.start_second), tables.node_states, *imported),
    )
    for region, cluster, seen, *times, first_imported in ctx.rows(sql.where(ctx.wholly_visible(tables.clusters))):
        retired, first_hour, hour, listed, reported = (time and int(time.timestamp()) for time in times)
        origin, nodes_from, last = Origin(region, cluster), listed or retired or OPEN, (seen, max(seen, reported or 0))
        if first_hour and first_hour + HOUR <= nodes_from:  # or they began together
            yield origin, Coverage(hour or first_hour, nodes_from, *last, time_at(hour or first_hour))
        elif known_from := first_imported or listed:
            yield origin, Coverage(known_from, 0, *last, None)


def _nanos(gpus: Column) -> Column:
    """As allocations have them: whole numbers add up exactly."""
    return sa.func.round(gpus * views.double(NANO), type_=sa.Double)
