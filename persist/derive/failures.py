"""A job's failures as reports read them: one for each attempt that failed, and the job's own if it had no such."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from persist.derive.allocations import GIB, Tenancy
from persist.derive.attempts import AttemptSpan
from persist.derive.diagnosis import Failure
from persist.derive.timeline import JobTimeline
from persist.model.records import Job
from persist.model.times import HOUR, second
from persist.model.vocabulary import Cause
from persist.normalize.error_text import fingerprint
from persist.normalize.signatures import Signatures


class _Held(NamedTuple):
    """Hours at one price."""

    gpu_model: str | None = None
    capacity_type: str | None = None
    gpu_hours: float = 0.0
    cpu_hours: float = 0.0
    memory_gib_hours: float = 0.0


def failure_columns(failure: Failure | None, signatures: Signatures) -> dict[str, Any]:
    """Those that `jobs` and `attempts` share."""
    if not failure:
        return {}
    signature, text = failure.explained(signatures)
    return {
        "failure_signature": signature.name,
        "failure_fault": signature.fault,
        "failure_fingerprint": fingerprint(text),
    }


def failure_rows(
    timeline: JobTimeline, job: Job, tenancies: Sequence[Tenancy], signatures: Signatures
) -> list[dict[str, Any]]:
    """A failure whose hours have several prices has a row for each, of which only the first is `counted`."""
    rows: list[dict[str, Any]] = []
    last_seen: dict[str, datetime] = {}
    for failure, failed_at, attempt, spans in _failures(timeline):
        signature, text = failure.explained(signatures)
        digest = fingerprint(text)
        whose = next((it for it in reversed(tenancies) if it.since <= failed_at), tenancies[0])
        culprit = next((it.record for span in spans for it in span.pods if it.record.uid == failure.pod_uid), None)
        shared = {
            "namespace": job.namespace,
            "api_group": job.api_group,
            "kind": job.kind,
            "tenant": whose.tenant,
            "owner": whose.owner,
            "queue": whose.queue,
            "created_at": job.created_at,
            "gpus": job.gpus,
            "attempt": attempt,
            "started_at": spans[0].started_at if spans else failed_at,
            "failed_at": failed_at,
            "previous_at": last_seen.get(digest),
            "signature": signature.name,
            "fault": signature.fault,
            "fingerprint": digest,
            "text": text,
            "pod_uid": failure.pod_uid,
            "node": failure.node,
            "image": (culprit and culprit.image) or job.image,
            "memory_limit_bytes": failure.memory_limit,
        }
        last_seen[digest] = failed_at
        for part, held in enumerate(_held_by_price(spans, timeline.as_of) or [_Held()]):
            rows.append(shared | held._asdict() | {"position": len(rows), "counted": int(not part)})
    return rows


def _failures(timeline: JobTimeline) -> Iterator[tuple[Failure, datetime, int | None, list[AttemptSpan]]]:
    """Each with its time, its attempt's number, and the attempts that it cost. The job's own is dated to its end."""
    found: dict[Failure, tuple[int | None, list[AttemptSpan]]] = {}
    for number, span in enumerate(timeline.spans, start=1):
        failure = span.failure
        if timeline.outcome and span is timeline.spans[-1] and failure:
            failure = timeline.failure or (None if failure.at_deletion else failure)
        # Giving way to other work is no failure, unless the job does not survive it.
        if failure and (failure.cause is not Cause.PREEMPTED or failure == timeline.failure):
            found.setdefault(failure, (number, []))[1].append(span)
    own = found.pop(timeline.failure, (None, [])) if timeline.failure else None
    for failure, (attempt, spans) in found.items():
        yield failure, spans[-1].finished_at or timeline.finished_at or failure.at, attempt, spans
    if timeline.failure and timeline.finished_at and own:
        yield timeline.failure, timeline.finished_at, *own


def _held_by_price(spans: Sequence[AttemptSpan], as_of: datetime) -> list[_Held]:
    """The most GPU-hours first."""
    sums: dict[tuple[str | None, str | None], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for span in spans:
        for it in (*(held for pod in span.pods for held in pod.allocations), *span.estimated_allocations):
            hours = (second(it.finished_at or as_of) - second(it.started_at)) / HOUR
            for resource, amount in enumerate((it.gpus, it.cpus, it.memory_bytes / GIB)):
                sums[it.gpu_model, it.capacity_type][resource] += amount * hours
    return sorted((_Held(*terms, *hours) for terms, hours in sums.items()), key=lambda it: -it.gpu_hours)


def node_seconds(spans: Sequence[AttemptSpan], replicas: int, until: datetime) -> int:
    """For how long a job was exposed to its nodes' faults. A node that replaces another is not one more."""
    total = 0
    for span in spans:
        nodes = len({pod.record.node for pod in span.pods} - {None})
        seconds = second(min(span.finished_at or until, until)) - second(span.started_at)
        total += max(seconds, 0) * min(nodes or replicas, replicas or nodes)
    return total
