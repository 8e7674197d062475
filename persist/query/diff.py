"""What differs between two jobs, or two versions of one."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from datetime import datetime
from shlex import quote
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from persist.errors import NotFound
from persist.model.change import Object
from persist.query.base import InvalidQuery, Query, QueryContext, argument, flag
from persist.query.candidates import find_other, last_good_run
from persist.query.cleaning import cleaned
from persist.query.filters import Time, Zone, of_job, same_job
from persist.query.job import JobName, find_job, reference_to
from persist.query.lazy import sa, tables
from persist.query.manifests import Version, read_version
from persist.query.parameters import differing, parameters_of
from persist.query.rows import JobRef, JobRow
from persist.query.words import moment, to_yaml


class FieldChange(Struct):
    """None stands for a field that is not there."""

    path: str
    before: Any
    after: Any


class DiffSide(Struct, kw_only=True):
    job: JobRef
    version: Version
    images: dict[str, list[str]]  # by role: the digests that ran


class Diff(Struct, kw_only=True):
    before: DiffSide
    after: DiffSide
    changes: list[FieldChange]  # those of the digests are under `ranImages`
    text: str  # the same, as a unified diff of YAML; empty when nothing differs
    parameters: list[FieldChange] = []  # of two jobs at their newest: the flags, variables and annotations that differ
    notes: list[str] = []  # what a reader might not expect of the other job


class DiffQuery(Query[Diff], frozen=True, kw_only=True):
    """Compare two jobs, or two versions of one.

    Two jobs are taken at their newest, from the older to the newer; with a version or a time, from `job` to `other`.
    One job is compared from its first version to its newest.
    """

    job: JobName
    other: Annotated[str | None, argument("The job to compare with, in its namespace if there is one.", "OTHER")] = None
    last_good: Annotated[bool, flag("Compare it with the last run of its group that succeeded.")] = False
    from_at: Time | None = None
    from_version: str | None = None
    to_at: Time | None = None
    timezone: Zone = "UTC"
    to_version: str | None = None

    def run(self, ctx: QueryContext) -> Diff:
        job = find_job(ctx, self.job).job
        other = self._other(ctx, job)
        notes, parameters = list(self._notes(job, other)), []
        if other is not job and not (self.from_at or self.from_version or self.to_at or self.to_version):
            job, other = (other, job) if other.created_at < job.created_at else (job, other)
            parameters = _parameter_changes(ctx, job, other)
        from_first = other is job and not (self.from_at or self.from_version)
        before, old = _side(ctx, job, self.from_at, self.from_version, from_first)
        after, new = _side(ctx, other, self.to_at, self.to_version, first=False)
        if before.images and after.images:
            old["ranImages"], new["ranImages"] = before.images, after.images
        lines = difflib.unified_diff(_as_lines(old), _as_lines(new), _title(before), _title(after))
        changes = list(_changes("", old, new))
        return Diff(
            before=before, after=after, changes=changes, text="".join(lines), parameters=parameters, notes=notes
        )

    def _other(self, ctx: QueryContext, job: JobRow) -> JobRow:
        if not self.last_good:
            return find_other(ctx, job, self.other) if self.other else job
        if self.other:
            raise InvalidQuery("Name another job, or ask for the last good run, but not both.")
        if good := last_good_run(ctx, job):
            return good
        group = job.run_group or job.name
        raise NotFound(
            f'No other run of group "{group}" has succeeded in namespace {job.namespace}. '
            f"Name the job to compare it with. To list the runs: persist jobs -n {job.namespace} --group {quote(group)}"
        )

    def _notes(self, job: JobRow, other: JobRow) -> Iterator[str]:
        for place in ("namespace", "cluster"):
            if (theirs := getattr(other, place)) != (own := getattr(job, place)):
                yield f"The other job, {other.name}, is in {place} {theirs}, and not in {own}."
        if self.last_good and other.created_at > job.created_at:
            yield f"No run succeeded before {job.name}, so it is compared with a later one, {other.name}."


def _parameter_changes(ctx: QueryContext, before: JobRow, after: JobRow) -> list[FieldChange]:
    values = differing(parameters_of(ctx, [before, after]))
    old, new = (values.get((job.cluster, job.uid), {}) for job in (before, after))
    return [FieldChange(name, old[name], new[name]) for name in old]


def _side(
    ctx: QueryContext, job: JobRow, at: datetime | None, resource_version: str | None, first: bool
) -> tuple[DiffSide, Object]:
    version, content = read_version(ctx, job, at, resource_version, first)
    then = job.created_at if first else at or (version.observed_at if resource_version else None)
    side = DiffSide(job=reference_to(job), version=version, images=_image_digests(ctx, job, then))
    return side, cleaned(content)


def _image_digests(ctx: QueryContext, job: JobRow, at: datetime | None) -> dict[str, list[str]]:
    """By role, what ran in the attempt that was under way or next at that time; with none, in the last."""
    it, stretches = tables.pods.c, tables.attempts
    sql = (
        sa.select(it.attempt, stretches.c.finished_at, it.role, it.image_id)
        .join_from(tables.pods, stretches, sa.and_(same_job(tables.pods, stretches), it.attempt == stretches.c.attempt))
        .where(of_job(tables.pods, job), it.image_id.is_not(None))
    )
    rows = ctx.rows(sql.distinct())
    unfinished = (row.attempt for row in rows if at and (row.finished_at is None or row.finished_at >= at))
    attempt = min(unfinished, default=max((row.attempt for row in rows), default=None))
    digests: dict[str, list[str]] = {}
    for role, digest in sorted((row.role or "", row.image_id) for row in rows if row.attempt == attempt):
        digests.setdefault(role, []).append(digest)
    return digests


def _title(side: DiffSide) -> str:
    job, version = side.job, side.version
    return f"{job.namespace}/{job.name} (version {version.resource_version}, {moment(version.observed_at)})"


def _as_lines(content: Object) -> list[str]:
    in_order = msgspec.json.decode(msgspec.json.encode(content, order="sorted"))
    return to_yaml(in_order).splitlines(keepends=True)


def _changes(path: str, before: Any, after: Any) -> Iterator[FieldChange]:
    if before == after:
        return
    old, new = _parts(before), _parts(after)
    if old is None or new is None or type(before) is not type(after) or old == new:
        yield FieldChange(path.removeprefix("."), before, after)
        return
    for step in dict.fromkeys([*old, *new]):
        yield from _changes(path + step, old.get(step), new.get(step))


def _parts(value: Any) -> dict[str, Any] | None:
    """Containers and variables are told apart by name, so one more in a list moves no other."""
    if isinstance(value, dict):
        return {f".{name}": value[name] for name in sorted(value)}
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return None
    named = {f"[{item['name']}]": item for item in value if "name" in item}
    return named if len(named) == len(value) else {f"[{index}]": item for index, item in enumerate(value)}
