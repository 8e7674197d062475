"""Which queue a job is in, who waits there now, and how long jobs have waited."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec import Struct

from persist.derive.allocations import MICRO
from persist.model.notices import report_name
from persist.model.times import time_at
from persist.model.vocabulary import KUEUE_QUEUE, Status
from persist.query.base import QueryContext, equal
from persist.query.completeness import read_clusters
from persist.query.filters import Window, same_job
from persist.query.integrals import integrate, number
from persist.query.lazy import Column, Condition, Select, sa, tables, views
from persist.query.rows import JobRow

KUEUE, VOLCANO = "ClusterQueue", "Queue"
SIZES = {"0": 0, "1": 1, "2-4": 4, "5-8": 8, "9-32": 32, "33-128": 128, "129+": None}
"""Of jobs, each with the most GPUs that it asks for."""

_WAITING = Status.QUEUED.value, Status.PENDING.value
_VOLCANO_JOBS = "batch.volcano.sh"


class QueueKey(NamedTuple):
    region: str
    cluster: str
    kind: str
    name: str


class Wait(Struct, kw_only=True):
    """Of jobs that have left the queue. Each percentile is one job's wait: the nearest rank."""

    size: str | None = None  # the GPUs that they asked for
    jobs: int
    median_seconds: int
    p95_seconds: int


class Backlog(Struct):
    jobs: int = 0
    gpus: float = 0.0
    ahead: int = 0


def queue_of(source: sa.FromClause) -> tuple[Column, Column]:
    """The kind and name of the queue that a job or an allocation is charged to. The name is null if there is none."""
    it, quota, label = source.c, tables.quotas.c, tables.job_labels.c
    same_queue = quota.cluster == it.cluster, quota.region == it.region, quota.kind == VOLCANO, quota.name == it.queue
    of_volcano = sa.or_(it.api_group == _VOLCANO_JOBS, sa.exists().where(*same_queue).correlate(source))
    # A LocalQueue may have the name of one of Volcano's.
    of_kueue = sa.exists().where(same_job(tables.job_labels, source), label.name == KUEUE_QUEUE).correlate(source)
    admitted_by: Column = it.cluster_queue
    if source is tables.allocations:  # a pod of no job has only its LocalQueue's name
        local = tables.local_queues.c
        own = local.cluster == it.cluster, local.region == it.region, local.name == it.namespace + "/" + it.queue
        behind = sa.select(local.cluster_queue).where(
            *own, local.kind == "LocalQueue", local.end_second > it.start_second
        )
        behind = behind.order_by(local.start_second).limit(1).correlate(source)
        jobless = sa.and_(it.job_uid.is_(None), it.queue.is_not(None))
        admitted_by = sa.func.coalesce(admitted_by, sa.case((jobless, behind.scalar_subquery())))
    name = sa.func.coalesce(admitted_by, sa.case((sa.and_(it.queue.is_not(None), of_volcano, ~of_kueue), it.queue)))
    return sa.case((admitted_by.is_not(None), KUEUE), else_=VOLCANO).label("queue_kind"), name.label("queue_name")


def in_a_queue(source: sa.FromClause) -> Condition:
    """The first term decides most rows, and a planner can tell how many."""
    return sa.or_(source.c.cluster_queue.is_not(None), queue_of(source)[1].is_not(None))


def size_of(gpus: Column) -> Column:
    *bounded, largest = SIZES
    return sa.case(*((gpus <= SIZES[name], name) for name in bounded), else_=largest)


def first_admitted() -> Column:
    return sa.func.coalesce(tables.jobs.c.admitted_at, tables.jobs.c.started_at)


def admitted_within(window: Window) -> Condition:
    """`first_admitted`, in terms for which a planner has statistics."""
    job = tables.jobs.c
    started = job.admitted_at.is_(None), *window.covers(job.started_at)
    return sa.or_(sa.and_(*window.covers(job.admitted_at)), sa.and_(*started))


def percentiles(counted: sa.FromClause, *percents: int) -> Select:
    """`counted` has keys, a value, and how many rows have those. For each key: the rows, and each nearest rank.

    Few values differ, so counting them first leaves little to sort.
    """
    *keys, value, rows = counted.c
    sums = (sa.func.sum(rows).over(partition_by=keys, order_by=order).label(None) for order in (value, None))
    *keys, value, up_to, total = sa.select(*keys, value, *sums).subquery().c
    ranks = (sa.func.min(sa.case((up_to * 100 >= total * percent, value))) for percent in percents)
    return sa.select(*keys, sa.func.max(total), *ranks).group_by(*keys)


def read_waits(ctx: QueryContext, keys: Sequence[Column], *conditions: Condition) -> dict[tuple[Any, ...], list[Wait]]:
    """By the fields of a QueueKey, then by `keys`, which may be of `jobs` and of the first of its `attempts`.

    The first is that of all sizes, and each size follows.
    """
    job = tables.jobs.c
    # A kind that has no word for being queued waits in Volcano's queue with its pods pending.
    tells = sa.or_(job.cluster_queue.is_not(None), job.api_group == _VOLCANO_JOBS)
    waited = sa.case((tells, job.queued_seconds), else_=job.wait_seconds).label("seconds")
    first = sa.and_(same_job(tables.attempts, tables.jobs), tables.attempts.c.attempt == 1)
    labelled = (key.label(f"key_{at}") for at, key in enumerate(keys))
    jobs = (
        sa.select(job.region, job.cluster, *queue_of(tables.jobs), *labelled, size_of(job.gpus).label("size"), waited)
        .outerjoin_from(tables.jobs, tables.attempts, first)
        .where(ctx.visible(tables.jobs), *conditions)
        .subquery()
    )
    counted = sa.select(jobs, sa.func.count().label("jobs")).group_by(*jobs.c).cte("counted")
    *group, size, seconds, count = counted.c
    twice = (sa.select(*group, it, seconds, count).where(counted.c.queue_name.is_not(None)) for it in (size, sa.null()))
    found, order = defaultdict(list), [None, *SIZES]
    rows = ctx.rows(percentiles(sa.union_all(*twice).subquery(), 50, 95))
    for *key, size, count, median, p95 in sorted(rows, key=lambda row: order.index(row.size)):
        found[tuple(key)].append(Wait(size=size, jobs=int(count), median_seconds=median, p95_seconds=p95))
    return found


class _Waiter(NamedTuple):
    """What tells the queue of a job that waits."""

    region: str
    cluster: str
    namespace: str
    queue: str | None
    status: str
    queue_kind: str
    queue_name: str | None

    @classmethod
    def of(cls, row: Sequence[Any]) -> _Waiter:
        return cls(*row[: len(cls._fields)])


class _Queues:
    """Finds the queue of a job that waits. Its Workload names a ClusterQueue only while it has quota."""

    def __init__(self, ctx: QueryContext) -> None:
        self._ctx = ctx
        self._behind = cache(self._find_behind)

    def of(self, job: _Waiter) -> QueueKey | None:
        if job.queue_kind == VOLCANO and job.queue_name:
            return QueueKey(job.region, job.cluster, VOLCANO, job.queue_name)
        if job.status != Status.QUEUED:
            return None
        name = (job.queue and self._behind(job.region, job.cluster, job.namespace, job.queue)) or job.queue_name
        return QueueKey(job.region, job.cluster, KUEUE, name) if name else None

    def _find_behind(self, region: str, cluster: str, namespace: str, queue: str) -> str | None:
        """By the LocalQueue or, if that was never seen, by the last job that was admitted through it."""
        local, job = tables.local_queues, tables.jobs.c
        named = equal(local, region=region, cluster=cluster, kind="LocalQueue", name=report_name(namespace, queue))
        told = sa.select(local.c.cluster_queue).where(*named).order_by(local.c.start_second.desc())
        through = equal(tables.jobs, region=region, cluster=cluster, namespace=namespace, queue=queue)
        shown = sa.select(job.cluster_queue).where(*through, job.cluster_queue.is_not(None))
        shown = shown.where(self._ctx.visible(tables.jobs)).order_by(job.created_at.desc(), job.uid.desc())
        found = self._ctx.rows(told.limit(1)) or self._ctx.rows(shown.limit(1))
        return str(found[0][0]) if found else None


def _waiting(ctx: QueryContext, *more: Column) -> sa.Select[*tuple[Any, ...]]:
    job = tables.jobs.c
    where = job.region, job.cluster, job.namespace, job.queue, job.status, *queue_of(tables.jobs)
    waits = job.status.in_(_WAITING), job.waiting == 1
    return sa.select(*where, *more).where(ctx.visible(tables.jobs), *waits)


def read_backlogs(ctx: QueryContext, before: JobRow | None = None) -> dict[QueueKey, Backlog]:
    """The jobs that wait now, and how many of them come `before` one."""
    is_ahead = sa.case((_is_ahead_of(before) if before else sa.false(), 1), else_=0).label("ahead")
    *group, gpus, ahead = _waiting(ctx, tables.jobs.c.gpus, is_ahead).subquery().c
    sums = sa.func.count().label("jobs"), sa.func.sum(gpus).label("gpus"), sa.func.sum(ahead).label("ahead")
    queues, backlogs = _Queues(ctx), dict[QueueKey, Backlog]()
    for row in ctx.rows(sa.select(*group, *sums).group_by(*group)):
        if key := queues.of(_Waiter.of(row)):
            it = backlogs.get(key, Backlog())
            backlogs[key] = Backlog(it.jobs + row.jobs, round(it.gpus + row.gpus, 6), it.ahead + int(row.ahead))
    return backlogs


def waiting_in(ctx: QueryContext, name: str) -> sa.Select[*tuple[Any, ...]]:
    """The UIDs and clusters of the jobs that `read_backlogs` counts for queues of this name."""
    queues, waiting = _Queues(ctx), _waiting(ctx, tables.jobs.c.uid).subquery()
    terms = [waiting.c[field] for field in _Waiter._fields]
    groups = (
        row for row in ctx.rows(sa.select(*terms).distinct()) if (it := queues.of(_Waiter.of(row))) and it.name == name
    )
    fits = (sa.and_(*(term == value for term, value in zip(terms, row, strict=True))) for row in groups)
    return sa.select(waiting.c.uid, waiting.c.cluster).where(sa.or_(sa.false(), *fits))


def read_depths(ctx: QueryContext, bounds: Sequence[int]) -> dict[tuple[int, QueueKey], tuple[float, float]]:
    """The mean jobs, and their GPUs, that waited in each period. The mean is over the time that is known."""
    job, stretch, engine = tables.jobs.c, tables.job_statuses.c, ctx.connection.dialect.name
    keys: Select = sa.select(job.region, job.cluster, job.namespace, job.queue, stretch.status, *queue_of(tables.jobs))
    keys = keys.join_from(tables.jobs, tables.job_statuses, same_job(tables.job_statuses, tables.jobs))
    alive = Window(since=time_at(bounds[0]), until=time_at(bounds[-1])).overlaps(job.created_at, job.finished_at)
    keys = views.up_to_now(keys, tables.jobs).where(ctx.visible(tables.jobs), *alive, stretch.status.in_(_WAITING))
    keys = keys.where(sa.or_(job.queue.is_not(None), job.cluster_queue.is_not(None)))
    start = views.unix_time(stretch.started_at, engine)
    end = sa.func.coalesce(views.unix_time(stretch.finished_at, engine), tables.clusters.c.last_seen_second)
    known = {it.cluster: int(it.last_seen_at.timestamp()) for it in read_clusters(ctx)}
    queues, following = _Queues(ctx), dict(pairwise(bounds))
    depths: dict[tuple[int, QueueKey], tuple[float, float]] = {}
    rates = number(1), sa.func.round(job.gpus * MICRO)
    for key, bound, (seconds, micros) in integrate(ctx, keys, start, end, rates, bounds):
        waiter = _Waiter.of(key)
        # One that was admitted waited for that queue, wherever its LocalQueue has pointed since.
        if queue := queues.of(waiter._replace(queue=None) if waiter.queue_name else waiter):
            last = known[queue.cluster]
            span = (last if bound < last < following[bound] else following[bound]) - bound
            jobs, gpus = depths.get((bound, queue), (0.0, 0.0))
            depths[bound, queue] = round(jobs + seconds / span, 9), round(gpus + micros / MICRO / span, 9)
    return depths


def _is_ahead_of(job: JobRow) -> Condition:
    it = tables.jobs.c
    priority, own = sa.func.coalesce(it.priority, 0), job.priority or 0
    older = sa.or_(it.created_at < job.created_at, sa.and_(it.created_at == job.created_at, it.uid < job.uid))
    return sa.or_(priority > own, sa.and_(priority == own, older))


def queue_and_size(ctx: QueryContext, job: JobRow) -> tuple[QueueKey, str] | None:
    """Of a job that waits in a queue that is known."""
    it = tables.jobs.c
    own = ctx.rows(_waiting(ctx, size_of(it.gpus).label("size")).where(it.uid == job.uid))
    return (queue, own[0].size) if own and (queue := _Queues(ctx).of(_Waiter.of(own[0]))) else None
