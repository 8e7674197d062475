"""The commands that list rows: `persist jobs`, `pods`, `events`, `audit` and `sql`."""

import dataclasses
import shlex
import sys
from typing import Annotated, Any

import typer
from msgspec.structs import asdict, replace

from persist.cli.command import command
from persist.cli.direct import DirectSettings, open_views
from persist.cli.flags import Mine
from persist.cli.listing import ACTIONS, ATTEMPTS, EVENTS, JOBS, PODS, Listing, View, print_list
from persist.cli.output import Format, Output, print_rows
from persist.cli.service import QuerySettings, open_service, person, pin
from persist.model.text import cut
from persist.query.attempts import AttemptsQuery
from persist.query.audit import AuditQuery
from persist.query.events import EventsQuery
from persist.query.jobs import JobsQuery
from persist.query.parameters import RunRow, RunsQuery
from persist.query.pods import PodsQuery
from persist.settings.server import TimeoutSettings, UserSettings


def _parameters(run: RunRow) -> str | None:
    own = (f"{name}={shlex.quote(cut(value, 40))}" for name, value in run.parameters.items() if value is not None)
    return " ".join(own) or None


_RUNS: View[Any] = dataclasses.replace(JOBS, shape=RunRow, columns=JOBS.columns | {"PARAMETERS": _parameters})  # type: ignore


@command(
    "jobs",
    "persist jobs -n vision --status failed --since 7d",
    "persist jobs -l 'team in (speech,vision)' --sort-by gpu_hours",
    "persist jobs --grep learning_rate=3e-4 -o json",
    "persist jobs --mine --columns name,status,gpu_hours,image",
    "persist jobs -n vision --group lr-search",
    "persist jobs --at '2026-03-31 02:00' --node gpu-7",
)
def jobs(
    *, query: JobsQuery, mine: Mine = False, listing: Listing, settings: QuerySettings, user: UserSettings
) -> None:
    """List jobs, newest first. A job is in a window if any of its life is."""
    query = replace(query, owner=person(query.owner, mine, user, settings))
    with open_service(settings) as service:
        if query.group and not listing.watch:
            print_list(service, RunsQuery(**asdict(query)), _RUNS, listing)
        else:
            print_list(service, query, JOBS, listing)


@command(
    "pods",
    "persist pods bert --role worker --status failed",
    "persist pods --node gpu-7 --since 1d",
    "persist pods --kind notebook --status running",
)
def pods(query: PodsQuery, listing: Listing, settings: QuerySettings) -> None:
    """List a job's pods, or everyone's."""
    with open_service(settings) as service:
        print_list(service, pin(service, query), PODS, listing)


@command("attempts", "persist attempts bert", "persist attempts --cause preempted --since 7d -o csv")
def attempts(query: AttemptsQuery, listing: Listing, settings: QuerySettings) -> None:
    """List a job's attempts, or everyone's. An attempt is an unbroken period in which a job held nodes."""
    with open_service(settings) as service:
        print_list(service, pin(service, query), ATTEMPTS, listing)


@command("events", "persist events bert", "persist events --type warning --for node/gpu-7 --since 1d")
def events(
    *,
    query: EventsQuery,
    about: Annotated[str | None, typer.Option("--for", metavar="KIND/NAME", help="Only about this object.")] = None,
    listing: Listing,
    settings: QuerySettings,
) -> None:
    """List the Kubernetes Events of a job and its pods, or everyone's. A table has the newest last."""
    kind, _, name = (about or "").rpartition("/")
    query = replace(query, object_kind=kind or None, object_name=name or None)
    with open_service(settings) as service:
        print_list(service, pin(service, query), EVENTS, listing)


@command("audit", "persist audit bert", "persist audit --user user-1 --verb delete --since 7d")
def audit(
    *, query: AuditQuery, mine: Mine = False, listing: Listing, settings: QuerySettings, caller: UserSettings
) -> None:
    """List who did what to jobs and their pods. It needs the cluster's audit log, by webhook or import."""
    query = replace(query, user=person(query.user, mine, caller, settings))
    with open_service(settings) as service:
        print_list(service, pin(service, query), ACTIONS, listing)


@command("sql", 'persist sql "SELECT tenant, SUM(gpu_hours) AS gpu_hours FROM jobs GROUP BY tenant"')
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, or - to read it from stdin.")],
    database: DirectSettings,
    limits: TimeoutSettings,
    output: Output = Format.TABLE,
) -> None:
    """Run a read-only query on the history. Times are UTC."""
    from persist.db.raw_query import stream_query

    text = sys.stdin.read() if query == "-" else query
    with (
        open_views(database, "sql") as opened,
        stream_query(opened, text, limits.query_seconds(None)) as (columns, rows),
    ):
        print_rows(columns, rows, output, title=str.upper)
