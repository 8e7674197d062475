"""Where a waiting job stands in its queue, who holds the quota there, and how long such jobs have waited."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from msgspec import Struct

from persist.derive.allocations import NANO, OPEN
from persist.model.vocabulary import Status
from persist.query.base import QueryContext, Scope, as_struct
from persist.query.completeness import read_clusters
from persist.query.filters import Window
from persist.query.lazy import Condition, sa, tables, views
from persist.query.rows import JobRow
from persist.query.waits import (
    Backlog,
    QueueKey,
    Wait,
    admitted_within,
    queue_and_size,
    queue_of,
    read_backlogs,
    read_waits,
    size_of,
)
from persist.query.words import counted, duration

_RECENT = timedelta(days=30)
_HOLDERS_SHOWN = 5


class QuotaHolder(Struct, kw_only=True):
    namespace: str
    kind: str
    name: str
    job_uid: str | None
    gpus: float


class QueuePosition(Struct, kw_only=True):
    """Where a waiting job stands. It counts only the jobs that the caller may see."""

    kind: str  # Kueue's `ClusterQueue`, or Volcano's `Queue`
    cluster_queue: str
    partial: bool  # the caller may see only some namespaces of the cluster
    ahead: int  # waiting jobs of a higher priority, or of the same and older
    nominal_gpus: float | None  # in all flavors
    held_gpus: float
    total_holders: int
    holders: list[QuotaHolder]  # the largest few
    wait: Wait | None  # of jobs of its size, in the last 30 days
    summary: list[str] = []  # the same, for people


def position_of(ctx: QueryContext, job: JobRow) -> QueuePosition | None:
    """None unless the job waits in a queue that is known."""
    if job.status not in (Status.QUEUED, Status.PENDING):
        return None
    ctx, it = ctx.within(Scope(region=job.region, cluster=job.cluster)), tables.jobs.c
    if not (waiting := queue_and_size(ctx, job)):
        return None
    queue, size = waiting
    seen_at = read_clusters(ctx)[0].last_seen_at
    alike = (
        size_of(it.gpus) == size,
        admitted_within(Window(since=seen_at - _RECENT)),
        _is_in(tables.jobs, queue),
    )
    waits = read_waits(ctx, [], *alike).get(queue)
    holders = _holders(ctx, queue)
    position = QueuePosition(
        kind=queue.kind,
        cluster_queue=queue.name,
        partial=not ctx.sees_whole(job.cluster),
        ahead=read_backlogs(ctx, job).get(queue, Backlog()).ahead,
        nominal_gpus=_nominal_gpus(ctx, queue),
        held_gpus=round(holders[0].all_gpus, 6) if holders else 0.0,
        total_holders=holders[0].holders if holders else 0,
        holders=[as_struct(row, QuotaHolder) for row in holders],
        wait=waits[-1] if waits else None,
    )
    position.summary = _describe(position)
    return position


def _is_in(source: sa.FromClause, queue: QueueKey) -> Condition:
    kind, name = queue_of(source)
    return sa.and_(kind == queue.kind, name == queue.name)


def _holders(ctx: QueryContext, queue: QueueKey) -> list[sa.Row[*tuple[Any, ...]]]:
    it = tables.allocations.c
    holder = it.namespace, it.kind, it.holder_name.label("name"), it.job_uid
    held = (
        sa.select(*holder, (sa.func.sum(it.gpu_nanos) / views.double(NANO)).label("gpus"))
        .where(it.summed == sa.false(), it.end_second == OPEN, ctx.visible(tables.allocations))
        .where(_is_in(tables.allocations, queue))
        .group_by(*holder)
        .subquery()
    )
    totals = sa.func.sum(held.c.gpus).over().label("all_gpus"), sa.func.count().over().label("holders")
    largest_first = held.c.gpus.desc(), held.c.namespace, held.c.name
    return ctx.rows(sa.select(held, *totals).order_by(*largest_first).limit(_HOLDERS_SHOWN))


def _nominal_gpus(ctx: QueryContext, queue: QueueKey) -> float | None:
    it = tables.quotas.c
    current = it.finished_at.is_(None), it.known == sa.true(), it.unit_gpus > 0
    sql = sa.select(sa.func.sum(it.nominal * it.unit_gpus)).where(*current, ctx.wholly_visible(tables.quotas))
    gpus: float | None = ctx.connection.scalar(sql.where(it.kind == queue.kind, it.name == queue.name))
    return gpus and round(gpus, 6)


def _describe(it: QueuePosition) -> list[str]:
    def some(count: int, noun: str, verb: str) -> str:
        return f"{counted(count, noun) if count else f'No {noun}'} {verb}{'' if count > 1 else 's'}"

    held = f"{some(it.total_holders, 'workload', 'hold')} quota there"
    if it.held_gpus or it.nominal_gpus is not None:
        quota = "" if it.nominal_gpus is None else f", against a quota of {it.nominal_gpus:g}"
        held += f": {it.held_gpus:g} GPU{'' if it.held_gpus == 1 else 's'}{quota}"
    past = "No job of its size was admitted there in the last 30 days."
    if wait := it.wait:
        past = (
            f"Jobs of its size ({wait.size} GPU{'' if wait.size == '1' else 's'}) waited a median of "
            f"{duration(wait.median_seconds)} there, and 95% at most {duration(wait.p95_seconds)} "
            f"({counted(wait.jobs, 'job')} in the last 30 days)."
        )
    caveat = ["These count only the jobs that you may see. Others may share the queue."] if it.partial else []
    return [f"{some(it.ahead, 'job', 'wait')} before it in {it.kind} {it.cluster_queue}.", f"{held}.", past, *caveat]
