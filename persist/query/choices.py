"""The values that occur in the history."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from persist.model.origin import StoredCluster
from persist.model.times import DAY
from persist.query.base import Query, QueryContext
from persist.query.completeness import read_clusters
from persist.query.lazy import sa, tables


class Choices(Struct, kw_only=True):
    """The values that a filter can have, sorted."""

    regions: list[str]
    clusters: list[str]
    namespaces: list[str]
    kinds: list[str]
    tenants: list[str]
    owners: list[str]
    queues: list[str]
    gpu_models: list[str]


class ChoicesQuery(Query[Choices], frozen=True, kw_only=True):
    """List the values that filters can have."""

    def run(self, ctx: QueryContext) -> Choices:
        ctx = ctx.for_totals()  # they are what totals are grouped by
        terms, clusters = ("namespace", "kind", "tenant", "owner", "queue"), read_clusters(ctx)
        of_jobs = sa.select(*(tables.jobs.c[name] for name in terms)).where(ctx.visible(tables.jobs))
        held = _held(ctx, *terms, "gpu_model")
        holders = [*ctx.rows(of_jobs.distinct()), *held]
        return Choices(
            regions=_distinct(it.region for it in clusters),
            clusters=_distinct(it.cluster for it in clusters),
            namespaces=_distinct(row.namespace for row in holders),
            kinds=_distinct(row.kind for row in holders),
            tenants=_distinct(row.tenant for row in holders),
            owners=_distinct(row.owner for row in holders),
            queues=_distinct(row.queue for row in holders),
            gpu_models=_distinct(row.gpu_model for row in held),
        )


def _held(ctx: QueryContext, *names: str) -> Sequence[Any]:
    """The values that these columns have in allocations, from the daily sums where those stand for them."""
    held, daily = tables.allocations, tables.daily_usage
    first_days = (held.c.end_second.between(it, it + 2 * DAY) for it in sorted(ctx.namespace_creations()))
    parts = (
        sa.select(*(source.c[name] for name in names)).where(ctx.visible(source), which).distinct()
        for source, which in ((held, sa.or_(held.c.summed == sa.false(), *first_days)), (daily, sa.true()))
    )
    return ctx.rows(sa.union(*parts))


Kinds: TypeAlias = dict[str, list[tuple[str, str]]]
"""The API groups and kinds of each namespace's jobs."""


class NamespacesQuery(Query[dict[str, Kinds]], frozen=True, kw_only=True):
    """Every cluster, with the namespaces that have history. It has no route: the server checks access with it."""

    def run(self, ctx: QueryContext) -> dict[str, Kinds]:
        job = tables.jobs.c
        found: dict[str, Kinds] = {it.cluster: {} for it in read_clusters(ctx)}
        sql = sa.select(job.cluster, job.namespace, job.api_group, job.kind).where(ctx.visible(tables.jobs)).distinct()
        for cluster, namespace, api_group, kind in sorted(ctx.rows(sql)):
            found.setdefault(cluster, {}).setdefault(namespace, []).append((api_group, kind))
        pod = tables.pods.c
        jobless = sa.select(pod.cluster, pod.namespace).where(pod.job_uid.is_(None), ctx.visible(tables.pods))
        for cluster, namespace in sorted({*_held(ctx, "cluster", "namespace"), *ctx.rows(jobless.distinct())}):
            found.setdefault(cluster, {}).setdefault(namespace, [])
        return found


class ClustersQuery(Query[list[StoredCluster]], frozen=True, kw_only=True):
    """It has no route either: the server finds with it whose RBAC each cluster is under."""

    def run(self, ctx: QueryContext) -> list[StoredCluster]:
        return read_clusters(ctx)


def _distinct(values: Iterable[str | None]) -> list[str]:
    return sorted({value for value in values if value})
