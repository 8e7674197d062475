"""Saying when a report needs more than the sums that `prune --keep-jobs` leaves."""

from __future__ import annotations

from collections.abc import Sequence

from persist.model.times import HOUR
from persist.query.base import QueryContext
from persist.query.filters import Window
from persist.query.integrals import number
from persist.query.lazy import Condition, sa, tables

_MOST_CUTS = 100


def pruned_warnings(ctx: QueryContext, window: Window, consequence: str, *conditions: Condition) -> list[str]:
    """If anything that was held in the window is pruned. `conditions` are on the table of allocations."""
    it = tables.allocations.c
    after = [it.end_second > int(window.since.timestamp())] if window.since else []
    before = [it.start_second < int(window.until.timestamp())] if window.until else []
    sql = sa.select(it.end_second).where(it.pruned == sa.true(), ctx.visible(tables.allocations), *after, *before)
    if not ctx.rows(sql.where(*conditions).order_by(it.end_second).limit(1)):
        return []
    return [f"Jobs or pods of this window have been pruned, and only their totals are kept: {consequence}."]


def cut_warnings(ctx: QueryContext, window: Window, bounds: Sequence[int], *conditions: Condition) -> list[str]:
    """If a period begins or ends inside an hour that has pruned totals."""
    it, cuts = tables.allocations.c, [number(bound) for bound in bounds if bound % HOUR]
    if not cuts:
        return []
    inside = [sa.or_(*(sa.and_(it.start_second < cut, it.end_second > cut) for cut in cuts[:_MOST_CUTS]))]
    consequence = "where a period begins or ends inside an hour of UTC, that hour's are divided by time"
    return pruned_warnings(ctx, window, consequence, *conditions, *(inside if len(cuts) <= _MOST_CUTS else ()))
