"""The views that give the public relations.

The tables hold each figure up to the last time in a job's state. The views add what has been held since, up to the
cluster's `last_seen_at`, so a quiet job's figures grow without a write, and stop when its collector does.
"""

from typing import Any, TypeAlias

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    CompoundSelect,
    Double,
    FromClause,
    Integer,
    Select,
    String,
    TableClause,
    and_,
    case,
    cast,
    column,
    extract,
    false,
    func,
    literal,
    literal_column,
    null,
    select,
    table,
    true,
    union_all,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from persist.db import tables as t
from persist.derive.allocations import GIB, NANO, OPEN
from persist.derive.prices import Rate, Terms
from persist.model.limits import EARLIEST_TIME, MOST_PARAMETERS
from persist.model.records import RELATIONS
from persist.model.times import DAY, HOUR

Value: TypeAlias = ColumnElement[Any]

DEFINITIONS: dict[str, Select[Any] | CompoundSelect[Any]] = {}


def double(number: float) -> Value:
    """The exponent makes it a double on every engine, where MySQL would otherwise round to four decimals."""
    return literal_column(f"{number}e0", Double)


def greatest(one: Value, other: Value | int) -> Value:
    return case((one > other, one), else_=other)


def least(one: Value, other: Value | int) -> Value:
    return case((one < other, one), else_=other)


def unix_time(time: Value, engine: str) -> Value:
    if engine == "mysql":
        return func.timestampdiff(literal_column("SECOND"), literal_column("'1970-01-01'"), time, type_=BigInteger)
    # PostgreSQL's EXTRACT goes by way of its slow `numeric`.
    return cast(
        func.date_part(literal_column("'epoch'"), time) if engine == "postgresql" else extract("epoch", time),
        BigInteger,
    )


def _select(relation: str, source: FromClause, /, **computed: Value) -> Select[Any]:
    """The relation's columns in their order: those given, and the rest from `source`."""
    names = RELATIONS[relation].columns
    return select(*(computed[name].label(name) if name in computed else source.c[name] for name in names))


def _view(name: str, query: Select[Any] | CompoundSelect[Any]) -> TableClause:
    DEFINITIONS[name] = query
    return table(name, *(column(key, t.sql_type(it)) for key, it in RELATIONS[name].columns.items()))


def _plain_view(name: str, source: FromClause) -> TableClause:
    return _view(name, _select(name, source))


def _same(target: FromClause, source: FromClause, uid: str) -> ColumnElement[bool]:
    return and_(target.c.uid == source.c[uid], target.c.cluster == source.c.cluster)


def up_to_now(query: Select[Any], source: FromClause) -> Select[Any]:
    """Join the rows that say what time it is for those of `source`."""
    if source is not t.jobs:
        query = query.outerjoin_from(source, t.jobs, _same(t.jobs, source, "job_uid"))
    here = and_(t.clusters.c.cluster == source.c.cluster, t.clusters.c.region == source.c.region)
    # Left to itself, MySQL joins so small a table by hash, loses an index's order, and sorts every row for a page.
    return query.outerjoin_from(source, t.clusters, here).with_hint(t.clusters, "FORCE INDEX (PRIMARY)", "mysql")


_HOUR = double(HOUR)
_job, _pod, _run, _object, _held = t.jobs.c, t.pods.c, t.container_runs.c, t.objects.c, t.allocations.c
_last_seen = t.clusters.c.last_seen_second
_now = greatest(_last_seen, func.coalesce(_job.settled_second, _held.start_second))
_open_seconds = case((_last_seen > _job.settled_second, _last_seen - _job.settled_second), else_=0)

held_until = case((_held.end_second == OPEN, _now), else_=_held.end_second)
"""The second at which an allocation ends, so far. It needs `up_to_now`."""


def _rates_of(source: FromClause) -> ColumnElement[bool]:
    """While prices are stored, these rows cover all time for any row of `source`."""

    def same(term: str) -> ColumnElement[bool]:
        own, named = func.lower(source.c[term]), t.rates.alias(f"{term}_named").c[term]
        return t.rates.c[term] == case((select(named).where(named == own).correlate(source).exists(), own), else_="")

    return and_(*map(same, Terms._fields))


def _priced(*hours: Value) -> Value:
    """GPU-, CPU- and GiB-hours at a rate. It is null if any of them needs a price that the rate lacks."""
    gpus, cpus, gibs = (
        case((held > 0, held * t.rates.c[price]), else_=double(0))
        for held, price in zip(hours, Rate._fields, strict=True)
    )
    return gpus + cpus + gibs


def _job_cost() -> Value:
    """A subquery, so that a page of jobs prices only its own."""
    rate = t.rates.c
    seconds = least(held_until, rate.end_second) - greatest(_held.start_second, rate.start_second)
    amounts = _held.gpu_nanos / double(NANO), _held.cpu_nanos / double(NANO), _held.memory_bytes / double(GIB)
    cost = _priced(*amounts) * seconds / _HOUR
    total = select(case((func.count() == func.count(cost), func.coalesce(func.sum(cost), double(0)))))
    total = total.select_from(t.allocations.join(t.rates, _rates_of(t.allocations)))
    total = total.where(_same(t.jobs, t.allocations, "job_uid"), seconds > 0).correlate(t.jobs, t.clusters)
    return case((select(rate.cluster).where(rate.cluster == "").exists(), total.scalar_subquery()))


def gpu_hours_of(millis: Value) -> Value:
    """Of a reading that is joined to its pod."""
    return millis * _pod.gpus / double(3_600_000)


def _job_utilization() -> dict[str, Value]:
    """Subqueries, like the cost."""
    life, hour, rate = t.pod_utilization.c, t.utilization.c, t.rates.c
    pods = t.pods.join(t.pod_utilization, _same(t.pod_utilization, t.pods, "uid"))

    def over_pods(total: Value, source: FromClause = pods, *conditions: ColumnElement[bool]) -> Value:
        measured = _same(t.jobs, t.pods, "job_uid"), life.measured_millis > 0, _pod.gpus > 0
        query = select(total).select_from(source).where(*measured, *conditions).correlate(t.jobs)
        return case((select(life.uid).where(life.uid > "").exists(), query.scalar_subquery()))

    def hours(name: str) -> Value:
        return func.sum(gpu_hours_of(life[name]))

    def cost(name: str) -> Value:
        # Only a pod whose price changed in its life needs its hours.
        at_this_rate = select(func.coalesce(func.sum(hour[name]), 0)).correlate(t.pods, t.rates)
        at_this_rate = at_this_rate.where(
            _same(t.utilization, t.pods, "uid"), hour.start_second.between(rate.start_second, rate.end_second - 1)
        )
        one_rate = and_(rate.start_second <= life.start_second, life.end_second <= rate.end_second)
        priced = gpu_hours_of(case((one_rate, life[name]), else_=at_this_rate.scalar_subquery())) * rate.per_gpu_hour
        total = case((func.count() == func.count(rate.per_gpu_hour), func.sum(priced)))
        overlaps = rate.start_second < life.end_second, life.start_second < rate.end_second
        return over_pods(total, pods.join(t.rates, _rates_of(t.pods)), *overlaps)

    return {
        "gpu_utilization": over_pods(hours("busy_millis") / hours("measured_millis")),
        "busy_gpu_hours": over_pods(hours("busy_millis")),
        "idle_gpu_hours": over_pods(hours("idle_millis")),
        "busy_cost": cost("busy_millis"),
        "idle_cost": cost("idle_millis"),
    }


_jobs = _select(
    "jobs",
    t.jobs,
    queued_seconds=_job.queued_seconds + _job.queued * _open_seconds,
    wait_seconds=_job.wait_seconds + _job.waiting * _open_seconds,
    run_seconds=_job.run_seconds + _job.running * _open_seconds,
    gpu_hours=_job.gpu_hours + _job.open_gpus * _open_seconds / _HOUR,
    cpu_hours=_job.cpu_hours + _job.open_cpus * _open_seconds / _HOUR,
    cost=_job_cost(),
    **_job_utilization(),
)
jobs = _view("jobs", up_to_now(_jobs, t.jobs))
job_roles = _plain_view("job_roles", t.job_roles)
job_labels = _view("job_labels", _select("job_labels", t.job_labels).where(t.job_labels.c.created_at.is_not(None)))


def _numbers(name: str, count: int, step: int) -> FromClause:
    return union_all(*(select(literal_column(str(it * step), Integer).label("n")) for it in range(count))).subquery(
        name
    )


def _job_parameters() -> Select[Any]:
    """Cuts each job's text of IDs apart. Two short lists of offsets cost less than one long one."""
    ids, width = t.job_texts.c.parameters, t.PARAMETER_ID
    coarse, fine = _numbers("coarse", MOST_PARAMETERS // 16, 16 * width), _numbers("fine", 16, width)
    offset, stored = coarse.c.n + fine.c.n, t.parameters.c
    named = stored.id == func.substr(ids, offset + 1, width), stored.cluster == t.job_texts.c.cluster
    # Subqueries, because a planner that may join would try every value with every job.
    values = {it: select(stored[it]).where(*named).scalar_subquery() for it in ("role", "name", "value")}
    return (
        _select("job_parameters", t.jobs, job_uid=_job.uid, **values)
        .join_from(t.jobs, t.job_texts, _same(t.jobs, t.job_texts, "job_uid"))
        .join(coarse, coarse.c.n < func.length(ids))
        .join(fine, offset < func.length(ids))
    )


job_parameters = _view("job_parameters", _job_parameters())
job_statuses = _plain_view("job_statuses", t.job_statuses)

_attempt_hours = t.attempts.c.gpu_hours + case(
    (t.attempts.c.finished_at.is_(None), _job.open_gpus * _open_seconds / _HOUR), else_=0
)
attempts = _view("attempts", up_to_now(_select("attempts", t.attempts, gpu_hours=_attempt_hours), t.attempts))

_pod_now = greatest(_job.settled_second, _last_seen)  # its job may be unseen
_pod_open_seconds = case((_pod_now > _pod.held_since_second, _pod_now - _pod.held_since_second), else_=0)
_so_far = {
    "gpu_hours": _pod.gpu_hours + _pod.gpus * _pod_open_seconds / _HOUR,
    "held_seconds": _pod.held_seconds + _pod_open_seconds,
}
_whose = {"holder_kind": _job.kind, "holder_name": _job.name, "tenant": _job.tenant, "owner": _job.owner}
_own_or_jobs = {name: func.coalesce(_pod[name], of_job) for name, of_job in _whose.items()}
pods = _view("pods", up_to_now(_select("pods", t.pods, **_so_far, **_own_or_jobs), t.pods))

_log_pruned = and_(t.pruned.c.logs, _run.log_key.is_not(None))
container_runs = _view(
    "container_runs",
    _select(
        "container_runs",
        t.container_runs,
        log_key=case((_log_pruned, null()), else_=_run.log_key),
        log_missing=case((_log_pruned, "pruned"), else_=_run.log_missing),
        job_uid=_pod.job_uid,
    )
    .join_from(t.container_runs, t.pods, _same(t.pods, t.container_runs, "pod_uid"))
    .outerjoin(t.pruned, _same(t.pruned, t.container_runs, "pod_uid")),
)


def _allocations(pod_uid: Value) -> Select[Any]:
    seconds = held_until - _held.start_second
    query = _select(
        "allocations",
        t.allocations,
        pod_uid=pod_uid,
        holder_kind=_held.kind,
        gpus=_held.gpu_nanos / double(NANO),
        cpus=_held.cpu_nanos / double(NANO),
        gpu_hours=_held.gpu_nanos * seconds / double(NANO * HOUR),
        cpu_hours=_held.cpu_nanos * seconds / double(NANO * HOUR),
        memory_gib_hours=_held.memory_bytes / double(GIB) * seconds / _HOUR,
    )
    return up_to_now(query, t.allocations)


# In two parts, so that a look-up by `pod_uid` uses the key.
allocations = _view(
    "allocations",
    union_all(
        _allocations(_held.uid).where(_held.uid != func.coalesce(_held.job_uid, ""), _held.pruned == false()),
        _allocations(null()).where(_held.uid == _held.job_uid),
    ),
)


def _usage(relation: str) -> Select[Any]:
    hour = t.hours.c.start_second
    terms = [name for name in RELATIONS["usage_hourly"].columns if name in _held and name != "estimated"]

    def spread(end: Value) -> Select[Any]:
        since, until = greatest(_held.start_second, hour).label("since"), least(end, hour + HOUR).label("until")
        amounts = (_held[name] for name in ("lost_to", "estimated", "gpu_nanos", "cpu_nanos", "memory_bytes"))
        return (
            select(*(_held[name] for name in terms), *amounts, t.hours.c.hour, hour, since, until)
            .join_from(t.allocations, t.hours, hour > _held.start_second - HOUR)
            .where(hour < end, _held.start_second < end, _held.gpu_nanos + _held.cpu_nanos + _held.memory_bytes > 0)
        )

    # A summed allocation lasts a day at most, which lets an index find those of an hour.
    short = spread(_held.end_second).where(_held.summed == true(), _held.end_second < hour + (HOUR + DAY))
    long = up_to_now(spread(held_until), t.allocations).where(_held.summed == false())
    parts = union_all(short, long).subquery("parts")
    it, seconds = parts.c, parts.c.until - parts.c.since
    interval = {"start_second": it.since, "end_second": it.until} if relation == "usage_intervals" else {}

    def gpu_hours(only: ColumnElement[bool] | None = None) -> Value:
        # Whole numbers add up exactly, so every engine gives the same sum in any order.
        held = it.gpu_nanos * seconds
        return func.sum(held if only is None else case((only, held), else_=0)) / double(NANO * HOUR)

    sums = _select(
        relation,
        parts,
        **interval,
        cost=null(),
        estimated=func.max(case((it.estimated, 1), else_=0)) == 1,
        gpu_hours=gpu_hours(),
        cpu_hours=func.sum(it.cpu_nanos * seconds) / double(NANO * HOUR),
        failed_gpu_hours=gpu_hours(it.lost_to == "Failed"),
        preempted_gpu_hours=gpu_hours(it.lost_to == "Preempted"),
        estimated_gpu_hours=gpu_hours(it.estimated),
        memory_gib_hours=func.sum(it.memory_bytes * double(1) * seconds) / double(GIB * HOUR),
    )
    sums = sums if interval else sums.add_columns(it.start_second)
    sums = sums.group_by(it.hour, *(interval.values() or [it.start_second]), *(it[name] for name in terms))
    return _with_cost(relation, sums.subquery("sums"))


def _with_cost(relation: str, sums: FromClause) -> Select[Any]:
    """A rate changes only at a whole hour, so each row has one."""
    it, rate = sums.c, t.rates.c
    cost = select(_priced(it.gpu_hours, it.cpu_hours, it.memory_gib_hours)).select_from(t.rates).correlate(sums)
    cost = cost.where(_rates_of(sums), rate.start_second <= it.start_second, rate.end_second > it.start_second)
    return _select(relation, sums, cost=cost.scalar_subquery())


class _UnixTime(FunctionElement[int]):
    """`unix_time`, on whichever engine the view is compiled for."""

    type, inherit_cache = BigInteger(), True


@compiles(_UnixTime)
def _compile_unix_time(element: _UnixTime, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(unix_time(*element.clauses, engine=compiler.dialect.name), **options)  # type: ignore[misc]


def _capacity_intervals() -> CompoundSelect[Any]:
    """As `persist.query.installed` counts it: by heartbeats until the first list of nodes, and then by the nodes."""
    cluster, sample, node, hour = t.clusters.c, t.capacity_samples.c, t.node_states.c, t.hours.c.start_second

    def of_cluster(one: FromClause, other: FromClause) -> ColumnElement[bool]:
        return and_(one.c.cluster == other.c.cluster, one.c.region == other.c.region)

    def first(source: FromClause, second: Value, *conditions: ColumnElement[bool]) -> Value:
        return select(func.min(second)).where(of_cluster(source, t.clusters), *conditions).scalar_subquery()

    listed = first(t.lists, _UnixTime(t.lists.c.reported_at), t.lists.c.kind == "Node")
    imported = first(t.node_states, node.start_second, node.listed_at == EARLIEST_TIME, node.known == true())
    retired = case((cluster.retired_at > cluster.last_seen_at, _UnixTime(cluster.retired_at)))
    nodes_from = func.coalesce(listed, retired, OPEN)
    has_heartbeats = first(t.capacity_samples, _UnixTime(sample.hour)) + HOUR <= nodes_from
    covered = select(
        *(cluster.region, cluster.cluster, _last_seen),
        case((has_heartbeats, least(nodes_from, _last_seen)), else_=0).label("heartbeats_until"),
        case((has_heartbeats, nodes_from), else_=func.coalesce(imported, listed, OPEN)).label("nodes_from"),
    )
    known = covered.distinct().subquery("covered")  # which keeps it from being worked out again for each row

    def spread(source: FromClause, start: Value, end: Value) -> Select[Any]:
        interval = {"start_second": greatest(start, hour), "end_second": least(end, hour + HOUR)}
        query = _select("capacity_intervals", source, hour=t.hours.c.hour, **interval)
        query = query.join_from(source, known, of_cluster(source, known))
        return query.join(t.hours, and_(hour > start - HOUR, hour < end)).where(start < end, source.c.gpus > 0)

    since = _UnixTime(sample.hour)
    following = func.lead(since).over(partition_by=(sample.cluster, sample.region), order_by=sample.hour)
    beats = select(
        sample.region, sample.cluster, sample.hour, since.label("since"), following.label("until")
    ).subquery()
    reported = select(t.capacity, beats.c.since, beats.c.until)
    held = reported.join_from(t.capacity, beats, and_(of_cluster(t.capacity, beats), t.capacity.c.hour == beats.c.hour))
    by_model = held.subquery("by_model")
    return union_all(
        spread(by_model, by_model.c.since, least(by_model.c.until, known.c.heartbeats_until)),
        spread(
            t.node_states,
            greatest(node.start_second, known.c.nodes_from),
            least(node.end_second, known.c.last_seen_second),
        ),
    )


usage_hourly = _view("usage_hourly", _usage("usage_hourly"))
usage_intervals = _view("usage_intervals", _usage("usage_intervals"))
capacity_intervals = _view("capacity_intervals", _capacity_intervals())
_reading = t.utilization.c
utilization_hourly = _view(
    "utilization_hourly",
    _select(
        "utilization_hourly",
        t.utilization,
        **{name: _pod[name] for name in ("region", "job_uid", "namespace")},
        **{f"{name}_gpu_hours": gpu_hours_of(_reading[f"{name}_millis"]) for name in ("measured", "busy", "idle")},
        pod_uid=_reading.uid,
        energy_kwh=_reading.energy_joules / double(3_600_000),
        used_cpu_hours=_reading.cpu_millis / double(3_600_000),
    ).join_from(t.utilization, t.pods, _same(t.pods, t.utilization, "uid")),
)
capacity_hourly = _plain_view("capacity_hourly", t.capacity)


def _period_view(name: str, source: FromClause, name_column: str) -> TableClause:
    return _view(name, _select(name, source, **{name_column: source.c.name}).where(source.c.known == true()))


node_states = _period_view("node_states", t.node_states, "node")
quotas = _period_view("quotas", t.quotas, "cluster_queue")


def _with_job(name: str, source: FromClause) -> TableClause:
    query = _select(name, source, job_uid=_object.job_uid)
    return _view(name, query.outerjoin_from(source, t.objects, _same(t.objects, source, "object_uid")))


def _padded(digits: Value, width: int) -> Value:
    return func.substr(literal("0" * width), 1, width - func.length(digits), type_=String) + digits


sequence = _padded(cast(t.versions.c.epoch, String(13)), 13) + "-" + _padded(t.versions.c.resource_version, 20)
"""A version's sequence, as its change has it."""

events = _with_job("events", t.events)
changes = _view(
    "changes",
    _select(
        "changes",
        t.versions,
        sequence=cast(sequence, t.objects.c.sequence.type),
        **{name: _object[name] for name in ("region", "job_uid", "namespace", "api_group", "kind", "name")},
    ).join_from(t.versions, t.objects, _same(t.objects, t.versions, "uid")),
)
actions = _with_job("actions", t.actions)
clusters = _plain_view("clusters", t.clusters)
watches = _plain_view("watches", t.watches)
gaps = _plain_view("gaps", t.gaps)
dead_letters = _view(
    "dead_letters", _select("dead_letters", t.dead_letters).where(t.dead_letters.c.dismissed.is_(None))
)
