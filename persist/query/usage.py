"""Where the GPUs went: hours, shares and money for any window, by any grouping."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Annotated, Literal, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from persist.derive.prices import Prices, Terms
from persist.model.vocabulary import FINAL, Cause, Status
from persist.normalize.resources import why_uncounted
from persist.query.aggregator import Unpriced, UsageAggregator, UsageRow
from persist.query.base import QueryContext, Scope, flag
from persist.query.completeness import Completeness
from persist.query.dimensions import (
    DIMENSIONS,
    LABELS,
    has_value,
    needs_allocations,
    parse_dimensions,
    parse_where,
    tells_of_jobs,
)
from persist.query.filters import ReportQuery, Statuses, Window, enum_values, is_gpu_model, parse_zone
from persist.query.lazy import Condition, sa, tables
from persist.query.periods import UNITS, Periods, finest_unit, periods_of, window_of
from persist.query.pruned import cut_warnings, pruned_warnings

UsageOrder: TypeAlias = Literal[
    "gpu_hours", "cost", "gpu_utilization", "busy_gpu_hours", "idle_gpu_hours", "busy_cost", "idle_cost"
]
_MOST_NAMED = 10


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
        flag("What to group by, joined by commas.", metavar="WHAT", choices=(*DIMENSIONS, *LABELS)),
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
        return bool(self.selector or unfinished or any(map(needs_allocations, parse_where(self.where))))

    def check(self) -> None:
        super().check()
        enum_values(self.status, Status, "status")
        enum_values([self.cause or ""], Cause, "cause")
        parse_where(self.where)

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
        for name, values in parse_where(self.where).items():
            conditions.append(sa.or_(*(has_value(ctx, source, name, value) for value in values)))
        return conditions

    def run(self, ctx: QueryContext) -> UsageReport:
        by, zone, prices = parse_dimensions(self.by), parse_zone(self.timezone), ctx.prices()
        columns = [name for name in by if name not in UNITS]
        ctx = ctx.for_totals(by_job=bool(self.selector) or any(map(tells_of_jobs, [*by, *parse_where(self.where)])))
        completeness = Completeness(ctx, self)
        periods = periods_of(ctx, self, completeness.clusters, finest_unit(by), zone)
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
        if lost := sorted({"holder" if name == "holder" else "labels" for name in by if tells_of_jobs(name)}):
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
