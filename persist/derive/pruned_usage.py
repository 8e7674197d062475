"""What is kept of the allocations of a pruned job, or pod of no job: their sums, with no pod, node or name.

A sum covers time in which the total held was constant, or else lies within one hour of UTC. So every such hour keeps
its amounts, and a day or a month costs the same afterwards, at whatever hour a price or a zone's day begins.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from persist.derive.allocations import GIB, NANO, Allocation, Tenancy, Terms, allocation_row
from persist.model.notices import GPU_TIME, PrunedUsage, UsageSum
from persist.model.times import HOUR, second, time_at

_RATES = {"gpu_nanos": NANO, "cpu_nanos": NANO, "memory_bytes": GIB} | {f"{name}_nanos": NANO for name in GPU_TIME}
TERMS = [name for name in PrunedUsage.__struct_fields__ if name != "sums"]


class _Stretch(NamedTuple):
    start: int
    end: int
    rates: tuple[Fraction, ...]


def sum_allocations(rows: Iterable[Mapping[str, Any]]) -> list[PrunedUsage]:
    """Of rows of `allocations` that have ended, and of their measured parts."""
    by_terms = defaultdict(list)
    for row in rows:
        by_terms[tuple(row[name] for name in TERMS)].append(row)
    return [
        PrunedUsage(**dict(zip(TERMS, terms, strict=True)), sums=sums)
        for terms in sorted(by_terms, key=repr)
        if (sums := list(map(_as_sum, _joined(_hourly_means(_constant_stretches(by_terms[terms]))))))
    ]


def _constant_stretches(rows: Iterable[Mapping[str, Any]]) -> Iterator[_Stretch]:
    steps: dict[int, list[int]] = defaultdict(lambda: [0] * len(_RATES))
    for row in rows:
        for at, name in enumerate(_RATES):
            steps[row["start_second"]][at] += int(row.get(name, 0))
            steps[row["end_second"]][at] -= int(row.get(name, 0))
    held = [0] * len(_RATES)
    for start, end in pairwise(sorted(steps)):
        held = [rate + step for rate, step in zip(held, steps[start], strict=True)]
        if any(held):
            yield _Stretch(start, end, tuple(map(Fraction, held)))


def _hourly_means(stretches: Iterable[_Stretch]) -> Iterator[_Stretch]:
    """Whole hours stay as they are, and the pieces of any other hour become one."""
    pieces = (
        _Stretch(start, end, it.rates)
        for it in stretches
        for start, end in pairwise(sorted({it.start, it.start + -it.start % HOUR, it.end - it.end % HOUR, it.end}))
        if it.start <= start and end <= it.end
    )
    for _, group in groupby(pieces, lambda it: it.start // HOUR):
        own = list(group)
        start, end = own[0].start, own[-1].end
        amounts = (sum(it.rates[at] * (it.end - it.start) for it in own) for at in range(len(_RATES)))
        yield _Stretch(start, end, tuple(Fraction(amount, end - start) for amount in amounts))


def _joined(stretches: Iterable[_Stretch]) -> list[_Stretch]:
    joined: list[_Stretch] = []
    for it in stretches:
        if joined and (joined[-1].end, joined[-1].rates) == (it.start, it.rates):
            it = it._replace(start=joined.pop().start)
        joined.append(it)
    return joined


def _as_sum(it: _Stretch) -> UsageSum:
    hours = (rate * (it.end - it.start) / (unit * HOUR) for rate, unit in zip(it.rates, _RATES.values(), strict=True))
    return UsageSum(time_at(it.start), time_at(it.end), *map(float, hours))


def pruned_rows(namespace: str, usage: Sequence[PrunedUsage]) -> Iterator[dict[str, Any]]:
    """Rows of `allocations` that hold each sum evenly, so that every report reads them as it reads the others."""
    sums = [(of, it) for of in usage for it in of.sums]
    for position, (of, it) in enumerate(sums):
        hours = (second(it.finished_at) - second(it.started_at)) / HOUR
        gpus, cpus, memory = it.gpu_hours / hours, it.cpu_hours / hours, round(it.memory_gib_hours * GIB / hours)
        held = Allocation(it.started_at, it.finished_at, gpus, cpus, memory)
        nobodys = Tenancy(it.started_at, None, None, None, None), Terms(None, namespace, of.api_group, of.kind, None)
        # A mean is seldom a whole number of billionths, and rounding it to one would move the sum.
        own = {"gpu_nanos": round(gpus * NANO, 3), "cpu_nanos": round(cpus * NANO, 3), "pruned": True}
        own |= {f"{name}_nanos": getattr(it, f"{name}_gpu_hours") * NANO / hours for name in GPU_TIME}
        row = allocation_row(held, position, *nobodys, it.finished_at)
        yield row | {name: getattr(of, name) for name in TERMS} | own
