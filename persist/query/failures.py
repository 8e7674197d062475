"""Failures across the fleet, grouped by their errors."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from math import fsum
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args

from msgspec import Meta, Struct

from persist.derive.prices import Prices, Terms, round_money
from persist.model.times import time_at
from persist.model.visibility import LOGS
from persist.model.vocabulary import Fault, Status
from persist.query import filters
from persist.query.base import InvalidQuery, QueryContext, argument, equal, flag
from persist.query.completeness import Completeness
from persist.query.filters import ReportQuery, enum_values, same_job
from persist.query.lazy import Column, Condition, Select, sa, tables
from persist.query.nodes import surprise
from persist.query.paging import ListQuery, Order, Page
from persist.query.pruned import pruned_warnings
from persist.query.reliability import Reliability, reliability_by_size

if TYPE_CHECKING:
    from persist.normalize.signatures import Signatures

GroupOrder: TypeAlias = Literal["jobs", "failures", "gpu_hours", "cost", "last_seen"]
Whose = Annotated[str | None, flag("Only this fault: user, infrastructure or unknown.")]

MOST_GROUPS = 1000
_TRAITS = ("image", "node", "gpu_model", "tenant")
_SAMPLE = 200  # of a group's newest failures, and of the successes of their time
_COMMON, _RARE = 0.8, 0.2
_LEAST_SURPRISE = 3


class Trait(Struct):
    """What nearly all of a group's jobs have, and few that succeeded at that time."""

    name: str  # image, node, gpu_model or tenant
    value: str
    share: float
    share_of_successes: float


class Loss(Struct, kw_only=True):
    failures: int
    gpu_hours: float  # of the attempts that failed, whole
    cost: float | None  # None without a price table, and where any hours have no price


class FailureGroup(Loss, kw_only=True):
    fingerprint: str
    jobs: int
    signature: str
    fault: Fault
    first_seen: datetime
    last_seen: datetime
    category: str | None = None  # the signature's class
    advice: str | None = None
    error: str | None = None  # without what varies; None, like `example`, without the right to read logs
    example: str | None = None  # the newest, as it was written
    traits: list[Trait] = []


class FailureReport(Struct, kw_only=True):
    groups: list[FailureGroup]
    total_groups: int
    faults: dict[Fault, Loss]  # of all failures, whichever groups were asked for
    reliability: list[Reliability]
    currency: str | None
    warnings: list[str]


class FailuresQuery(ReportQuery[FailureReport], frozen=True, kw_only=True):
    """Group a window's failures by their errors, and say how often the infrastructure fails jobs of each size."""

    fault: Whose = None
    fingerprint: Annotated[str | None, argument("Only this group.", "FINGERPRINT")] = None
    sort: Annotated[
        GroupOrder, flag("Greatest first.", "--sort-by", metavar="COLUMN", choices=get_args(GroupOrder))
    ] = "jobs"
    limit: Annotated[int, Meta(ge=1, le=MOST_GROUPS)] = 20

    def run(self, ctx: QueryContext) -> FailureReport:
        faults, prices, signatures = _faults(self.fault), ctx.prices(), stored_signatures(ctx)
        matching = [*self.filters(ctx, tables.failures), *self.covers(tables.failures.c.failed_at)]
        matching += _has_fingerprint(self.fingerprint)
        # It expects a group for each row, and would sort them all on disk rather than hash a few hundred.
        ctx.set_in_postgresql("work_mem = '64MB'")
        sums = ctx.rows(_sums(self, matching, prices))
        loss = _pricing(prices)
        alike = defaultdict(list)
        for row in sums:
            if row.fault in faults:
                alike[row.fingerprint].append(row)
        groups = sorted((_group(rows, loss(rows)) for rows in alike.values()), key=self._rank)
        for group in groups[: self.limit]:
            self._describe(ctx, group, [*matching, tables.failures.c.fault.in_(faults)], signatures)
        struck = Counter[float]()
        for row in sums:
            if row.struck_gpus is not None and _category(signatures, row.signature) != "preemption":
                struck[row.struck_gpus] += int(row.failures)
        return FailureReport(
            groups=groups[: self.limit],
            total_groups=len(groups),
            faults={fault: loss([row for row in sums if row.fault == fault]) for fault in Fault},
            reliability=[] if self.fingerprint else reliability_by_size(ctx, self, struck),
            currency=prices.currency if prices else None,
            warnings=[*Completeness(ctx, self).warnings(), *pruned_warnings(ctx, self, "their failures are left out")],
        )

    def _rank(self, group: FailureGroup) -> tuple[Any, ...]:
        first = group.last_seen.timestamp() if self.sort == "last_seen" else getattr(group, self.sort) or 0
        return -first, -group.gpu_hours, -group.jobs, group.fingerprint

    def _describe(
        self, ctx: QueryContext, group: FailureGroup, matching: list[Condition], signatures: Signatures
    ) -> None:
        from persist.normalize.error_text import pattern_of

        it = tables.failures.c
        sql = sa.select(it.job_uid, _readable_text(ctx), *(it[name] for name in _TRAITS))
        sql = sql.where(*matching, it.fingerprint == group.fingerprint, it.counted == 1)
        sample = ctx.rows(sql.order_by(it.failed_at.desc()).limit(_SAMPLE))
        if signature := signatures.by_name.get(group.signature):
            group.category, group.advice = signature.category, signature.advice
        group.example = next((row.text for row in sample if row.text), None)
        group.error = group.example and pattern_of(group.example)
        group.traits = self._traits(ctx, list({row.job_uid: row for row in sample}.values()), group)

    def _traits(self, ctx: QueryContext, failed: Sequence[Any], group: FailureGroup) -> list[Trait]:
        """Images and nodes come and go, so only the successes of the same time are a fair comparison."""
        names = [name for name in _TRAITS if name != "node" or group.fault is not Fault.USER]
        commonest = ((name, *Counter(getattr(row, name) for row in failed).most_common(1)[0]) for name in names)
        shared = [it for it in (commonest if len(failed) > 2 else ()) if it[1] and it[2] >= _COMMON * len(failed)]
        if not shared:
            return []
        job, pod = tables.jobs.c, tables.pods.c
        sql = sa.select(job.uid, job.cluster, job.image, job.tenant).where(*self.filters(ctx, tables.jobs))
        sql = sql.where(filters.unindexed(job.status) == Status.SUCCEEDED.value)
        sql = sql.where(job.finished_at <= group.last_seen + timedelta(hours=1))
        successes = sql.order_by(job.finished_at.desc()).limit(_SAMPLE).subquery()

        def has(name: str, value: str) -> Condition:
            in_a_pod = sa.select(pod.uid).where(same_job(tables.pods, successes), pod[name] == value).exists()
            return sa.or_(*([successes.c[name] == value] if name in successes.c else []), in_a_pod)

        counts = (sa.func.count(sa.case((has(name, value), 1))) for name, value, _ in shared)
        total, *hits = ctx.rows(sa.select(sa.func.count(), *counts).select_from(successes))[0]
        traits = [
            Trait(name, value, jobs / len(failed), hit / total)
            for (name, value, jobs), hit in zip(shared, hits, strict=True)
            if hit <= _RARE * total
            and total
            and surprise(jobs, len(failed), len(failed) * (hit + 1) / (total + 2)) >= _LEAST_SURPRISE
        ]
        return sorted(traits, key=lambda it: it.share_of_successes)


class Occurrence(Struct, kw_only=True):
    """One failure: of an attempt, or of a job that had none."""

    region: str
    cluster: str
    namespace: str
    job_uid: str
    job_name: str
    kind: str
    job_status: Status  # a job may have recovered
    attempt: int | None
    failed_at: datetime
    fingerprint: str
    signature: str
    fault: Fault
    text: str | None  # None without the right to read logs
    pod_uid: str | None
    node: str | None
    image: str | None
    tenant: str | None
    gpu_hours: float


class OccurrencesQuery(ListQuery[Occurrence], frozen=True, kw_only=True):
    """List the failures that `failures` counts, newest first."""

    selector: filters.Labels = None
    kind: filters.Kind = None
    tenant: filters.Tenant = None
    owner: filters.Owner = None
    queue: filters.Queue = None
    fault: Whose = None
    fingerprint: Annotated[str | None, argument("Only this group's.", "FINGERPRINT")] = None

    def run(self, ctx: QueryContext) -> Page[Occurrence]:
        failures, it, job, part = tables.failures, tables.failures.c, tables.jobs.c, tables.failures.alias("part")
        same = same_job(part, failures), part.c.attempt == it.attempt
        hours = sa.select(sa.func.coalesce(sa.func.sum(part.c.gpu_hours), 0)).where(*same).scalar_subquery()
        computed = (
            hours.label("gpu_hours"),
            _readable_text(ctx),
            job.name.label("job_name"),
            job.status.label("job_status"),
        )
        stored = (it[name] for name in Occurrence.__struct_fields__ if name not in [each.name for each in computed])
        sql = sa.select(*stored, *computed).join_from(failures, tables.jobs, same_job(failures, tables.jobs))
        sql = sql.where(
            it.counted == 1,
            ctx.visible(failures),
            *filters.job_filters(failures, self.kind, self.tenant, self.owner, self.queue),
            *(filters.meets(failures, each) for each in filters.requirements_of(self.selector)),
            *self.covers(it.failed_at),
            *_has_fingerprint(self.fingerprint),
            it.fault.in_(_faults(self.fault)),
        )
        return self.page(ctx, sql, Order("failures", [it.failed_at, it.job_uid, it.position, it.cluster]), Occurrence)


def stored_signatures(ctx: QueryContext) -> Signatures:
    from persist.db.rules import read_rules
    from persist.normalize.catalog import signatures_with

    rules = read_rules(ctx.connection)
    return signatures_with(rules.load().signatures if rules else ())


def _category(signatures: Signatures, name: str) -> str | None:
    return it.category if (it := signatures.by_name.get(name)) else None


def _faults(asked: str | None) -> list[str]:
    return enum_values([asked or ""], Fault, "fault") or [it.value for it in Fault]


def _has_fingerprint(text: str | None) -> list[Condition]:
    digest = (text or "").strip().lower()
    if digest and (len(digest) != 12 or digest.strip("0123456789abcdef")):
        raise InvalidQuery(
            f"{digest[:80]!r} is no fingerprint: one has 12 hex digits. To search by text: persist jobs --error TEXT"
        )
    return equal(tables.failures, fingerprint=digest)


def _readable_text(ctx: QueryContext) -> Column:
    return sa.case((ctx.granted(tables.failures, LOGS), tables.failures.c.text)).label("text")


def _sums(query: FailuresQuery, matching: list[Condition], prices: Prices | None) -> Select:
    """One pass over the window gives every figure, since each row of the result has one price."""
    it, func = tables.failures.c, sa.func
    struck = sa.and_(it.fault == Fault.INFRASTRUCTURE.value, it.attempt.is_not(None))
    keys = [it.fingerprint, it.signature, it.fault, sa.case((struck, it.gpus)).label("struck_gpus")]
    keys += _price_keys(prices) if prices else []
    is_first = sa.or_(it.previous_at.is_(None), *([it.previous_at < query.since] if query.since else []))
    amounts = it.counted, it.gpu_hours, it.cpu_hours, it.memory_gib_hours, it.failed_at
    rows = (
        sa.select(*keys, *amounts, sa.case((is_first, it.counted), else_=0).label("jobs")).where(*matching).subquery()
    )
    groups = [rows.c[key.name] for key in keys]
    return sa.select(
        *groups,
        func.sum(rows.c.counted).label("failures"),
        *(func.sum(rows.c[name]).label(name) for name in ("jobs", "gpu_hours", "cpu_hours", "memory_gib_hours")),
        func.min(rows.c.failed_at).label("first_seen"),
        func.max(rows.c.failed_at).label("last_seen"),
    ).group_by(*groups)


def _price_keys(prices: Prices) -> list[Any]:
    """An attempt that ran across a change of price keeps its own times, and so a row of its own."""
    it = tables.failures.c
    terms, changes = [it[name] for name in Terms._fields], [time_at(at) for at in prices.starts[1:]]
    if not changes:
        return terms

    def period(time: Column) -> Column:
        return sa.case(*((time < change, number) for number, change in enumerate(changes)), else_=len(changes))

    crosses = period(it.started_at) != period(it.failed_at)
    times = (
        sa.case((crosses, it.started_at)).label("crosses_from"),
        sa.case((crosses, it.failed_at)).label("crosses_to"),
    )
    return [*terms, period(it.failed_at).label("period"), *times]


def _pricing(prices: Prices | None) -> Callable[[Sequence[Any]], Loss]:
    rates_of = cache(lambda terms: list(prices.rates(terms).items()) if prices else [])

    def costs(row: Any) -> Iterator[float | None]:
        assert prices
        rates = rates_of(Terms(row.gpu_model, row.region, row.capacity_type, row.cluster))
        for second, share in _shares(row, prices.starts):
            rate = rates[bisect_right(rates, second, key=lambda it: it[0]) - 1][1]
            for hours, price in zip((row.gpu_hours, row.cpu_hours, row.memory_gib_hours), rate, strict=True):
                if hours:
                    yield None if price is None else hours * share * price

    def loss(rows: Sequence[Any]) -> Loss:
        parts = [part for row in rows for part in costs(row)] if prices else [None]
        cost = float(round_money(fsum(filter(None, parts)), prices.currency)) if prices and None not in parts else None
        failures, hours = sum(int(row.failures) for row in rows), fsum(row.gpu_hours for row in rows)
        return Loss(failures=failures, gpu_hours=round(hours, 6), cost=cost)

    return loss


def _shares(row: Any, starts: Sequence[int]) -> Iterable[tuple[float, float]]:
    """From which second each share of the row's hours is priced."""
    if len(starts) == 1 or not row.crosses_from or row.crosses_from >= row.crosses_to:
        return [(starts[row.period if len(starts) > 1 else 0], 1.0)]
    start, end = row.crosses_from.timestamp(), row.crosses_to.timestamp()
    cuts = [start, *(it for it in starts if start < it < end), end]
    return [(since, (until - since) / (end - start)) for since, until in pairwise(cuts)]


def _group(rows: Sequence[Any], loss: Loss) -> FailureGroup:
    """One text nearly always has one signature."""
    kinds = Counter[tuple[str, str]]()
    for row in sorted(rows, key=lambda row: row.signature):
        kinds[row.signature, row.fault] += row.failures
    (signature, fault), _ = kinds.most_common(1)[0]
    return FailureGroup(
        fingerprint=rows[0].fingerprint,
        failures=loss.failures,
        gpu_hours=loss.gpu_hours,
        cost=loss.cost,
        jobs=sum(int(row.jobs) for row in rows),
        signature=signature,
        fault=Fault(fault),
        first_seen=min(row.first_seen for row in rows),
        last_seen=max(row.last_seen for row in rows),
    )
