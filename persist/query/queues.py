"""Each queue's quota, what was held of it and beyond it, and how long its jobs waited."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Annotated, Any, ClassVar, NamedTuple

from msgspec import Struct

from persist.derive.allocations import MICRO
from persist.model.times import HOUR, time_at
from persist.query.base import InvalidQuery, QueryContext, argument, equal, flag
from persist.query.completeness import Completeness
from persist.query.filters import Window, WindowQuery, parse_zone
from persist.query.integrals import Key, bound_before, number
from persist.query.lazy import Condition, Select, sa, tables, views
from persist.query.periods import UNITS, Periods, Span, periods_of, window_of
from persist.query.pruned import pruned_warnings
from persist.query.sweep import HeldEdges, Sweep, parts_of
from persist.query.waits import (
    QueueKey,
    Wait,
    admitted_within,
    first_admitted,
    in_a_queue,
    queue_of,
    read_backlogs,
    read_depths,
    read_waits,
)

_PARTIAL = "Quota and borrowing are a whole cluster's. Where you may see only some namespaces, only their jobs count."


class QueueRow(Struct, kw_only=True):
    """What rests on the quota is None where that is unknown, or not the caller's to see."""

    period: str | None = None  # with `by`
    region: str
    cluster: str
    kind: str  # Kueue's `ClusterQueue`, or Volcano's `Queue`
    cluster_queue: str
    flavor: str | None  # None for Volcano, and for jobs that held no node in this cluster
    cohort: str | None = None  # this and the next two as they last were in the period
    nominal_gpus: float | None = None
    borrowing_limit_gpus: float | None = None  # None too where there is no limit
    quota_gpu_hours: float | None = None
    gpu_hours: float = 0.0
    borrowed_gpu_hours: float | None = None  # the part of `gpu_hours` that was above the quota at its time
    unknown_quota_gpu_hours: float = 0.0  # the part that was held while the quota is unknown
    quota_share: float | None = None  # the rest, over `quota_gpu_hours`; above 1 only by borrowing
    jobs: int = 0  # that were first admitted in the period
    median_wait_seconds: int | None = None
    p95_wait_seconds: int | None = None
    waiting_jobs: int = 0  # now, in the whole queue: a job has no flavor until it is admitted
    waiting_gpus: float = 0.0
    waits: list[Wait] = []  # by size
    mean_waiting_jobs: float = 0.0  # over the period, in the whole queue
    mean_waiting_gpus: float = 0.0


class QueueReport(Struct, kw_only=True):
    """Rows are in order of time, then of name. `since` and `until` are None for an empty history."""

    since: datetime | None
    until: datetime | None
    timezone: str
    by: str | None
    rows: list[QueueRow]
    warnings: list[str]


class QueuesQuery(WindowQuery[QueueReport], frozen=True, kw_only=True):
    """For each ClusterQueue or Volcano queue, and flavor: GPU quota, use, borrowing, and waits by job size."""

    is_report: ClassVar[bool] = True

    cluster_queue: Annotated[str | None, argument("Only this ClusterQueue or Volcano queue.", "QUEUE")] = None
    by: Annotated[str | None, flag("A row for each such period.", metavar="PERIOD", choices=UNITS)] = None

    def run(self, ctx: QueryContext) -> QueueReport:
        ctx, unit = ctx.for_totals(), self.by.lower() if self.by else None
        if unit and unit not in UNITS:
            raise InvalidQuery(f"Queues cannot be grouped by {unit[:80]!r}. Choose among {', '.join(UNITS)}.")
        completeness = Completeness(ctx, self)
        periods = periods_of(ctx, self, completeness.clusters, unit, parse_zone(self.timezone))
        rows = _Rows(ctx, periods, unit, self.cluster_queue).all() if periods else []
        since, until = window_of(self, periods)
        partial = not all(ctx.sees_whole(it.cluster) for it in completeness.clusters)
        pruned = pruned_warnings(ctx, self, "the waits leave them out, and their borrowing is approximate")
        missing = [*completeness.warnings(), *completeness.late_start()]
        return QueueReport(
            since=since,
            until=until,
            timezone=self.timezone,
            by=unit,
            rows=rows,
            warnings=[*missing, *pruned, *([_PARTIAL] if partial else _unknown_quotas(rows))],
        )


def _unknown_quotas(rows: Sequence[QueueRow]) -> list[str]:
    if (hours := sum(row.unknown_quota_gpu_hours for row in rows)) < 0.01:
        return []
    return [
        f"{hours:,.2f} GPU-hours were held while their queue's quota is unknown, so none of them count as borrowed. "
        "Quotas come from a collector that may watch the queues, or from importing them."
    ]


class _Quota(NamedTuple):
    """Of one resource, in GPUs."""

    start: int
    end: int
    cohort: str | None
    nominal: float
    borrowing_limit: float | None


class _Rows:
    def __init__(self, ctx: QueryContext, periods: Periods, unit: str | None, name: str | None) -> None:
        self._ctx, self._periods, self._unit, self._name = ctx, periods, unit, name
        self._bounds = periods.bounds
        self._rows: dict[tuple[int, QueueKey, str], QueueRow] = {}

    def all(self) -> list[QueueRow]:
        self._ctx.set_in_postgresql("enable_sort = off")  # it cannot tell that there are few queues to group by
        quotas = self._quotas()
        self._add_hours(quotas)
        self._add_limits(quotas)
        self._add_waits()
        self._add_backlogs()
        self._add_depths()
        return [row for _, row in sorted(self._rows.items())]

    def _row(self, start: int, key: Sequence[Any]) -> QueueRow:
        """`key` has the fields of a QueueKey, and a flavor."""
        queue, flavor = QueueKey(*key[:4]), key[4]
        if (index := (start, queue, flavor or "")) not in self._rows:
            self._rows[index] = QueueRow(
                period=self._periods.name(start, self._unit) if self._unit else None,
                region=queue.region,
                cluster=queue.cluster,
                kind=queue.kind,
                cluster_queue=queue.name,
                flavor=flavor,
            )
        return self._rows[index]

    def _named(self, source: sa.FromClause) -> Condition:
        """The jobs or allocations of the queue that was asked for, or else of any."""
        name = queue_of(source)[1]
        return name == self._name if self._name else in_a_queue(source)

    def _quotas(self) -> dict[Key, list[_Quota]]:
        """Those of GPUs in the window, by key."""
        it, cluster, found = tables.quotas.c, tables.clusters.c, defaultdict(list)
        end = views.least(it.end_second, cluster.last_seen_second)
        told = it.start_second, end, it.cohort, it.nominal * it.unit_gpus, it.borrowing_limit * it.unit_gpus
        sql = sa.select(it.region, it.cluster, it.kind, it.name, it.flavor, *told)
        sql = sql.join_from(
            tables.quotas, tables.clusters, sa.and_(cluster.cluster == it.cluster, cluster.region == it.region)
        )
        sql = sql.where(self._ctx.wholly_visible(tables.quotas), *equal(tables.quotas, name=self._name))
        sql = sql.where(it.known == sa.true(), it.unit_gpus > 0, it.start_second <= end)
        for row in self._ctx.rows(sql.where(it.start_second < number(self._bounds[-1]), end > number(self._bounds[0]))):
            found[row[:5]].append(_Quota(*row[5:]))
        return found

    def _held(self) -> Select:
        """The key of each allocation."""
        it, quota = tables.allocations.c, tables.quotas.c
        kind, name = queue_of(tables.allocations)
        # A pod of no job does not tell its flavor, but its queue may have only one.
        own = quota.cluster == it.cluster, quota.region == it.region, quota.kind == kind, quota.name == name
        only = sa.case((sa.func.min(quota.flavor) == sa.func.max(quota.flavor), sa.func.min(quota.flavor)))
        guess = sa.select(only).where(*own, quota.unit_gpus > 0, self._ctx.wholly_visible(tables.quotas))
        guessed = guess.correlate(tables.allocations).scalar_subquery()
        flavor = sa.func.coalesce(it.flavor, sa.case((it.job_uid.is_(None), guessed)))
        keys = sa.select(it.region, it.cluster, kind, name, flavor.label("flavor"))
        return keys.where(self._ctx.visible(tables.allocations), it.gpu_nanos > 0, self._named(tables.allocations))

    def _add_hours(self, quotas: Mapping[Key, Sequence[_Quota]]) -> None:
        """Borrowing is what a queue holds above its quota at each moment."""
        it, keys, sums = tables.allocations.c, self._held(), defaultdict(list)
        for span in parts_of(self._ctx, self._bounds[0], self._bounds[-1]):
            held = HeldEdges(self._ctx, keys, sa.func.round(it.gpu_nanos / 1000), it.start_second, span)
            sweep = Sweep[tuple[Key, int | None]](self._bounds)
            for key in held.by_key.keys() | quotas.keys():
                sweep.add(held.steps(key), {at: (key, own) for at, own in _nominal(quotas.get(key, ()), span)}, span)
            for key, bound, amounts in sweep.integrate(_rates):
                sums[bound, key].append(amounts)
        for (bound, key), parts in sums.items():
            *micros, known_seconds = map(sum, zip(*parts, strict=True))
            row = self._row(bound, key)
            row.gpu_hours, quota, borrowed, row.unknown_quota_gpu_hours = (it / (MICRO * HOUR) for it in micros)
            if known_seconds:
                row.quota_gpu_hours = quota
                row.borrowed_gpu_hours = None if self._ctx.scope.namespace else borrowed
                row.quota_share = (micros[0] - micros[3]) / micros[1] if quota else None

    def _add_limits(self, quotas: Mapping[Key, Sequence[_Quota]]) -> None:
        """Those that were the last in each period."""
        bounds, in_period = self._bounds, defaultdict(list)
        for key, own in quotas.items():
            for it in own:
                first = max(bisect_right(bounds, it.start) - 1, 0)
                after = bisect_right(bounds, max(it.start, it.end - 1))
                for bound, until in pairwise(bounds[first : after + 1]):
                    in_period[bound, key].append(it._replace(end=min(it.end, until)))
        for (bound, values), own in in_period.items():
            end = max(it.end for it in own)
            *_, cohorts, nominals, ceilings = zip(*(it for it in own if it.end == end), strict=True)
            row = self._row(bound, values)
            row.cohort, row.nominal_gpus = cohorts[0], round(sum(nominals), 6)
            row.borrowing_limit_gpus = None if None in ceilings else round(sum(ceilings), 6)

    def _add_waits(self) -> None:
        ctx, admitted = self._ctx, first_admitted()
        since, until = time_at(self._bounds[0]), time_at(self._bounds[-1])
        within = admitted_within(Window(since=since, until=until)), self._named(tables.jobs)
        keys = (
            tables.attempts.c.flavor,
            bound_before(views.unix_time(admitted, ctx.connection.dialect.name), self._bounds),
        )
        for (*key, bound), (wait, *by_size) in read_waits(ctx, keys, *within).items():
            row = self._row(bound, key)
            row.jobs, row.median_wait_seconds, row.p95_wait_seconds = wait.jobs, wait.median_seconds, wait.p95_seconds
            row.waits = by_size

    def _add_backlogs(self) -> None:
        backlogs = {key: it for key, it in read_backlogs(self._ctx).items() if self._name in (None, "", key.name)}
        for queue in backlogs.keys() - {queue for _, queue, _ in self._rows}:
            self._row(self._bounds[-2], (*queue, None))
        for (_, queue, _), row in self._rows.items():
            if backlog := backlogs.get(queue):
                row.waiting_jobs, row.waiting_gpus = backlog.jobs, backlog.gpus

    def _add_depths(self) -> None:
        depths = read_depths(self._ctx, self._bounds)
        depths = {key: it for key, it in depths.items() if self._name in (None, "", key[1].name)}
        for start, queue in depths.keys() - {(start, queue) for start, queue, _ in self._rows}:
            self._row(start, (*queue, None))
        for (start, queue, _), row in self._rows.items():
            row.mean_waiting_jobs, row.mean_waiting_gpus = depths.get((start, queue), (0.0, 0.0))


def _nominal(quotas: Sequence[_Quota], span: Span) -> Iterator[tuple[int, int | None]]:
    """From each second of the span at which it may change: the sum over resources, in millionths, if it is known."""
    counts, totals = Counter({span[0]: 0}), Counter[int]()
    for it in quotas:
        if (start := max(it.start, span[0])) < (end := min(it.end, span[1])):
            counts.update({start: 1, end: -1})
            totals.update({start: round(it.nominal * MICRO), end: -round(it.nominal * MICRO)})
    times = sorted(counts)
    known, total = (accumulate([steps[at] for at in times]) for steps in (counts, totals))
    return ((at, nominal if count else None) for at, count, nominal in zip(times, known, total, strict=True))


def _rates(state: tuple[Key, int | None], held: int) -> tuple[Key, Sequence[int]]:
    """What is held, the quota, what is borrowed, what is held of an unknown quota, and whether it is known."""
    key, nominal = state
    return key, (held, 0, 0, held, 0) if nominal is None else (held, nominal, max(held - nominal, 0), 0, 1)
