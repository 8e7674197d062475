"""What the rest of the history says of one job's failure."""

from __future__ import annotations

from datetime import datetime, timedelta

from msgspec import Struct

from persist.model.visibility import LOGS
from persist.model.vocabulary import Cause, Fault, Status
from persist.query.base import QueryContext, Scope
from persist.query.failures import stored_signatures
from persist.query.filters import Window, of_job
from persist.query.lazy import sa, tables
from persist.query.nodes import hardware_xids, is_suspect
from persist.query.rows import JobRef, JobRow
from persist.query.words import counted, moment

_WEEK = timedelta(days=7)
_WHOSE = {
    Fault.USER: "The fault is the user's",
    Fault.INFRASTRUCTURE: "The fault is the infrastructure's",
    Fault.UNKNOWN: "Whose fault it was is unknown",
}


class Blame(Struct, kw_only=True):
    fault: Fault
    signature: str
    fingerprint: str
    error: str | None  # None without the right to read logs
    since: datetime  # the last seven days or, if it failed before those, the seven that end with its failure
    until: datetime | None
    seen: int  # failures with this fingerprint in that week, this one included
    seen_in_jobs: int
    node_suspect: bool | None  # in that week. None if no node can be at fault
    memory_limit_bytes: int | None  # that an OOM kill hit
    last_success: JobRef | None  # the newest earlier run of its `run_group` that succeeded
    summary: list[str] = []  # all this in sentences, with advice


def blame_of(ctx: QueryContext, job: JobRow, cause: Cause) -> Blame | None:
    """For its latest failure. A preemption that it outlived is none."""
    it, everywhere = tables.failures.c, ctx.within(Scope())
    own = sa.select(tables.failures).where(of_job(tables.failures, job), it.counted == 1)
    rows = ctx.rows(own.order_by(it.position.desc()).limit(1))
    if not rows or (cause is Cause.PREEMPTED and not job.failure_cause):
        return None
    failure = rows[0]
    until = None if ctx.now - failure.failed_at < _WEEK else failure.failed_at + timedelta(seconds=1)
    since = ((until or ctx.now) - _WEEK).replace(microsecond=0)
    week = Window(since=since, until=until)
    alike = sa.select(sa.func.count(), sa.func.count(it.job_uid.distinct())).where(*week.covers(it.failed_at))
    alike = alike.where(it.fingerprint == failure.fingerprint, it.counted == 1, everywhere.visible(tables.failures))
    seen, jobs = ctx.rows(alike)[0]
    in_cluster = ctx.within(Scope(region=job.region, cluster=job.cluster))
    node = failure.node if failure.fault != Fault.USER and cause is not Cause.PREEMPTED else None
    blame = Blame(
        fault=Fault(failure.fault),
        signature=failure.signature,
        fingerprint=failure.fingerprint,
        error=failure.text if ctx.may_read(LOGS, job) else None,
        since=since,
        until=until,
        seen=seen,
        seen_in_jobs=jobs,
        node_suspect=is_suspect(in_cluster, week, node) if node else None,
        memory_limit_bytes=failure.memory_limit_bytes,
        last_success=_last_success(everywhere, job),
    )
    signature = stored_signatures(ctx).by_name.get(failure.signature)
    around = Window(since=failure.started_at, until=failure.failed_at + timedelta(hours=1))
    xids = hardware_xids(in_cluster, around, node) if node and failure.fault == Fault.UNKNOWN else []
    xid = next((each.code for each in xids if each.explains(failure.failed_at)), None)
    told = (
        f"{_WHOSE[blame.fault]} ({blame.signature}).",
        xid and f"But its node reported Xid {xid} at that time, which is a fault of a GPU's hardware.",
        blame.memory_limit_bytes and f"Its memory limit was {_size(blame.memory_limit_bytes)}.",
        signature and not xid and signature.advice,
        _how_often(blame),
        node and f"Node {node} is {'a suspect' if blame.node_suspect else 'no suspect'}.",
        (good := blame.last_success) and f"The last run that succeeded is {good.name}, of {moment(good.created_at)}.",
    )
    blame.summary = [sentence for sentence in told if isinstance(sentence, str)]
    return blame


def _last_success(ctx: QueryContext, job: JobRow) -> JobRef | None:
    it = tables.jobs.c
    sql = sa.select(*(it[name] for name in JobRef.__struct_fields__)).where(ctx.visible(tables.jobs))
    sql = sql.where(it.run_group == (job.run_group or ""), it.namespace == job.namespace)
    sql = sql.where(it.created_at < job.created_at, it.status == Status.SUCCEEDED.value)
    return next(iter(ctx.read(sql.order_by(it.created_at.desc(), it.uid).limit(1), JobRef)), None)


def _how_often(blame: Blame) -> str:
    when = "in the 7 days up to then" if blame.until else "in the last 7 days"
    if blame.seen <= 1:
        return f"Nothing else failed like this {when}."
    return f"This error was seen {blame.seen:,} times {when}, in {counted(blame.seen_in_jobs, 'job')}."


def _size(count: int) -> str:
    """As a manifest would have it."""
    units = {"Gi": 2**30, "G": 10**9, "Mi": 2**20, "M": 10**6, "Ki": 2**10, " bytes": 1}
    return next(f"{count // size}{unit}" for unit, size in units.items() if not count % size)
