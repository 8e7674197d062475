"""Allocations in place of hourly usage, the feed, and a smaller form of versions.

Each step can be repeated, because MySQL cannot roll back a migration that was interrupted.
"""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from persist.store.columns import BYTES, TEXT, Time, word
from persist.store.encoding import version_key

revision = "0002"
down_revision = "0001"

_PAGE_ROWS = 2000
_OPEN = 2**40


def upgrade() -> None:
    create_tables()
    rename_column("persist_objects", "family", "owner_group", word(128))
    rename_column("persist_objects", "facts", "state", BYTES)
    add_columns("persist_objects", row_digests=BYTES, totals=BYTES, announced=word(253))
    add_columns("persist_container_runs", state=BYTES)
    add_columns("persist_jobs", kubedl_running_at=Time(), kubedl_remark=TEXT)
    add_columns("persist_jobs", run_group=word(253))
    set_indexes("persist_jobs", run_group_namespace="run_group namespace status created_at")
    add_columns(
        "persist_jobs",
        failure_signature=word(63), failure_fault=word(63), failure_fingerprint=word(63), failure_text=TEXT,
        node_seconds=sa.BigInteger,
    )  # fmt: skip
    set_indexes(
        "persist_jobs", drop="finished_at",
        finished_at_created_at="finished_at created_at gpus run_seconds node_seconds",
    )  # fmt: skip
    add_columns("persist_attempts", failure_signature=word(63), failure_fault=word(63), failure_fingerprint=word(63))
    add_columns("persist_pods", kubedl_remark=TEXT, uncounted=word(253))
    add_columns("persist_pods", holder_kind=word(63), holder_name=word(253), tenant=word(253), owner=word(253))
    add_columns("persist_pods", held_seconds=sa.BigInteger)
    set_indexes("persist_pods", uncounted="uncounted", finished_at="finished_at")
    drop_columns("persist_objects", "version", "digests")
    add_columns("persist_clusters", retired_at=Time(), access_cluster=word(100), identity=TEXT, heartbeat=BYTES)
    add_columns("persist_job_texts", source=sa.BigInteger, parameters=TEXT)
    add_columns("persist_pruned", usage_from=word(63))
    drop_columns("persist_watches", "reported_at")
    set_indexes("persist_objects", drop="family", owner_group="owner_group")
    set_indexes("persist_events", drop="last_at_uid", last_at="last_at", namespace_last_at="namespace last_at")
    set_indexes("persist_hours", start_second="start_second")
    add_columns("persist_dead_letters", published_at=Time(), position=word(63), dismissed=sa.Boolean)
    if exists("persist_changes"):
        copy_versions()
    if exists("persist_usage"):
        fill_allocations()
    if exists("persist_records_due"):
        fill_feed()
    for table in ("changes", "manifests", "usage", "open_usage", "daily_usage", "records_due"):
        op.drop_table(f"persist_{table}", if_exists=True)
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ANALYZE persist_versions, persist_allocations")


def create_tables() -> None:
    create = op.get_context().script.get_revision("0001").module.create
    create(
        "persist_versions", "uid cluster version", {},
        version=sa.BigInteger, epoch=sa.BigInteger, cluster=word(100), uid=word(128), observed_at=Time(),
        operation=word(63), resource_version=word(63), status=word(63), manager=word(253), spec=sa.BigInteger,
        manifest=BYTES,
    )  # fmt: skip
    create(
        "persist_parameters", "id cluster", {},
        id=word(12), jobs=sa.BigInteger, cluster=word(100), role=word(253), name=word(400), value=TEXT,
    )  # fmt: skip
    create(
        "persist_specs", "uid cluster spec", {},
        spec=sa.BigInteger, cluster=word(100), uid=word(128), content=BYTES,
    )  # fmt: skip
    create(
        "persist_allocations", "uid cluster position",
        {"job_uid": "job_uid", "summed_end_second": "summed end_second", "pruned_end_second": "pruned end_second"},
        start_second=sa.BigInteger, end_second=sa.BigInteger, gpu_nanos=sa.Double, cpu_nanos=sa.Double,
        position=sa.Integer, uid=word(128), region=word(100), cluster=word(100), job_uid=word(128), namespace=word(63),
        holder_name=word(253), tenant=word(253), owner=word(253), node=word(253), gpu_model=word(253),
        capacity_type=word(63), memory_bytes=sa.BigInteger, started_at=Time(), finished_at=Time(),
        estimated=sa.Boolean, api_group=word(253), kind=word(63), queue=word(253), lost_to=word(63), summed=sa.Boolean,
        cluster_queue=word(253), flavor=word(253), priority_class=word(253), status=word(63), failure_cause=word(63),
        namespace_labels=TEXT, of_job=sa.Boolean, pruned=sa.Boolean,
    )  # fmt: skip
    create(
        "persist_usage_by_day", "id cluster", {"start_second": "start_second"},
        id=word(63), start_second=sa.BigInteger, region=word(100), cluster=word(100), namespace=word(63),
        api_group=word(253), kind=word(63), tenant=word(253), owner=word(253), queue=word(253), gpu_model=word(253),
        capacity_type=word(63), lost_to=word(63), estimated=sa.Boolean, cluster_queue=word(253),
        priority_class=word(253), status=word(63), failure_cause=word(63), namespace_labels=TEXT, of_job=sa.Boolean,
        allocations=sa.BigInteger, gpu_micros=sa.BigInteger, cpu_micros=sa.BigInteger, gib_micros=sa.BigInteger,
    )  # fmt: skip
    create(
        "persist_feed", "sequence", {"region_sequence": "region sequence", "job_uid": "job_uid"},
        sequence=sa.BigInteger, appended_at=Time(), region=word(100), cluster=word(100), namespace=word(63),
        job_uid=word(128), type=word(63), created_at=Time(), happened_at=Time(), status=word(63), fault=word(63),
        previous_status=word(63), previous_fault=word(63), data=BYTES,
    )  # fmt: skip
    create(
        "persist_last_seen", "cluster region day", {},
        region=word(100), cluster=word(100), day=sa.Integer, collected=sa.Boolean, last_seen_second=sa.BigInteger,
        last_seen_at=Time(), cluster_uid=word(128), identity=TEXT, heartbeat=BYTES,
    )  # fmt: skip
    create(
        "persist_reports", "cluster region kind name reported_at precedence",
        {"cluster_reported_at": "cluster reported_at"},
        region=word(100), cluster=word(100), kind=word(63), name=word(253), reported_at=Time(), precedence=word(63),
        content=BYTES,
    )  # fmt: skip
    create(
        "persist_lists", "cluster region kind reported_at listed current_at", {},
        region=word(100), cluster=word(100), kind=word(63), reported_at=Time(), listed=sa.Boolean, current_at=Time(),
    )  # fmt: skip

    def create_periods(name: str, /, **columns: Any) -> None:
        create(
            name, "cluster region kind name listed_at position",
            {"end_second": "end_second", "cluster_listed_at": "cluster listed_at"},
            start_second=sa.BigInteger, end_second=sa.BigInteger, region=word(100), cluster=word(100), **columns,
            kind=word(63), name=word(253), listed_at=Time(), position=sa.Integer, known=sa.Boolean,
        )  # fmt: skip

    create_periods(
        "persist_node_states",
        node_id=TEXT, gpu_model=word(253), gpus=sa.Double, allocatable_gpus=sa.Double, state=word(63),
        reason=word(253), started_at=Time(), finished_at=Time(), instance_type=word(253), capacity_type=word(63),
        zone=word(253), pods_watched=sa.Boolean,
    )  # fmt: skip
    create_periods(
        "persist_quotas",
        cohort=word(253), flavor=word(253), resource=word(317), nominal=sa.Double, borrowing_limit=sa.Double,
        started_at=Time(), finished_at=Time(), unit_gpus=sa.Double,
    )  # fmt: skip
    create_periods("persist_local_queues", cluster_queue=word(253), started_at=Time(), finished_at=Time())
    create(
        "persist_rates", "cluster region gpu_model capacity_type start_second",
        {"region": "region", "gpu_model": "gpu_model", "capacity_type": "capacity_type"},
        region=word(100), cluster=word(100), gpu_model=word(253), capacity_type=word(63), start_second=sa.BigInteger,
        end_second=sa.BigInteger, per_gpu_hour=sa.Double, per_cpu_hour=sa.Double, per_gib_hour=sa.Double,
    )  # fmt: skip
    reading = dict.fromkeys(
        (
            "start_second", "end_second", "measured_millis", "busy_millis", "idle_millis", "devices", "working_devices",
            "gpu_memory_peak_bytes", "gpu_memory_bytes", "energy_joules", "cpu_millis", "memory_peak_bytes",
            "memory_limit_bytes",
        ),
        sa.BigInteger,
    )  # fmt: skip
    whose = {"uid": word(128), "cluster": word(100)}
    create(
        "persist_utilization", "uid cluster day hour", {"hour": "hour"}, **whose, day=sa.Integer, hour=Time(), **reading
    )
    create("persist_utilization_by_day", "uid cluster day", {"day": "day"}, **whose, day=sa.Integer, **reading)
    create("persist_pod_utilization", "uid cluster", {}, **whose, **reading)
    create(
        "persist_pruned_utilization", "uid cluster position", {},
        **whose, position=sa.Integer, measured_nanos=sa.Double, busy_nanos=sa.Double, idle_nanos=sa.Double,
    )  # fmt: skip
    create(
        "persist_recoveries", "cluster region resource namespace cause started_at", {},
        region=word(100), cluster=word(100), resource=word(317), namespace=word(63), cause=word(63), started_at=Time(),
        finished_at=Time(), missed_until=Time(),
    )  # fmt: skip
    create(
        "persist_failures", "job_uid cluster position",
        {"failed_at": "failed_at", "fingerprint_failed_at": "fingerprint failed_at"},
        gpus=sa.Double, gpu_hours=sa.Double, cpu_hours=sa.Double, memory_gib_hours=sa.Double, created_at=Time(),
        started_at=Time(), failed_at=Time(), counted=sa.Integer, position=sa.Integer, fingerprint=word(63),
        signature=word(63), fault=word(63), region=word(100), cluster=word(100), gpu_model=word(253),
        capacity_type=word(63), previous_at=Time(), job_uid=word(128), namespace=word(63), api_group=word(253),
        kind=word(63), tenant=word(253), owner=word(253), queue=word(253), attempt=sa.Integer, pod_uid=word(128),
        node=word(253), memory_limit_bytes=sa.BigInteger, image=TEXT, text=TEXT,
    )  # fmt: skip
    create("persist_voided", "dated cluster id", {}, dated=Time(), cluster=word(100), id=word(255))
    create("persist_turns", "task", {}, task=word(253))
    create(
        "persist_cursors",
        "name",
        {},
        name=word(253),
        sequence=sa.BigInteger,
        state=TEXT,
        problem=TEXT,
        held_until=Time(),
    )


def copy_versions() -> None:
    """A page at a time. Their manifests stay whole, and as they were compressed."""
    kept = ("uid", "cluster", "observed_at", "operation", "resource_version", "status", "manager")
    old, manifests = table("persist_changes", *kept, "version", "sequence"), table("persist_manifests", "content")
    new, connection = table("persist_versions", *kept, "version", "epoch", "manifest"), op.get_bind()
    same = " AND ".join(f"persist_manifests.{name} = persist_changes.{name}" for name in ("uid", "cluster", "version"))
    rows = sa.select(old, manifests).outerjoin_from(old, manifests, sa.text(same))
    op.execute(new.delete())
    last = ""
    while uids := list(
        connection.scalars(sa.select(old.c.uid).where(old.c.uid > last).order_by("uid").limit(_PAGE_ROWS))
    ):
        page = [
            {name: row[name] for name in kept}
            | {"version": version_key(row["version"]), "epoch": int(row["sequence"][:13]), "manifest": row["content"]}
            for row in connection.execute(rows.where(old.c.uid > last, old.c.uid <= uids[-1])).mappings()
        ]
        connection.execute(new.insert(), page)
        last = uids[-1]


def fill_allocations() -> None:
    """One for each pod of an attempt, and for each attempt with no pod. Deriving again later sums them by day."""
    connection = op.get_bind()
    second = {
        "sqlite": "CAST(strftime('%s', {}) AS INTEGER)",
        "postgresql": "CAST(EXTRACT(EPOCH FROM {}) AS bigint)",
        "mysql": "TIMESTAMPDIFF(SECOND, '1970-01-01', {})",
    }[connection.dialect.name].format

    def fill(source: str, held: str, start: str, end: str, **own: str) -> None:
        values = own | {
            **{
                name: f"j.{name}"
                for name in ("region", "cluster", "namespace", "api_group", "kind", "tenant", "owner", "queue")
            },
            "job_uid": "j.uid",
            "holder_name": "j.name",
            "lost_to": "a.lost_to",
            "cluster_queue": "j.cluster_queue",
            "flavor": "a.flavor",
            "priority_class": "j.priority_class",
            "status": "CASE WHEN j.finished_at IS NOT NULL THEN j.status END",
            "failure_cause": "j.failure_cause",
            "summed": "FALSE",
            "of_job": "TRUE",
            "pruned": "FALSE",
            "gpu_nanos": f"ROUND({held}.gpus * 1e9)",
            "cpu_nanos": f"ROUND({held}.cpus * 1e9)",
            "uid": f"{held}.uid",
            "memory_bytes": f"{held}.memory_bytes",
            "started_at": start,
            "finished_at": end,
            "start_second": second(start),
            "end_second": f"COALESCE({second(end)}, {_OPEN})",
        }
        attempts = "persist_jobs j JOIN persist_attempts a ON a.job_uid = j.uid AND a.cluster = j.cluster"
        names = ", ".join(map(connection.dialect.identifier_preparer.quote, values))
        op.execute(
            f"INSERT INTO persist_allocations ({names}) SELECT {', '.join(values.values())} FROM {attempts} {source}"
        )

    op.execute("DELETE FROM persist_allocations")
    its_pods = "p.job_uid = j.uid AND p.cluster = j.cluster AND p.attempt = a.attempt"
    placed = {name: f"p.{name}" for name in ("node", "gpu_model", "capacity_type", "estimated")}
    fill(f"JOIN persist_pods p ON {its_pods}", "p", "p.scheduled_at", "p.finished_at", position="0", **placed)
    no_pods = f"WHERE NOT EXISTS (SELECT 1 FROM persist_pods p WHERE {its_pods})"
    fill(no_pods, "j", "a.started_at", "a.finished_at", position="a.attempt - 1", estimated="TRUE")

    times = f"SELECT MIN(start_second), MAX(CASE WHEN end_second < {_OPEN} THEN end_second ELSE start_second END)"
    held = connection.execute(sa.text(f"{times} FROM persist_allocations")).one()
    first, last = connection.execute(sa.text("SELECT MIN(start_second), MAX(start_second) FROM persist_hours")).one()
    if held[0] is not None:
        missing = [*range(held[0] - held[0] % 3600, first, 3600), *range(last + 3600, held[1] + 1, 3600)]
        rows = [{"hour": datetime.fromtimestamp(it, UTC), "start_second": it} for it in missing]
        op.bulk_insert(sa.table("persist_hours", sa.column("hour", Time()), sa.column("start_second")), rows)


def fill_feed() -> None:
    """An entry for each job whose `record.json` is still to be written. What is stored counts as announced."""
    now = sa.bindparam("now", datetime.now(UTC), Time())
    op.execute("DELETE FROM persist_feed")
    op.execute("DELETE FROM persist_cursors")
    for values in (
        "(sequence, appended_at) VALUES (0, :now)",
        "(sequence, appended_at, region, cluster, namespace, job_uid, type) "
        "SELECT ROW_NUMBER() OVER (ORDER BY j.uid, j.cluster), :now, j.region, j.cluster, j.namespace, j.uid, "
        "'updated' FROM persist_records_due d JOIN persist_jobs j ON j.uid = d.job_uid AND j.cluster = d.cluster",
    ):
        op.execute(sa.text(f"INSERT INTO persist_feed {values}").bindparams(now))
    op.execute("INSERT INTO persist_cursors (name, sequence) SELECT 'feed', MAX(sequence) FROM persist_feed")
    op.execute(
        "UPDATE persist_objects SET announced = (SELECT j.status FROM persist_jobs j "
        "WHERE j.uid = persist_objects.uid AND j.cluster = persist_objects.cluster) WHERE uid = job_uid"
    )


def table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns))


def exists(table: str) -> bool:
    return sa.inspect(op.get_bind()).has_table(table)


def columns_of(table: str) -> set[str]:
    return {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}


def add_columns(table: str, /, **columns: Any) -> None:
    for name in [name for name in columns if name not in columns_of(table)]:
        op.add_column(table, sa.Column(name, columns[name]))


def drop_columns(table: str, *names: str) -> None:
    for name in columns_of(table).intersection(names):
        op.drop_column(table, name)


def rename_column(table: str, old: str, new: str, shape: Any) -> None:
    if old in columns_of(table):
        op.alter_column(table, old, new_column_name=new, existing_type=shape)


def set_indexes(table: str, /, drop: str | None = None, **indexes: str) -> None:
    found = {it["name"]: it["column_names"] for it in sa.inspect(op.get_bind()).get_indexes(table)}
    if f"{table}_by_{drop}" in found:
        op.drop_index(f"{table}_by_{drop}", table)
    for short, columns in indexes.items():
        if found.get(name := f"{table}_by_{short}") != columns.split():
            if name in found:
                op.drop_index(name, table)
            op.create_index(name, table, columns.split())
