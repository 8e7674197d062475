"""What a notification says."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from persist.model.change import digest
from persist.model.text import one_line
from persist.model.vocabulary import FINAL, Status
from persist.query.feed import FeedEntry, GapRecorded, JobCorrected, JobEntry, NodeSuspected
from persist.query.story import Diagnosis
from persist.query.words import counted, duration, moment
from persist.settings.feed import Rule

Tone = Literal["info", "success", "warning", "failure"]

_TONES: dict[Status, Tone] = {Status.SUCCEEDED: "success", Status.FAILED: "failure", Status.UNKNOWN: "warning"}
# Each service has its own markup, and some read it in plain text too. None gives the full-width forms a meaning.
_MARKUP = re.compile(r"[@<>&\[\]{}*~`|\\#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_FULL_WIDTH = 0xFEE0


class Message(NamedTuple):
    id: str  # the same at every delivery
    tone: Tone
    title: str
    lines: list[str]
    link: str | None
    event: dict[str, Any]  # a CloudEvent

    def as_text(self) -> tuple[str, str]:
        """The title and the body. Users' text is in both, so neither can ping anyone or carry markup."""
        lines = [*map(inert, self.lines), self.link, f"ID: {self.id}"]
        return inert(self.title), "\n".join(filter(None, lines))

    def as_json(self) -> bytes:
        summary = one_line(f"{self.title}. {' '.join(self.lines[:1])}", 2000)
        return msgspec.json.encode(self.event | {"summary": summary} | ({"link": self.link} if self.link else {}))


def inert(text: str) -> str:
    line = one_line(text)
    return _MARKUP.sub(lambda match: chr(ord(match[0]) + _FULL_WIDTH), line)


class Composer:
    """Writes one rule's messages."""

    def __init__(self, rule: Rule, dashboard: str | None) -> None:
        self._rule, self._dashboard = rule, dashboard and dashboard.rstrip("/")

    def of_entry(self, entry: FeedEntry, diagnosis: Diagnosis | None) -> Message:
        if isinstance(entry, NodeSuspected):
            return self._of_node(entry)
        if isinstance(entry, GapRecorded):
            return self._of_gap(entry)
        return self._of_job(entry, diagnosis)

    def of_counts(self, first: str, counts: Mapping[str, int]) -> Message:
        """`first` is the sequence of the first entry that was counted."""
        limit = counted(self._rule.per_minute, "message")
        lines = [
            ", ".join(f"{count:,} {what}" for what, count in sorted(counts.items(), key=lambda it: -it[1])) + ".",
            f"The rule sends {limit} a minute at most. To list them: persist feed --tail 100",
        ]
        event = _own_event("counted", f"{first}-counted", {"counts": counts, "first_sequence": first})
        title = f"{sum(counts.values()):,} more for rule {self._rule.name}"
        return self._message(event, "warning", title, lines, self._link("feed"))

    def of_test(self) -> Message:
        lines = [f"Messages of rule {self._rule.name} will arrive here."]
        event = _own_event("test", token_hex(8), {})
        return self._message(event, "info", "A test from kube-persist", lines, self._link("feed"))

    def _of_job(self, entry: JobEntry, diagnosis: Diagnosis | None) -> Message:
        job = entry.data
        error = job.failure_text or (diagnosis and diagnosis.message) if self._rule.error_text else None
        title = f"{job.kind} {job.namespace}/{job.name}: {job.status}"
        title += f" ({job.failure_cause})" if job.failure_cause else ""
        whose = ", ".join(f"{what} {it}" for what in ("tenant", "owner") if (it := getattr(job, what)))
        spent = f"Ran {duration(job.run_seconds)}, for {job.gpu_hours:,.1f} GPU-hours." if job.status in FINAL else ""
        lines = [
            diagnosis and diagnosis.summary,
            isinstance(entry, JobCorrected)
            and entry.previousstatus != job.status
            and f"This corrects its earlier end, {entry.previousstatus}.",
            job.failure_fault and f"Fault: {', '.join(filter(None, [job.failure_fault, job.failure_signature]))}.",
            error and f"Error: {error}",
            job.waiting_for and f"Waiting for: {job.waiting_for}",
            f"Cluster {job.cluster}{whose and ', '}{whose}. {spent}",
            not self._dashboard and f"More: persist show {job.uid} --cluster {job.cluster}",
        ]
        if not self._rule.error_text:
            entry = msgspec.structs.replace(entry, data=msgspec.structs.replace(job, failure_text=None))
        link = self._link("jobs", job.uid, cluster=job.cluster)
        return self._message(entry, _TONES.get(job.status, "info"), title, [it for it in lines if it], link)

    def _of_node(self, entry: NodeSuspected) -> Message:
        node = entry.data
        lines = [
            f"In the last week, {node.failed_jobs:,} of its {counted(node.jobs, 'job')} failed there first, "
            f"where {node.expected_failed_jobs:g} would be usual.",
            "Causes: " + ", ".join(f"{count:,} {cause}" for cause, count in node.causes.items()) + ".",
        ]
        link = self._link("nodes", node.node, cluster=node.cluster, since="7d")
        return self._message(entry, "warning", f"Node {node.node} of cluster {node.cluster} looks faulty", lines, link)

    def _of_gap(self, entry: GapRecorded) -> Message:
        gap = entry.data
        where = f" in namespace {gap.namespace}" if gap.namespace else ""
        line = (
            f"Changes of {gap.resource}{where} were missed from {moment(gap.started_at)} to {moment(gap.finished_at)}."
        )
        title = f"Cluster {gap.cluster} has a gap in its history ({gap.cause})"
        return self._message(entry, "warning", title, [line], self._link("health"))

    def _message(self, event: object, tone: Tone, title: str, lines: list[str], link: str | None) -> Message:
        told = msgspec.to_builtins(event) | {"rule": self._rule.name}
        identity = digest(" ".join(told[name] for name in ("rule", "source", "id")).encode())
        return Message(f"msg-{identity}", tone, title, lines, link, told)

    def _link(self, *path: str, **query: str) -> str | None:
        page = "/".join(quote(part, safe="") for part in path) + (f"?{urlencode(query)}" if query else "")
        return self._dashboard and f"{self._dashboard}/#/{page}"


def _own_event(name: str, identity: str, data: object) -> dict[str, object]:
    kind = f"io.kube-persist.notification.{name}.v1"
    return {
        "specversion": "1.0",
        "type": kind,
        "source": "/notify",
        "id": identity,
        "time": datetime.now(UTC),
        "data": data,
    }
