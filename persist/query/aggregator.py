"""Adding up what was held, with its cost and its share of capacity, by period and by dimension."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import starmap
from math import fsum
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from persist.derive.prices import Prices, Rate, Terms, round_money
from persist.query.base import QueryContext
from persist.query.dimensions import column_of, is_namespace_label, needs_allocations
from persist.query.filters import ReportQuery, is_gpu_model, same_job
from persist.query.gpu_time import gpu_time
from persist.query.held import held_hours
from persist.query.installed import Capacity
from persist.query.integrals import Key, number
from persist.query.lazy import Column, Select, sa, tables
from persist.query.periods import Periods

Group: TypeAlias = tuple[int, tuple[str | None, ...]]
"""The start of a period, and a value for each of the other dimensions."""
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
            row.priced_cost = float(round_money(charge.cost, self._prices.currency))
            row.unpriced_gpu_hours = charge.gpus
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
        by_job = self.query.needs_holders or any(map(needs_allocations, self.by))
        measured_from = {cluster: max(second, bounds[0]) for cluster, second in measured_from.items()}

        namespace_labels = {at: it.partition(":")[2] for at, it in enumerate(self.by) if is_namespace_label(it)}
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
            elif is_namespace_label(name):
                keys.append(source.c.namespace_labels)
            else:
                keys.append(column_of(source, name))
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
