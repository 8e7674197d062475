"""KubeDL's MySQL database as a source: from each row back to as much of its Kubernetes object as the row tells."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any, NamedTuple

from persist.db.kubedl_tables import JOBS, PODS, KubedlTables
from persist.errors import InvalidRecord, PersistError
from persist.importer.documents import Document, Found, Location, ParseError, Skipped, Source
from persist.importer.objects import Objects
from persist.model.change import Object, Operation, decode_json, encode_change
from persist.model.origin import Origin, fit_name
from persist.model.text import parse_zone
from persist.model.times import rfc3339
from persist.normalize.catalog import Catalog, Kind
from persist.normalize.jobs import KUBEDL_GROUPS, KUBEDL_REMARK
from persist.redaction import Redactor
from persist.settings.kubedl import KubedlImportSettings, mysql_password

_SCHEMES = ("mysql://", "mariadb://", "mysql+pymysql://")
_GROUPS = KUBEDL_GROUPS[:2]  # a row names no group, so it is taken for today's
_REMARK = re.compile(r"Reason: (.*)\nExitCode: (-?\d{1,9})\nMessage: ((?s:.*))")
_OUTCOMES = ("Succeeded", "Failed")


class Row:
    """Columns differ between KubeDL's releases, so one that is absent reads as empty."""

    def __init__(self, values: Mapping[str, Any], zone: tzinfo) -> None:
        self._values, self._zone = values, zone

    def text(self, column: str) -> str:
        return str(self._values.get(column) or "")

    @property
    def is_gone(self) -> bool:
        return self._values.get("is_in_etcd") == 0 or self.text("status") == "Stopped"

    def time(self, *columns: str, after: str | None = None) -> str | None:
        """The first of these that is set, in UTC. In the hour that a clock repeats, it is no earlier than `after`."""
        for value in map(self._values.get, columns):
            if isinstance(value, datetime) and 1970 < value.year < 2100:  # Go and MySQL both have a time for "never"
                first, second = (rfc3339(value.replace(tzinfo=self._zone, fold=fold)) for fold in (0, 1))
                return second if after and first < after else first
        return None

    def resources(self) -> Object:
        try:
            return decode_json(self.text("resources") or "{}", dict[str, Any] | None) or {}  # type: ignore[arg-type]
        except InvalidRecord:
            raise InvalidRecord("its resources are not a JSON object, so it is imported without them") from None


class Owner(NamedTuple):
    kind: Kind
    name: str


class KubedlDatabase(Source):
    """Gives whole changes, because each row names its own region."""

    time = datetime(1970, 1, 1, tzinfo=UTC)  # never used: a row with no time of creation is refused

    def __init__(
        self, url: str, settings: KubedlImportSettings, origin: Origin, catalog: Catalog, redactor: Redactor
    ) -> None:
        if not url.startswith(_SCHEMES):
            raise PersistError("The only URL that can be imported is KubeDL's mysql://. Pipe anything else to stdin.")
        if not settings.kubedl_timezone:
            raise PersistError(
                "KubeDL wrote local times, and not their zone. Give the zone that it ran in with --kubedl-timezone, "
                "such as Asia/Shanghai or UTC."
            )
        self._zone, self._only_region = parse_zone(settings.kubedl_timezone), settings.kubedl_region
        self._origin, self._catalog, self._redactor = origin, catalog, redactor
        self._kinds = {kind.kind.lower(): kind for kind in catalog.kinds if kind.api_group in _GROUPS}
        self._objects: dict[str, Objects] = {}
        self._tables = KubedlTables(url, mysql_password())
        self.name, self.size = self._tables.name, self._tables.size()

    def read(self, advance: Callable[[int], None]) -> Iterator[Found]:
        # A pod needs its job, which KubeDL's tables could only find by a scan. An unnamed database lies on disk.
        with closing(self._tables), closing(sqlite3.connect("")) as jobs:
            jobs.execute("CREATE TABLE jobs (uid TEXT PRIMARY KEY, kind TEXT, name TEXT, region TEXT) WITHOUT ROWID")
            for table, convert in ((JOBS, self._job), (PODS, self._pod)):
                last = 0
                for values in self._tables.rows(table):
                    yield from _placed(table, values["id"], convert(Row(values, self._zone), jobs))
                    advance(values["id"] - last)
                    last = values["id"]

    def _job(self, row: Row, jobs: sqlite3.Connection) -> Iterator[Found]:
        kind, region = self._kinds.get(row.text("kind").lower()), row.text("deploy_region")
        if self._only_region not in (None, region):
            yield Skipped("job of another region")
        elif kind is None:
            raise InvalidRecord(f"its kind is none of KubeDL's; declare it under `kinds`, in the group {_GROUPS[0]}")
        else:
            noted = row.text("job_id"), kind.kind.lower(), row.text("name"), region
            jobs.execute("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?)", noted)
            yield from self._change(row, region, partial(job_object, row, kind))

    def _pod(self, row: Row, jobs: sqlite3.Connection) -> Iterator[Found]:
        job = jobs.execute("SELECT kind, name, region FROM jobs WHERE uid = ?", [row.text("job_id")]).fetchone()
        if job is None:
            yield Skipped("Pod of no job")
        else:
            kind, name, region = job
            yield from self._change(row, region, partial(pod_object, row, Owner(self._kinds[kind], name)))

    def _change(self, row: Row, region: str, build: Callable[[Object], Object]) -> Iterator[Found]:
        if not row.time("gmt_created"):
            raise InvalidRecord("it has no gmt_created")
        try:
            resources = row.resources()
        except InvalidRecord as error:
            resources = {}
            yield ParseError(str(error), Location())
        if region not in self._objects:
            origin = self._origin._replace(region=fit_name(region)) if region else self._origin
            self._objects[region] = Objects(origin, self._catalog, self._redactor)
        operation = Operation.DELETED if row.is_gone else Operation.LISTED
        change = self._objects[region].change(build(resources), operation, self.time)
        yield change if isinstance(change, Skipped) else Document(decode_json(encode_change(change), dict), Location())


def _placed(table: str, row_id: int, results: Iterator[Found]) -> Iterator[Found]:
    def broken(reason: str) -> ParseError:
        return ParseError(f"{table} id {row_id}: {reason}", Location())

    try:
        for found in results:
            yield broken(found.reason) if isinstance(found, ParseError) else found
    except InvalidRecord as error:
        yield broken(str(error))


def job_object(row: Row, kind: Kind, resources: Object) -> Object:
    status, created = row.text("status"), row.time("gmt_created")
    started = row.time("gmt_job_running", after=created)
    finished = row.time("gmt_job_finished", "gmt_finished", after=started or created)
    modified = row.time("gmt_modified", after=finished or started or created)
    conditions = [_condition("Created", created)]
    if started and status in (*_OUTCOMES, "Queuing", "Restarting"):
        conditions.append(_condition("Running", started) | {"status": "False"})
    if status in _OUTCOMES:
        conditions.append(_condition(status, finished or modified))
    elif status == "Queuing":
        conditions.append(_condition(status, created) | {"reason": "JobEnqueued"})
    elif status == "Restarting":
        conditions.append(_condition(status, modified))
    elif status == "Running" or started:
        conditions.append(_condition("Running", started or modified))
    metadata = _metadata(row, "job_id", finished if status == "Stopped" and finished else _latest(finished, modified))
    tenancy = _present(tenant=row.text("tenant"), user=row.text("owner"))
    annotations = {"kubedl.io/tenancy": tenancy and encode_change(tenancy).decode(), KUBEDL_REMARK: row.text("remark")}
    metadata |= _present(annotations=_present(**annotations))
    roles = {
        name: {"replicas": role.get("replicas"), "template": {"spec": _pod_spec(kind, role.get("resources"))}}
        for name, role in resources.items()
        if isinstance(role, dict)
    }
    return {
        "apiVersion": _api_version(kind),
        "kind": kind.kind,
        "metadata": metadata,
        "spec": {kind.roles_at.removeprefix("spec."): roles},
        "status": _present(
            conditions=conditions, startTime=started, completionTime=finished if status in _OUTCOMES else None
        ),
    }


def pod_object(row: Row, owner: Owner, resources: Object) -> Object:
    status, created = row.text("status"), row.time("gmt_created")
    started = row.time("gmt_started", after=created)
    finished = row.time("gmt_finished", after=started or created)
    if status == "Stopped" and started == created and not row.text("host_ip"):
        started = None  # KubeDL gives this start to a pod that never had a node
    modified = row.time("gmt_modified", after=finished or started or created)
    metadata = _metadata(row, "pod_id", finished if status == "Stopped" and finished else _latest(finished, modified))
    reference = {"apiVersion": _api_version(owner.kind), "kind": owner.kind.kind, "name": owner.name}
    metadata["ownerReferences"] = [reference | {"uid": row.text("job_id"), "controller": True}]
    metadata["labels"] = _present(**{"replica-type": row.text("replica_type")})
    if status in _OUTCOMES:
        ended = _present(startedAt=started, finishedAt=finished or modified) | _ending(status, row.text("remark"))
        phase, state = status, {"terminated": ended}
    else:
        phase, state = ("Running", {"running": {"startedAt": started}}) if started else ("Pending", {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": _pod_spec(owner.kind, resources, row.text("image")),
        "status": _present(
            phase=phase,
            hostIP=row.text("host_ip"),
            podIP=row.text("pod_ip"),
            containerStatuses=state and [{"name": owner.kind.container or "main", "state": state}],
        ),
    }


def _metadata(row: Row, uid_column: str, left_at: str | None) -> Object:
    if not row.text(uid_column):
        raise InvalidRecord(f"it has no {uid_column}")
    return _present(
        name=row.text("name"),
        namespace=row.text("namespace"),
        uid=row.text(uid_column),
        resourceVersion=row.text("version"),
        creationTimestamp=row.time("gmt_created"),
        deletionTimestamp=left_at if row.is_gone else None,
    )


def _ending(status: str, remark: str) -> Object:
    if status == "Succeeded":
        return {"exitCode": 0, "reason": "Completed"}
    if told := _REMARK.fullmatch(remark):
        return {"exitCode": int(told[2])} | _present(reason=told[1], message=told[3])
    return _present(message=remark)


def _pod_spec(kind: Kind, resources: Any, image: str = "") -> Object:
    return {"containers": [_present(name=kind.container or "main", image=image, resources=resources)]}


def _condition(name: str, at: str | None) -> Object:
    return _present(type=name, status="True", lastTransitionTime=at)


def _api_version(kind: Kind) -> str:
    return f"{kind.api_group}/v1alpha1"


def _latest(*times: str | None) -> str | None:
    return max(filter(None, times), default=None)


def _present(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value}
