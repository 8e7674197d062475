"""A window at a glance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from persist.model.times import HOUR, time_at
from persist.model.vocabulary import FINAL, Status
from persist.query.aggregator import UsageAggregator, UsageRow
from persist.query.base import QueryContext
from persist.query.completeness import MAX_AGE, Completeness
from persist.query.filters import ReportQuery, parse_zone
from persist.query.lazy import sa, tables
from persist.query.periods import Periods, periods_of, window_of
from persist.query.pruned import pruned_warnings
from persist.query.status import ClusterState, cluster_states
from persist.query.waits import percentiles

_LONGEST_BY_HOUR = timedelta(days=32)


class Point(Struct):
    """Means over one step."""

    at: datetime
    gpus: float
    lost_gpus: float  # the part that went to attempts that failed or were preempted
    capacity: float | None


class Waits(Struct):
    """Of the jobs that first started in the window: their `wait_seconds`."""

    jobs: int
    median_seconds: int | None
    p90_seconds: int | None
    longest_seconds: int | None


class Overview(Struct, kw_only=True):
    since: datetime | None
    until: datetime | None
    step: Literal["hour", "day"]
    points: list[Point]  # one for every step that the history reaches, empty ones too
    usage: UsageRow  # the window's total
    currency: str | None
    outcomes: dict[str, int]  # jobs that finished in the window, by status
    causes: dict[str, int]  # those that failed, by cause
    live: dict[str, int]  # unfinished jobs now, by status
    waits: Waits
    completeness: float | None  # the share of the window that was watched, with no gap; None if all was imported
    clusters: list[ClusterState]
    warnings: list[str]


class OverviewQuery(ReportQuery[Overview], frozen=True, kw_only=True):
    """Summarize a window: allocation over time, outcomes, waits and completeness."""

    def run(self, ctx: QueryContext) -> Overview:
        ctx = ctx.for_totals(by_job=bool(self.selector))
        completeness, prices = Completeness(ctx, self), ctx.prices()
        step: Literal["hour", "day"] = "day"
        periods = periods_of(ctx, self, completeness.clusters, step, parse_zone(self.timezone))
        if periods and periods.bounds[-1] - periods.bounds[0] <= _LONGEST_BY_HOUR.total_seconds():
            step = "hour"
            # Hours of UTC, which are summed already, chart as well as a zone's own.
            periods = Periods(periods.bounds[0], periods.bounds[-1], step, UTC)
        sums = UsageAggregator(ctx, self, periods, prices)
        last_seen = max((int(cluster.last_seen_at.timestamp()) for cluster in completeness.clusters), default=0)
        outcomes, causes = self._finished(ctx)
        since, until = window_of(self, periods)
        return Overview(
            since=since,
            until=until,
            step=step,
            points=list(_points(sums, periods, last_seen)) if periods else [],
            usage=sums.total(),
            currency=prices.currency if prices else None,
            outcomes=dict(outcomes.most_common()),
            causes=dict(causes.most_common()),
            live=self._live(ctx),
            waits=self._waits(ctx),
            completeness=completeness.share(),
            clusters=cluster_states(ctx, completeness.clusters, MAX_AGE),
            warnings=[*completeness.warnings(), *self._pruned(ctx)],
        )

    def _pruned(self, ctx: QueryContext) -> list[str]:
        lacking = "a selector leaves their hours out" if self.selector else "outcomes and waits leave them out"
        return pruned_warnings(ctx, self, lacking, *replace(self, selector=None).filters(ctx, tables.allocations))

    def _finished(self, ctx: QueryContext) -> tuple[Counter[str], Counter[str]]:
        """Jobs by status, and the failed ones by cause."""
        job = tables.jobs.c
        sql = sa.select(job.status, job.failure_cause, sa.func.count()).group_by(job.status, job.failure_cause)
        sql = sql.where(*self.filters(ctx, tables.jobs), job.finished_at.is_not(None), *self.covers(job.finished_at))
        statuses, causes = Counter[str](), Counter[str]()
        for status, cause, jobs in sorted(ctx.rows(sql), key=repr):
            statuses[status] += jobs
            if status == Status.FAILED and cause:
                causes[cause] += jobs
        return statuses, causes

    def _live(self, ctx: QueryContext) -> dict[str, int]:
        job, unfinished = tables.jobs.c, [status.value for status in Status if status not in FINAL]
        sql = sa.select(job.status, sa.func.count()).where(job.status.in_(unfinished), *self.filters(ctx, tables.jobs))
        counts = {row[0]: row[1] for row in ctx.rows(sql.group_by(job.status))}
        return {status: counts[status] for status in unfinished if status in counts}

    def _waits(self, ctx: QueryContext) -> Waits:
        job = tables.jobs.c
        sql = sa.select(job.wait_seconds, sa.func.count()).group_by(job.wait_seconds)
        sql = sql.where(job.started_at.is_not(None), *self.covers(job.started_at), *self.filters(ctx, tables.jobs))
        counted = sql.where(*self.overlaps(job.created_at, job.finished_at)).subquery()
        jobs, *seconds = ctx.rows(percentiles(counted, 50, 90, 100))[0]
        return Waits(int(jobs or 0), *seconds)


def _points(sums: UsageAggregator, periods: Periods, last_seen: int) -> Iterator[Point]:
    """The step in which the history ends is a mean over the part that is known."""
    rows = sums.rows()
    for start, end in pairwise(periods.bounds):
        if (row := rows.get((start, ()))) is None and start >= last_seen:
            continue
        row = row or UsageRow()
        hours = ((last_seen if start < last_seen < end else end) - start) / HOUR
        lost, capacity = row.failed_gpu_hours + row.preempted_gpu_hours, row.capacity_gpu_hours
        yield Point(time_at(start), row.gpu_hours / hours, lost / hours, capacity and capacity / hours)
