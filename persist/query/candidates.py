"""Which job to compare a job with."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from persist.errors import NotFound
from persist.model.vocabulary import Status
from persist.query.base import InvalidQuery, Query, QueryContext, Scope
from persist.query.filters import contains, is_kind, starts_with
from persist.query.job import SHORTEST_PREFIX, JobName, find_job, reference_to
from persist.query.lazy import Condition, sa, views
from persist.query.rows import JobRef, JobRow


class Candidates(Struct):
    items: list[JobRef]
    last_good: str | None  # the UID of the run that `diff` takes for `last_good`
    more: bool  # whether there are others beyond the limit


class CandidatesQuery(Query[Candidates], frozen=True, kw_only=True):
    """List the jobs that a job can be compared with, which never include itself.

    Without `name`, the other runs of its group: the last good one, then earlier ones, then later ones.
    """

    job: JobName
    name: Annotated[
        str | None,
        Meta(description="Instead, any job with this in its name, or at the start of its UID. Closest first."),
    ] = None
    limit: Annotated[int, Meta(ge=1, le=1000, description="The most to list.")] = 20

    def run(self, ctx: QueryContext) -> Candidates:
        job, it = find_job(ctx, self.job).job, views.jobs.c
        good, everywhere = last_good_run(ctx, job), ctx.within(Scope())
        if text := (self.name or "").strip():
            alike = contains(ctx, it.name, text)
            if len(text) >= SHORTEST_PREFIX:
                alike |= starts_with(it.uid, text)
            found = _others(everywhere, job, self.limit + 1, alike, first=it.name == text)
        else:
            runs = _others(ctx, job, self.limit + 1, *_same_group(job))
            found = [good, *(run for run in runs if run.uid != good.uid)] if good else runs
        return Candidates(
            list(map(reference_to, found[: self.limit])), good.uid if good else None, len(found) > self.limit
        )


def last_good_run(ctx: QueryContext, job: JobRow) -> JobRow | None:
    """The last of its group that succeeded before it was created; if none did, the last since."""
    return next(iter(_others(ctx, job, 1, *_same_group(job), views.jobs.c.status == Status.SUCCEEDED)), None)


def find_other(ctx: QueryContext, job: JobRow, text: str) -> JobRow:
    """A name that several jobs have means the closest: so a job's own name means its last namesake."""
    (kind, _, name), it = text.rpartition("/"), views.jobs.c
    named = sa.and_(it.name == name, is_kind(views.jobs, kind)) if kind else sa.or_(it.name == name, it.uid == name)
    for other in _others(ctx, job, 1, named):
        return other
    try:
        other = find_job(ctx, text).job
    except NotFound:
        if not (elsewhere := _others(ctx.within(Scope()), job, 1, it.uid == text)):  # a whole UID needs no scope
            raise
        return elsewhere[0]
    if (other.cluster, other.uid) == (job.cluster, job.uid):
        raise InvalidQuery(
            f'"{text}" is {job.name} itself. Name another job, or leave it out to compare two of its versions.'
        )
    return other


def _same_group(job: JobRow) -> list[Condition]:
    it = views.jobs.c
    same = it.run_group == job.run_group if job.run_group else it.name == job.name  # until it is derived again
    return [same, it.namespace == job.namespace, it.cluster == job.cluster]


def _others(
    ctx: QueryContext, job: JobRow, limit: int, *conditions: Condition, first: Condition | None = None
) -> list[JobRow]:
    """Closest first: in its namespace, in its cluster, and created before it."""
    it = views.jobs.c
    closer = it.namespace == job.namespace, it.cluster == job.cluster, it.created_at <= job.created_at
    order = [sa.case((each, 0), else_=1) for each in (first, *closer) if each is not None]
    sql = sa.select(views.jobs).where(*conditions, ctx.visible(views.jobs))
    sql = sql.where(sa.or_(it.uid != job.uid, it.cluster != job.cluster))
    return ctx.read(sql.order_by(*order, it.created_at.desc(), it.uid, it.cluster).limit(limit), JobRow)
