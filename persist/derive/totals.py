"""A job's figures as sums over its pods, so that one pod's part can be taken away and added anew."""

from collections import Counter
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from persist.derive.allocations import NANO, Accrual, Allocation, Tenancy, Terms
from persist.derive.pods import PodSummary
from persist.model.snapshots import Role
from persist.model.times import second


class Totals(Struct, kw_only=True):
    """Those of a large, unfinished job are stored with it."""

    # What no ordinary change alters.
    job: dict[str, Any]  # its row
    attempt: dict[str, Any] | None  # the row of the open one
    terms: Terms | None  # of its allocations
    tenancies: list[Tenancy]
    roles: tuple[Role, ...]
    side_roles: list[str]
    creator: str | None
    workloads: int
    restart_attempt: int
    first_start: datetime | None  # of a container in the open attempt
    estimated: bool  # for a reason other than its pods
    waits_for_pods: bool  # so that `waiting_for` is theirs

    as_of: datetime  # the last time in its state
    last_end: datetime | None = None
    gpus: Accrual = field(default_factory=Accrual)
    cpus: Accrual = field(default_factory=Accrual)
    attempt_gpus: Accrual = field(default_factory=Accrual)
    running_pods: int = 0  # those of the open attempt that hold a node
    running_pods_since: int = 0  # the sum of the seconds at which they got it
    estimated_pods: int = 0
    restarts: int = 0
    waiting_for: dict[str, int] = {}

    def takes_part(self, pod: PodSummary) -> bool:
        return bool(pod.record.gpus or pod.record.role not in self.side_roles)

    def count(self, pod: PodSummary, sign: int, in_open_attempt: bool = True) -> None:
        it = pod.record
        self.restarts += sign * it.restarts
        if not self.takes_part(pod):
            return
        if pod.waiting_for:
            self.waiting_for[pod.waiting_for] = self.waiting_for.get(pod.waiting_for, 0) + sign
        if not (it.scheduled_at and pod.last_time):
            return
        for held in pod.allocations:
            self.add(held, sign, in_open_attempt)
        self.estimated_pods += sign * it.estimated
        self.as_of = max(self.as_of, pod.last_time)
        if it.finished_at:
            self.last_end = max(self.last_end or it.finished_at, it.finished_at)
        elif in_open_attempt:
            self.running_pods += sign
            self.running_pods_since += sign * second(it.scheduled_at)

    def add(self, held: Allocation, sign: int, in_open_attempt: bool) -> None:
        self.gpus.add(held.gpus, held, sign)
        self.cpus.add(held.cpus, held, sign)
        if in_open_attempt:
            self.attempt_gpus.add(held.gpus, held, sign)

    def rows(self) -> dict[str, list[dict[str, Any]]]:
        """Put the sums into the rows of the job and its open attempt."""
        self.waiting_for = dict(sorted((+Counter(self.waiting_for)).items()))
        self.job |= {
            "gpu_hours": self.gpus.hours(self.as_of),
            "cpu_hours": self.cpus.hours(self.as_of),
            "estimated": self.estimated or self.estimated_pods > 0,
            "restarts": self.restarts,
            "settled_second": second(self.as_of),
            "open_gpus": self.gpus.held / NANO,
            "open_cpus": self.cpus.held / NANO,
        }
        if self.waits_for_pods:  # the commonest reason
            self.job["waiting_for"] = max(self.waiting_for, key=self.waiting_for.__getitem__, default=None)
        if self.attempt:
            self.attempt["gpu_hours"] = self.attempt_gpus.hours(self.as_of)
        return {"jobs": [self.job], "attempts": [self.attempt] if self.attempt else []}
