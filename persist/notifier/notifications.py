"""Sending what a rule chooses to one of its destinations, a few messages a minute at most."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import Counter

from persist.db.cursors import Cursor, Lease
from persist.errors import NotFound, PersistError
from persist.model.feed import EntryType, number_in
from persist.model.times import MINUTE
from persist.model.vocabulary import FINAL, Fault, Status
from persist.notifier.consumer import Consumer
from persist.notifier.destinations import Destination, destinations_of
from persist.notifier.messages import Composer, Message
from persist.query.base import QueryService
from persist.query.feed import FeedEntry, FeedQuery, GapRecorded, JobCorrected, JobEntry
from persist.query.filters import enum_values
from persist.query.story import Diagnosis, StoryQuery
from persist.settings.feed import Rule

NOTIFICATIONS = Counter(
    "persist_notifications",
    "Messages that were sent or that failed, and entries that were only counted.",
    ["rule", "outcome"],
)

_OLDEST = timedelta(days=1)
_LOG_DELAY = timedelta(seconds=1.5)  # a culprit's log follows its end by a moment, and may change the cause


class _Pace(Struct):
    """Kept with the cursor, so the limit holds across workers and restarts. Times are Unix times."""

    sent: list[float] = msgspec.field(default_factory=list)
    counts: dict[str, int] = msgspec.field(default_factory=dict)
    first_counted: str = ""
    counting_since: float = 0

    def has_room(self, limit: int) -> bool:
        self.sent = [at for at in self.sent if at > time.time() - MINUTE]
        return len(self.sent) < limit

    def count(self, entry: FeedEntry) -> None:
        if not self.counts:
            self.first_counted, self.counting_since = entry.sequence, time.time()
        what = entry.data.status if isinstance(entry, JobEntry) else entry.short_type
        self.counts[str(what)] = self.counts.get(what, 0) + 1

    def owes_counts(self, limit: int) -> bool:
        return bool(self.counts) and self.counting_since <= time.time() - MINUTE and self.has_room(limit)


def _pace_in(state: str | None) -> _Pace:
    return msgspec.json.decode(state or "{}", type=_Pace)


class Route:
    """A rule that has been checked, with its destinations."""

    def __init__(self, rule: Rule, dashboard: str | None) -> None:
        self.rule, self.composer = rule, Composer(rule, dashboard)
        try:
            self._types = enum_values(rule.type, EntryType, "type")
            self._faults = enum_values(rule.fault, Fault, "fault")
            filters = rule.model_dump(include=set(FeedQuery.__struct_fields__))
            more = [EntryType.CORRECTED] if EntryType.FINISHED in self._types else []
            self.query = replace(FeedQuery(**filters), type=(*self._types, *more))
            self.query.check()
            statuses = enum_values(rule.status, Status, "status")
            if statuses and FINAL.isdisjoint(statuses) and self._types == [EntryType.FINISHED]:
                raise PersistError(f"no job ends as {statuses[0]}. Add `type: status`.")
            self.destinations = destinations_of(rule)
        except PersistError as error:
            raise PersistError(f"Wrong rule {rule.name} under notify: {error}") from None

    def wants(self, entry: FeedEntry) -> bool:
        """To a rule for endings, a correction is news if it changes the status, or brings the fault that it names."""
        if isinstance(entry, GapRecorded):
            return not entry.grown  # one that is open grows every minute
        if not isinstance(entry, JobCorrected) or EntryType.CORRECTED in self._types:
            return True
        has_new_fault = bool(self._faults) and entry.previousfault not in self._faults
        return entry.data.status in FINAL and (entry.data.status != entry.previousstatus or has_new_fault)

    def still_wants(self, entry: FeedEntry) -> bool:
        """Nobody is blamed for a fault that has since turned out to be another's."""
        return not (self._faults and isinstance(entry, JobEntry)) or entry.data.failure_fault in self._faults


class Notifier(Consumer):
    def __init__(self, service: QueryService, route: Route, destination: Destination) -> None:
        self._service, self._route, self._destination = service, route, destination
        self._rule = route.rule
        self.name = f"notify/{self._rule.name}/{destination.key}"
        self.label = f"notify/{self._rule.name}/{destination.label}"
        self.since = datetime.now(UTC)

    def is_due(self, cursor: Cursor, head: int) -> bool:
        return cursor.sequence != head or _pace_in(cursor.state).owes_counts(self._rule.per_minute)

    def take_turn(self, lease: Lease) -> float:
        pace, limit = _pace_in(lease.state), self._rule.per_minute

        def save(sequence: int) -> None:
            lease.save(sequence, msgspec.json.encode(pace).decode())

        if pace.owes_counts(limit):
            self._send(self._route.composer.of_counts(pace.first_counted, pace.counts), pace)
            pace.counts = {}
            save(lease.sequence)
        page = self._service.run(replace(self._route.query, after=lease.after(), since=datetime.now(UTC) - _OLDEST))
        for entry in filter(self._route.wants, page.items):
            if not pace.has_room(limit):
                pace.count(entry)
                NOTIFICATIONS.labels(self._rule.name, "counted").inc()
                continue
            entry, diagnosis = self._with_diagnosis(entry)
            if diagnosis and not diagnosis.log_lines and (wait := _until_log_is_in(entry)):
                save(number_in(entry.sequence) - 1)
                return wait
            if self._route.still_wants(entry):
                self._send(self._route.composer.of_entry(entry, diagnosis), pace)
            save(number_in(entry.sequence))
        save(number_in(page.next_cursor))
        return 0

    def _with_diagnosis(self, entry: FeedEntry) -> tuple[FeedEntry, Diagnosis | None]:
        """With all that is known by now, unless the job has moved on."""
        if isinstance(entry, JobEntry) and entry.data.status != Status.SUCCEEDED:
            with suppress(NotFound):
                story = self._service.run(StoryQuery(job=entry.data.uid, cluster=entry.data.cluster))
                if story.job.status == entry.data.status:
                    return replace(entry, data=story.job), story.diagnosis
        return entry, None

    def _send(self, message: Message, pace: _Pace) -> None:
        try:
            self._destination.send(message)
        except PersistError:
            NOTIFICATIONS.labels(self._rule.name, "failed").inc()
            raise
        NOTIFICATIONS.labels(self._rule.name, "sent").inc()
        pace.sent.append(time.time())


def _until_log_is_in(entry: FeedEntry) -> float:
    """In seconds. An entry from a clock that is ahead does not wait."""
    age = datetime.now(UTC) - entry.recordedtime
    return (_LOG_DELAY - age).total_seconds() if abs(age) < _LOG_DELAY else 0
