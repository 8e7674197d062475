"""Windows, time zones and filters: how each is declared and read, and its SQL, which means the same on every engine."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from enum import StrEnum
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

from msgspec import Meta

from persist.errors import PersistError
from persist.model import text as texts
from persist.model.selector import Operator, Requirement, parse_selector
from persist.query.base import YEARS, InvalidQuery, Query, QueryContext, equal, flag
from persist.query.lazy import Column, Condition, sa, tables
from persist.query.rows import JobRow
from persist.settings.base import parse_duration

R = TypeVar("R")

MOST_TERMS = 12  # each is a join, and the cost of planning joins grows steeply
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LAST_CHARACTER = "\U0010ffff"

Time: TypeAlias = Annotated[datetime, Meta(tz=True)]
Zone = Annotated[str, flag("The time zone of times with no offset, of periods and of tables.", metavar="ZONE")]
Labels = Annotated[str | None, flag("Only those with these labels: team=a,tier in (x,y),!debug.", "--selector", "-l")]
Kind = Annotated[str | None, flag("Only this kind, such as pytorchjob or Job.batch.")]
Tenant = Annotated[str | None, flag("Only this tenant's.")]
Owner = Annotated[str | None, flag("Only this person's.")]
Queue = Annotated[str | None, flag("Only in this queue.")]
Node = Annotated[str | None, flag("Only on this node.")]
Statuses = Annotated[tuple[str, ...], flag("Only with this status. Repeat it, or join several with commas.")]


class WindowQuery(Query[R], frozen=True, kw_only=True):
    since: Annotated[Time | None, flag("From this time: 7d, 90m, today, 2026-03-31, 2026-03-31T14:30Z.")] = None
    until: Annotated[Time | None, flag("To just before this time.")] = None
    timezone: Zone = "UTC"

    def check(self) -> None:
        super().check()
        parse_zone(self.timezone)
        if self.since and self.until and self.since > self.until:
            raise InvalidQuery("The window ends before it starts. Give a `since` that is earlier than `until`.")

    def overlaps(self, start: Column, end: Column) -> list[Condition]:
        """What has no end goes on."""
        conditions = [start < self.until] if self.until else []
        return [*conditions, sa.or_(end.is_(None), end >= self.since)] if self.since else conditions

    def covers(self, time: Column) -> list[Condition]:
        conditions = [time < self.until] if self.until else []
        return [*conditions, time >= self.since] if self.since else conditions


Window: TypeAlias = WindowQuery[Any]


class ReportQuery(WindowQuery[R], frozen=True, kw_only=True):
    """Totals over the holders that pass the filters. An open end of the window is that of the history."""

    is_report: ClassVar[bool] = True

    selector: Labels = None
    kind: Kind = None
    tenant: Tenant = None
    owner: Owner = None
    queue: Queue = None

    def check(self) -> None:
        super().check()
        requirements_of(self.selector)

    @property
    def needs_holders(self) -> bool:
        """Whether a filter asks what the sums by day do not have."""
        return bool(self.selector)

    def filters(self, ctx: QueryContext, source: sa.FromClause) -> list[Condition]:
        """All but the window."""
        labelled = (meets(source, it) for it in requirements_of(self.selector))
        return [ctx.visible(source), *job_filters(source, self.kind, self.tenant, self.owner, self.queue), *labelled]


def job_filters(
    source: sa.FromClause, kind: str | None, tenant: str | None, owner: str | None, queue: str | None
) -> list[Condition]:
    return [*equal(source, tenant=tenant, owner=owner, queue=queue), *([is_kind(source, kind)] if kind else [])]


def parse_zone(name: str) -> tzinfo:
    try:
        return texts.parse_zone(name)
    except ValueError:
        raise InvalidQuery(f"{name[:80]!r} is not a time zone. Name one such as UTC, Asia/Kolkata or +08:00.") from None


def parse_time(text: str, zone: tzinfo = UTC, now: datetime | None = None) -> datetime:
    """`7d` ago, `now`, `today`, `yesterday`, a month, a date or a time. One with no offset is in `zone`."""
    with suppress(ValueError, OverflowError):
        time = _read_time(text.strip(), (now or datetime.now(UTC)).astimezone(zone).replace(microsecond=0))
        time = (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)
        if time.year in YEARS:
            return time
    raise InvalidQuery(
        f"{text[:80]!r} is not a time. Write one such as 7d, 90m, today, 2026-03-31 or 2026-03-31T14:30Z."
    )


def _read_time(text: str, now: datetime) -> datetime:
    word = text.lower()
    if word == "now":
        return now
    if word in _DAYS_AGO:
        return now.replace(hour=0, minute=0, second=0, fold=0) - timedelta(days=_DAYS_AGO[word])
    with suppress(ValueError):
        return now.astimezone(UTC) - parse_duration(word.removesuffix("ago"))
    return datetime.fromisoformat(f"{text}-01" if len(text) == len("2026-03") and "-" in text else text.upper())


def contains(ctx: QueryContext, column: Column, text: str) -> Condition:
    """In any case. Engines agree only on the case of ASCII, so other letters are spelled out both ways."""
    if not text.isascii():
        return column.regexp_match("".join(map(_in_any_case, text)))
    if ctx.connection.dialect.name == "postgresql":
        column = column.collate("C")  # lowers only ASCII, in a third of the time that a language's rules take
    return sa.func.lower(column).like(f"%{_escaped(text.lower())}%", escape="/")


def _in_any_case(letter: str) -> str:
    forms = sorted({form for form in (letter, letter.lower(), letter.upper()) if len(form) == 1})
    return f"[{''.join(forms)}]" if len(forms) > 1 else re.escape(letter)


def _escaped(text: str) -> str:
    return re.sub(r"[%_/]", r"/\g<0>", text)


def starts_with(column: Column, prefix: str) -> Condition:
    """As a range, which an index serves everywhere."""
    return sa.and_(column >= prefix, column < prefix + _LAST_CHARACTER)


def is_named(column: Column, pattern: str) -> Condition:
    """`*` stands for any text."""
    if "*" not in pattern:
        return column == pattern
    parts = pattern.lower().split("*")
    like = sa.func.lower(column).like("%".join(map(_escaped, parts)), escape="/")
    return sa.and_(starts_with(column, parts[0]), like) if parts[0] else like


def is_kind(source: sa.FromClause, text: str) -> Condition:
    """As kubectl takes it: in any case, singular or plural, with or without its group and version."""
    group = re.sub(r"^v\d+((alpha|beta)\d+)?\.", "", text.lower().partition(".")[2])
    return sa.and_(sa.func.lower(source.c.kind).in_(kind_names(text)), *equal(source, api_group=group))


def kind_names(text: str) -> list[str]:
    """In lower case, and without the group."""
    kind = text.lower().partition(".")[0]
    return [kind, kind.removesuffix("s")]


def is_gpu_model(source: sa.FromClause, name: str) -> Condition:
    return sa.func.lower(source.c.gpu_model).in_(gpu_model_names(name))


def gpu_model_names(name: str) -> list[str]:
    """In lower case: as it was typed, and as a node with that label is stored."""
    from persist.normalize.accelerators import model_name

    return sorted({name.lower(), (model_name(name) or name).lower()})


def enum_values(names: Iterable[str], vocabulary: Iterable[StrEnum], what: str) -> list[str]:
    """In any case, and also joined by commas."""
    known = {word.lower(): word.value for word in vocabulary}
    given = [part.strip() for text in names for part in text.split(",") if part.strip()]
    if wrong := [text for text in given if text.lower() not in known]:
        raise InvalidQuery(f"There is no {what} {wrong[0][:80]!r}. Choose among {', '.join(vocabulary)}.")
    return [known[text.lower()] for text in given]


def holds_at(source: sa.FromClause, at: datetime) -> Condition:
    return sa.and_(source.c.started_at <= at, sa.or_(source.c.finished_at.is_(None), source.c.finished_at > at))


def of_job(source: sa.FromClause, job: JobRow) -> Condition:
    return sa.and_(source.c.job_uid == job.uid, unindexed(source.c.cluster) == job.cluster)


def about_job(source: sa.FromClause, job: JobRow) -> Condition:
    """An Event can name any UID, so one from another namespace is no part of a job."""
    return sa.and_(of_job(source, job), unindexed(source.c.namespace) == job.namespace)


def same_job(one: sa.FromClause, other: sa.FromClause) -> Condition:
    return sa.and_(_job_uid(one) == _job_uid(other), one.c.cluster == other.c.cluster)


def _job_uid(source: sa.FromClause) -> Column:
    if source is tables.allocations:  # a pod of no job has labels of its own
        return sa.func.coalesce(source.c.job_uid, source.c.uid)
    return source.c.job_uid if "job_uid" in source.c else source.c.uid


def unindexed(column: Column) -> Column:
    """The same value, hidden from a planner that would walk its index instead of looking up one job's rows."""
    return sa.func.coalesce(column, column)


def requirements_of(selector: str | None) -> list[Requirement]:
    try:
        requirements = list(dict.fromkeys(parse_selector(selector or "").requirements))
    except PersistError as error:
        raise InvalidQuery(str(error)) from None
    if len(requirements) > MOST_TERMS:
        raise InvalidQuery(
            f"The selector has {len(requirements)} terms, and may have {MOST_TERMS}. "
            "For many values of one label, write 'name in (a,b)' or 'name notin (a,b)'."
        )
    return requirements


def is_negative(requirement: Requirement) -> bool:
    return requirement.operator in (Operator.NOT_IN, Operator.DOES_NOT_EXIST)


def meets(source: sa.FromClause, requirement: Requirement) -> Condition:
    labels = tables.job_labels.alias()
    found = sa.select(labels.c.name).where(same_job(labels, source), is_label(labels, requirement)).exists()
    return ~found if is_negative(requirement) else found


def is_label(labels: sa.FromClause, requirement: Requirement) -> Condition:
    """The label that a requirement asks for or, if it is negative, rules out."""
    named, value = labels.c.name == requirement.key, labels.c.value
    if requirement.operator in (Operator.IN, Operator.NOT_IN):
        return sa.and_(
            named, value == requirement.values[0] if len(requirement.values) == 1 else value.in_(requirement.values)
        )
    if not requirement.values:
        return named
    number = sa.case((value.regexp_match("^[+-]?[0-9]{1,63}$"), sa.cast(value, sa.Numeric(65, 0))))
    bound, lowest, highest = (sa.literal(it, sa.BigInteger) for it in (int(requirement.values[0]), -(2**63), 2**63 - 1))
    if requirement.operator is Operator.GREATER_THAN:
        return sa.and_(named, number > bound, number <= highest)
    return sa.and_(named, number < bound, number >= lowest)
