"""Printing a list page after page, or watching it; and the columns of each list's table."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed
from datetime import datetime
from itertools import chain, islice
from operator import attrgetter
from typing import Annotated, Any, Generic, TypeVar

import typer
from msgspec import Struct
from msgspec.structs import replace

from persist.cli.output import (
    TABLES,
    Format,
    ListOutput,
    Table,
    age,
    amount,
    as_heading,
    percent,
    print_csv,
    print_document,
    print_json_line,
    print_rows,
)
from persist.cli.service import explain_empty
from persist.cli.terminal import warn
from persist.cli.watching import watch
from persist.errors import PersistError
from persist.model.vocabulary import Status
from persist.query.attempts import AttemptRow
from persist.query.base import QueryService
from persist.query.manifests import Version
from persist.query.paging import MOST_COUNTED, MOST_ROWS, ListQuery, every_row
from persist.query.rows import ActionRow, EventRow, JobRow, PodRow
from persist.query.words import duration

R = TypeVar("R", bound=Struct)

TABLE_ROWS = 50


@dataclass
class Listing:
    output: ListOutput = Format.TABLE
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="At most this many; 0 for all. Default: 50 in a table, else all."),
    ] = None
    columns: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="Only these, joined by commas: a table's headings, or the keys in JSON."),
    ] = None
    no_headers: Annotated[bool, typer.Option("--no-headers", help="Print no line of headings.")] = False
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Go on, and print rows as they come or change.")] = False


@dataclass(frozen=True)
class View(Generic[R]):
    """How one kind of row is shown."""

    shape: type[R]
    noun: str
    columns: dict[str, Callable[[R], Any]]
    wide_only: str  # headings
    state: Callable[[R], Any]  # what `--watch` prints a row again for
    identity: Callable[[R], Any]
    like_a_log: bool = False  # in a table, the newest comes last
    name: Callable[[R], str] | None = None  # for `-o name`
    if_known: str = ""  # headings that are left out when no row has a value
    chosen: tuple[str, ...] = ()  # by `--columns`

    def narrowed(self, flags: Listing) -> "View[R]":
        """With the columns that the flags ask for."""
        if flags.output is Format.NAME:
            if flags.columns is not None:
                raise PersistError("-o name has one column. Leave out --columns, or choose another -o.")
            if not self.name:
                raise PersistError(f"-o name lists objects, and {self.noun} are none. Use --columns with --no-headers.")
            return changed(self, columns={"NAME": self.name}, chosen=("NAME",))
        if flags.columns is None:
            return self
        known: dict[str, Callable[[R], Any]] = {name: attrgetter(name) for name in self.shape.__struct_fields__}
        if flags.output in TABLES:
            known |= {heading.lower().replace("-", "_"): cell for heading, cell in self.columns.items()}
        names = list(dict.fromkeys(flags.columns.lower().replace("-", "_").replace(",", " ").split())) or [""]
        if wrong := [name for name in names if name not in known]:
            raise PersistError(f"There is no column {wrong[0][:80]!r}. Choose among {', '.join(sorted(known))}.")
        if flags.output not in TABLES:
            return changed(self, chosen=tuple(names))
        columns = {as_heading(name): known[name] for name in names}
        return changed(self, columns=columns, chosen=tuple(columns))

    @property
    def fields(self) -> Sequence[str]:
        return self.chosen or self.shape.__struct_fields__

    def document(self, row: R) -> dict[str, Any]:
        return {name: getattr(row, name) for name in self.fields}

    def table(self, rows: Sequence[R], wide: bool = False, without: Iterable[str] = (), sort: str = "") -> Table:
        """A narrow table names the cluster only if its rows are from several."""
        if self.chosen:
            return Table(self.chosen)
        hidden = {*without, *([] if wide else self.wide_only.split())}
        for heading in self.if_known.split():
            if all(self.columns[heading](row) is None for row in rows):
                hidden.add(heading)
            elif heading == as_heading(sort):
                hidden.discard(heading)
        if not wide and len({getattr(row, "cluster", None) for row in rows}) < 2:
            hidden.add("CLUSTER")
        return Table([heading for heading in self.columns if heading not in hidden])

    def cells(self, table: Table, rows: Iterable[R]) -> list[list[Any]]:
        return [[self.columns[heading](row) for heading in table.headings] for row in rows]


def print_list(service: QueryService, query: ListQuery[R], view: View[R], flags: Listing) -> None:
    view, as_table = view.narrowed(flags), flags.output in TABLES
    limit = flags.limit if flags.limit is not None else TABLE_ROWS if as_table or flags.watch else 0
    if flags.output is Format.NAME:
        flags = changed(flags, output=Format.TABLE, no_headers=True)
    query = replace(query, limit=min(limit + 1, MOST_ROWS) if limit else MOST_ROWS)
    found = every_row(service, query)
    if not (first := list(islice(found, 1))) and not getattr(query, "job", None):
        explain_empty(service, query)
    rows = islice(chain(first, found), limit or None)
    if flags.watch:
        _watch(service, query, view, flags, rows)
    elif flags.output in TABLES:
        _print_table(view, list(rows), flags, query)
    else:
        print_rows(view.fields, map(view.document, rows), flags.output, headings=not flags.no_headers)
    if next(found, None) is not None:
        total = service.run(replace(query, limit=1, count=True)).total
        of_all = f"{total:,}" if total else f"over {MOST_COUNTED:,}"
        warn(f"These are {limit:,} of {of_all} {view.noun}. --limit 0 lists them all.")


def _print_table(view: View[R], rows: list[R], flags: Listing, query: ListQuery[R]) -> None:
    if not rows:
        warn(f"No {view.noun} found.")
        return
    table = _table_for(view, rows, flags, query)
    table.print(view.cells(table, rows[::-1] if view.like_a_log else rows), headings=not flags.no_headers)


def _table_for(view: View[R], rows: Sequence[R], flags: Listing, query: ListQuery[R]) -> Table:
    wide = flags.output is Format.WIDE
    implied = ["NAMESPACE"] if query.namespace else []
    if getattr(query, "job", None):
        implied = ["NAMESPACE", "HOLDER", "JOB"]
    return view.table(rows, wide, [] if wide else implied, getattr(query, "sort", ""))


def _watch(service: QueryService, query: ListQuery[R], view: View[R], flags: Listing, rows: Iterable[R]) -> None:
    first, changes = watch(service, query, rows, view.identity, view.state)
    table = _table_for(view, first, flags, query)

    def show(rows: Sequence[R], headings: bool = False) -> None:
        if flags.output in TABLES:
            table.print(view.cells(table, rows), headings)
        elif flags.output is Format.CSV:
            print_csv(view.fields, map(view.document, rows), headings)
        elif flags.output is Format.JSON:
            for row in rows:
                print_json_line(view.document(row))
        elif rows:
            print_document(list(map(view.document, rows)), flags.output)
        sys.stdout.flush()

    show(first[::-1], headings=not flags.no_headers)
    for news in changes:
        show(news)


def stretch(start: datetime, end: datetime | None) -> str:
    return duration((end - start).total_seconds()) if end else "ongoing"


def _pod_cause(pod: PodRow) -> str | None:
    """A pod that is deleted while it runs ends in the phase Failed, with nothing wrong with it."""
    return pod.failure_cause or (Status.STOPPED if pod.status is Status.FAILED else None)


def _attempt_detail(it: AttemptRow) -> str:
    if it.preemptor:
        return f"by {it.preemptor.kind} {it.preemptor.namespace}/{it.preemptor.name}"
    if it.failure_pod:
        return f"{it.failure_pod} on {it.failure_node}" if it.failure_node else it.failure_pod
    return f"by {it.preempted_by}" if it.preempted_by else it.reason or ""


def request(action: ActionRow) -> str:
    return f"{action.verb}/{action.subresource}" if action.subresource else action.verb


def user(action: ActionRow) -> str:
    return f"{action.username} as {action.impersonated_user}" if action.impersonated_user else action.username


def _object(row: EventRow | ActionRow) -> str:
    return f"{(row.object_kind or '?').lower()}/{row.object_name or '?'}"


JOBS = View(
    JobRow,
    "jobs",
    {
        "REGION": lambda job: job.region,
        "CLUSTER": lambda job: job.cluster,
        "NAMESPACE": lambda job: job.namespace,
        "NAME": lambda job: job.name,
        "KIND": lambda job: job.kind,
        "STATUS": lambda job: job.status,
        "CAUSE": lambda job: job.failure_cause,
        "GPUS": lambda job: amount(job.gpus),
        "GPU-HOURS": lambda job: amount(job.gpu_hours),
        "BUSY": lambda job: percent(job.gpu_utilization),
        "IDLE-GPU-HOURS": lambda job: amount(job.idle_gpu_hours),
        "BUSY-GPU-HOURS": lambda job: amount(job.busy_gpu_hours),
        "COST": lambda job: job.cost,
        "BUSY-COST": lambda job: job.busy_cost,
        "IDLE-COST": lambda job: job.idle_cost,
        "WAITED": lambda job: duration(job.wait_seconds),
        "RAN": lambda job: duration(job.run_seconds if job.started_at else 0),
        "AGE": lambda job: age(job.created_at),
        "ATTEMPTS": lambda job: job.attempts,
        "TENANT": lambda job: job.tenant,
        "OWNER": lambda job: job.owner,
        "QUEUE": lambda job: job.queue,
        "CREATED": lambda job: job.created_at,
        "UID": lambda job: job.uid,
    },
    wide_only="IDLE-GPU-HOURS BUSY-GPU-HOURS COST BUSY-COST IDLE-COST REGION ATTEMPTS TENANT OWNER QUEUE CREATED UID",
    state=lambda job: (job.status, job.failure_cause, job.attempts),
    identity=lambda job: (job.cluster, job.uid),
    name=lambda job: f"{job.kind.lower()}/{job.name}",
    if_known="BUSY IDLE-GPU-HOURS BUSY-GPU-HOURS COST BUSY-COST IDLE-COST",
)

PODS = View(
    PodRow,
    "pods",
    {
        "CLUSTER": lambda pod: pod.cluster,
        "NAMESPACE": lambda pod: pod.namespace,
        "NAME": lambda pod: pod.name,
        "HOLDER": lambda pod: pod.holder_kind and f"{pod.holder_kind.lower()}/{pod.holder_name}",
        "ROLE": lambda pod: pod.role,
        "INDEX": lambda pod: pod.replica_index,
        "ATTEMPT": lambda pod: pod.attempt,
        "STATUS": lambda pod: pod.status,
        "CAUSE": _pod_cause,
        "EXIT": lambda pod: pod.exit_code,
        "RESTARTS": lambda pod: pod.restarts,
        "NODE": lambda pod: pod.node,
        "HELD": lambda pod: None if pod.held_seconds is None else duration(pod.held_seconds),
        "AGE": lambda pod: age(pod.created_at),
        "TENANT": lambda pod: pod.tenant,
        "GPUS": lambda pod: amount(pod.gpus),
        "MODEL": lambda pod: pod.gpu_model,
        "GPU-HOURS": lambda pod: amount(pod.gpu_hours),
        "IP": lambda pod: pod.pod_ip,
        "CREATED": lambda pod: pod.created_at,
        "UID": lambda pod: pod.uid,
    },
    wide_only="ROLE INDEX TENANT GPUS MODEL GPU-HOURS IP CREATED UID",
    state=lambda pod: (pod.status, pod.failure_cause, pod.restarts, pod.node),
    identity=lambda pod: (pod.cluster, pod.uid),
    name=lambda pod: f"pod/{pod.name}",
)

ATTEMPTS = View(
    AttemptRow,
    "attempts",
    {
        "CLUSTER": lambda it: it.cluster,
        "NAMESPACE": lambda it: it.namespace,
        "JOB": lambda it: it.job_name,
        "#": lambda it: it.attempt,
        "STARTED": lambda it: it.started_at,
        "HELD": lambda it: stretch(it.started_at, it.finished_at),
        "GPU-HOURS": lambda it: amount(it.gpu_hours),
        "FLAVOR": lambda it: it.flavor,
        "ENDED": lambda it: it.end_cause,
        "DETAIL": _attempt_detail,
    },
    wide_only="FLAVOR",
    state=lambda it: it.end_cause,
    identity=lambda it: (it.cluster, it.job_uid, it.attempt),
)

EVENTS = View(
    EventRow,
    "Events",
    {
        "CLUSTER": lambda event: event.cluster,
        "NAMESPACE": lambda event: event.namespace,
        "FIRST": lambda event: event.first_at,
        "LAST": lambda event: event.last_at,
        "TYPE": lambda event: event.type,
        "REASON": lambda event: event.reason,
        "COUNT": lambda event: event.occurrences,
        "OBJECT": _object,
        "SOURCE": lambda event: event.component,
        "MESSAGE": lambda event: event.message,
    },
    wide_only="FIRST SOURCE",
    state=lambda event: (event.occurrences, event.last_at),
    identity=lambda event: (event.cluster, event.uid),
    name=lambda event: f"event/{event.name}",
    like_a_log=True,
)

ACTIONS = View(
    ActionRow,
    "audited requests",
    {
        "CLUSTER": lambda action: action.cluster,
        "NAMESPACE": lambda action: action.namespace,
        "TIME": lambda action: action.requested_at,
        "USER": user,
        "VERB": request,
        "OBJECT": _object,
        "FROM": lambda action: action.source_ip,
        "MATCHED-BY": lambda action: "name" if action.estimated else "uid",
        "AGENT": lambda action: action.user_agent,
    },
    wide_only="MATCHED-BY AGENT",
    state=lambda _: None,
    identity=lambda action: (action.cluster, action.audit_id),
    like_a_log=True,
)

VERSIONS = View(
    Version,
    "versions",
    {
        "VERSION": lambda version: version.resource_version,
        "SEEN": lambda version: version.observed_at,
        "OPERATION": lambda version: version.operation,
        "STATUS": lambda version: version.status,
        "WRITER": lambda version: version.manager,
    },
    wide_only="",
    state=lambda _: None,
    identity=lambda version: (version.sequence, version.operation),
    like_a_log=True,
)
