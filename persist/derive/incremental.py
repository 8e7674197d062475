"""Deriving an ordinary change from the objects that it names, whatever the size of their job.

The full derive in `persist.derive.summary` is the definition. This gives the same rows, or gives up.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from persist.derive.allocations import allocation_rows
from persist.derive.owners import OwnerTree
from persist.derive.pods import PodSummary, Rows, pod_rows, summarize_pod
from persist.derive.state import ObjectState, TrackedObject
from persist.derive.statuses import operator_statuses, queue_history
from persist.derive.summary import Derived
from persist.derive.totals import Totals
from persist.model.times import second
from persist.model.vocabulary import Cause, Status
from persist.normalize.catalog import Catalog


def derive_changed(
    tree: OwnerTree, before: Mapping[str, TrackedObject | None], totals: Totals, catalog: Catalog
) -> Derived | None:
    """`before` has the changed objects as they were, or None for those that are new to the job. `totals` is changed."""
    assert tree.job
    job, kind = tree.job, catalog.kind(tree.job.api_group, tree.job.kind)

    def summary(obj: TrackedObject) -> PodSummary:
        assert obj.state.pod
        return summarize_pod(obj, catalog.signatures, *catalog.place(kind, obj.state.pod, totals.roles), totals.roles)

    pods: list[tuple[TrackedObject, PodSummary | None, PodSummary]] = []
    for obj in tree.objects:
        if obj.uid in before:
            was = before[obj.uid]
            if obj.state.pod and (was is None or was.state.pod):
                pods.append((obj, summary(was) if was else None, summary(obj)))
            elif not (was and _says_the_same(was, obj, job, totals)):
                return None
    if not _keeps_the_attempt([(old, new) for _, old, new in pods], totals):
        return None

    was_as_of, rows = totals.as_of, dict[str, Rows]()
    for _, old, new in pods:
        if old:
            totals.count(old, -1)
        totals.count(new, 1)
    for obj, _, new in pods:
        held = totals.takes_part(new) and new.record.scheduled_at
        new.record.attempt = totals.attempt["attempt"] if held and totals.attempt else None
        if holder := catalog.holder_of_job(job.state.owner):
            new.record.holder_kind, new.record.holder_name = holder.kind, holder.name
        rows[obj.uid] = pod_rows(new, obj)
        if held and totals.terms:
            rows[obj.uid]["allocations"] = allocation_rows(
                new.allocations, totals.tenancies, totals.terms, totals.as_of
            )
    totals.job["resource_version"] = job.resource_version
    totals.job["run_seconds"] += second(totals.as_of) - second(was_as_of)
    rows[job.uid] = totals.rows()
    changed = [obj for obj in tree.objects if obj.uid in before or obj is job]
    return Derived(tree._replace(objects=changed), rows, totals=totals, partial=True)


def _says_the_same(old: TrackedObject, new: TrackedObject, job: TrackedObject, totals: Totals) -> bool:
    """Most versions of a running job only count its pods anew."""
    if _without_version(old.state) != _without_version(new.state) or old.region != new.region or new.removal:
        return False
    if new.state.workload:
        return totals.workloads == 1 and queue_history(job, [old]) == queue_history(job, [new])
    return new is not job or operator_statuses(old, None) == operator_statuses(new, None)


def _without_version(state: ObjectState) -> ObjectState:
    snapshots: dict[str, Any] = {
        name: replace(it, identity=replace(it.identity, manager=None))
        for name in ("job", "workload")
        if (it := getattr(state, name))
    }
    return replace(state, order="", seen_at=None, highest_version="", owner_order="", **snapshots)


def _keeps_the_attempt(pods: list[tuple[PodSummary | None, PodSummary]], totals: Totals) -> bool:
    """Whether the open attempt stays as it is, with every one of these pods that has a node inside it."""
    if any(old and totals.takes_part(old) != totals.takes_part(new) for old, new in pods):
        return False
    held = [(old if old and old.record.scheduled_at else None, new) for old, new in pods if totals.takes_part(new)]
    held = [(old, new) for old, new in held if old or new.record.scheduled_at]
    if not all(_is_ordinary(old, new, totals) for old, new in held):
        return False
    moved = [(old, new) for old, new in held if not old or _place(old) != _place(new)]
    # One of the other running pods got its node no later than their mean. From then on, it keeps the attempt open.
    leaving = [second(it) for old, _ in moved if old and not old.record.finished_at and (it := old.record.scheduled_at)]
    others, since = totals.running_pods - len(leaving), totals.running_pods_since - sum(leaving)

    def after_mean(time: datetime) -> int:
        return second(time) * others - since

    for old, new in moved:
        ends = filter(None, (old.record.finished_at if old else None, new.record.finished_at))
        if not others or any(after_mean(end) <= 0 for end in ends):
            return False
        if not old and (at := new.record.scheduled_at):
            ties_with_an_end = totals.last_end and at <= totals.last_end
            if after_mean(at) < 0 or (after_mean(at) == 0 and ties_with_an_end):
                return False
    return True


def _is_ordinary(old: PodSummary | None, new: PodSummary, totals: Totals) -> bool:
    """Whether it is in the open attempt, and moves none of the job's times but the last."""
    pod = new.record
    if not (totals.attempt and pod.scheduled_at and new.restart_attempt == totals.restart_attempt):
        return False
    began_at = totals.attempt["started_at"]
    for it in filter(None, (old, new)):
        if it.record.scheduled_at != pod.scheduled_at or it.restart_attempt != new.restart_attempt:
            return False
        if pod.scheduled_at < began_at or it.record.finished_at == began_at:
            return False
    if _preempted_at(old) != _preempted_at(new):
        return False
    if old and (old.last_time or pod.scheduled_at) > (new.last_time or pod.scheduled_at):
        return False
    if (was_started_at := old and old.record.started_at) or not pod.started_at:
        return pod.started_at == was_started_at
    return bool(totals.first_start and pod.started_at >= totals.first_start)


def _place(pod: PodSummary) -> tuple[object, ...]:
    """All that attempts are told apart by."""
    it = pod.record
    return it.finished_at, it.status is Status.SUCCEEDED, it.role, it.replica_index


def _preempted_at(pod: PodSummary | None) -> datetime | None:
    return pod.failure.at if pod and pod.failure and pod.failure.cause is Cause.PREEMPTED else None
