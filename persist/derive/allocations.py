"""Allocations, the unit of usage: one pod holding constant requests on a node, for one tenant, for some time.

Amounts are whole billionths and times whole seconds, so sums are exact, and can be kept by their differences.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from persist.errors import InvalidRecord
from persist.model.limits import MAX_INTEGER
from persist.model.times import DAY, HOUR, second

GIB = 2**30
MICRO, NANO = 10**6, 10**9
OPEN = 2**40
"""The `end_second` of what is still held."""

_LONGEST_SECONDS = 20 * 366 * DAY
_MOST_SUMMED = 20_000  # GPUs, CPUs or GiB; more could overflow a day's sum
_since = attrgetter("since")


class Allocation(NamedTuple):
    """What one pod held or, with no node, what pods that were never seen must have held together."""

    started_at: datetime
    finished_at: datetime | None
    gpus: float
    cpus: float
    memory_bytes: int
    gpu_model: str | None = None
    capacity_type: str | None = None
    node: str | None = None
    estimated: bool = True


class Tenancy(NamedTuple):
    """Whose a holder is, until the next one begins."""

    since: datetime
    tenant: str | None
    owner: str | None
    queue: str | None
    namespace_labels: str | None  # as JSON


class Terms(NamedTuple):
    """What allocations are reported by, besides their tenancy and their node."""

    job_uid: str | None
    namespace: str
    api_group: str
    kind: str
    holder_name: str | None
    priority_class: str | None = None
    status: str | None = None  # None while its job goes on, so that a restart rewrites no earlier allocation
    failure_cause: str | None = None
    cluster_queue: str | None = None
    flavor: str | None = None
    lost_to: str | None = None


def by_tenancy(allocations: Iterable[Allocation], tenancies: Sequence[Tenancy]) -> Iterator[tuple[Allocation, Tenancy]]:
    """Cut each where a new tenancy begins."""
    for it in allocations:
        first = bisect_right(tenancies, it.started_at, lo=1, key=_since)
        end = bisect_left(tenancies, it.finished_at, lo=first, key=_since) if it.finished_at else len(tenancies)
        for at in range(first, end):
            yield it._replace(finished_at=tenancies[at].since), tenancies[at - 1]
            it = it._replace(started_at=tenancies[at].since)
        yield it, tenancies[end - 1]


class Accrual:
    """The use of one resource, as a line: `held` times a Unix time, plus `base`."""

    def __init__(self, base: int = 0, held: int = 0) -> None:
        self.base, self.held = base, held

    def add(self, amount: float, allocation: Allocation, sign: int = 1) -> None:
        nanos = sign * round(amount * NANO)
        self.base -= nanos * second(allocation.started_at)
        if allocation.finished_at:
            self.base += nanos * second(allocation.finished_at)
        else:
            self.held += nanos

    def hours(self, as_of: datetime) -> float:
        return (self.base + self.held * second(as_of)) / (NANO * HOUR)


def allocation_rows(
    allocations: Iterable[Allocation], tenancies: Sequence[Tenancy], terms: Terms, as_of: datetime, first: int = 0
) -> list[dict[str, Any]]:
    """`first` is the position of the first row."""
    pieces = enumerate(by_tenancy(allocations, tenancies), first)
    return [allocation_row(it, position, tenancy, terms, as_of) for position, (it, tenancy) in pieces]


def allocation_row(it: Allocation, position: int, tenancy: Tenancy, terms: Terms, as_of: datetime) -> dict[str, Any]:
    """Only short ones are `summed` by day. Reports read the others, so the end of a long one changes a single row."""
    start, end = second(it.started_at), second(it.finished_at) if it.finished_at else OPEN
    if second(it.finished_at or as_of) - start > _LONGEST_SECONDS:
        raise InvalidRecord("its times would make a job last for more than 20 years")
    return {
        "position": position,
        **terms._asdict(),
        "tenant": tenancy.tenant,
        "owner": tenancy.owner,
        "queue": tenancy.queue,
        "namespace_labels": tenancy.namespace_labels,
        "node": it.node,
        "gpu_model": it.gpu_model,
        "capacity_type": it.capacity_type,
        "estimated": it.estimated,
        "gpu_nanos": float(round(it.gpus * NANO)),
        "cpu_nanos": float(round(it.cpus * NANO)),
        "memory_bytes": min(it.memory_bytes, MAX_INTEGER),
        "started_at": it.started_at,
        "finished_at": it.finished_at,
        "start_second": start,
        "end_second": end,
        "summed": end - start <= DAY and max(it.gpus, it.cpus, it.memory_bytes / GIB) <= _MOST_SUMMED,
        "of_job": bool(terms.job_uid),  # which outlasts `job_uid` in a pruned total
        "pruned": False,
    }
