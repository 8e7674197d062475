"""What became of every GPU-hour that the clusters had: capacity = unavailable + unallocated + held + unknown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import pairwise
from math import fsum
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias

from msgspec import Struct

from persist.model.origin import StoredCluster
from persist.model.times import HOUR, time_at
from persist.model.vocabulary import Status
from persist.query.base import InvalidQuery, QueryContext, flag
from persist.query.completeness import MAX_AGE, Completeness
from persist.query.filters import WindowQuery, gpu_model_names, parse_zone
from persist.query.held import held_hours
from persist.query.installed import Capacity, NodeHours
from persist.query.lazy import Select, sa, tables
from persist.query.periods import UNITS, Periods, finest_unit, periods_of
from persist.query.pruned import pruned_warnings

Hours: TypeAlias = defaultdict[str, float]

_ALWAYS = ("region", "cluster", "gpu_model")
_OF_NODES = (*_ALWAYS, "capacity_type", "instance_type", "zone", "node")
_OF_HOLDERS = ("tenant", "owner", "namespace", "queue", "kind")
DIMENSIONS = (*_OF_NODES, *_OF_HOLDERS, *UNITS)

_UNAVAILABLE = {"NotReady": "not_ready", "Cordoned": "cordoned", "Ready": "unhealthy"}
# Of the hours that do not count as lost. A job that failed may have been suspended before.
_OUTCOMES = {Status.SUCCEEDED: "succeeded"} | dict.fromkeys((Status.STOPPED, Status.UNKNOWN, Status.FAILED), "stopped")
_OF_JOBS = ("succeeded", "failed", "preempted", "stopped", "unfinished")
_HELD = (*_OF_JOBS, "other")
_NEGLIGIBLE = 0.005  # GPU-hours that rounding the shares of MIG slices may leave


class CapacityRow(Struct, kw_only=True):
    """What is not held is None where no node is known, or the caller does not see whole clusters."""

    key: dict[str, str | None] = {}  # by dimension, as in usage
    capacity_gpu_hours: float | None = None  # the sum of the next four
    unavailable_gpu_hours: float | None = None
    unallocated_gpu_hours: float | None = None
    held_gpu_hours: float = 0.0
    unknown_gpu_hours: float | None = None
    not_ready_gpu_hours: float | None = None  # these three make `unavailable`
    cordoned_gpu_hours: float | None = None
    unhealthy_gpu_hours: float | None = None
    job_gpu_hours: float = 0.0  # these two make `held`
    other_gpu_hours: float = 0.0
    succeeded_gpu_hours: float = 0.0  # these five make `job`
    failed_gpu_hours: float = 0.0
    preempted_gpu_hours: float = 0.0
    stopped_gpu_hours: float = 0.0
    unfinished_gpu_hours: float = 0.0
    free_gpus: float | None = None  # unallocated, as the period's mean
    free_nodes: float | None = None  # on which every GPU was, likewise
    fragmentation: float | None = None  # the share of unallocated hours that were on no such node

    def figures(self) -> dict[str, float | None]:
        values = {name: getattr(self, name) for name in CAPACITY_FIGURES}
        return {name: value and round(value, 9) for name, value in values.items()}


CAPACITY_FIGURES = tuple(name for name in CapacityRow.__struct_fields__ if name != "key")


class CapacityReport(Struct, kw_only=True):
    """Rows are in order of time, then of size. `since` and `until` are None for an empty history."""

    since: datetime | None
    until: datetime | None
    timezone: str
    by: list[str]
    rows: list[CapacityRow]
    total: CapacityRow
    warnings: list[str]


class CapacityQuery(WindowQuery[CapacityReport], frozen=True, kw_only=True):
    """Split the clusters' GPU-hours into those that were unavailable, unallocated, held, or not observed."""

    is_report: ClassVar[bool] = True

    by: Annotated[tuple[str, ...], flag("What to group by, joined by commas.", metavar="WHAT", choices=DIMENSIONS)] = ()
    gpu_model: Annotated[str | None, flag("Only on this model of GPU.")] = None

    def run(self, ctx: QueryContext) -> CapacityReport:
        ctx, by = ctx.for_totals(), _dimensions(self.by)
        completeness, unit = Completeness(ctx, self), finest_unit(by)
        periods, horizon = self._periods(ctx, completeness.clusters, unit, parse_zone(self.timezone))
        report = CapacityReport(
            since=self.since or (time_at(periods.bounds[0]) if periods else None),
            until=self.until or (time_at(max(horizon, periods.bounds[0])) if periods else None),
            timezone=self.timezone,
            by=by,
            rows=[],
            total=CapacityRow(),
            warnings=[*completeness.warnings(), *completeness.late_start()],
        )
        if periods:
            models = gpu_model_names(self.gpu_model) if self.gpu_model else None
            cells = {it: hours for it, hours in _Ledger(ctx, periods, horizon, by).cells.items() if it.is_of(models)}
            _fill(report, periods, horizon, cells)
            report.warnings += _left_out(ctx, {it.cluster for it in cells if not it.has_nodes})
            if {"instance_type", "zone", "node"} & set(by):
                report.warnings += pruned_warnings(ctx, self, "their hours name no node")
        return report

    def _periods(
        self, ctx: QueryContext, clusters: Sequence[StoredCluster], unit: str | None, zone: tzinfo
    ) -> tuple[Periods | None, int]:
        """Those of `usage`, widened to the nodes' history; and the time up to which nodes count."""
        if not clusters:
            return None, 0
        is_silent = any(it.collected and not it.retired and it.last_seen_at < ctx.now - MAX_AGE for it in clusters)
        last_seen, period = max(it.last_seen_at for it in clusters), tables.node_states.c
        nodes = sa.select(sa.func.min(period.start_second), sa.func.max(period.start_second))
        nodes = nodes.where(ctx.wholly_visible(tables.node_states))
        nodes = nodes if self.since else nodes.where(period.known == sa.true())
        first, latest = ctx.rows(nodes)[0]
        end = self.until or (ctx.now if is_silent else max(last_seen, time_at(latest or 0)))
        horizon = int(min(end, max(ctx.now, last_seen)).timestamp())
        edges = [horizon, *(held.bounds if (held := periods_of(ctx, self, clusters, None, zone)) else ())]
        since = max(min(first or horizon, *edges), int(self.since.timestamp()) if self.since else 0)
        return (Periods(since, max(edges), unit, zone) if since < max(edges) else None), horizon


def _dimensions(texts: Sequence[str]) -> list[str]:
    names = [part.strip().lower().replace("-", "_") for text in texts for part in text.split(",") if part.strip()]
    if wrong := [name for name in names if name not in DIMENSIONS]:
        raise InvalidQuery(f"Capacity cannot be grouped by {wrong[0][:80]!r}. Choose among {', '.join(DIMENSIONS)}.")
    return list(dict.fromkeys(names))


def _left_out(ctx: QueryContext, clusters: Collection[str]) -> Iterator[str]:
    """Why only what was held is counted in these."""
    if ctx.scope.namespace:
        yield "Nodes belong to no namespace, so only what this one held is counted."
        return
    if hidden := ", ".join(sorted(it for it in clusters if not ctx.sees_whole(it))):
        yield f"Of {hidden}, only what your namespaces held is counted. The rest needs the right to list all pods."
    if unseen := ", ".join(sorted(filter(ctx.sees_whole, clusters))):
        yield (
            f"No node of {unseen} was seen, so only what was held there is counted. "
            "Let the collector watch nodes, or import them."
        )


class _Cell(NamedTuple):
    second: int  # in its period
    region: str
    cluster: str
    gpu_model: str | None
    values: tuple[str | None, ...]  # of the dimensions that were asked for, but for time
    has_nodes: bool  # its cluster's are known, and the caller's to see

    def is_of(self, models: Sequence[str] | None) -> bool:
        return models is None or (self.gpu_model or "").lower() in models


class _Ledger:
    """The hours of each cell, by the leaves of the tree."""

    def __init__(self, ctx: QueryContext, periods: Periods, horizon: int, by: Sequence[str]) -> None:
        self._ctx, self._by = ctx, [name for name in by if name not in UNITS]
        self.cells: dict[_Cell, Hours] = defaultdict(lambda: defaultdict(float))
        capacity = None if ctx.scope.namespace else Capacity(ctx, periods.bounds)
        self._with_nodes = capacity.coverage if capacity else {}
        changes = capacity.changes_of_source() if capacity else ()
        bounds = sorted({*periods.bounds, *(at for at in changes if periods.bounds[0] < at < periods.bounds[-1])})
        for cell, part, hours in self._held(bounds):
            self.cells[cell][part] += hours
        if capacity:
            for (region, cluster, model), second, hours in capacity.by_heartbeats(_ALWAYS, None, bounds, horizon):
                place = region, cluster, None if model == "unknown" else model
                self.cells[self._cell(second, _ALWAYS, place)]["unknown"] += hours
            names = list(dict.fromkeys([*_ALWAYS, *(name for name in self._by if name in _OF_NODES)]))
            for (*key, state), second, sums in capacity.by_nodes([*names, "state"], bounds, horizon):
                _add_nodes(self.cells[self._cell(second, names, key)], state, sums)
            self._place_the_rest()

    def _cell(self, second: int, names: Sequence[str], key: Sequence[Any]) -> _Cell:
        values = tuple(map(dict(zip(names, key, strict=True)).get, self._by))
        return _Cell(second, key[0], key[1], key[2], values, (key[0], key[1]) in self._with_nodes)

    def _held(self, bounds: Sequence[int]) -> Iterator[tuple[_Cell, str, float]]:
        names, pods = list(dict.fromkeys([*_ALWAYS, *self._by])), tables.pods
        needs_pods = any(name not in tables.daily_usage.c for name in names)

        def keys(source: sa.Table) -> Select:
            it = source.c
            asked = (it[name] if name in it else pods.c[name] for name in names)
            sql = sa.select(*asked, it.of_job, it.lost_to, it.status)
            if needs_pods:
                sql = sql.outerjoin_from(source, pods, sa.and_(pods.c.uid == it.uid, pods.c.cluster == it.cluster))
            return sql.where(self._ctx.visible(source))

        for (*key, of_job, lost_to, status), second, hours, *_ in held_hours(self._ctx, keys, bounds, not needs_pods):
            if hours:
                yield self._cell(second, names, key), _part(of_job, lost_to, status), hours

    def _place_the_rest(self) -> None:
        """Estimates, pruned totals and the first release's history name no node that was seen, but were held on one.

        So they are taken from what else their cluster had in the period, on their GPU model if that is known.
        """
        clusters: dict[Any, dict[str | None, list[Hours]]] = defaultdict(lambda: defaultdict(list))
        for cell, hours in self.cells.items():
            if cell.has_nodes:
                clusters[cell[:3]][cell.gpu_model].append(hours)
        for models in clusters.values():
            missing = {
                model: fsum(_sum(it, *_HELD) - it["on_nodes"] for it in cells) for model, cells in models.items()
            }
            left = fsum(missing.values())
            for model in sorted(models, key=lambda model: (model is None, model)):
                if (hours_due := min(missing[model], left)) > 1e-9:
                    left -= hours_due
                    sources = models[model] if model else [it for cells in models.values() for it in cells]
                    models[model][0]["excess"] += _take(hours_due, sources)


def _part(of_job: bool, lost_to: str | None, status: Status | None) -> str:
    if not of_job:
        return "other"
    return lost_to.lower() if lost_to else _OUTCOMES.get(status or Status.RUNNING, "unfinished")


def _add_nodes(hours: Hours, state: str | None, sums: NodeHours) -> None:
    for name, amount in sums._asdict().items():
        hours[_UNAVAILABLE[state or "Ready"] if name == "unavailable" else name] += amount


def _take(due: float, cells: Sequence[Hours]) -> float:
    """From each in proportion, and first from what would be called free. Return what there was no room for."""
    for names in (("unallocated", "on_free_nodes", "free_nodes"), ("unknown",)):
        if total := fsum(it[names[0]] for it in cells):
            taken = min(due, total)
            due -= taken
            for hours in cells:
                hours.update({name: hours[name] * (total - taken) / total for name in names})
    return due


def _sum(hours: Hours, *names: str) -> float:
    return fsum(hours[name] for name in names)


def _fill(report: CapacityReport, periods: Periods, horizon: int, cells: dict[_Cell, Hours]) -> None:
    groups: dict[tuple[int, tuple[str | None, ...]], dict[_Cell, Hours]] = defaultdict(dict)
    excess: Hours = defaultdict(float)
    for cell, hours in cells.items():
        groups[periods.start_of(cell.second), cell.values][cell] = hours
        excess[cell.cluster] += hours["excess"]
    ends, columns = dict(pairwise(periods.bounds)), [name for name in report.by if name not in UNITS]
    rows = {group: _row(own, min(ends[group[0]], horizon) - group[0]) for group, own in groups.items()}
    for start, values in sorted(rows, key=lambda group: (group[0], -round(_size(rows[group]), 6), repr(group))):
        row, known = rows[start, values], dict(zip(columns, values, strict=True))
        row.key = {name: periods.name(start, name) if name in UNITS else known[name] for name in report.by}
        report.rows += [row] if _size(row) else []
    report.total = _row(cells, horizon - periods.bounds[0])
    report.warnings += [
        f"In cluster {cluster}, {hours:,.2f} GPU-hours were held on nodes that were not seen, or beyond what a node "
        "advertised. They count as capacity too. What else such nodes had is not known."
        for cluster, hours in sorted(excess.items())
        if hours >= _NEGLIGIBLE
    ]


def _size(row: CapacityRow) -> float:
    return row.capacity_gpu_hours or row.held_gpu_hours


def _row(cells: dict[_Cell, Hours], seconds: int) -> CapacityRow:
    def total(*names: str) -> float:
        return fsum(hours[name] for hours in cells.values() for name in names)

    figures: dict[str, Any] = {name: total(name) for name in _HELD} | {"job": total(*_OF_JOBS), "held": total(*_HELD)}
    if not any(cell.has_nodes for cell in cells):
        return CapacityRow(**{f"{name}_gpu_hours": hours for name, hours in figures.items()})
    idle = (*_UNAVAILABLE.values(), "unallocated", "unknown")
    figures |= {name: total(name) for name in idle}
    figures |= {"unavailable": total(*_UNAVAILABLE.values()), "capacity": total(*idle, *_HELD)}
    row = CapacityRow(**{f"{name}_gpu_hours": hours for name, hours in figures.items()})
    if free := figures["unallocated"]:
        row.fragmentation = 1 - total("on_free_nodes") / free
    if seconds > 0:
        row.free_gpus, row.free_nodes = free * HOUR / seconds, total("free_nodes") * HOUR / seconds
    return row
