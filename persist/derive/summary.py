"""The rows of a job and its pods, as a pure function of their state."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from persist.derive import attempts
from persist.derive.allocations import Accrual, Allocation, Tenancy, Terms, allocation_rows
from persist.derive.attempts import AttemptSpan
from persist.derive.failures import failure_columns, failure_rows, node_seconds
from persist.derive.holders import jobless_pod_rows
from persist.derive.owners import OwnerTree
from persist.derive.pods import Rows, pod_rows
from persist.derive.timeline import JobTimeline
from persist.derive.totals import Totals
from persist.model.records import Job, JobRole
from persist.model.snapshots import Role
from persist.model.times import second
from persist.model.vocabulary import FINAL, Status
from persist.normalize.catalog import Catalog
from persist.normalize.holders import Holder
from persist.normalize.jobs import KUBEDL_GROUPS
from persist.normalize.run_groups import run_group
from persist.normalize.signatures import Signatures

DERIVER = 2
"""Raised whenever the same state would give other rows, so that stored jobs are derived again."""

LARGE = 16
"""The objects from which loading all of a job costs more than keeping its totals."""

_UNFINISHED = frozenset(Status) - FINAL


class Derived(Struct):
    """What one owner tree gives."""

    tree: OwnerTree
    rows: dict[str, Rows]  # by UID
    finished: bool = False
    totals: Totals | None = None  # if the job is large, and ordinary changes can be derived from these
    partial: bool = False  # of the job's own rows, it has only those that an ordinary change alters


def derive(tree: OwnerTree, catalog: Catalog, creator: str | None) -> Derived:
    """`creator` is who the audit log says made the job."""
    objects = {obj.uid: obj for obj in tree.objects}
    if tree.job is None:
        return Derived(tree, {it.uid: jobless_pod_rows(it, objects, catalog) for it in tree.objects if it.state.pod})

    timeline = JobTimeline(tree.job, tree, catalog)
    queue = timeline.workload.queue if timeline.workload else None
    tenancies = [it._replace(owner=it.owner or creator, queue=it.queue or queue) for it in timeline.tenancies]
    job, labels = _job_record(timeline, tenancies[-1], catalog.signatures), timeline.snapshot.labels
    if holder := catalog.holder_of_job(tree.job.state.owner):
        for pod in timeline.all_pods:
            pod.record.holder_kind, pod.record.holder_name = holder.kind, holder.name
    holder = holder or Holder(job.api_group, job.kind, job.name)
    rows = {pod.record.uid: pod_rows(pod, objects[pod.record.uid]) for pod in timeline.all_pods}
    on_nodes = node_seconds(timeline.spans, job.replicas, job.finished_at) if job.finished_at else None
    own = rows[job.uid] = {
        "jobs": [asdict(job) | _growth(timeline) | _kubedl_columns(timeline) | {"node_seconds": on_nodes}],
        "job_roles": [asdict(_role_record(role)) | {"position": at} for at, role in enumerate(timeline.roles)],
        "job_labels": [{"name": name, "value": labels[name], "created_at": job.created_at} for name in sorted(labels)],
        "job_statuses": list(map(asdict, timeline.statuses)),
        "attempts": [],
        "failures": failure_rows(timeline, job, tenancies, catalog.signatures),
    }
    for number, span in enumerate(timeline.spans, start=1):
        gpus, terms = Accrual(), _terms(timeline, job, holder, span)
        for uid, allocations in _allocations(timeline, span):
            for it in allocations:
                gpus.add(it.gpus, it)
            held = rows[uid].setdefault("allocations", [])
            held += allocation_rows(allocations, tenancies, terms, timeline.as_of, len(held))
        attempt = attempts.attempt_record(number, span, timeline.queue, timeline.status, gpus.hours(timeline.as_of))
        own["attempts"].append(asdict(attempt) | failure_columns(span.failure, catalog.signatures))
    totals = _totals(timeline, job, holder, own, tenancies, creator)
    totals.rows()
    large = len(objects) >= LARGE and timeline.pods and any(role.image for role in timeline.roles)
    return Derived(tree, rows, bool(timeline.outcome), totals if large and not timeline.outcome else None)


def _totals(
    timeline: JobTimeline, job: Job, holder: Holder, rows: Rows, tenancies: list[Tenancy], creator: str | None
) -> Totals:
    span = timeline.spans[-1] if timeline.spans and not timeline.spans[-1].finished_at else None
    totals = Totals(
        job=rows["jobs"][0],
        attempt=rows["attempts"][-1] if span else None,
        terms=_terms(timeline, job, holder, span) if span else None,
        tenancies=tenancies,
        roles=timeline.roles,
        side_roles=timeline.side_roles,
        creator=creator,
        workloads=len(timeline.workloads),
        restart_attempt=max((pod.restart_attempt for pod in timeline.pods if pod.record.attempt), default=0),
        first_start=min(filter(None, (pod.record.started_at for pod in span.pods)), default=None) if span else None,
        estimated=timeline.estimated,
        waits_for_pods=bool(timeline.pods) and not timeline.outcome and timeline.status is not Status.QUEUED,
        as_of=timeline.as_of,
    )
    for pod in timeline.all_pods:
        totals.count(pod, 1, bool(span) and pod.record.attempt == len(timeline.spans))
    for each in timeline.spans:
        for it in each.estimated_allocations:
            totals.add(it, 1, each is span)
    return totals


def _growth(timeline: JobTimeline) -> dict[str, int]:
    """Which of the job's times grow with each second."""
    is_holding = bool(timeline.spans) and timeline.spans[-1].finished_at is None
    return {
        "running": int(is_holding and not timeline.outcome),
        "waiting": int(not is_holding and timeline.status in _waiting_statuses(timeline)),
        "queued": int(not is_holding and timeline.status is Status.QUEUED),
    }


def _allocations(timeline: JobTimeline, span: AttemptSpan) -> Iterator[tuple[str, list[Allocation]]]:
    """By the UID of their pod, or of the job if they are estimates."""
    yield from ((pod.record.uid, pod.allocations) for pod in span.pods)
    yield timeline.job.uid, span.estimated_allocations


def _terms(timeline: JobTimeline, job: Job, holder: Holder, span: AttemptSpan) -> Terms:
    admission = attempts.admission_of(span, timeline.queue)
    return Terms(
        job_uid=job.uid,
        namespace=job.namespace,
        api_group=holder.api_group,
        kind=holder.kind,
        holder_name=holder.name,
        priority_class=job.priority_class,
        status=job.status if timeline.outcome else None,
        failure_cause=job.failure_cause,
        cluster_queue=admission.cluster_queue if admission else None,
        flavor=admission.flavor if admission else None,
        lost_to=attempts.lost_to(span, job.status),
    )


def _job_record(timeline: JobTimeline, tenancy: Tenancy, signatures: Signatures) -> Job:
    """The sums over its pods are left to `Totals`."""
    job, snapshot, workload, failure = timeline.job, timeline.snapshot, timeline.workload, timeline.failure
    admissions, parent, removal = timeline.queue.admissions, job.state.owner, timeline.removal
    held = _HeldTime(timeline.spans)
    finished_at = timeline.finished_at
    return Job(
        uid=job.uid,
        namespace=job.namespace,
        name=snapshot.identity.name,
        api_group=job.api_group,
        kind=job.kind,
        parent_kind=parent.kind if parent else None,
        parent_name=parent.name if parent else None,
        managed_by=snapshot.managed_by,
        status=timeline.status,
        native_status=snapshot.state.native_status,
        reason=snapshot.reason,
        message=snapshot.message,
        tenant=tenancy.tenant,
        owner=tenancy.owner,
        queue=tenancy.queue,
        cluster_queue=admissions[-1].cluster_queue if admissions else None,
        priority_class=(workload.priority_class if workload else None) or snapshot.priority_class,
        priority=workload.priority if workload and workload.priority is not None else snapshot.priority,
        image=timeline.image,
        replicas=sum(role.replicas for role in timeline.roles),
        cpus=timeline.asked_for.cpus,
        memory_bytes=timeline.asked_for.memory_bytes,
        gpus=timeline.asked_for.gpus,
        created_at=timeline.created_at,
        admitted_at=admissions[0].at if admissions else None,
        started_at=timeline.started_at,
        finished_at=finished_at,
        deleted_at=max(removal.at, finished_at or removal.at) if removal else None,
        estimated=timeline.estimated,
        queued_seconds=held.lacking_in(timeline, [Status.QUEUED]),
        wait_seconds=held.lacking_in(timeline, _waiting_statuses(timeline)),
        run_seconds=held.between(timeline.created_at, finished_at or timeline.as_of),
        gpu_hours=0,
        cpu_hours=0,
        attempts=len(timeline.spans),
        preemptions=attempts.count_preemptions(timeline.spans, timeline.queue),
        restarts=0,
        failure_cause=failure.cause if failure else None,
        failure_pod_uid=failure.pod_uid if failure else None,
        **failure_columns(failure, signatures),
        failure_text=failure.explained(signatures).text if failure else None,
        waiting_for=timeline.waiting_for,
        resource_version=job.resource_version,
        run_group=run_group(snapshot, parent),
    )


def _kubedl_columns(timeline: JobTimeline) -> dict[str, Any]:
    """A job that restarts loses its Running condition, and KubeDL's row keeps that one's time until the next."""
    snapshot, running_at = timeline.snapshot, None
    if timeline.job.api_group in KUBEDL_GROUPS:
        states = (it.state for it in timeline.job.state.observations)
        earlier = (it.since for it in states if it.native_status == "Running" and it.since)
        running_at = snapshot.kubedl_running_at or max(earlier, default=None)
    return {"kubedl_running_at": running_at, "kubedl_remark": snapshot.kubedl_remark}


def _role_record(role: Role) -> JobRole:
    asks = role.resources
    return JobRole(
        role.name, role.replicas, role.is_chief, role.image, role.command, asks.cpus, asks.memory_bytes, asks.gpus
    )


def _waiting_statuses(timeline: JobTimeline) -> frozenset[Status]:
    # A job that runs in another cluster holds nothing here, yet is not waiting.
    return _UNFINISHED - {Status.RUNNING} if timeline.snapshot.runs_elsewhere else _UNFINISHED


class _HeldTime:
    """The seconds in which a job held nodes."""

    def __init__(self, spans: Sequence[AttemptSpan]) -> None:
        self._spans = spans
        closed = (second(it.finished_at) - second(it.started_at) for it in spans if it.finished_at)
        self._before = list(accumulate(closed, initial=0))

    def between(self, start: datetime, end: datetime) -> int:
        return max(0, self._until(end) - self._until(start))

    def lacking_in(self, timeline: JobTimeline, statuses: Collection[Status]) -> int:
        """The other seconds, while it had one of these statuses."""
        spans = ((it.started_at, it.finished_at or timeline.as_of) for it in timeline.statuses if it.status in statuses)
        return sum(second(end) - second(start) - self.between(start, end) for start, end in spans)

    def _until(self, time: datetime) -> int:
        if not (begun := bisect_right(self._spans, time, key=lambda span: span.started_at)):
            return 0
        last = self._spans[begun - 1]
        return self._before[begun - 1] + second(min(time, last.finished_at or time)) - second(last.started_at)
