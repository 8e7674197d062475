"""How each job is planned to end, and what really happened to it.

The mix of outcomes follows InternLM's published summary of four training clusters, AcmeTrace.
"""

from dataclasses import dataclass, field
from datetime import datetime
from random import Random
from typing import NamedTuple

from persist.demo.fleet import Admission, JobProfile
from persist.model.origin import Origin
from persist.model.times import DAY, HOUR, MINUTE
from persist.model.vocabulary import Cause, Status

NEVER_STARTS = (Cause.IMAGE_PULL, Cause.UNSCHEDULABLE)
"""Such a job waits until its owner deletes it."""

_OUTCOMES = Status.SUCCEEDED, Status.STOPPED, Status.FAILED
_LONG_ODDS, _SHORT_ODDS = (38, 44, 18), (66, 5, 29)
_CAUSE_ODDS = {
    Cause.ERROR: 30,
    Cause.CUDA_OUT_OF_MEMORY: 16,
    Cause.OOM_KILLED: 12,
    Cause.NCCL_TIMEOUT: 16,
    Cause.NODE_LOST: 25,
    Cause.INVALID: 40,
    Cause.DISK_FULL: 5,
    Cause.EVICTED: 5,
    Cause.DEADLINE_EXCEEDED: 5,
    Cause.START_ERROR: 5,
    Cause.IMAGE_PULL: 3,
    Cause.UNSCHEDULABLE: 2,
}
POLICY_AT = {"Job.batch": "spec", "PyTorchJob": "spec.runPolicy"}
"""The kinds whose users set deadlines, and where."""


class Outcome(NamedTuple):
    """What happens after `seconds` of running, unless a preemption or the bad node comes first."""

    status: Status
    seconds: int
    cause: Cause | None = None


def draw_outcome(profile: JobProfile, random: Random) -> Outcome:
    seconds = profile.median_seconds * random.lognormvariate(0, 0.55 if profile.is_long else 1)
    seconds = min(max(seconds, 20), 6 * DAY)
    (status,) = random.choices(_OUTCOMES, _LONG_ODDS if profile.is_long else _SHORT_ODDS)
    if profile.dispatched_from or (profile.cron and random.random() < 0.8):
        status = Status.SUCCEEDED
    if status is not Status.FAILED:
        return Outcome(status, int(seconds))
    causes = [cause for cause in _CAUSE_ODDS if _is_possible(profile, cause)]
    (cause,) = random.choices(causes, [_CAUSE_ODDS[cause] for cause in causes])
    if cause in NEVER_STARTS:
        return Outcome(Status.STOPPED, random.randint(3 * MINUTE, 40 * MINUTE), cause)
    if cause is Cause.DEADLINE_EXCEEDED:
        return Outcome(status, (int(seconds) // (5 * MINUTE) + 1) * 5 * MINUTE, cause)
    return Outcome(status, 15 + int(seconds * random.random() ** 2), cause)  # most bugs show early


def _is_possible(profile: JobProfile, cause: Cause) -> bool:
    return {
        Cause.CUDA_OUT_OF_MEMORY: bool(profile.needs),
        Cause.NCCL_TIMEOUT: len(profile.needs) > 1,
        Cause.NODE_LOST: profile.pool.units in profile.needs,  # so that no other job is on the node
        Cause.INVALID: profile.kind == "TrainJob",
        Cause.DEADLINE_EXCEEDED: profile.kind in POLICY_AT,
        Cause.START_ERROR: profile.pods == 1,
        Cause.UNSCHEDULABLE: profile.admission is Admission.SCHEDULER,
    }.get(cause, True)


@dataclass(slots=True)
class Allocation:
    """A pod's time on a node."""

    node: str
    gpus: float
    start: int
    end: int | None = None


@dataclass(slots=True)
class GroundTruth:
    """Recorded as it happens, independently of `persist.derive`, so that tests can compare the two."""

    origin: Origin
    namespace: str
    name: str
    uid: str
    kind: str
    outcome: Status | None = None  # None while it is alive
    cause: Cause | None = None
    culprits: tuple[str, ...] = ()  # a pod's UID; several where all are stuck alike
    attempts: int = 0
    preempted_by: list[str] = field(default_factory=list)  # a job's UID, or a pod's where the scheduler did it
    allocations: list[Allocation] = field(default_factory=list)

    def gpu_hours(self, now: datetime) -> float:
        return (
            sum(
                allocation.gpus * ((allocation.end or now.timestamp()) - allocation.start)
                for allocation in self.allocations
            )
            / HOUR
        )
