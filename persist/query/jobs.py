"""Listing jobs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Annotated, Literal, TypeAlias, get_args

from msgspec import Meta

from persist.model.records import JOB_UTILIZATION
from persist.model.selector import Operator, Requirement
from persist.model.visibility import LOGS
from persist.model.vocabulary import FINAL, Cause, Fault, Status
from persist.query import filters, nodes, waits
from persist.query.base import QueryContext, flag
from persist.query.filters import Time, contains, enum_values, holds_at, same_job
from persist.query.job import is_identified_by
from persist.query.lazy import Column, Condition, sa, tables, views
from persist.query.paging import ListQuery, Order, Page
from persist.query.rows import JobRow

JobOrder: TypeAlias = Literal[
    "created_at", "started_at", "finished_at", "name", "gpus", "gpu_hours", "run_seconds", "wait_seconds",
    "preemptions", "cost", "gpu_utilization", "busy_gpu_hours", "idle_gpu_hours", "busy_cost", "idle_cost",
]  # fmt: skip
When: TypeAlias = Literal["alive", "created", "started", "finished"]
_GREP = "Only with this text in the name, commands, environment or annotations, or with this UID or pod."


class JobsQuery(ListQuery[JobRow], frozen=True, kw_only=True):
    """List jobs, newest first. A job is in a window if any of its life is."""

    when: Annotated[When, flag("What a job must be in the window.", metavar="WHAT", choices=get_args(When))] = "alive"
    selector: filters.Labels = None
    status: filters.Statuses = ()
    kind: filters.Kind = None
    tenant: filters.Tenant = None
    owner: filters.Owner = None
    queue: filters.Queue = None
    waiting_in: Annotated[str | None, flag("Only waiting now in this cluster queue.", metavar="QUEUE")] = None
    cause: Annotated[str | None, flag("Only with this cause of failure, such as OOMKilled.")] = None
    fault: Annotated[str | None, flag("Only those that failed by this fault: user, infrastructure or unknown.")] = None
    error: Annotated[str | None, flag("Only with this text in the error of a failure.", metavar="TEXT")] = None
    image: Annotated[str | None, flag("Only with this text in the image of a role.", metavar="TEXT")] = None
    node: Annotated[str | None, flag("Only with a pod on this node, in the window.")] = None
    failed_on: Annotated[str | None, flag("Only with an attempt that first failed on this node.", metavar="NODE")] = (
        None
    )
    name: Annotated[str | None, flag("Only with this name, in which * stands for any text.")] = None
    group: Annotated[str | None, flag("Only the runs of this experiment, CronJob, pipeline or name.")] = None
    grep: Annotated[str | None, flag(_GREP)] = None
    at: Annotated[Time | None, flag("Only those that held nodes then, or had the given status then.")] = None
    uid: Annotated[tuple[str, ...], Meta(description="Only those with one of these UIDs.")] = ()
    sort: Annotated[
        JobOrder,
        flag("Greatest first, but names from A to Z.", "--sort-by", metavar="COLUMN", choices=get_args(JobOrder)),
    ] = "created_at"

    def run(self, ctx: QueryContext) -> Page[JobRow]:
        jobs, labels, order = views.jobs, tables.job_labels, _order(self.sort, self.reverse)
        sql = sa.select(jobs).where(ctx.visible(jobs), *self._conditions(ctx))
        requirements = sorted(filters.requirements_of(self.selector), key=_breadth)
        if requirements and not filters.is_negative(requirements[0]):
            # The label's index is in order of creation, so a label that only old jobs have costs no more than another.
            sql = sql.join_from(labels, jobs, same_job(labels, jobs))
            sql = sql.where(filters.is_label(labels, requirements.pop(0)), labels.c.created_at.is_not(None))
            if self.sort == "created_at":
                order = order._replace(keys=[labels.c.created_at, labels.c.job_uid, labels.c.cluster])
        if (self.image or self.grep) and self.since:  # a walk in order of creation would not stop at the window's start
            order = order._replace(keys=list(map(filters.unindexed, order.keys)))
        page = self.page(ctx, sql.where(*(filters.meets(jobs, it) for it in requirements)), order, JobRow)
        if any(job.cost or job.busy_cost or job.idle_cost for job in page.items):
            ctx.round_costs(page.items)
        return page

    def _conditions(self, ctx: QueryContext) -> Iterator[Condition]:
        job = views.jobs.c
        yield from filters.job_filters(views.jobs, self.kind, self.tenant, self.owner, self.queue)
        if self.when != "alive":
            time = job[f"{self.when}_at"]
            yield from (time.is_not(None), *self.covers(time))
        elif not (self.node or self.failed_on):  # which go by the time on the node: a pod can outlast its job
            yield from self.overlaps(job.created_at, job.finished_at)
        statuses = enum_values(self.status, Status, "status")
        if self.at:
            yield _then(self.at, statuses)
        elif statuses:
            yield job.status.in_(statuses)
        causes = enum_values([self.cause or ""], Cause, "cause")
        if causes and not self.failed_on:
            yield job.failure_cause.in_(causes)
        if self.fault:
            yield job.failure_fault.in_(enum_values([self.fault], Fault, "fault"))
        if self.error:
            yield self._failed_with(ctx, self.error)
        if self.image:
            in_a_role = _has(tables.job_roles, contains(ctx, tables.job_roles.c.image, self.image.strip()))
            yield sa.or_(contains(ctx, job.image, self.image.strip()), in_a_role)
        if self.uid:
            yield job.uid.in_([uid for text in self.uid for uid in text.split(",")])
        if self.name:
            yield filters.is_named(job.name, self.name)
        if self.group:
            yield job.run_group == self.group
        if self.waiting_in:
            yield sa.tuple_(job.uid, job.cluster).in_(waits.waiting_in(ctx, self.waiting_in))
        if self.node:
            yield _has(tables.pods, tables.pods.c.node == self.node, *nodes.ran(ctx, self))
        if self.failed_on:
            attempt = tables.attempts.c
            there = attempt.failure_node == self.failed_on, *([attempt.end_cause.in_(causes)] if causes else [])
            yield _has(tables.attempts, *there, *nodes.failed_first(ctx, self))
        if self.grep:
            # With EXISTS, PostgreSQL would search the texts of all jobs, whatever the window.
            text = sa.select(tables.job_texts.c.content).where(same_job(tables.job_texts, views.jobs))
            in_text = contains(ctx, text.scalar_subquery(), self.grep)
            yield sa.or_(
                contains(ctx, job.name, self.grep),
                sa.and_(_manifest_visible(ctx), in_text),
                is_identified_by(self.grep),
            )

    def _failed_with(self, ctx: QueryContext, text: str) -> Condition:
        """Few jobs fail, so the search starts from the failures: those of attempts too, if they are recent enough."""
        ctx.require(LOGS)
        it, job = tables.failures.c, views.jobs.c
        sql = sa.select(it.job_uid, it.cluster).where(ctx.visible(tables.failures, LOGS))
        sql = sql.where(contains(ctx, it.text, text.strip()), *([it.failed_at >= self.since] if self.since else []))
        return sa.tuple_(job.uid, job.cluster).in_(sql)


def _manifest_visible(ctx: QueryContext) -> Condition:
    """A search would tell what a manifest holds, letter by letter."""
    if ctx.visibility is None:
        return sa.true()
    kind = views.jobs.c.kind + "." + views.jobs.c.api_group
    return sa.or_(
        sa.false(), *(sa.and_(kind == it, ctx.granted(views.jobs, it)) for it in sorted(ctx.visibility) if "." in it)
    )


def _breadth(requirement: Requirement) -> tuple[bool, bool, int]:
    return filters.is_negative(requirement), requirement.operator is not Operator.IN, len(requirement.values)


def _order(sort: str, reverse: bool) -> Order:
    key: Column = views.jobs.c[sort]
    keys = [key]
    if sort in ("started_at", "finished_at"):
        keys = [sa.case((key.is_(None), 0), else_=1), sa.func.coalesce(key, views.jobs.c.created_at)]
    elif sort == "cost" or sort in JOB_UTILIZATION:  # what is unknown comes last, from either end
        keys = [sa.func.coalesce(key, views.double(10**30 if reverse else -1))]
    return Order(sort, [*keys, views.jobs.c.uid, views.jobs.c.cluster], descending=sort != "name")


def _then(at: datetime, statuses: Collection[str]) -> Condition:
    job, stretches = views.jobs.c, tables.job_statuses
    # The job's own row rules out nearly all jobs, which saves a look at each one's stretches.
    may_fit = sa.or_(job.finished_at.is_(None), job.finished_at > at, job.status.in_(sorted(FINAL & set(statuses))))
    if statuses:
        fits = _has(stretches, holds_at(stretches, at), stretches.c.status.in_(statuses))
    else:
        fits = _has(tables.attempts, holds_at(tables.attempts, at))
    return sa.and_(job.created_at <= at, may_fit, fits)


def _has(source: sa.FromClause, *conditions: Condition) -> Condition:
    return sa.select(source.c.job_uid).where(same_job(source, views.jobs), *conditions).exists()
