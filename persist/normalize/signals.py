"""The cluster's own words for failure, and the cause that each one proves."""

import re
from datetime import datetime, timedelta

from persist.model.snapshots import FailureSignal
from persist.model.vocabulary import Cause
from persist.normalize.decoding import message_of, utc

# Reasons in a pod's status, in its conditions, and in Events about it.
_DISRUPTIONS = {
    "Preempted": Cause.PREEMPTED,
    "Preempting": Cause.PREEMPTED,
    "PreemptionByScheduler": Cause.PREEMPTED,
    "PreemptionByKubeScheduler": Cause.PREEMPTED,
    "WorkloadEvictedDueToPreempted": Cause.PREEMPTED,
    "Evicted": Cause.EVICTED,
    "EvictionByEvictionAPI": Cause.EVICTED,
    "TerminationByKubelet": Cause.EVICTED,
    "NodeLost": Cause.NODE_LOST,
    "DeletionByPodGC": Cause.NODE_LOST,
    "DeletionByTaintManager": Cause.NODE_LOST,
    "NodeShutdown": Cause.NODE_LOST,
    "Shutdown": Cause.NODE_LOST,
    "DeadlineExceeded": Cause.DEADLINE_EXCEEDED,
    "UnexpectedAdmissionError": Cause.START_ERROR,
    "TopologyAffinityError": Cause.START_ERROR,
    "NodeAffinity": Cause.START_ERROR,
}
VOLCANO_EVICTION = "Evict"

# Reasons for which a container waits.
WAITING_REASONS = {
    "ErrImagePull": Cause.IMAGE_PULL,
    "ImagePullBackOff": Cause.IMAGE_PULL,
    "ErrImageNeverPull": Cause.IMAGE_PULL,
    "InvalidImageName": Cause.IMAGE_PULL,
    "ImageInspectError": Cause.IMAGE_PULL,
    "RegistryUnavailable": Cause.IMAGE_PULL,
    "CreateContainerConfigError": Cause.START_ERROR,
    "CreateContainerError": Cause.START_ERROR,
    "RunContainerError": Cause.START_ERROR,
}

# Best first: Kueue names the preemptor's job and its Workload, the scheduler its pod.
_PREEMPTORS = (
    re.compile(r"JobUID: (?!UNKNOWN\b)([\w.-]{1,128})"),
    re.compile(r"\(UID: (?!UNKNOWN\b)([\w.-]{1,128})"),
    re.compile(r"Preempted by (?:pod )?([\w./-]{1,320}) on node"),
)


# A kubelet acts within seconds, and one that is down for longer than this has its pods evicted.
SLOWEST_KUBELET = timedelta(minutes=10)


def signal_of(cause: Cause, reason: str, message: str, at: datetime | None) -> FailureSignal:
    by = _preemptor(message) if cause is Cause.PREEMPTED else None
    return FailureSignal(cause, reason or None, message_of(message), utc(at), by)


def _preemptor(message: str) -> str | None:
    return next((match[1] for pattern in _PREEMPTORS if (match := pattern.search(message))), None)


def disruption_cause(reason: str, message: str) -> Cause | None:
    """What cut a pod short, if this reason says that something did."""
    if reason == VOLCANO_EVICTION:
        return Cause.PREEMPTED if "preempt" in message or "reclaim" in message else Cause.EVICTED
    if reason in ("Terminated", "TerminationByKubelet") and "node shutdown" in message:
        return Cause.NODE_LOST
    if reason.startswith("OutOf"):  # the kubelet refused the pod: OutOfcpu, OutOfnvidia.com/gpu
        return Cause.START_ERROR
    return _DISRUPTIONS.get(reason)


def eviction_cause(reason: str) -> Cause:
    """Why Kueue took a Workload's quota back."""
    return {"Preempted": Cause.PREEMPTED, "NodeFailures": Cause.NODE_LOST}.get(reason, Cause.EVICTED)


def failure_cause(reason: str, message: str) -> Cause | None:
    """Why a job failed, where it says more than that its pods did. Reasons can be compound: `MPIJobEvicted`."""
    if "DeadlineExceeded" in reason or "active longer than specified deadline" in message:
        return Cause.DEADLINE_EXCEEDED
    if "Validation" in reason or reason == "TrainingRuntimeNotSupported":
        return Cause.INVALID
    if "Preempt" in reason:
        return Cause.PREEMPTED
    return Cause.EVICTED if "Evicted" in reason else None
