"""Reading a Kubernetes Event, in either of its forms, and what it proves about its object."""

import re
from datetime import datetime, timedelta

from msgspec import Raw

from persist.model.change import Object
from persist.model.snapshots import EventSnapshot, StatusEvent
from persist.model.vocabulary import Cause, Status
from persist.normalize.decoding import Count, K8sStruct, Metadata, coerce, decode, message_of, utc
from persist.normalize.identity import name_of
from persist.normalize.signals import (
    SLOWEST_KUBELET,
    WAITING_REASONS,
    disruption_cause,
    eviction_cause,
    failure_cause,
    signal_of,
)
from persist.normalize.signatures import Signatures

_POD_EVENTS = {
    "FailedScheduling": Cause.UNSCHEDULABLE,
    "NodeNotReady": Cause.NODE_LOST,
    "ErrImageNeverPull": Cause.IMAGE_PULL,
    "InspectFailed": Cause.IMAGE_PULL,
    "FailedMount": Cause.START_ERROR,
    "FailedAttachVolume": Cause.START_ERROR,
    "FailedCreatePodSandBox": Cause.START_ERROR,
    "FailedCreatePodContainer": Cause.START_ERROR,
    "FailedPrepareDynamicResources": Cause.START_ERROR,
}
_JOB_EVENTS = {
    "Preempted": Cause.PREEMPTED,
    "DeadlineExceeded": Cause.DEADLINE_EXCEEDED,
    "FailedCreate": Cause.START_ERROR,
    "FailedCreatePod": Cause.START_ERROR,
}
_EVICTED_DUE_TO = "EvictedDueTo"
# Kubeflow's reasons begin with the kind, and KubeDL's do not.
_JOB_STATUSES = {
    re.compile(r"JobEnqueued"): Status.QUEUED,
    re.compile(r"JobDequeued"): Status.PENDING,
    re.compile(r"\w*JobSucceeded|Completed|AllJobsCompleted"): Status.SUCCEEDED,
    re.compile(r"\w*JobFailed|BackoffLimitExceeded|DeadlineExceeded|PodFailurePolicy|FailedJobs"): Status.FAILED,
}
_JOB_KINDS = ("Job", "JobSet")
_LONGEST_DELAY = timedelta(days=1)  # of an Event on its way to the API server


class _Reference(K8sStruct, frozen=True):
    uid: str = ""
    kind: str = ""
    name: str = ""


class _Source(K8sStruct, frozen=True):
    component: str = ""
    host: str = ""


class _Series(K8sStruct, frozen=True):
    count: Count = 0
    last_observed_time: datetime | None = None


class _Event(K8sStruct, frozen=True):
    metadata: Metadata = Metadata()
    type: str = ""
    reason: str = ""
    event_time: datetime | None = None
    series: _Series | None = None
    reporting_instance: str = ""
    # core/v1
    involved_object: _Reference | None = None
    message: str = ""
    source: _Source | None = None
    reporting_component: str = ""
    count: Count = 0
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    # events.k8s.io
    regarding: _Reference = _Reference()
    note: str = ""
    deprecated_source: _Source = _Source()
    reporting_controller: str = ""
    deprecated_count: Count = 0
    deprecated_first_timestamp: datetime | None = None
    deprecated_last_timestamp: datetime | None = None


def read_event(data: Raw, signatures: Signatures) -> EventSnapshot:
    event = decode(data, _Event)
    subject = event.involved_object or event.regarding
    source = event.source or event.deprecated_source
    series = event.series or _Series()
    message = event.message or event.note
    first_at, last_at = _times_of(event)
    cause = (_pod_cause if subject.kind == "Pod" else _job_cause)(event.reason, message)
    signal = signal_of(cause, event.reason, message, first_at) if cause else None
    if not cause and subject.kind == "Pod" and (xid := signatures.of_xid(message)):
        signal = signal_of(xid.cause, event.reason, message, last_at)
    return EventSnapshot(
        name=name_of(event.metadata),
        object_uid=subject.uid or None,
        object_kind=subject.kind or None,
        object_name=subject.name or None,
        type=event.type or None,
        reason=event.reason or None,
        message=message_of(message),
        component=_component_of(event) or None,
        host=source.host or event.reporting_instance or None,
        occurrences=max(series.count, event.count, event.deprecated_count, 1),
        first_at=first_at,
        last_at=last_at,
        signal=signal,
        status=_job_status(event.reason, message, last_at) if last_at and subject.kind.endswith(_JOB_KINDS) else None,
    )


def event_time(obj: Object) -> datetime | None:
    """When an Event last happened, by the API server's clock."""
    return _times_of(coerce(obj, _Event) or _Event())[1]


def _component_of(event: _Event) -> str:
    return (
        (event.source or event.deprecated_source).component or event.reporting_component or event.reporting_controller
    )


def _times_of(event: _Event) -> tuple[datetime | None, datetime | None]:
    """Its first and last time. They are its reporter's, and are shifted if they contradict its creation."""
    created_at = utc(event.metadata.creation_timestamp)
    last_at = utc((event.series or _Series()).last_observed_time)
    last_at = last_at or utc(event.last_timestamp or event.deprecated_last_timestamp)
    first_at = utc(event.first_timestamp or event.deprecated_first_timestamp) or utc(event.event_time)
    first_at = first_at or min(filter(None, (last_at, created_at)), default=None)
    last_at = last_at or first_at
    if first_at and last_at and created_at:
        ahead = first_at - created_at > (SLOWEST_KUBELET if _component_of(event) == "kubelet" else _LONGEST_DELAY)
        if ahead or created_at - last_at > _LONGEST_DELAY:
            return created_at, last_at - (first_at - created_at)
    return first_at, last_at


def _job_status(reason: str, message: str, at: datetime) -> StatusEvent | None:
    for pattern, status in _JOB_STATUSES.items():
        if pattern.fullmatch(reason):
            return StatusEvent(status, at, reason, message_of(message), failure_cause(reason, message))
    return None


def _pod_cause(reason: str, message: str) -> Cause | None:
    if reason == "TaintManagerEviction":  # also sent when the eviction is called off
        return Cause.NODE_LOST if message.startswith("Marking for deletion") else None
    if reason in ("Failed", "BackOff"):  # the kubelet's words for many things
        if "pull image" in message or "pulling image" in message:
            return Cause.IMAGE_PULL
        if reason == "Failed" and message.startswith("Error: "):
            return WAITING_REASONS.get(message.removeprefix("Error: "), Cause.START_ERROR)
    return _POD_EVENTS.get(reason) or disruption_cause(reason, message)


def _job_cause(reason: str, message: str) -> Cause | None:
    if reason.startswith(_EVICTED_DUE_TO):
        return eviction_cause(reason.removeprefix(_EVICTED_DUE_TO))
    if reason == "Stopped" and message.startswith("Preempted"):  # Kueue, on the job
        return Cause.PREEMPTED
    return _JOB_EVENTS.get(reason)
