"""How often the infrastructure fails jobs of each size."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from persist.model.times import DAY, HOUR
from persist.query.base import QueryContext
from persist.query.filters import ReportQuery, same_job
from persist.query.lazy import Condition, sa, tables

_SIZES = {0: "0", 1: "1", 8: "2-8", 64: "9-64", 512: "65-512", float("inf"): "513+"}
"""By the most GPUs that a job of each asks for."""


class Reliability(Struct, kw_only=True):
    size: str  # in GPUs, or `all`
    run_hours: float  # for which such jobs held nodes in the window
    node_days: float
    failures: int  # that were the infrastructure's fault. A preemption is none
    mean_hours_between: float | None  # None without a failure
    per_1000_node_days: float | None

    @classmethod
    def of(cls, size: str, seconds: float, node_seconds: float, failures: float) -> Reliability:
        hours, node_days = seconds / HOUR, node_seconds / DAY
        return cls(
            size=size,
            run_hours=round(hours, 4),
            node_days=round(node_days, 4),
            failures=int(failures),
            mean_hours_between=round(hours / failures, 2) if failures else None,
            per_1000_node_days=round(1000 * failures / node_days, 2) if node_days else None,
        )


def reliability_by_size(ctx: QueryContext, query: ReportQuery[Any], failures: Mapping[float, int]) -> list[Reliability]:
    """`failures` is by the GPUs of their jobs. The last row is that of all sizes."""
    sums = [[0.0, 0.0, 0.0] for _ in _SIZES]
    exposed = ((gpus, seconds, on_nodes, 0) for gpus, seconds, on_nodes in _exposure(ctx, query))
    for gpus, *amounts in (*exposed, *((gpus, 0, 0, count) for gpus, count in failures.items())):
        own = sums[bisect_left(list(_SIZES), gpus)]
        own[:] = (total + float(amount) for total, amount in zip(own, amounts, strict=True))
    rows = [Reliability.of(size, *own) for size, own in zip(_SIZES.values(), sums, strict=True) if any(own)]
    return [*rows, Reliability.of("all", *map(sum, zip(*sums, strict=True)))] if rows else []


def _exposure(ctx: QueryContext, query: ReportQuery[Any]) -> Iterator[tuple[float, float, float]]:
    """GPUs, seconds and node-seconds. Jobs that lie whole in the window are summed from an index alone."""
    job, since, until = tables.jobs.c, query.since, query.until
    matching = query.filters(ctx, tables.jobs)
    on_nodes = sa.func.coalesce(job.node_seconds, job.run_seconds)
    whole = sa.select(job.gpus, sa.func.sum(job.run_seconds), sa.func.sum(on_nodes)).group_by(job.gpus)
    ended = job.finished_at.is_not(None), *query.covers(job.finished_at)
    yield from map(tuple, ctx.rows(whole.where(*matching, *ended, *([job.created_at >= since] if since else []))))
    cut: list[list[Condition]] = [[job.finished_at.is_(None)]]
    cut += [[*ended, job.created_at < since]] if since else []
    cut += [[job.finished_at >= until, job.created_at < until]] if until else []
    for conditions in cut:
        yield from _attempts_within(ctx, query, [*matching, *conditions])


def _attempts_within(
    ctx: QueryContext, query: ReportQuery[Any], of_jobs: list[Condition]
) -> Iterator[tuple[float, float, float]]:
    """As `persist.derive.failures.node_seconds` counts."""
    job, attempt, pod, cluster = tables.jobs.c, tables.attempts.c, tables.pods.c, tables.clusters.c
    placed = sa.select(sa.func.count(pod.node.distinct()))
    placed = placed.where(same_job(tables.pods, tables.attempts), pod.attempt == attempt.attempt)
    times = attempt.started_at, attempt.finished_at, job.finished_at, cluster.last_seen_at
    sql = sa.select(job.gpus, job.replicas, placed.scalar_subquery(), *times)
    sql = sql.join_from(tables.jobs, tables.attempts, same_job(tables.jobs, tables.attempts))
    sql = sql.join(tables.clusters, sa.and_(cluster.cluster == job.cluster, cluster.region == job.region))
    for gpus, replicas, nodes, started_at, *ends in ctx.rows(sql.where(*of_jobs)):
        start, end = max(filter(None, (started_at, query.since))), min(filter(None, (*ends, query.until)))
        seconds = max((end - start).total_seconds(), 0)
        yield gpus, seconds, seconds * min(nodes or replicas, replicas or nodes)
