"""KubeDL's tables as views, so that its users' SQL keeps working. Their times are local, as KubeDL's were."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import Connection

from persist.model.times import DAY
from persist.normalize.jobs import KUBEDL_GROUPS

NAMES = ("job_info", "replica_info", "event_info")

_FIRST_YEAR, _LAST_YEAR = 2014, 2060
_ROLES = (
    "AIMaster", "Chief", "Evaluator", "ExtendRole", "GraphLearn", "Launcher", "Master", "PS", "Scheduler", "Server",
    "WebService", "Worker",
)  # fmt: skip


class _Dialect(NamedTuple):
    """Templates for what the engines spell differently."""

    instant: str  # a literal in UTC
    shifted: str  # a time plus seconds, with no zone and no fraction
    epoch: str
    position: str
    integer: str
    text: str
    json_map: str
    create: str = "CREATE OR REPLACE VIEW"


_DIALECTS = {
    "sqlite": _Dialect(
        instant="'{}'",
        shifted="datetime({}, ({}) || ' seconds')",
        epoch="CAST(round((julianday({}) - 2440587.5) * 86400) AS INTEGER)",
        position="instr({}, {})",
        integer="CAST(round({}) AS INTEGER)",
        text="CAST({} AS TEXT)",
        json_map="json_group_object({}, json({}))",
        create="CREATE VIEW",
    ),
    "postgresql": _Dialect(
        instant="'{}+00'",
        shifted="date_trunc('second', {} AT TIME ZONE 'UTC') + ({}) * INTERVAL '1 second'",
        epoch="CAST(EXTRACT(EPOCH FROM {}) AS bigint)",
        position="strpos({}, {})",
        integer="round(CAST({} AS numeric))",
        text="CAST({} AS text)",
        json_map="CAST(json_object_agg({}, CAST({} AS json)) AS text)",
    ),
    "mysql": _Dialect(
        instant="'{}'",
        shifted="CAST({0} - INTERVAL MICROSECOND({0}) MICROSECOND + INTERVAL ({1}) SECOND AS DATETIME)",
        epoch="TIMESTAMPDIFF(SECOND, '1970-01-01', {})",
        position="instr({}, {})",
        integer="CAST(round({}) AS SIGNED)",
        text="{}",
        json_map="CAST(JSON_OBJECTAGG({}, JSON_EXTRACT({}, '$')) AS CHAR)",
        # Left to itself, MySQL would work out every row of a view that has a subquery before it filters any.
        create="CREATE OR REPLACE ALGORITHM = MERGE VIEW",
    ),
}


class _Period(NamedTuple):
    since: datetime
    offset_seconds: int


def create_kubedl_views(connection: Connection, zone: tzinfo) -> None:
    sql = _Sql(connection.dialect.name, _periods(zone))
    for name, query in zip(NAMES, (sql.job_info(), sql.replica_info(), sql.event_info()), strict=True):
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
        connection.exec_driver_sql(f"{sql.dialect.create} {name} AS {query}")


def _periods(zone: tzinfo) -> list[_Period]:
    """The zone's rules go into the views themselves: SQLite has no zone tables, and MySQL's are often empty."""
    first, week = datetime(_FIRST_YEAR, 1, 1, tzinfo=UTC), 7 * DAY

    def offset(second: int) -> int:
        return int(((first + timedelta(seconds=second)).astimezone(zone).utcoffset() or timedelta()).total_seconds())

    periods = [_Period(first, offset(0))]
    for start, end in pairwise(range(0, (_LAST_YEAR - _FIRST_YEAR + 1) * 53 * week, week)):
        if offset(start) != offset(end):
            change = start + bisect_left(range(start, end), True, key=lambda it: offset(it) != periods[-1][1])
            periods.append(_Period(first + timedelta(seconds=change), offset(end)))
    return periods


def _select(source: str, **columns: str) -> str:
    return f"SELECT {', '.join(f'{value} AS {name}' for name, value in columns.items())} FROM {source}"


class _Sql:
    def __init__(self, engine: str, periods: Sequence[_Period]) -> None:
        self.dialect, self._engine, self._periods = _DIALECTS[engine], engine, periods

    def job_info(self) -> str:
        role = " ".join(f"WHEN '{name.lower()}' THEN '{name}'" for name in _ROLES)
        each = self._join("""'{"resources":'""", self._resources("r"), """',"replicas":'""", "r.replicas", "'}'")
        roles = self.dialect.json_map.format(f"CASE r.role {role} ELSE r.role END", each)
        return _select(
            "persist_jobs j",
            id=self._id("j"),
            name="j.name",
            namespace="j.namespace",
            job_id="j.uid",
            version="j.resource_version",
            status="CASE j.status WHEN 'Pending' THEN 'Created' WHEN 'Queued' THEN 'Queuing' "
            "WHEN 'Suspended' THEN 'Queuing' WHEN 'Unknown' THEN 'Stopped' ELSE j.status END",
            kind="j.kind",
            resources=f"COALESCE((SELECT {roles} FROM persist_job_roles r "
            "WHERE r.job_uid = j.uid AND r.cluster = j.cluster), '{}')",
            deploy_region="j.region",
            tenant="COALESCE(j.tenant, '')",
            owner="COALESCE(j.owner, '')",
            deleted="CASE WHEN j.deleted_at IS NULL THEN 0 ELSE 1 END",
            is_in_etcd="CASE WHEN j.deleted_at IS NULL THEN 1 ELSE 0 END",
            remark="j.kubedl_remark",
            gmt_created=self._local("j.created_at"),
            gmt_modified=self._modified("j"),
            gmt_job_running=f"CASE WHEN j.api_group IN {KUBEDL_GROUPS} THEN {self._local('j.kubedl_running_at')} "
            f"ELSE {self._local('j.started_at')} END",
            gmt_job_finished=self._local("j.finished_at"),
        )

    def replica_info(self) -> str:
        return _select(
            "persist_pods p WHERE p.job_uid IS NOT NULL",
            id=self._id("p"),
            name="p.name",
            namespace="p.namespace",
            pod_id="p.uid",
            version="p.resource_version",
            status="CASE p.status WHEN 'Unknown' THEN 'Stopped' ELSE p.status END",
            image="p.image",
            job_id="p.job_uid",
            replica_type="p.role",
            resources=self._resources("p"),
            host_ip="p.host_ip",
            pod_ip="p.pod_ip",
            deploy_region="p.region",
            deleted="0",
            is_in_etcd="CASE WHEN p.deleted_at IS NULL THEN 1 ELSE 0 END",
            remark="p.kubedl_remark",
            gmt_created=self._local("p.created_at"),
            gmt_modified=self._modified("p"),
            gmt_started=self._local("p.started_at"),
            gmt_finished=self._local("p.finished_at"),
        )

    def event_info(self) -> str:
        return _select(
            "persist_events e",
            name="e.name",
            kind="e.object_kind",
            type="e.type",
            obj_namespace="e.namespace",
            obj_name="e.object_name",
            obj_uid="e.object_uid",
            reason="e.reason",
            message="e.message",
            count="e.occurrences",
            region="e.region",
            first_timestamp=self._local("e.first_at"),
            last_timestamp=self._local("e.last_at"),
        )

    def _id(self, row: str) -> str:
        """The second of creation, then nine digits from the UID: it grows as KubeDL's did, and survives a rebuild."""
        digits = (
            self.dialect.position.format("'0123456789abcdef'", f"substr({row}.uid, {n + 1}, 1)") for n in range(7)
        )
        from_uid = " + ".join(f"{digit} * {17**place}" for place, digit in enumerate(digits))
        return f"{self.dialect.epoch.format(f'{row}.created_at')} * 1000000000 + {from_uid}"

    def _modified(self, row: str) -> str:
        return self._local(f"COALESCE({row}.deleted_at, {row}.finished_at, {row}.started_at, {row}.created_at)")

    def _local(self, time: str) -> str:
        return self.dialect.shifted.format(time, self._offset(time, self._periods))

    def _offset(self, time: str, periods: Sequence[_Period]) -> str:
        """A binary search."""
        if len(periods) == 1:
            return str(periods[0].offset_seconds)
        earlier, later = periods[: len(periods) // 2], periods[len(periods) // 2 :]
        since = self.dialect.instant.format(f"{later[0].since:%Y-%m-%d %H:%M:%S}")
        return f"CASE WHEN {time} < {since} THEN {self._offset(time, earlier)} ELSE {self._offset(time, later)} END"

    def _resources(self, row: str) -> str:
        cpu = self._quantity(f"{row}.cpus * 1000", "m", {"": 1000})
        memory = self._quantity(f"{row}.memory_bytes", "", {"Gi": 2**30, "Mi": 2**20})
        gpu = self._join("""'"nvidia.com/gpu":"'""", self._quantity(f"{row}.gpus * 1000", "m", {"": 1000}), """'"'""")
        with_gpus = self._join("','", gpu, """'},"limits":{'""", gpu)
        start = """'{"requests":{"cpu":"'""", cpu, """'","memory":"'""", memory, """'"'"""
        return self._join(*start, f"CASE WHEN {row}.gpus > 0 THEN {with_gpus} ELSE '' END", "'}}'")

    def _quantity(self, amount: str, suffix: str, larger: dict[str, int]) -> str:
        """In the largest unit that divides it, as Kubernetes writes it."""
        whole, cases = self.dialect.integer.format(amount), []
        for unit, size in larger.items():
            count = self.dialect.integer.format(f"{whole} / {size}")
            cases.append(f"WHEN {count} * {size} = {whole} THEN {self._join(count, repr(unit))}")
        return f"CASE WHEN {whole} = 0 THEN '0' {' '.join(cases)} ELSE {self._join(whole, repr(suffix))} END"

    def _join(self, *parts: str) -> str:
        texts = [self.dialect.text.format(part) for part in parts]
        return f"CONCAT({', '.join(texts)})" if self._engine == "mysql" else f"({' || '.join(texts)})"
