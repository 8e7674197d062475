"""Listing pods, and reading their containers' runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, TypeAlias, get_args

from persist.model.records import Run
from persist.model.visibility import LOGS
from persist.model.vocabulary import Cause, Status
from persist.query.base import QueryContext, equal, flag
from persist.query.filters import Node, Owner, Statuses, Tenant, contains, enum_values, is_named, kind_names, of_job
from persist.query.job import OptionalJob, find_job
from persist.query.lazy import Column, Condition, sa, views
from persist.query.paging import ListQuery, Order, Page
from persist.query.rows import JobRow, PodRow

_NEVER_SCHEDULED = 2**31 - 1

PodOrder: TypeAlias = Literal[
    "failure", "name", "node", "created_at", "exit_code", "restarts", "held_seconds", "gpu_hours"
]
_SORT = "Greatest first, but names from A to Z. `failure` puts the culprit first, then the other pods that failed."


class PodsQuery(ListQuery[PodRow], frozen=True, kw_only=True):
    """List a job's pods by attempt, role and index, or everyone's. A pod is in a window if any of its life is."""

    job: OptionalJob = None
    status: Statuses = ()
    role: Annotated[str | None, flag("Only with this role.")] = None
    attempt: Annotated[int | None, flag("Only of this attempt.")] = None
    node: Node = None
    kind: Annotated[str | None, flag("Only of holders of this kind, such as notebook or pytorchjob.")] = None
    holder: Annotated[str | None, flag("Only of the holder with this name. * stands for any text.")] = None
    tenant: Tenant = None
    owner: Owner = None
    other: Annotated[bool, flag("Only pods of no job.")] = False
    cause: Annotated[str | None, flag("Only with this cause of failure, such as OOMKilled.")] = None
    grep: Annotated[str | None, flag("Only with this text in the name or the node's name, or with this UID.")] = None
    sort: Annotated[PodOrder | None, flag(_SORT, "--sort-by", metavar="COLUMN", choices=get_args(PodOrder))] = None

    def run(self, ctx: QueryContext) -> Page[PodRow]:
        pods, pod = views.pods, views.pods.c
        job = find_job(ctx, self.job).job if self.job else None
        sql = sa.select(pods).where(
            of_job(pods, job) if job else ctx.visible(pods),
            *equal(pods, role=(self.role or "").lower(), attempt=self.attempt, node=self.node),
            *self._of_holder(),
            *self.overlaps(pod.created_at, pod.finished_at),
        )
        if statuses := enum_values(self.status, Status, "status"):
            sql = sql.where(pod.status.in_(statuses))
        if self.cause:
            sql = sql.where(pod.failure_cause.in_(enum_values([self.cause], Cause, "cause")))
        if text := self.grep:
            sql = sql.where(sa.or_(contains(ctx, pod.name, text), contains(ctx, pod.node, text), pod.uid == text))
        return self.page(ctx, sql, _order(self.sort, job), PodRow)

    def _of_holder(self) -> Iterator[Condition]:
        pod = views.pods.c
        yield from equal(views.pods, tenant=self.tenant, owner=self.owner)
        if self.kind:
            yield sa.func.lower(pod.holder_kind).in_(kind_names(self.kind))
        if self.holder:
            yield is_named(pod.holder_name, self.holder)
        if self.other:
            yield pod.job_uid.is_(None)


def _order(sort: PodOrder | None, job: JobRow | None) -> Order:
    pod, coalesce = views.pods.c, sa.func.coalesce
    last = [pod.uid, pod.cluster]
    if sort is None and job:
        return Order("roles", [*_place(), pod.created_at, *last], descending=False)
    if sort in (None, "created_at"):
        return Order("pods", [pod.created_at, *last])
    if sort == "failure":
        culprit = pod.uid == job.failure_pod_uid if job else sa.false()
        failed = pod.failure_cause != Cause.PREEMPTED.value
        rank = sa.case((culprit, 0), (failed, 1), (pod.restarts > 0, 2), else_=3)
        return Order(sort, [rank, *_place(), pod.created_at, *last], descending=False)
    if sort in ("name", "node"):
        return Order(sort, [coalesce(pod[sort], ""), *last], descending=False)
    return Order(sort, [coalesce(pod[sort], -1), *last])


def _place() -> list[Column]:
    pod, coalesce = views.pods.c, sa.func.coalesce
    return [coalesce(pod.attempt, _NEVER_SCHEDULED), coalesce(pod.role, ""), coalesce(pod.replica_index, 0)]


def ranked_by(*conditions: Condition) -> list[Column]:
    """An order of pods: those that meet each condition in turn, then those of the last attempt by role and index."""
    attempt, *place = _place()
    preferred = (sa.case((condition, 0), else_=1) for condition in conditions)
    return [*preferred, attempt.desc(), *place, views.pods.c.created_at.desc(), views.pods.c.uid]


def runs_of(ctx: QueryContext, pod: PodRow) -> list[Run]:
    it = views.container_runs.c
    sql = sa.select(views.container_runs).where(it.pod_uid == pod.uid, it.cluster == pod.cluster)
    found = ctx.read(sql.order_by(it.container, it.run), Run)
    if not ctx.may_read(LOGS, pod):
        for run in found:
            run.log_excerpt = None
    return found


def failed_run(pod: PodRow, runs: Sequence[Run]) -> Run | None:
    """The run that best shows why a pod failed: the last, unless an earlier one is the evidence."""
    from persist.normalize.catalog import signatures_with

    def evidence(run: Run) -> tuple[bool, bool, int]:
        shown = signatures_with().of_output(run.log_excerpt or "", None).signature
        return run.exit_code == pod.exit_code, shown.role != "wrapper" and shown.cause == pod.failure_cause, run.run

    return max((run for run in runs if run.container == pod.container), key=evidence, default=None)
