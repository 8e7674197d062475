"""How much of what a job held it used, and what its owner could do about that."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from persist.model.times import HOUR, time_at
from persist.query.base import Query, QueryContext
from persist.query.filters import of_job
from persist.query.integrals import number
from persist.query.job import JobName, find_job
from persist.query.lazy import Column, Select, sa, tables, views
from persist.query.rows import JobRow
from persist.query.words import counted

_MILLIS = HOUR * 1000
_LONG_ENOUGH_MILLIS = 600_000  # before that, a pod may just be starting
_NEARLY_FULL = 0.95
_LOW = 0.25
_MOST_POINTS = 200


class Peak(Struct):
    """Of the pod that came nearest to its limit."""

    pod: str
    used_bytes: int
    limit_bytes: int | None

    @property
    def share(self) -> float | None:
        return self.used_bytes / self.limit_bytes if self.limit_bytes else None


class Utilization(Struct, kw_only=True):
    """The job's own row has its busy and idle hours. None means that it was not measured."""

    measured_gpu_hours: float
    gpu_memory: Peak | None
    memory: Peak | None
    used_cpu_hours: float | None
    cpu_utilization: float | None  # of the CPUs requested; it can pass 1
    energy_kwh: float | None
    advice: list[str]


class UtilizationPoint(Struct):
    started_at: datetime
    measured_gpu_hours: float
    busy_gpu_hours: float
    idle_gpu_hours: float
    gpu_memory_peak_bytes: int | None
    memory_peak_bytes: int | None


class UtilizationHistory(Struct, kw_only=True):
    """A point without samples is left out."""

    hours_per_point: int
    points: list[UtilizationPoint]


class UtilizationQuery(Query[UtilizationHistory], frozen=True, kw_only=True):
    """A job's busy and idle GPU-hours and its peaks of memory, by the hour or, for a long job, by several."""

    job: JobName

    def run(self, ctx: QueryContext) -> UtilizationHistory:
        job, life, hour = find_job(ctx, self.job).job, tables.pod_utilization.c, tables.utilization.c
        span = sa.func.min(life.start_second), sa.func.max(life.end_second)
        first, last = ctx.rows(_readings(job, tables.pod_utilization, *span))[0]
        if first is None:
            return UtilizationHistory(hours_per_point=1, points=[])
        hours = 1 + (last - first) // (HOUR * _MOST_POINTS)
        start = hour.start_second - hour.start_second % number(hours * HOUR)
        sums = (_gpu_hours(hour[f"{name}_millis"]) for name in ("measured", "busy", "idle"))
        peaks = map(sa.func.max, (hour.gpu_memory_peak_bytes, hour.memory_peak_bytes))
        rows = ctx.rows(_readings(job, tables.utilization, start, *sums, *peaks).group_by(start).order_by(start))
        points = [UtilizationPoint(time_at(at), *rest) for at, *rest in rows]
        return UtilizationHistory(hours_per_point=hours, points=points)


def utilization_of(ctx: QueryContext, job: JobRow) -> Utilization | None:
    life, pod, one = tables.pod_utilization.c, tables.pods.c, views.double(1)
    asked_for = sa.case((life.cpu_millis >= 0, pod.cpus * (life.end_second - life.start_second) / views.double(HOUR)))
    cpus, energy = (sa.func.sum(it * one) / views.double(_MILLIS) for it in (life.cpu_millis, life.energy_joules))
    sums = _gpu_hours(life.measured_millis), cpus, sa.func.sum(asked_for), energy
    measured, used_cpus, held_cpus, kwh = ctx.rows(_readings(job, tables.pod_utilization, *sums))[0]
    if measured is None:
        return None
    found = Utilization(
        measured_gpu_hours=measured,
        gpu_memory=_peak(ctx, job, life.gpu_memory_peak_bytes, life.gpu_memory_bytes),
        memory=_peak(ctx, job, life.memory_peak_bytes, life.memory_limit_bytes),
        used_cpu_hours=used_cpus,
        cpu_utilization=used_cpus / held_cpus if held_cpus else None,
        energy_kwh=kwh,
        advice=[],
    )
    found.advice = [*_gpu_advice(ctx, job), *_memory_advice(found)]
    return found


def _readings(job: JobRow, source: sa.FromClause, *columns: Any) -> Select:
    pod = tables.pods.c
    its_own = sa.and_(source.c.uid == pod.uid, source.c.cluster == pod.cluster)
    return sa.select(*columns).select_from(tables.pods.join(source, its_own)).where(of_job(tables.pods, job))


def _gpu_hours(millis: Column) -> Column:
    return sa.func.sum(views.gpu_hours_of(millis))


def _peak(ctx: QueryContext, job: JobRow, used: Column, limit: Column) -> Peak | None:
    share, name = sa.case((limit > 0, used * views.double(1) / limit), else_=0), tables.pods.c.name
    sql = _readings(job, tables.pod_utilization, name, used, limit).where(used.is_not(None))
    return next((Peak(*row) for row in ctx.rows(sql.order_by(share.desc(), used.desc(), name).limit(1))), None)


def _gpu_advice(ctx: QueryContext, job: JobRow) -> Iterator[str]:
    life, pod = tables.pod_utilization.c, tables.pods.c
    sql = _readings(job, tables.pod_utilization, pod.name, life.devices, life.working_devices, pod.started_at)
    pods = ctx.rows(sql.where(life.measured_millis >= _LONG_ENOUGH_MILLIS, pod.gpus > 0).order_by(pod.name))
    if not pods:
        return
    if not job.busy_gpu_hours:
        why = "Check that the program uses them, or ask for none." if job.started_at else "No container started."
        yield f"Its GPUs never worked. {why}"
    elif wasteful := [it for it in pods if it.started_at and it.working_devices < it.devices]:
        name, devices, working, _ = wasteful[0]
        gpus = counted(devices, "GPU")
        what = f"never used more than {working} of its {gpus}" if working else f"never used its {gpus}"
        others = f", and {counted(len(wasteful) - 1, 'other pod')} left GPUs unused too" if wasteful[1:] else ""
        yield f"Pod {name} {what}{others}. Start a process for each GPU, or ask for fewer."
    elif (job.gpu_utilization or 0) < _LOW:
        yield "Its GPUs mostly waited. Look at the data loader and the batch size, or ask for fewer GPUs."


def _memory_advice(it: Utilization) -> Iterator[str]:
    if it.memory and (share := it.memory.share or 0) >= _NEARLY_FULL:
        yield f"Pod {it.memory.pod} reached {share:.0%} of its memory limit. A little more, and it is killed: raise it."
    if it.gpu_memory and (share := it.gpu_memory.share or 0) >= _NEARLY_FULL:
        yield (
            f"Pod {it.gpu_memory.pod} filled {share:.0%} of a GPU's memory. "
            "Unless its framework reserves it all, a larger batch will not fit."
        )
