"""Working out which job someone means."""

from __future__ import annotations

import difflib
from typing import Annotated

import msgspec
from msgspec import Struct

from persist.errors import NotFound
from persist.query.base import InvalidQuery, Query, QueryContext, Scope, argument
from persist.query.filters import is_kind, same_job, starts_with, unindexed
from persist.query.lazy import Condition, sa, tables, views
from persist.query.rows import JobRef, JobRow

JOB_HELP = "A job's name, KIND/NAME, or the start of its UID."
JobName = Annotated[str, argument(JOB_HELP, "JOB")]
OptionalJob = Annotated[str | None, argument("Only this job's: its name, KIND/NAME, or the start of its UID.", "JOB")]

SHORTEST_PREFIX = 4
_SHORTEST_SEARCHED_PREFIX = 8  # a shorter text in a search is more likely a number or a word
_NAMESAKES = 6
_NAMES_COMPARED = 2000


class Found(Struct):
    job: JobRow
    namesakes: list[JobRef]  # the newest few of the other jobs that the name could have meant
    currency: str | None = None  # of its cost; None while no prices are stored


class JobQuery(Query[Found], frozen=True, kw_only=True):
    """Find one job. A name that was used more than once means the newest."""

    job: JobName

    def run(self, ctx: QueryContext) -> Found:
        return find_job(ctx, self.job)


def find_job(ctx: QueryContext, text: str) -> Found:
    if not (found := _candidates(ctx, text)):
        raise NotFound(_not_found(ctx, text))
    return Found(found[0], list(map(reference_to, found[1:])), ctx.round_costs(found))


def reference_to(job: JobRow) -> JobRef:
    return msgspec.convert(job, JobRef, from_attributes=True)


def is_identified_by(text: str) -> Condition:
    """Whether this is the start of the job's UID, or the name or UID of one of its pods, child jobs or Workloads."""
    text, job, part = text.strip().lower(), views.jobs.c, tables.objects.c
    parts = sa.select(part.job_uid).where(sa.or_(part.name == text, part.uid == text))
    own = starts_with(job.uid, text) if len(text) >= _SHORTEST_SEARCHED_PREFIX else job.uid == text
    return sa.or_(own, job.uid.in_(parts))


def _candidates(ctx: QueryContext, text: str) -> list[JobRow]:
    kind, _, name = text.rpartition("/")
    found = _named(ctx, name, kind or None)
    if found or kind or len(name) < SHORTEST_PREFIX:
        return found
    found = _newest(ctx, starts_with(views.jobs.c.uid, name))
    if len(uids := sorted({job.uid for job in found})) > 1:
        raise InvalidQuery(
            f"More than one job's UID starts with {name}, such as {uids[0]} and {uids[1]}. Give more of it."
        )
    return found


def _not_found(ctx: QueryContext, text: str) -> str:
    scope, name = ctx.scope, text.rpartition("/")[2][:253]
    places = [f'{what} "{it}"' for what in ("namespace", "cluster", "region") if (it := getattr(scope, what))]
    missing = f'No job "{text[:320]}"' + (f" in {', '.join(places)}." if places else ".")
    if elsewhere := _named(ctx.within(Scope()), name, None):
        job = elsewhere[0]
        where = f"-n {job.namespace} --cluster {job.cluster}"
        return f"{missing} Did you mean {job.kind.lower()}/{job.name} {where}?"
    if owner := _owner_of_pod(ctx, name):
        return f"{missing} That is a pod of the job {owner}."
    likely = _likely_names(ctx, name)
    if close := [it for it in likely if it.startswith(name)] or difflib.get_close_matches(name, set(likely), 1, 0.7):
        return f"{missing} Did you mean {close[0]}? To list them all: persist jobs"
    return f"{missing} To list them all: persist jobs"


def _owner_of_pod(ctx: QueryContext, name: str) -> str | None:
    part, job = tables.objects.c, tables.jobs.c
    sql = sa.select(job.name).join_from(tables.objects, tables.jobs, same_job(tables.objects, tables.jobs))
    sql = sql.where(part.name == name, part.kind == "Pod", ctx.visible(tables.jobs))
    return next((row.name for row in ctx.rows(sql.order_by(unindexed(job.created_at).desc()).limit(1))), None)


def _named(ctx: QueryContext, name: str, kind: str | None) -> list[JobRow]:
    """The newest few with this name, or the one with this UID."""
    if kind:
        return _newest(ctx, views.jobs.c.name == name, is_kind(views.jobs, kind))
    # Asked of the table, since the view takes milliseconds to plan.
    is_uid = ctx.rows(sa.select(tables.jobs.c.uid).where(tables.jobs.c.uid == name, ctx.visible(tables.jobs)))
    return _newest(ctx, views.jobs.c["uid" if is_uid else "name"] == name)


def _newest(ctx: QueryContext, *conditions: Condition) -> list[JobRow]:
    """Of a job that two clusters hold, the copy that ran comes first."""
    sql = sa.select(views.jobs).where(*conditions, ctx.visible(views.jobs))
    newest = (
        unindexed(views.jobs.c.created_at).desc(),
        views.jobs.c.attempts.desc(),
        views.jobs.c.uid,
        views.jobs.c.cluster,
    )
    return ctx.read(sql.order_by(*newest).limit(_NAMESAKES), JobRow)


def _likely_names(ctx: QueryContext, name: str) -> list[str]:
    """Names among which a mistyped one may be: those that start with it, and the newest."""
    job = tables.jobs.c
    sql = sa.select(job.name).where(ctx.visible(tables.jobs))
    longer = sql.where(starts_with(job.name, name)).order_by(job.name).limit(1)
    return [
        name for (name,) in ctx.rows(longer) or ctx.rows(sql.order_by(job.created_at.desc()).limit(_NAMES_COMPARED))
    ]
