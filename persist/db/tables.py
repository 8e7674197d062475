"""The private tables. Users read the views of `persist.db.views`, so these can change with a migration.

A table that bears a relation takes its columns from `persist.model.records`, and adds its own.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, PrimaryKeyConstraint, Table
from sqlalchemy.types import TypeEngine

from persist.model import records
from persist.store.columns import BYTES, TEXT, Time, word

metadata = MetaData()

UID, PLACE, NAME, WORD = map(word, (records.UID, records.PLACE, records.NAME, records.WORD))
TIME = Time()


def sql_type(column: records.Column) -> TypeEngine[Any]:
    if column.type is str:
        return word(column.length) if column.length else TEXT
    integer = Integer() if column.small else BigInteger()
    types: dict[type, TypeEngine[Any]] = {int: integer, float: Double(), bool: Boolean(), datetime: TIME}
    return types[column.type]


def _of(relation: str, without: str = "") -> dict[str, Column[Any]]:
    return {
        name: Column(name, sql_type(column), autoincrement=False, comment=column.meaning)
        for name, column in records.RELATIONS[relation].columns.items()
        if name not in without.split()
    }


def _table(name: str, key: str, /, *indexes: str, **columns: Any) -> Table:
    """Rows that belong to an object have its UID and cluster at the start of their key."""
    table = Table(
        f"persist_{name}",
        metadata,
        *(it if isinstance(it, Column) else Column(column, it, autoincrement=False) for column, it in columns.items()),
        PrimaryKeyConstraint(*key.split()),
    )
    for index in indexes:
        Index(f"persist_{name}_by_{'_'.join(index.split()[:2])}", *(table.c[column] for column in index.split()))
    return table


_WHERE: dict[str, Any] = {"region": PLACE, "cluster": PLACE}

# What was observed

UNSEEN, PRESENT, VANISHED, DELETED = range(4)
"""An object's `presence`. One that is unseen has only been spoken of, by an Event or a log."""

objects = _table(
    "objects", "uid cluster", "owner_group", "job_uid", "name", "presence cluster kind",
    **_WHERE, uid=UID, namespace=WORD, api_group=NAME, kind=WORD, name=NAME, owner_group=UID, job_uid=UID,
    created_at=TIME, sequence=word(34), presence=Integer, state=BYTES, row_digests=BYTES, totals=BYTES,
    announced=NAME,
)  # fmt: skip
"""Each object's merged state, and what was last derived from it. See `persist.db.objects`."""

versions = _table(
    "versions", "uid cluster version",
    version=BigInteger, epoch=BigInteger, **_of("changes", "region sequence job_uid namespace api_group kind name"),
    spec=BigInteger, manifest=BYTES,
)  # fmt: skip
"""A job's versions have its `manifest`, less the `spec` that they share."""

specs = _table("specs", "uid cluster spec", spec=BigInteger, cluster=PLACE, uid=UID, content=BYTES)

job_texts = _table(
    "job_texts", "job_uid cluster", cluster=PLACE, job_uid=UID, content=TEXT, source=BigInteger, parameters=TEXT
)

PARAMETER_ID = 12

parameters = _table(
    "parameters", "id cluster", id=word(PARAMETER_ID), jobs=BigInteger, **_of("job_parameters", "region job_uid")
)
"""`job_texts.parameters` joins the IDs of a job's. See `persist.db.parameters`."""

events = _table(
    "events", "uid cluster", "object_uid", "last_at", "namespace last_at", "object_kind object_name",
    **_of("events", "job_uid"), precedence=TEXT,
)  # fmt: skip

actions = _table(
    "actions", "audit_id cluster", "object_uid", "object_name", "requested_at audit_id", "username requested_at",
    **_of("actions", "job_uid"),
)  # fmt: skip

censuses = _table(
    "censuses", "id cluster", "cluster sequence",
    cluster=PLACE, id=word(255), sequence=word(34), api_group=NAME, kind=WORD, content=BYTES,
)  # fmt: skip

clusters = _table(
    "clusters", "cluster region", **_of("clusters"), last_seen_second=BigInteger, identity=TEXT, heartbeat=BYTES
)

last_seen = _table(
    "last_seen", "cluster region day",
    **_WHERE, day=Integer, collected=Boolean, last_seen_second=BigInteger, last_seen_at=TIME, cluster_uid=UID,
    identity=TEXT, heartbeat=BYTES,
)  # fmt: skip
"""A cluster's freshness on each earlier day: what `clusters` falls back on when its latest time is voided."""

voided = _table("voided", "dated cluster id", dated=TIME, cluster=PLACE, id=word(255))
"""The deliveries that were dated in the future. See `persist.db.voiding`."""

watches = _table("watches", "cluster region resource", **_of("watches"))

capacity_samples = _table("capacity_samples", "cluster region hour", **_WHERE, hour=TIME, samples=BYTES)

reports = _table(
    "reports", "cluster region kind name reported_at precedence", "cluster reported_at",
    **_WHERE, kind=WORD, name=NAME, reported_at=TIME, precedence=WORD, content=BYTES,
)  # fmt: skip
"""What each inventory said of each cluster-scoped object. See `persist.db.periods`."""

lists = _table(
    "lists", "cluster region kind reported_at listed current_at",
    **_WHERE, kind=WORD, reported_at=TIME, listed=Boolean, current_at=TIME,
)  # fmt: skip
"""The inventories that named all objects of their kind, or said that its watch had broken off."""

recoveries = _table(
    "recoveries", "cluster region resource namespace cause started_at", **_of("gaps"), missed_until=TIME
)
"""The gaps that were read back, so that a repeat does not open them again."""

gaps = _table("gaps", "cluster region resource namespace cause started_at", **_of("gaps"))

dead_letters = _table("dead_letters", "id region", **_of("dead_letters"), dismissed=Boolean)

pruned = _table(
    "pruned", "uid cluster", cluster=PLACE, uid=UID, ended_at=TIME, details=Boolean, logs=Boolean, usage_from=WORD
)
"""What `prune` removed of each object, Event or audited request. See `persist.db.pruning.Tombstone`."""

_READING = dict.fromkeys(
    (
        "start_second", "end_second", "measured_millis", "busy_millis", "idle_millis", "devices", "working_devices",
        "gpu_memory_peak_bytes", "gpu_memory_bytes", "energy_joules", "cpu_millis", "memory_peak_bytes",
        "memory_limit_bytes",
    ),
    BigInteger,
)  # fmt: skip

utilization = _table(
    "utilization", "uid cluster day hour", "hour", uid=UID, cluster=PLACE, day=Integer, hour=TIME, **_READING
)
"""The fullest reading of each pod and hour. See `persist.db.utilization`."""

daily_utilization = _table(
    "utilization_by_day", "uid cluster day", "day", uid=UID, cluster=PLACE, day=Integer, **_READING
)
"""The same over each UTC day, for reports."""

pod_utilization = _table("pod_utilization", "uid cluster", uid=UID, cluster=PLACE, **_READING)
"""The same over each pod's life, so that a list of jobs reads no hours."""

pruned_utilization = _table(
    "pruned_utilization", "uid cluster position",
    uid=UID, cluster=PLACE, position=Integer, measured_nanos=Double, busy_nanos=Double, idle_nanos=Double,
)  # fmt: skip
"""How much of a `pruned` allocation's GPUs was measured, busy and idle."""

# What is derived

jobs = _table(
    "jobs", "uid cluster", "created_at uid", "namespace created_at uid", "status created_at uid", "name",
    "owner created_at uid", "finished_at created_at gpus run_seconds node_seconds",
    "run_group namespace status created_at",
    **_of("jobs", " ".join(("cost", *records.JOB_UTILIZATION))),
    settled_second=BigInteger, open_gpus=Double, open_cpus=Double, running=Integer,
    waiting=Integer, queued=Integer, kubedl_running_at=TIME, kubedl_remark=TEXT, node_seconds=BigInteger,
)  # fmt: skip
"""Its figures run up to `settled_second`. The five columns after that say how they grow with each further second."""

job_roles = _table("job_roles", "job_uid cluster position", **_of("job_roles"), position=Integer)

job_labels = _table(
    "job_labels", "job_uid cluster name", "name value created_at job_uid", **_of("job_labels"), created_at=TIME
)  # fmt: skip
"""A pod of no job has its own here too, under its UID and with no `created_at`, so that one join serves any holder."""

job_statuses = _table("job_statuses", "job_uid cluster position", **_of("job_statuses"))

attempts = _table("attempts", "job_uid cluster attempt", "failure_node", **_of("attempts"))

failures = _table(
    "failures", "job_uid cluster position", "failed_at", "fingerprint failed_at",
    gpus=Double, gpu_hours=Double, cpu_hours=Double, memory_gib_hours=Double, created_at=TIME, started_at=TIME,
    failed_at=TIME, counted=Integer, position=Integer, fingerprint=WORD, signature=WORD, fault=WORD, **_WHERE,
    gpu_model=NAME, capacity_type=WORD, previous_at=TIME, job_uid=UID, namespace=WORD, api_group=NAME, kind=WORD,
    tenant=NAME, owner=NAME, queue=NAME, attempt=Integer, pod_uid=UID, node=NAME, memory_limit_bytes=BigInteger,
    image=TEXT, text=TEXT,
)  # fmt: skip
"""`created_at` is the job's, and `previous_at` when the job last failed alike. See `persist.derive.failures`."""

pods = _table(
    "pods",
    "uid cluster",
    "job_uid",
    "created_at uid",
    "uncounted",
    "finished_at",
    **_of("pods"),
    held_since_second=BigInteger,
    kubedl_remark=TEXT,
    uncounted=NAME,
)

container_runs = _table(
    "container_runs", "pod_uid cluster container run", **_of("container_runs", "job_uid"), state=BYTES
)

allocations = _table(
    "allocations", "uid cluster position", "job_uid", "summed end_second", "pruned end_second",
    start_second=BigInteger, end_second=BigInteger, gpu_nanos=Double, cpu_nanos=Double, position=Integer, uid=UID,
    **_of("allocations", "pod_uid holder_kind gpus cpus gpu_hours cpu_hours memory_gib_hours"), api_group=NAME,
    kind=WORD, queue=NAME, lost_to=WORD, summed=Boolean, cluster_queue=NAME, flavor=NAME, priority_class=NAME,
    status=WORD, failure_cause=WORD, namespace_labels=TEXT, of_job=Boolean, pruned=Boolean,
)  # fmt: skip
"""`uid` is the pod's, or the job's for an estimate. See `persist.derive.allocations`.

The `pruned` ones stand for all that a pruned job or pod held, under its UID. See `persist.derive.pruned_usage`.
"""

DERIVED = {
    table.name.removeprefix("persist_"): table
    for table in (jobs, job_roles, job_labels, job_statuses, attempts, failures, pods, container_runs, allocations)
}

DAILY_TERMS = (
    "region", "cluster", "namespace", "api_group", "kind", "tenant", "owner", "queue", "gpu_model", "capacity_type",
    "lost_to", "estimated", "cluster_queue", "priority_class", "status", "failure_cause", "namespace_labels", "of_job",
)  # fmt: skip

daily_usage = _table(
    "usage_by_day", "id cluster", "start_second",
    id=WORD, start_second=BigInteger, **{name: allocations.c[name].type for name in DAILY_TERMS},
    allocations=BigInteger, gpu_micros=BigInteger, cpu_micros=BigInteger, gib_micros=BigInteger,
)  # fmt: skip
"""The `summed` allocations by UTC day, in microseconds of one GPU, CPU or GiB. See `persist.db.usage`."""

capacity = _table("capacity", "cluster region hour gpu_model", **_of("capacity_hourly"))


def _periods(table: str, /, **columns: Any) -> Table:
    """`name` is the object's. Rows that are not `known` stand for unobserved time."""
    return _table(
        table, "cluster region kind name listed_at position", "end_second", "cluster listed_at",
        start_second=BigInteger, end_second=BigInteger, **columns, kind=WORD, name=NAME,
        listed_at=TIME, position=Integer, known=Boolean,
    )  # fmt: skip


node_states = _periods("node_states", **_of("node_states", "node"))

quotas = _periods("quotas", **_of("quotas", "cluster_queue kind"))

local_queues = _periods("local_queues", **_WHERE, cluster_queue=NAME, started_at=TIME, finished_at=TIME)

PERIODS = {"Node": node_states, "ClusterQueue": quotas, "Queue": quotas, "LocalQueue": local_queues}
"""By the kind of an inventory."""

rates = _table(
    "rates", "cluster region gpu_model capacity_type start_second", "region", "gpu_model", "capacity_type",
    **_WHERE, gpu_model=NAME, capacity_type=WORD, start_second=BigInteger, end_second=BigInteger,
    per_gpu_hour=Double, per_cpu_hour=Double, per_gib_hour=Double,
)  # fmt: skip
"""The stored prices, as rows that don't overlap. Terms are in lower case, and empty for all that no entry names."""

# Bookkeeping

hours = _table("hours", "hour", "start_second", hour=TIME, start_second=BigInteger)
"""Every hour in which something may have been held, for the view that spreads allocations over them."""

feed = _table(
    "feed", "sequence", "region sequence", "job_uid",
    sequence=BigInteger, appended_at=TIME, **_WHERE, namespace=WORD, job_uid=UID, type=WORD, created_at=TIME,
    happened_at=TIME, status=WORD, fault=WORD, previous_status=WORD, previous_fault=WORD, data=BYTES,
)  # fmt: skip

cursors = _table("cursors", "name", name=NAME, sequence=BigInteger, state=TEXT, problem=TEXT, held_until=TIME)
"""The feed's last sequence, and how far each of its consumers has read. See `persist.db.feed` and `cursors`."""

locks = _table("locks", "cluster namespace", cluster=PLACE, namespace=WORD)

turns = _table("turns", "task", task=NAME)

properties = _table("properties", "name", name=WORD, value=TEXT)
