"""What jobs ran with, and what differs among the runs of a group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from persist.model.records import JobParameter
from persist.model.visibility import manifests_of
from persist.normalize.run_groups import RUN_GROUP
from persist.query.base import InvalidQuery, Query, QueryContext
from persist.query.cleaning import GENERATED_KEYS
from persist.query.job import JobName, find_job
from persist.query.jobs import JobsQuery
from persist.query.paging import Page
from persist.query.rows import JobRow

RUNS_COMPARED = 200

Key = tuple[str, str]
"""A job's cluster and UID."""

_BOOKKEEPING = {f"annotation.{key}" for key in (*GENERATED_KEYS, RUN_GROUP)}


class Parameters(Struct):
    items: list[JobParameter]


class RunRow(JobRow, kw_only=True):
    parameters: dict[str, str | None]  # those that differ; empty for a caller who may not read its manifest


class ParametersQuery(Query[Parameters], frozen=True, kw_only=True):
    """List a job's flags, variables and annotations. Credentials in them are redacted."""

    job: JobName

    def run(self, ctx: QueryContext) -> Parameters:
        job = find_job(ctx, self.job).job
        ctx.require(manifests_of(job.api_group, job.kind), job)
        return Parameters(parameters_of(ctx, [job]).get((job.cluster, job.uid), []))


class RunsQuery(JobsQuery, frozen=True, kw_only=True):
    """List the runs of a `group`, each with the parameters that differ among the group's newest 200 and this page."""

    def run(self, ctx: QueryContext) -> Page[RunRow]:  # type: ignore[override]
        if not self.group:
            raise InvalidQuery("Name the `group` whose runs to list. Each job has its own as `run_group`.")
        page = super().run(ctx)
        newest = JobsQuery(group=self.group, limit=RUNS_COMPARED).run(ctx).items
        values = differing(parameters_of(ctx, [*page.items, *newest]))
        runs = [RunRow(**asdict(job), parameters=values.get((job.cluster, job.uid), {})) for job in page.items]
        return cast(Page[RunRow], replace(page, items=list[JobRow](runs)))


def parameters_of(ctx: QueryContext, jobs: Iterable[JobRow]) -> dict[Key, list[JobParameter]]:
    """Of those jobs whose manifest the caller may read."""
    from persist.db.parameters import read_parameters

    readable = {(it.cluster, it.uid) for it in jobs if ctx.may_read(manifests_of(it.api_group, it.kind), it)}
    return read_parameters(ctx.connection, readable)


def differing(jobs: Mapping[Key, Sequence[JobParameter]]) -> dict[Key, dict[str, str | None]]:
    """Each job's values of the parameters on which they do not all agree. None is for one that a job lacks."""
    by_role = {name for own in jobs.values() for name in _split_by_role(own)}
    values = {
        key: {
            f"{it.role}/{it.name}" if it.role and it.name in by_role else it.name: it.value
            for it in own
            if it.name not in _BOOKKEEPING
        }
        for key, own in jobs.items()
    }
    names = sorted(set().union(*values.values()))
    names = [name for name in names if len({own.get(name) for own in values.values()}) > 1]
    return {key: {name: own.get(name) for name in names} for key, own in values.items()}


def _split_by_role(parameters: Sequence[JobParameter]) -> Collection[str]:
    """The names that have more than one value in a job."""
    values = defaultdict(set)
    for it in parameters:
        values[it.name].add(it.value)
    return [name for name, own in values.items() if len(own) > 1]
