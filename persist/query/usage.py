"""Where the GPUs went: hours, shares and money for any window, by any grouping."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cache, partial
from itertools import starmap
from math import fsum
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from persist.derive.prices import Prices, Rate, Terms, round_money
from persist.model.origin import StoredCluster
from persist.model.times import DAY, HOUR, time_at
from persist.model.vocabulary import FINAL, Cause, Status
from persist.normalize.resources import why_uncounted
from persist.query.base import InvalidQuery, QueryContext, Scope, flag
from persist.query.completeness import Completeness
from persist.query.filters import (
    ReportQuery,
    Statuses,
    Window,
    enum_values,
    is_gpu_model,
    parse_zone,
    requirements_of,
    same_job,
)
from persist.query.gpu_time import gpu_time
from persist.query.held import held_hours
from persist.query.installed import Capacity
from persist.query.lazy import Column, Condition, Select, sa, tables
from persist.query.periods import UNITS, Periods, number
from persist.query.pruned import cut_warnings, pruned_warnings
from persist.query.waits import queue_of

Key: TypeAlias = tuple[Any, ...]
Group: TypeAlias = tuple[int, tuple[str | None, ...]]
"""The start of a period, and a value for each of the other dimensions."""

DIMENSIONS = (
    *("tenant", "owner", "namespace", "queue", "kind", "gpu_model", "capacity_type", "region", "cluster"),
    *("holder", "cluster_queue", "priority_class", "lost_to"),
    *UNITS,
)
"""What usage can be grouped by, besides labels."""
_LABELS = ("label:NAME", "namespace-label:KEY")
UsageOrder: TypeAlias = Literal[
    "gpu_hours", "cost", "gpu_utilization", "busy_gpu_hours", "idle_gpu_hours", "busy_cost", "idle_cost"
]
_MOST_DIMENSIONS = 12
_MOST_NAMED = 10
_SUPPLIED_BY = ("region", "cluster", "gpu_model")


class UsageRow(Struct, kw_only=True):
    """Shares run from 0 to 1. Capacity is None where it is unknown, or not the caller's to see."""

    key: dict[str, str | None] = {}  # by dimension. Times read 2026-03, 2026-03-31 and 2026-03-31T14:00+05:30
    gpu_hours: float = 0.0
    cpu_hours: float = 0.0
    failed_gpu_hours: float = 0.0
    preempted_gpu_hours: float = 0.0
    estimated_gpu_hours: float = 0.0
    lost_share: float | None = None  # failed or preempted
    capacity_gpu_hours: float | None = None
    capacity_share: float | None = None  # counts only what was held where and when the capacity is known
    cost: float | None = None  # None without a price table, and where any hours have no price
    unpriced_gpu_hours: float | None = None
    memory_gib_hours: float = 0.0
    priced_cost: float | None = None  # of the hours that have a price
    measured_gpu_hours: float = 0.0  # those for which Prometheus had samples. Without any, the rest are None
    gpu_utilization: float | None = None  # busy over measured
    busy_gpu_hours: float | None = None
    idle_gpu_hours: float | None = None
    busy_cost: float | None = None  # at the GPUs' price; None where any measured hours have none
    idle_cost: float | None = None

    def figures(self) -> dict[str, float | None]:
        """Without the noise that summing leaves, as in 59.99999999999999."""
        values = {name: getattr(self, name) for name in USAGE_FIGURES}
        return {name: value and round(value, 9) for name, value in values.items()}


USAGE_FIGURES = tuple(name for name in UsageRow.__struct_fields__ if name != "key")


class Unpriced(Struct):
    """Hours that have no price."""

    gpu_model: str | None
    region: str
    capacity_type: str | None
    gpu_hours: float
    cluster: str = ""
    cpu_hours: float = 0.0
    memory_gib_hours: float = 0.0


class UsageReport(Struct, kw_only=True):
    """Rows are in order of time, then of what the query sorts by. `since` and `until` are None for an empty history."""

    since: datetime | None
    until: datetime | None
    timezone: str
    by: list[str]
    currency: str | None
    rows: list[UsageRow]
    total: UsageRow
    unpriced: list[Unpriced]
    warnings: list[str]


class UsageQuery(ReportQuery[UsageReport], frozen=True, kw_only=True):
    """Sum GPU-, CPU- and memory-hours, their cost, and the share lost to failures, within the window."""

    by: Annotated[
        tuple[str, ...],
        flag("What to group by, joined by commas.", metavar="WHAT", choices=(*DIMENSIONS, *_LABELS)),
    ] = ()
    gpu_model: Annotated[str | None, flag("Only on this model of GPU.")] = None
    status: Statuses = ()
    cause: Annotated[str | None, flag("Only what failed of this cause, such as OOMKilled.")] = None
    where: Annotated[
        tuple[str, ...],
        flag("Only one row of a grouping: holder=Notebook/lab, or tenant= for none.", metavar="WHAT=VALUE"),
    ] = ()
    sort: Annotated[
        UsageOrder, flag("Greatest first, in each period.", "--sort-by", metavar="COLUMN", choices=get_args(UsageOrder))
    ] = "gpu_hours"
    reverse: Annotated[bool, flag("Least first.")] = False

    @property
    def needs_holders(self) -> bool:
        unfinished = set(enum_values(self.status, Status, "status")) - FINAL
        return bool(self.selector or unfinished or any(map(_needs_allocations, _wanted(self.where))))

    def check(self) -> None:
        super().check()
        enum_values(self.status, Status, "status")
        enum_values([self.cause or ""], Cause, "cause")
        _wanted(self.where)

    def filters(self, ctx: QueryContext, source: sa.FromClause) -> list[Condition]:
        """The status and the cause are the job's, or the pod's where it has no job."""
        conditions = super().filters(ctx, source)
        if statuses := enum_values(self.status, Status, "status"):
            fits: Condition = source.c.status.in_(statuses)
            if unfinished := sorted(set(statuses) - FINAL):  # which only the job's own row has
                job = tables.jobs.alias().c
                its_job = sa.select(job.uid).where(job.uid == source.c.job_uid, job.cluster == source.c.cluster)
                fits |= its_job.where(job.status.in_(unfinished)).exists()
            conditions.append(fits)
        if causes := enum_values([self.cause or ""], Cause, "cause"):
            conditions.append(source.c.failure_cause.in_(causes))
        for name, values in _wanted(self.where).items():
            conditions.append(sa.or_(*(_has_value(ctx, source, name, value) for value in values)))
        return conditions

    def run(self, ctx: QueryContext) -> UsageReport:
        by, zone, prices = _dimensions(self.by), parse_zone(self.timezone), ctx.prices()
        columns = [name for name in by if name not in UNITS]
        ctx = ctx.for_totals(by_job=bool(self.selector) or any(map(_tells_of_jobs, [*by, *_wanted(self.where)])))
        completeness = Completeness(ctx, self)
        periods = periods_of(ctx, self, completeness.clusters, next((it for it in UNITS if it in by), None), zone)
        sums = UsageAggregator(ctx, self, periods, prices, columns, self.gpu_model, utilization=True)
        rows = sorted(sums.rows().items(), key=lambda it: (it[0][0], *self._rank(it[1]), repr(it[0])))
        for (start, values), row in rows:
            known = dict(zip(columns, values, strict=True))
            row.key = {name: periods.name(start, name) if periods and name in UNITS else known[name] for name in by}
        since, until = window_of(self, periods)
        return UsageReport(
            since=since,
            until=until,
            timezone=self.timezone,
            by=by,
            currency=prices.currency if prices else None,
            rows=[row for _, row in rows],
            total=sums.total(),
            unpriced=sums.unpriced(),
            warnings=[
                *completeness.warnings(),
                *completeness.late_start(),
                *self._pruned(ctx, by, periods),
                *_uncounted(ctx, self),
                *_other_prices(ctx),
                *_unmatched_prices(ctx, prices, sums.priced),
            ],
        )

    def _rank(self, row: UsageRow) -> tuple[bool, float, float]:
        """What is unknown comes last."""
        value = row.priced_cost if self.sort == "cost" else getattr(row, self.sort)
        return value is None, round(value or 0, 6) * (1 if self.reverse else -1), -round(row.gpu_hours, 6)

    def _pruned(self, ctx: QueryContext, by: Sequence[str], periods: Periods | None) -> Iterator[str]:
        wanted = replace(self, selector=None).filters(ctx, tables.allocations)
        wanted += [is_gpu_model(tables.allocations, self.gpu_model)] if self.gpu_model else []
        if self.selector:
            yield from pruned_warnings(ctx, self, "a selector leaves their hours out", *wanted)
            return
        if lost := sorted({"holder" if name == "holder" else "labels" for name in by if _tells_of_jobs(name)}):
            yield from pruned_warnings(ctx, self, f"their hours have no {' or '.join(lost)}", *wanted)
        yield from cut_warnings(ctx, self, periods.bounds if periods else (), *wanted)


def _uncounted(ctx: QueryContext, window: Window) -> list[str]:
    pod = tables.pods.c
    held = pod.scheduled_at.is_not(None), *window.overlaps(pod.scheduled_at, pod.finished_at)
    sql = sa.select(pod.uncounted).where(pod.uncounted > "", ctx.visible(tables.pods), *held)
    names = {name for (joined,) in ctx.rows(sql.distinct().limit(_MOST_NAMED)) for name in joined.split()}
    return list(map(why_uncounted, sorted(names)[:_MOST_NAMED]))


def _other_prices(ctx: QueryContext) -> list[str]:
    """Where the report and SQL would disagree, or a server's own table is passed over."""
    service = ctx.service
    if not (own := service.prices or service.default_prices) or ctx.stored_prices() in (None, own):
        return []
    if service.prices:
        return ["These costs are a what-if: --prices differs from the stored prices."]
    return ["Costs are by the stored prices, not the server's --prices. `persist migrate --prices` stores others."]


def _unmatched_prices(ctx: QueryContext, prices: Prices | None, priced: Collection[Terms]) -> list[str]:
    """Judged by the whole history, and so not for a caller who sees only some namespaces of it."""
    grants = ctx.grants()
    if not (prices and prices.unmatched(priced)) or (grants and not grants.clusters):
        return []
    recent, daily, everywhere = tables.allocations, tables.daily_usage, ctx.within(Scope())
    held = (
        sa.select(*(source.c[name] for name in Terms._fields)).where(everywhere.visible(source), which).distinct()
        for source, which in ((recent, recent.c.summed == sa.false()), (daily, sa.true()))
    )
    entries = prices.unmatched([*priced, *map(Terms._make, ctx.rows(sa.union(*held)))])
    unmatched = "; ".join(str(it) for it in entries if not it.cluster or ctx.sees_whole(it.terms.cluster))
    hint = "`persist usage --by gpu-model,region,cluster,capacity-type` lists the names in use."
    return [f"These prices match nothing in the history: {unmatched}. {hint}"] if unmatched else []


def window_of(query: ReportQuery[Any], periods: Periods | None) -> tuple[datetime | None, datetime | None]:
    first, last = (time_at(periods.bounds[end]) if periods else None for end in (0, -1))
    return query.since or first, query.until or last


def _tells_of_jobs(dimension: str) -> bool:
    """Operators put a job's name in its labels."""
    return dimension == "holder" or dimension.startswith("label:")


def _needs_allocations(dimension: str) -> bool:
    """The sums by day know only the ClusterQueues that Kueue's Workloads name."""
    return _tells_of_jobs(dimension) or dimension == "cluster_queue"


def _column(source: sa.FromClause, dimension: str) -> Column:
    if dimension == "holder":
        return source.c.kind + "/" + source.c.holder_name
    return queue_of(source)[1] if dimension == "cluster_queue" else source.c[dimension]


def _wanted(terms: Sequence[str]) -> dict[str, list[str | None]]:
    """By dimension, the values of which it must have one."""
    wanted = defaultdict(list)
    if len(terms) > _MOST_DIMENSIONS:
        raise InvalidQuery(f"Usage can be narrowed to {_MOST_DIMENSIONS} values at most. Leave some out.")
    for term in terms:
        text, equals, value = term.partition("=")
        if not (equals and (names := _dimensions([text]))) or "," in text or names[0] in UNITS:
            raise InvalidQuery(f"Usage cannot be narrowed to {term[:80]!r}. Write one such as tenant=vision.")
        wanted[names[0]].append(value or None)
    return wanted


def _has_value(ctx: QueryContext, source: sa.FromClause, dimension: str, value: str | None) -> Condition:
    """No value is the empty one too, which a label can have."""
    name = dimension.partition(":")[2]
    if dimension.startswith("label:"):
        labels = tables.job_labels.alias()
        own = sa.select(labels.c.name).where(same_job(labels, source), labels.c.name == name)
        return own.where(labels.c.value == value).exists() if value else ~own.where(labels.c.value != "").exists()
    if _is_namespace_label(dimension):  # no two engines read JSON alike
        column = source.c.namespace_labels
        known = ctx.rows(sa.select(column).where(ctx.visible(source), column.is_not(None)).distinct())
        fits = column.in_([text for (text,) in known if (json.loads(text).get(name) or None) == value])
        return fits if value else fits | column.is_(None)
    return _column(source, dimension) == value


def _is_namespace_label(dimension: str) -> bool:
    return dimension.startswith("namespace-label:")


def _dimensions(texts: Sequence[str]) -> list[str]:
    names = []
    for name in filter(None, (part.strip() for text in texts for part in text.split(","))):
        if label := re.fullmatch(r"(label|namespace[-_]label)[:=](.*)", name):
            name = f"{label[1].replace('_', '-')}:{label[2]}"
            known = [it.key for it in requirements_of(label[2])] == [label[2]]
        else:
            name = name.lower().replace("-", "_")
            known = name in DIMENSIONS
        if not known:
            raise InvalidQuery(
                f"Usage cannot be grouped by {name[:80]!r}. Choose among {', '.join((*DIMENSIONS, *_LABELS))}."
            )
        names.append(name)
    if len(set(names)) > _MOST_DIMENSIONS:
        raise InvalidQuery(f"Usage can be grouped by {_MOST_DIMENSIONS} things at most. Leave some out.")
    if [it for it in UNITS if it in names] == ["week", "month"]:
        raise InvalidQuery("A week can lie in two months. Group by one of them, or by day as well.")
    if "holder" in names:
        names.append("namespace")  # outside which a name says nothing
    return list(dict.fromkeys(names))


def periods_of(
    ctx: QueryContext, window: Window, clusters: Sequence[StoredCluster], unit: str | None, zone: tzinfo
) -> Periods | None:
    """Of the part of the window that the history reaches, if it reaches any."""
    if not clusters:
        return None
    first = min(int(it.first_seen_at.timestamp()) for it in clusters)
    last = max(int(it.last_seen_at.timestamp()) for it in clusters)
    hours = [second - second % HOUR for second in (first, last, *_held_beyond(ctx, first, last))]
    since = max(min(hours), int(window.since.timestamp()) if window.since else 0)
    until = min(max(hours) + HOUR, int(window.until.timestamp()) if window.until else max(hours) + HOUR)
    return Periods(since, until, unit, zone) if since < until else None


def _held_beyond(ctx: QueryContext, first: int, last: int) -> list[int]:
    """The earliest second in which something was held before `first`, and the latest after `last`, if any."""
    it = tables.allocations.c
    short, long, closed = it.summed == sa.true(), it.summed == sa.false(), it.finished_at.is_not(None)
    ends = (
        sa.select(end).where(*conditions, ctx.visible(tables.allocations)).scalar_subquery()
        for end, *conditions in (
            (sa.func.min(it.start_second), short, it.end_second < first + DAY),
            (sa.func.min(it.start_second), long),
            (sa.func.max(it.end_second) - 1, short, it.end_second > last),
            (sa.func.max(sa.case((closed, it.end_second - 1), else_=it.start_second)), long, it.end_second > last),
        )
    )
    return [second for second in ctx.rows(sa.select(*ends))[0] if second is not None]


class Amounts(NamedTuple):
    """In hours."""

    gpus: float = 0.0
    cpus: float = 0.0
    gibs: float = 0.0
    failed: float = 0.0
    preempted: float = 0.0
    estimated: float = 0.0
    of_capacity: float = 0.0  # held where and when the capacity is known
    measured: float = 0.0
    busy: float = 0.0
    idle: float = 0.0


class _Charge(NamedTuple):
    """What some amounts cost, and the hours that this leaves out for lack of a price."""

    cost: float = 0.0
    gpus: float = 0.0
    cpus: float = 0.0
    gibs: float = 0.0
    measured: float = 0.0
    busy_cost: float = 0.0
    idle_cost: float = 0.0

    @classmethod
    def of(cls, held: Amounts, rate: Rate) -> _Charge:
        parts = list(zip((held.gpus, held.cpus, held.gibs), rate, strict=True))
        cost = fsum(hours * price for hours, price in parts if price)
        unpriced = (hours if price is None else 0.0 for hours, price in (*parts, (held.measured, rate.per_gpu_hour)))
        return cls(cost, *unpriced, *(hours * (rate.per_gpu_hour or 0) for hours in (held.busy, held.idle)))

    @classmethod
    def sum(cls, charges: Iterable[_Charge]) -> _Charge:
        return cls(*map(fsum, zip(*charges, strict=True)))

    @property
    def is_whole(self) -> bool:
        return not (self.gpus or self.cpus or self.gibs)


class UsageAggregator:
    """A window's sums, by period and by `columns`."""

    def __init__(
        self,
        ctx: QueryContext,
        query: ReportQuery[Any],
        periods: Periods | None,
        prices: Prices | None,
        columns: Sequence[str] = (),
        gpu_model: str | None = None,
        utilization: bool = False,
    ) -> None:
        self._prices, self._columns = prices, columns
        self._held: dict[Group, list[tuple[Amounts, _Charge]]] = defaultdict(list)
        self._supplied: dict[Group, float] = defaultdict(float)
        self._unpriced: dict[Terms, list[_Charge]] = defaultdict(list)
        self.priced: set[Terms] = set()
        if not periods:
            return
        capacity, supplied_by = Capacity(ctx, periods.bounds), [name for name in columns if name in _SUPPLIED_BY]
        rates_of = cache(lambda terms: list(prices.rates(terms).items())) if prices else None
        held = _Allocations(ctx, query, gpu_model, [*columns, *(Terms._fields if prices else ())], utilization)
        for key, second, amounts in held.sums(periods.bounds, capacity.known_from(), prices.starts if prices else ()):
            charge = _Charge()
            if rates_of:
                self.priced.add(terms := Terms(*key[len(columns) :]))
                rates = rates_of(terms)
                charge = _Charge.of(amounts, rates[bisect_right(rates, second, key=lambda it: it[0]) - 1][1])
                if not charge.is_whole:
                    self._unpriced[terms].append(charge)
            if any(amounts):
                self._held[periods.start_of(second), key[: len(columns)]].append((amounts, charge))
        for key, start, hours in capacity.gpu_hours(supplied_by, gpu_model):
            self._supplied[start, tuple(map(dict(zip(supplied_by, key, strict=True)).get, columns))] += hours

    def rows(self) -> dict[Group, UsageRow]:
        """Capacity that nobody used has a row too, where the grouping is one that capacity has."""
        idle = self._supplied.keys() if set(self._columns) <= set(_SUPPLIED_BY) else ()
        return {group: self._row(self._held.get(group, []), self._capacity_of(group)) for group in {*self._held, *idle}}

    def total(self) -> UsageRow:
        capacity = fsum(self._supplied.values()) if self._supplied else None
        return self._row([part for parts in self._held.values() for part in parts], capacity)

    def unpriced(self) -> list[Unpriced]:
        found = (
            Unpriced(**terms._asdict(), gpu_hours=it.gpus, cpu_hours=it.cpus, memory_gib_hours=it.gibs)
            for terms, it in zip(self._unpriced, map(_Charge.sum, self._unpriced.values()), strict=True)
        )
        return sorted(found, key=lambda it: (-round(it.gpu_hours, 6), repr(it)))

    def _capacity_of(self, group: Group) -> float | None:
        """A tenant's share is of all that was there, since capacity is nobody's."""
        start, values = group
        shared = (value if name in _SUPPLIED_BY else None for name, value in zip(self._columns, values, strict=True))
        return self._supplied.get((start, tuple(shared)))

    def _row(self, parts: Sequence[tuple[Amounts, _Charge]], capacity: float | None) -> UsageRow:
        held = Amounts(*(fsum(amounts[field] for amounts, _ in parts) for field in range(len(Amounts._fields))))
        row = UsageRow(
            gpu_hours=held.gpus,
            cpu_hours=held.cpus,
            memory_gib_hours=held.gibs,
            failed_gpu_hours=held.failed,
            preempted_gpu_hours=held.preempted,
            estimated_gpu_hours=held.estimated,
            lost_share=(held.failed + held.preempted) / held.gpus if held.gpus else None,
            capacity_gpu_hours=capacity,
            capacity_share=held.of_capacity / capacity if capacity else None,
        )
        if held.measured:
            row.measured_gpu_hours, row.busy_gpu_hours, row.idle_gpu_hours = held.measured, held.busy, held.idle
            row.gpu_utilization = held.busy / held.measured
        if self._prices:
            charge = _Charge.sum(charge for _, charge in parts)
            row.priced_cost, row.unpriced_gpu_hours = (
                float(round_money(charge.cost, self._prices.currency)),
                charge.gpus,
            )
            row.cost = row.priced_cost if charge.is_whole else None
            if held.measured and not charge.measured:
                costs = charge.busy_cost, charge.idle_cost
                row.busy_cost, row.idle_cost = (float(round_money(it, self._prices.currency)) for it in costs)
        return row


class _Allocations(NamedTuple):
    """Those that pass a query's filters, by columns or labels."""

    ctx: QueryContext
    query: ReportQuery[Any]
    gpu_model: str | None
    by: Sequence[str]
    utilization: bool

    def sums(
        self, bounds: Sequence[int], measured_from: Mapping[str, int], price_changes: Sequence[int]
    ) -> Iterator[tuple[Key, int, Amounts]]:
        """By key, and by a second of the period."""
        cuts = {*measured_from.values(), *price_changes}
        bounds = sorted({*bounds, *(it for it in cuts if bounds[0] < it < bounds[-1])})
        by_job = self.query.needs_holders or any(map(_needs_allocations, self.by))
        measured_from = {cluster: max(second, bounds[0]) for cluster, second in measured_from.items()}

        namespace_labels = {at: it.partition(":")[2] for at, it in enumerate(self.by) if _is_namespace_label(it)}
        labels_in = cache(json.loads)

        def amounts(key: Key, second: int, gpus: float, cpus: float, gibs: float) -> tuple[Key, int, Amounts]:
            *values, lost_to, estimated, known_from = key
            for at, name in namespace_labels.items():  # no two engines read JSON alike
                values[at] = values[at] and labels_in(values[at]).get(name)
            parts = (
                lost_to == "Failed",
                lost_to == "Preempted",
                estimated,
                known_from is not None and known_from <= second,
            )
            return tuple(values), second, Amounts(gpus, cpus, gibs, *(gpus if part else 0.0 for part in parts))

        keys = partial(self._keys, measured_from=measured_from)
        yield from starmap(amounts, held_hours(self.ctx, keys, bounds, by_day=not by_job))
        measured_time = gpu_time(self.ctx, keys(tables.allocations), bounds) if self.utilization else ()
        for key, second, (measured, busy, idle) in measured_time:
            yield amounts(key, second, 0, 0, 0)[0], second, Amounts(measured=measured, busy=busy, idle=idle)

    def _keys(self, source: sa.FromClause, measured_from: Mapping[str, int]) -> Select:
        """`by`, then what the hours were lost to, whether they are estimated, and since when capacity is known."""
        keys: list[Column] = []
        joined = source
        for name in self.by:
            if name.startswith("label:"):
                labels = tables.job_labels.alias()
                named = labels.c.name == name.removeprefix("label:")
                joined = joined.outerjoin(labels, sa.and_(same_job(labels, source), named))
                keys.append(labels.c.value)
            elif _is_namespace_label(name):
                keys.append(source.c.namespace_labels)
            else:
                keys.append(_column(source, name))
        clusters = defaultdict(list)
        for cluster, second in measured_from.items():
            clusters[second].append(cluster)
        known = [(source.c.cluster.in_(names), number(second)) for second, names in clusters.items()]
        keys += [source.c.lost_to, source.c.estimated, sa.case(*known) if known else sa.cast(sa.null(), sa.BigInteger)]
        sql = sa.select(*(key.label(f"key_{at}") for at, key in enumerate(keys))).select_from(joined)
        sql = sql.where(*self.query.filters(self.ctx, source))
        if self.query.selector:  # nobody knows which pruned hours it would match
            sql = sql.where(source.c.pruned == sa.false())
        return sql.where(is_gpu_model(source, self.gpu_model)) if self.gpu_model else sql
