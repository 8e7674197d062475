"""A reader for each family of status. Each gives the operator's view, with times that hold still within a state."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from persist.model.change import Object
from persist.model.vocabulary import FINAL, Cause, Status
from persist.normalize.decoding import Condition, coerce, count_at, holding, text_at, time_at, utc, value_at, values_at
from persist.normalize.signals import failure_cause
from persist.settings.kinds import Family, Kind

# A success comes first: Kubeflow can append Failed for a straggler after the chief has succeeded, never the reverse.
_OUTCOMES = {
    "Succeeded": Status.SUCCEEDED,
    "Complete": Status.SUCCEEDED,
    "Completed": Status.SUCCEEDED,
    "Failed": Status.FAILED,
}
# Past a job's deadline, KubeDL sets completionTime anew at each pass, even long after the verdict.
_RESTAMPED = timedelta(minutes=1)
_COUNTERS = ("active", "succeeded", "failed")
_RAY_OUTCOMES = {"SUCCEEDED": Status.SUCCEEDED, "FAILED": Status.FAILED, "STOPPED": Status.STOPPED}
_VOLCANO_COUNTERS = ("pending", "running", "succeeded", "failed", "terminating", "unknown")


class StatusReport(NamedTuple):
    status: Status | None
    native_status: str | None = None
    since: datetime | None = None
    reason: str | None = None
    message: str | None = None
    started_at: datetime | None = None
    never_ran: bool = False  # though it has a start time, which is when the operator began to make pods
    cause: Cause | None = None


def report_of(kind: Kind, obj: Object) -> StatusReport:
    report = _FAMILIES[kind.status](kind, obj)
    started_at = None if report.never_ran else report.started_at or time_at(obj, *kind.started_at)
    # A job that is created suspended is so from the start, before its operator has said a word.
    if (
        report.status is Status.PENDING
        and not started_at
        and kind.suspend_at
        and value_at(obj, kind.suspend_at) is True
    ):
        unedited = count_at(obj, "metadata.generation") <= 1
        return StatusReport(Status.SUSPENDED, report.native_status, _created_at(obj) if unedited else None)
    if report.status is Status.FAILED and not report.cause:
        report = report._replace(cause=failure_cause(report.reason or "", report.message or ""))
    return report._replace(started_at=started_at)


def _created_at(obj: Object) -> datetime | None:
    return time_at(obj, "metadata.creationTimestamp")


def _conditions_of(obj: Object) -> list[Condition]:
    return coerce(value_at(obj, "status.conditions"), list[Condition]) or []


def _from(condition: Condition, status: Status, since: datetime | None = None) -> StatusReport:
    since = since or utc(condition.last_transition_time) or utc(condition.last_update_time)
    return StatusReport(status, condition.type, since, condition.reason, condition.message)


def _at_rest(kind: Kind, obj: Object, true: dict[str, Condition]) -> StatusReport | None:
    """The report of a job that has ended or is suspended."""
    for name, status in _OUTCOMES.items():
        if name in true:
            finished_at, verdict_at = time_at(obj, *kind.finished_at), utc(true[name].last_transition_time)
            restamped = finished_at and verdict_at and finished_at - verdict_at > _RESTAMPED
            return _from(true[name], status, verdict_at if restamped else finished_at)
    return _from(true["Suspended"], Status.SUSPENDED) if "Suspended" in true else None


def _resumed_at(conditions: list[Condition]) -> datetime | None:
    """When a suspension or a JobSet's restart was last over."""
    times = (utc(it.last_transition_time) for it in conditions if it.type in ("Suspended", "RestartingJobSet"))
    return max(filter(None, times), default=None)


def _gave_up(report: StatusReport) -> bool:
    """Whether the job failed for a reason that takes no pod."""
    return failure_cause(report.reason or "", report.message or "") in (Cause.DEADLINE_EXCEEDED, Cause.INVALID)


def _conditions(kind: Kind, obj: Object) -> StatusReport:
    """Kubeflow, KubeDL and their likes."""
    conditions = _conditions_of(obj)
    true = holding(conditions)
    if report := _at_rest(kind, obj, true):
        if report.status is Status.SUCCEEDED or any(it.type in ("Running", "Restarting") for it in conditions):
            return report
        roles = value_at(obj, "status.replicaStatuses")
        no_pods = isinstance(roles, dict) and not any(count_at(it, name) for it in roles.values() for name in _COUNTERS)
        return report._replace(never_ran=no_pods or _gave_up(report))
    resumed_at = _resumed_at(conditions)
    running = _running(kind, obj, true.get("Running"))
    if "Restarting" in true:
        # Restarting is never set false, so it can outlast a suspension.
        restarting = _from(true["Restarting"], Status.RESTARTING)
        later = running.since if running else resumed_at
        if not (later and restarting.since and later >= restarting.since):
            return restarting
    if running:
        return running
    if queuing := true.get("Queuing"):
        if queuing.reason == "JobEnqueued":
            return _from(queuing, Status.QUEUED)
        return _from(queuing, Status.PENDING, utc(queuing.last_update_time))
    native = next((name for name in ("Running", "Created") if name in true), None)
    return StatusReport(Status.PENDING, native, resumed_at or _created_at(obj))


def _running(kind: Kind, obj: Object, condition: Condition | None) -> StatusReport | None:
    if condition is None:
        return None
    report = _from(condition, Status.RUNNING)
    if not kind.running_needs_start:
        return report
    started_at = time_at(obj, *kind.started_at)
    return report._replace(since=max(started_at, report.since or started_at)) if started_at else None


def _by_counters(obj: Object, conditions: list[Condition], has_run: bool) -> StatusReport:
    """For kinds with no Running condition. Only a resume has a time, and it tells one run from the next."""
    resumed_at = _resumed_at(conditions)
    if has_run:
        return StatusReport(Status.RUNNING, None, resumed_at)
    return StatusReport(Status.PENDING, None, resumed_at or _created_at(obj))


def _batch(kind: Kind, obj: Object) -> StatusReport:
    conditions, status = _conditions_of(obj), obj.get("status")
    # `active` includes pods that are pending, so it counts only on a server too old to write `ready`.
    has_run = (
        count_at(status, "ready", "active")
        or count_at(status, "succeeded")
        or count_at(status, "failed")
        or values_at(status, "uncountedTerminatedPods.*.*")
    )
    if report := _at_rest(kind, obj, holding(conditions)):
        return report._replace(never_ran=not has_run and _gave_up(report))
    if completed_at := time_at(obj, *kind.finished_at):  # set only on success
        return StatusReport(Status.SUCCEEDED, None, completed_at)
    return _by_counters(obj, conditions, bool(has_run))


def _jobset(kind: Kind, obj: Object) -> StatusReport:
    """JobSet and TrainJob, whose counters count Jobs."""
    conditions = _conditions_of(obj)
    true = holding(conditions)
    if report := _at_rest(kind, obj, true):
        return report
    if (terminal := text_at(obj, "status.terminalState")) in _OUTCOMES:
        return StatusReport(_OUTCOMES[terminal], terminal)
    if "RestartingJobSet" in true:
        return _from(true["RestartingJobSet"], Status.RESTARTING)
    roles = values_at(obj, "status.replicatedJobsStatus.*") + values_at(obj, "status.jobsStatus.*")
    return _by_counters(obj, conditions, any(count_at(role, "ready") or count_at(role, "succeeded") for role in roles))


def _phase(kind: Kind, obj: Object) -> StatusReport:
    """One word, which the declaration translates. A word that it does not list says nothing."""
    phase = text_at(obj, *kind.phase_at)
    if phase is None:
        return StatusReport(Status.PENDING)
    status = next((status for word, status in kind.phases.items() if word.lower() == phase.lower()), None)
    since = time_at(obj, *kind.finished_at) if status in FINAL else None
    return StatusReport(status, phase, since, text_at(obj, *kind.reason_at), text_at(obj, *kind.message_at))


def _volcano(kind: Kind, obj: Object) -> StatusReport:
    report = _phase(kind, obj)
    # Its conditions have no type: each is a phase that the job has been in.
    entries = _conditions_of(obj)
    ran = [utc(entry.last_transition_time) for entry in entries if entry.status == "Running"]
    report = report._replace(started_at=min(filter(None, ran), default=None))
    runs = [next(run) for phase, run in groupby(entries, lambda entry: entry.status) if phase == "Running"]
    if report.status is Status.RUNNING and len(runs) > 1:
        return report._replace(since=utc(runs[-1].last_transition_time))
    if report.native_status == "Aborted":  # with no pod left, no counter moves this time
        return report._replace(since=time_at(obj, *kind.finished_at))
    # Volcano creates no pod until the queue has let the job in.
    if report.native_status == "Pending" and not any(count_at(obj, f"status.{name}") for name in _VOLCANO_COUNTERS):
        return report._replace(status=Status.QUEUED, since=None if ran else _created_at(obj))
    return report


def _ray(kind: Kind, obj: Object) -> StatusReport:
    """The application's status says how the job ended. The deployment's can lag behind it for good."""
    report, outcome = _phase(kind, obj), text_at(obj, "status.jobStatus")
    if report.native_status == "ValidationFailed":
        return report._replace(reason=report.reason or report.native_status)
    if report.status is Status.RUNNING and outcome in _RAY_OUTCOMES:
        retries = outcome == "FAILED" and count_at(obj, "status.failed") < count_at(obj, "spec.backoffLimit")
        since = time_at(obj, "status.rayJobInfo.endTime", *kind.finished_at)
        return report._replace(status=Status.RESTARTING if retries else _RAY_OUTCOMES[outcome], since=since)
    if report.status is Status.SUCCEEDED and outcome != "SUCCEEDED":
        status = _RAY_OUTCOMES.get(outcome or "", Status.STOPPED)
        return report._replace(status=status, reason=report.reason or outcome)
    was_ready = outcome or text_at(obj, "status.rayClusterStatus.state") == "ready"
    return report._replace(never_ran=report.status is Status.FAILED and not was_ready and _gave_up(report))


def _spark(kind: Kind, obj: Object) -> StatusReport:
    """An application can stay FAILING or SUCCEEDING long after its driver ended. Its restart policy decides."""
    report, ended_at = _phase(kind, obj), time_at(obj, *kind.finished_at)
    executions = count_at(obj, "status.executionAttempts")
    if report.native_status in ("FAILING", "SUCCEEDING") and ended_at:
        failed, policy = report.native_status == "FAILING", text_at(obj, "spec.restartPolicy.type")
        retries = (
            failed and policy == "OnFailure" and executions <= count_at(obj, "spec.restartPolicy.onFailureRetries")
        )
        outcome = Status.FAILED if failed else Status.SUCCEEDED
        return report._replace(status=Status.RESTARTING if retries or policy == "Always" else outcome, since=ended_at)
    no_driver = count_at(obj, "status.submissionAttempts") and not text_at(obj, "status.driverInfo.podName")
    if report.status is Status.FAILED and not executions and (no_driver or "spark-submit" in (report.message or "")):
        return report._replace(never_ran=True, cause=Cause.START_ERROR)
    return report


_FAMILIES: dict[Family, Callable[[Kind, Object], StatusReport]] = {
    "conditions": _conditions,
    "phase": _phase,
    "batch": _batch,
    "jobset": _jobset,
    "volcano": _volcano,
    "ray": _ray,
    "spark": _spark,
}
