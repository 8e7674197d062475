"""A pod's record, from its state."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from msgspec import Struct
from msgspec.structs import asdict, replace

from persist.derive.allocations import Allocation
from persist.derive.diagnosis import Failure, failure_of, is_silent_since, stuck
from persist.derive.runs import run_states
from persist.derive.state import RECOVERY, ObjectState, Removal, TrackedObject, least, select_runs, whole_second
from persist.derive.turning_points import turns_of
from persist.model.change import epoch_in
from persist.model.records import Pod, Run
from persist.model.snapshots import ContainerRun, PodSnapshot, Resources, Role
from persist.model.times import HOUR, second
from persist.model.vocabulary import FINAL, Cause, Status
from persist.normalize.signatures import Signatures

Rows: TypeAlias = dict[str, list[dict[str, Any]]]
"""An object's rows by table, without the columns that say whose they are."""

# By how much a kubelet's time may contradict another clock's and still be believed.
_TOLERANCE = timedelta(minutes=1)


class PodSummary(Struct, gc=False):
    record: Pod
    runs: list[Run]
    failure: Failure | None
    stuck: Failure | None  # why it never started
    waiting_for: str | None
    restart_attempt: int
    deletion: tuple[datetime, str] | None  # when, and in which version, if it was deleted with nothing wrong with it
    kubedl_remark: str | None
    uncounted: str | None  # the extended resources that count as no GPUs, joined by spaces
    allocations: list[Allocation]  # one, and one more for each resize; none without a node

    @property
    def last_time(self) -> datetime | None:
        """When what it holds last changed."""
        return self.allocations[-1].finished_at or self.allocations[-1].started_at if self.allocations else None


class JobEnd(NamedTuple):
    """What a job that has ended tells of a pod whose own end is unknown."""

    at: datetime
    removal: Removal | None  # unless the pod was orphaned, the garbage collector is about to remove it
    stops: Sequence[datetime]  # when the job gave up all its pods, in order
    creations: Sequence[datetime]  # of the pods in this one's place, in order
    pods_end_by: datetime | None

    def released_after(self, at: datetime) -> datetime | None:
        """When the job next did without the pod."""
        following = (times[bisect_right(times, at) :][:1] for times in (self.stops, self.creations))
        return min((time for times in following for time in times), default=None)


class _End(NamedTuple):
    status: Status
    at: datetime | None
    estimated: bool


def summarize_pod(
    obj: TrackedObject,
    signatures: Signatures,
    role: str | None,
    index: int | None,
    roles: Sequence[Role] = (),
    job: JobEnd | None = None,
) -> PodSummary:
    """Until its job has ended, a pod's rows depend on nothing but its own state and the job's roles."""
    obj = _as_it_first_ended(obj)
    state, pod = obj.state, obj.state.pod
    assert pod
    created_at, removal, selected = obj.created_at, obj.removal, select_runs(state.runs)
    latest = _latest_credible(obj, pod, job)
    scheduled_at, started_at, start_estimated = _beginning(obj, pod, latest)
    began_at = started_at or scheduled_at or created_at
    alive_at = max([began_at, *(run.started_at for run in selected if _is_credible(run.started_at, latest))])
    ending = _reported_end if pod.phase in FINAL else _unreported_end
    status, finished_at, end_estimated = ending(obj, pod, selected, alive_at, latest, job)
    if finished_at:
        if finished_at <= began_at and end_estimated and obj.imported and job and not state.deleting_at:
            finished_at = job.at  # nothing in the file says when the pod ended
        finished_at = max(finished_at, began_at)
        if pod.bare and not state.pending_reason and scheduled_at and finished_at > scheduled_at:
            started_at = started_at or scheduled_at
    failure = failure_of(obj, selected, finished_at, signatures)
    if failure and finished_at and end_estimated and not began_at - _TOLERANCE <= failure.at <= finished_at:
        failure = replace(failure, at=finished_at)
    container, image, image_id = _main_container(pod, next((it.container for it in roles if it.name == role), None))
    estimated = start_estimated or end_estimated or state.clock_corrected
    allocations = _allocations(state, pod, scheduled_at or created_at, finished_at, estimated)
    last = allocations[-1]
    blocked = stuck(obj)
    pending_reason = None if finished_at else pod.pending_reason or blocked
    told = failure or pending_reason or pod
    record = Pod(
        uid=obj.uid,
        job_uid=obj.job_uid,
        namespace=obj.namespace,
        name=pod.identity.name,
        role=role,
        replica_index=index,
        attempt=None,
        status=status,
        reason=told.reason or pod.reason,
        message=told.message or pod.message,
        exit_code=failure.exit_code if failure and failure.exit_code else _exit_code(selected, container),
        failure_cause=failure.cause if failure else None,
        restarts=max(pod.restarts, sum({run.container: run.run for run in selected}.values())),
        node=pod.node,
        node_id=state.stamp("node_id"),
        host_ip=pod.host_ip,
        pod_ip=pod.pod_ip or state.pod_ip,
        container=failure.container if failure and failure.container else container,
        image=image,
        image_id=image_id or (state.image_id if container == pod.container else None),
        cpus=last.cpus,
        memory_bytes=last.memory_bytes,
        gpus=last.gpus,
        gpu_model=last.gpu_model,
        instance_type=state.stamp("instance_type"),
        capacity_type=state.stamp("capacity_type"),
        zone=state.stamp("zone"),
        created_at=created_at,
        scheduled_at=scheduled_at,
        started_at=started_at,
        finished_at=finished_at,
        deleted_at=removal.at if removal else None,
        estimated=estimated,
        gpu_hours=0,  # left to `pod_rows`
        resource_version=obj.resource_version,
    )
    waiting_for = pending_reason.message or pending_reason.reason if pending_reason else None
    deleted_at = state.interrupted_at if started_at and not failure and status is not Status.SUCCEEDED else None
    deletion = (deleted_at, state.deletion_sequence) if deleted_at else None
    remark = _kubedl_remark(selected, container) if pod.phase is Status.FAILED else None
    uncounted = " ".join(pod.resources.uncounted(state.stamp("unit_gpus"))) or None
    held = allocations if scheduled_at else []
    return PodSummary(
        record, _runs(obj), failure, blocked, waiting_for, pod.restart_attempt, deletion, remark, uncounted, held
    )


def _allocations(
    state: ObjectState, pod: PodSnapshot, start: datetime, end: datetime | None, estimated: bool
) -> list[Allocation]:
    def held(since: datetime, asked: Resources) -> Allocation:
        gpus = asked.gpus_on_node(state.stamp("gpu_share"), state.stamp("unit_gpus"))
        gpus += state.stamp("claimed_gpus") or 0
        where = state.stamp("gpu_model") if gpus else None, state.stamp("capacity_type"), pod.node
        return Allocation(since, end, gpus, asked.cpus, asked.memory_bytes, *where, estimated)

    turns = [(since, inputs.resources) for since, inputs in turns_of(state) if inputs.resources]
    if not turns:
        return [held(start, pod.resources)]
    resizes = {start: turns[0][1]} | {max(since, start): asked for since, asked in turns[1:] if not end or since < end}
    found: list[Allocation] = []
    for _, same in groupby(resizes.items(), itemgetter(1)):
        new = held(*next(same))
        found[-1:] = [*(it._replace(finished_at=new.started_at) for it in found[-1:]), new]
    return found


def pod_rows(pod: PodSummary, obj: TrackedObject) -> Rows:
    """Its `gpu_hours` and `held_seconds` run up to `held_since_second`, and the view adds the rest."""
    closed = (it.gpus * (it.finished_at - it.started_at).total_seconds() for it in pod.allocations if it.finished_at)
    held_since = next((second(it.started_at) for it in pod.allocations if not it.finished_at), None)
    states = run_states(obj.state)
    runs = [asdict(run) | {"state": states.get((run.container, run.run))} for run in pod.runs]
    own = {"held_since_second": held_since, "kubedl_remark": pod.kubedl_remark, "uncounted": pod.uncounted}
    seconds = second(pod.last_time) - second(pod.allocations[0].started_at) if pod.last_time else None
    figures = {"gpu_hours": sum(closed) / HOUR, "held_seconds": seconds}
    return {"pods": [asdict(pod.record) | figures | own], "container_runs": runs}


def _kubedl_remark(runs: Sequence[ContainerRun], container: str | None) -> str | None:
    """The main container's end. One with neither a reason nor a code is a remark that was imported as it is."""
    last = next((run for run in reversed(runs) if run.container == container), None)
    if not last or last.exit_code is None:
        return None
    if not (last.reason or last.exit_code):
        return last.message
    return f"Reason: {last.reason or ''}\nExitCode: {last.exit_code}\nMessage: {last.message or ''}"


def _as_it_first_ended(obj: TrackedObject) -> TrackedObject:
    """A kubelet that restarts may refuse a pod that had ended, or lose its containers, and write a new end."""
    state, pod, first = obj.state, obj.state.pod, obj.state.ending
    if not (pod and first and pod.phase in FINAL and first.negated_epoch == -epoch_in(state.order)):
        return obj
    if pod.bare or pod.phase is not first.phase:
        pod = replace(
            pod, phase=first.phase, finished_at=first.at, bare=False, reason=None, message=None, disruption=None
        )
        refused = state.disruption and state.disruption.cause is Cause.START_ERROR
        return replace(obj, state=replace(state, pod=pod, disruption=None if refused else state.disruption))
    if pod.finished_at != first.at:
        return replace(obj, state=replace(state, pod=replace(pod, finished_at=first.at)))
    return obj


def _main_container(pod: PodSnapshot, in_template: str | None) -> tuple[str | None, str | None, str | None]:
    """Its name, image and image ID. The job's template knows it from those that a webhook added."""
    if in_template in pod.images:
        return in_template, *pod.images[in_template]
    return pod.container, pod.image, pod.image_id


def _latest_credible(obj: TrackedObject, pod: PodSnapshot, job: JobEnd | None) -> datetime | None:
    """No time that the kubelet wrote can be later than this, if there is such a bound."""
    state = obj.state
    if obj.imported:
        return job.pods_end_by if job and not state.interrupted_at else None
    seen_at = state.ended_seen_at if pod.phase in FINAL else state.seen_at
    # A collector whose own clock is behind the API server's is no judge.
    if seen_at and state.first_seen_at and state.first_seen_at >= obj.created_at - _TOLERANCE:
        return whole_second(seen_at) if seen_at > obj.created_at else None
    return None


def _is_credible(time: datetime | None, latest: datetime | None) -> TypeGuard[datetime]:
    return bool(time and not (latest and time > latest + _TOLERANCE))


def _beginning(
    obj: TrackedObject, pod: PodSnapshot, latest: datetime | None
) -> tuple[datetime | None, datetime | None, bool]:
    """When it was given a node, when it started, and whether either had to be inferred."""
    state = obj.state
    own = state.scheduled_at or (pod.scheduled_at if pod.node else None)
    scheduled_at = own
    if own and not _is_credible(own, latest):
        scheduled_at = obj.created_at
    elif own is None:
        bound = state.bound_seen_at and whole_second(state.bound_seen_at)
        scheduled_at = least(least(bound, state.started_at), pod.finished_at if pod.node else None)
    if scheduled_at is None:
        return None, None, False
    estimated = scheduled_at != own
    scheduled_at = max(scheduled_at, obj.created_at)
    if _is_credible(state.started_at, latest):
        return scheduled_at, max(state.started_at, scheduled_at), estimated
    ran = state.started_at or pod.phase in (Status.RUNNING, Status.SUCCEEDED)
    return scheduled_at, scheduled_at if ran else None, estimated or bool(state.started_at)


def _reported_end(
    obj: TrackedObject,
    pod: PodSnapshot,
    runs: Sequence[ContainerRun],
    alive_at: datetime,
    latest: datetime | None,
    job: JobEnd | None,
) -> _End:
    state, own = obj.state, pod.finished_at
    interrupted_at, disruption = state.interrupted_at, state.disruption
    event = obj.event_signals.get(disruption.cause) if disruption else None
    written_at = state.ended_written_at  # which an old server leaves at the kubelet's first write
    told = [written_at] if written_at and written_at > alive_at + _TOLERANCE else []
    told += [event.at] if event and event.at and event.at >= alive_at else []
    if own and state.clock_agreed and (pod.clock_skew or 0) > 0:
        own += timedelta(seconds=pod.clock_skew or 0)  # the clock was right, and `startTime` was written anew
    if own and pod.bare and not state.started_at:
        # The kubelet refused it: at once, unless the refusal came long after its start, with a restart.
        late = min(told, default=own)
        return _End(pod.phase, late, True) if late - own > RECOVERY else _End(pod.phase, own, False)
    if own and state.started_at and (pod.bare or (own <= alive_at and any(run.exit_code is None for run in runs))):
        own = None  # the status was wiped, which the first release did not note as `bare`
    if _is_credible(own, latest) and own >= alive_at - _TOLERANCE:
        if interrupted_at and own > interrupted_at:
            silent = obj.event_signals.get(Cause.NODE_LOST)
            rebooted = silent and silent.at and is_silent_since(runs, silent.at)
            if rebooted or (disruption and disruption.cause is Cause.NODE_LOST):
                return _End(pod.phase, interrupted_at, True)  # a node that comes back dates the end to its return
            if pod.phase is Status.SUCCEEDED:
                return _End(Status.STOPPED, own, False)  # it merely took SIGTERM well
        return _End(pod.phase, own, False)
    disrupted_at = disruption.at if disruption else None
    if not own and _is_credible(disrupted_at, latest) and disrupted_at >= alive_at - _TOLERANCE:
        return _End(pod.phase, disrupted_at, False)
    # Each of these came after its end, so the first is the nearest.
    assert state.ended_seen_at
    seen_at = None if obj.imported else whole_second(state.ended_seen_at)
    seen_ending = seen_at and state.first_seen_at != state.ended_seen_at
    released_at = (
        job.released_after(alive_at + _TOLERANCE) if job and not (told or interrupted_at or seen_ending) else None
    )
    at = min(filter(None, (*told, state.deleting_at, seen_at, released_at)), default=alive_at)
    return _End(pod.phase, at, bool(own) or at != interrupted_at)


def _unreported_end(
    obj: TrackedObject,
    pod: PodSnapshot,
    runs: Sequence[ContainerRun],
    alive_at: datetime,
    latest: datetime | None,
    job: JobEnd | None,
) -> _End:
    state, removal = obj.state, obj.removal
    ends = [run.finished_at for run in runs if _is_credible(run.finished_at, latest)]
    if removal:
        at = max([removal.at, *ends])
        if removal.status is Status.UNKNOWN and job and (released_at := job.released_after(at)):
            at = max(at, min(released_at, state.missed_at or released_at))  # its job went on with it
        return _End(removal.status, at, removal.estimated)
    lost = Cause.NODE_LOST in obj.event_signals or (pod.disruption and pod.disruption.cause is Cause.NODE_LOST)
    if state.deleting_at and (lost or not pod.in_long_grace or (job and job.removal)):
        # Until the kubelet reports its end. A dead one never does, and a finalizer can keep the pod for ever.
        return _End(
            job.removal.status if job and job.removal else Status.STOPPED, max([state.deleting_at, *ends]), True
        )
    if job and job.removal:
        return _End(job.removal.status, job.removal.at, True)
    return _End(pod.phase, None, False)


def _runs(obj: TrackedObject) -> list[Run]:
    runs = {
        (run.container, run.run): Run(
            obj.uid, run.container, run.run, run.exit_code, run.reason, run.started_at, run.finished_at
        )
        for run in obj.state.runs
    }
    for log in obj.state.logs:
        run = runs.setdefault((log.container, log.run), Run(obj.uid, log.container, log.run))
        run.log_key, run.log_missing, run.log_excerpt = log.key, log.missing, log.excerpt or None
    return [runs[key] for key in sorted(runs)]


def _exit_code(runs: Sequence[ContainerRun], container: str | None) -> int | None:
    return next((run.exit_code for run in reversed(runs) if run.container == container), None)
