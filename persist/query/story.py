"""One job in full: what happened, and why."""

from __future__ import annotations

from datetime import datetime, timedelta

from msgspec import Struct

from persist.model.records import JobRole, JobStatus, Run
from persist.model.visibility import AUDIT, EVENTS
from persist.model.vocabulary import FINAL, Cause, Status
from persist.query.attempts import AttemptRow, name_preemptors, select_attempts
from persist.query.base import Query, QueryContext, Scope, equal, refusal
from persist.query.blame import Blame, blame_of
from persist.query.completeness import Completeness
from persist.query.filters import Window, about_job, of_job, unindexed
from persist.query.job import JobName, find_job
from persist.query.lazy import Condition, Select, sa, tables, views
from persist.query.links import Link, links_of
from persist.query.pods import failed_run, ranked_by, runs_of
from persist.query.position import QueuePosition, position_of
from persist.query.rows import ActionRow, EventRow, JobRef, JobRow, PodRow
from persist.query.utilization import Utilization, utilization_of

_SHOWN = 12
_MOST_ACTIONS = 50
ENTERING = {
    "exec": "Ran a command in",
    "attach": "Attached to",
    "portforward": "Forwarded a port to",
    "ephemeralcontainers": "Added a debug container to",
}
_AROUND_A_FAILURE = timedelta(minutes=15)
_WHAT_HAPPENED = {
    Cause.ERROR: "failed",
    Cause.OOM_KILLED: "was killed for using more memory than its limit",
    Cause.IMAGE_PULL: "could not pull its image",
    Cause.START_ERROR: "could not be started",
    Cause.UNSCHEDULABLE: "never found a node with room for it",
    Cause.EVICTED: "was evicted",
    Cause.PREEMPTED: "was preempted",
    Cause.NODE_LOST: "lost its node",
    Cause.DEADLINE_EXCEEDED: "ran past its deadline",
    Cause.INVALID: "was refused as invalid",
    Cause.CUDA_OUT_OF_MEMORY: "ran out of GPU memory",
    Cause.NCCL_TIMEOUT: "timed out in NCCL, waiting for its peers",
    Cause.GPU_FAULT: "hit a GPU hardware fault",
    Cause.DISK_FULL: "ran out of disk space",
}


class Diagnosis(Struct, kw_only=True):
    """Why a job failed or, for one that goes on, why its last attempt did."""

    cause: Cause
    summary: str  # a sentence or two, for people
    message: str | None  # in Kubernetes' own words
    attempt: int | None
    pod: PodRow | None  # the culprit
    run: Run | None  # the run of its container that failed
    exit_code: int | None
    events: list[EventRow]  # the culprit's, or else the job's warnings; oldest first
    node_events: list[EventRow]  # its node's warnings around that time
    log_lines: list[str]  # the telling lines; none without the right to read logs
    blame: Blame | None = None  # None for a preemption that the job outlived


class PodCount(Struct):
    role: str | None
    status: Status
    pods: int
    interrupted: int = 0  # those of them that read as failed, but were only stopped or preempted


class Story(Struct, kw_only=True):
    """Of bounded size however many pods the job has. The lists of pods, Events and actions have the rest."""

    job: JobRow
    namesakes: list[JobRef]
    diagnosis: Diagnosis | None
    waiting: str | None  # why it waits, for people
    labels: dict[str, str]
    roles: list[JobRole]
    statuses: list[JobStatus]
    attempts: list[AttemptRow]
    pod_counts: list[PodCount]
    pods: list[PodRow]  # a few: the culprit, others that failed, then those of the last attempt
    events: list[EventRow]  # the newest few, oldest first
    actions: list[ActionRow]  # who submitted, changed or deleted the job, or entered its pods; oldest first
    warnings: list[str]  # what may be missing from this story
    queue: QueuePosition | None = None  # while it waits in one
    currency: str | None = None  # of the job's cost; None while no prices are stored
    links: list[Link] = []  # to other tools, as the operator defined them
    utilization: Utilization | None = None  # None unless Prometheus had samples of its pods


class StoryQuery(Query[Story], frozen=True, kw_only=True):
    """Describe a job: why it failed or waits, its timeline, its attempts, and who touched it."""

    job: JobName

    def run(self, ctx: QueryContext) -> Story:
        found = find_job(ctx, self.job)
        job = found.job

        def rows_of(source: sa.FromClause) -> Select:
            return sa.select(source).where(of_job(source, job))

        attempts = _attempts(ctx, job)
        last = attempts[-1] if attempts else None
        cause, culprit_uid = job.failure_cause, job.failure_pod_uid
        if job.status not in (*FINAL, Status.RUNNING) and last and last.end_cause in _WHAT_HAPPENED:
            cause, culprit_uid = Cause(last.end_cause), last.failure_pod_uid
        pod, labels, roles, statuses = views.pods.c, tables.job_labels, tables.job_roles, tables.job_statuses
        notable = ranked_by(pod.uid == culprit_uid, sa.or_(pod.failure_cause.is_not(None), pod.restarts > 0))
        pods = ctx.read(rows_of(views.pods).order_by(*notable).limit(_SHOWN), PodRow)
        culprit = next((pod for pod in pods if pod.uid == culprit_uid), None)
        home = ctx.within(Scope(region=job.region, cluster=job.cluster, namespace=job.namespace))
        events, actions = _newest_events(ctx, about_job(views.events, job)), _own_actions(ctx, job)
        withheld = [
            refusal(resource, f"namespace {job.namespace}")
            for resource, rows in ((EVENTS, events), (AUDIT, actions))
            if rows and not ctx.may_read(resource, job)
        ]
        own_labels = dict(sorted((row.name, row.value) for row in ctx.rows(rows_of(labels))))
        return Story(
            job=job,
            namesakes=found.namesakes,
            currency=found.currency,
            utilization=utilization_of(ctx, job),
            diagnosis=_diagnose(ctx, job, cause, culprit, last) if cause else None,
            waiting=_waiting(job),
            queue=position_of(ctx, job),
            labels=own_labels,
            links=links_of(ctx, job, own_labels),
            roles=ctx.read(rows_of(roles).order_by(roles.c.position), JobRole),
            statuses=ctx.read(rows_of(statuses).order_by(statuses.c.position), JobStatus),
            attempts=attempts,
            pod_counts=_pod_counts(ctx, job),
            pods=pods,
            events=events if ctx.may_read(EVENTS, job) else [],
            actions=actions if ctx.may_read(AUDIT, job) else [],
            warnings=Completeness(home, Window(since=job.created_at, until=job.finished_at)).warnings() + withheld,
        )


def _attempts(ctx: QueryContext, job: JobRow) -> list[AttemptRow]:
    sql = select_attempts().where(of_job(views.attempts, job)).order_by(views.attempts.c.attempt)
    attempts = ctx.read(sql, AttemptRow)
    name_preemptors(ctx, attempts)
    return attempts


def _pod_counts(ctx: QueryContext, job: JobRow) -> list[PodCount]:
    it = tables.pods.c
    blameless = sa.func.coalesce(it.failure_cause, Cause.PREEMPTED.value) == Cause.PREEMPTED.value
    interrupted = sa.func.count(sa.case((sa.and_(it.status == Status.FAILED.value, blameless), 1)))
    sql = sa.select(it.role, it.status, sa.func.count().label("pods"), interrupted.label("interrupted"))
    counts = ctx.read(sql.where(of_job(tables.pods, job)).group_by(it.role, it.status), PodCount)
    return sorted(counts, key=lambda count: (count.role or "", count.status))


def _own_actions(ctx: QueryContext, job: JobRow) -> list[ActionRow]:
    """Its creation, and the newest requests that changed it or entered its pods. Controllers make the other ones."""
    it = views.actions.c
    own = it.object_uid == job.uid
    sql = sa.select(views.actions).where(about_job(views.actions, job), sa.or_(own, it.subresource.in_(ENTERING)))
    first = sa.and_(own, it.verb == "create").desc(), own.desc()
    sql = sql.order_by(*first, it.requested_at.desc(), it.audit_id).limit(_MOST_ACTIONS)
    return sorted(ctx.read(sql, ActionRow), key=lambda action: (action.requested_at, action.audit_id))


def _newest_events(ctx: QueryContext, *conditions: Condition) -> list[EventRow]:
    event = views.events.c
    sql = sa.select(views.events).where(*conditions).order_by(unindexed(event.last_at).desc(), event.uid)
    return ctx.read(sql.limit(_SHOWN), EventRow)[::-1]


def _node_warnings(ctx: QueryContext, pod: PodRow, at: datetime | None) -> list[EventRow]:
    if not (at and pod.node and ctx.sees_whole(pod.cluster) and ctx.sees_whole(pod.cluster, EVENTS)):
        return []
    event = views.events.c
    near = event.first_at <= at + _AROUND_A_FAILURE, unindexed(event.last_at) >= at - _AROUND_A_FAILURE
    there = equal(views.events, cluster=pod.cluster, object_kind="Node", object_name=pod.node, type="Warning")
    return _newest_events(ctx, *there, *near)


def _diagnose(ctx: QueryContext, job: JobRow, cause: Cause, pod: PodRow | None, last: AttemptRow | None) -> Diagnosis:
    attempt = last if last and last.end_cause == cause else None
    run = failed_run(pod, runs_of(ctx, pod)) if pod else None
    if attempt and cause is Cause.PREEMPTED:
        message = attempt.message
    else:
        message = pod.message if pod else (attempt and attempt.message) or job.message
    relevant = equal(views.events, object_uid=pod.uid) if pod else equal(views.events, type="Warning")
    return Diagnosis(
        cause=cause,
        summary=_summary(cause, pod, attempt),
        message=message,
        attempt=pod.attempt if pod else attempt.attempt if attempt else None,
        pod=pod,
        run=run,
        exit_code=pod.exit_code if pod else None,
        events=_newest_events(ctx, about_job(views.events, job), *relevant) if ctx.may_read(EVENTS, job) else [],
        node_events=_node_warnings(ctx, pod, (run and run.finished_at) or pod.finished_at) if pod else [],
        log_lines=run.log_excerpt.split("\n") if run and run.log_excerpt else [],
        blame=blame_of(ctx, job, cause),
    )


def _summary(cause: Cause, pod: PodRow | None, attempt: AttemptRow | None) -> str:
    sentence = f"{f'Pod {pod.name}' if pod else 'The job'} {_WHAT_HAPPENED[cause]}"
    if attempt and (by := attempt.preemptor):
        sentence += f" by {by.kind} {by.namespace}/{by.name}"
    if pod and pod.node:
        sentence += f", {pod.node}" if cause is Cause.NODE_LOST else f" on node {pod.node}"
    return f"{sentence}, with exit code {pod.exit_code}." if pod and pod.exit_code else f"{sentence}."


def _waiting(job: JobRow) -> str | None:
    queue = f" in queue {job.queue}" if job.queue else ""
    what = {
        Status.QUEUED: f"It waits for quota{queue}",
        Status.SUSPENDED: "It is suspended, and waits to be resumed",
        Status.PENDING: "It waits for its pods to start",
        Status.RESTARTING: "It waits for its pods to start again",
        Status.RUNNING: "Some of its pods have not started" if job.waiting_for else None,
    }.get(job.status)
    return what and (f"{what}: {job.waiting_for.rstrip('.')}." if job.waiting_for else f"{what}.")
