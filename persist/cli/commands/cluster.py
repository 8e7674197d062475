"""`persist cluster`: listing and retiring clusters."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer
from msgspec.structs import asdict

from persist.cli.command import Without, command
from persist.cli.output import TABLES, Format, Output, print_rows, print_table
from persist.cli.service import QuerySettings, open_service
from persist.cli.terminal import warn
from persist.errors import PersistError
from persist.query.status import StatusQuery
from persist.settings.kinds import KindSettings
from persist.settings.storage import ArchiveSettings

_COLUMNS = [
    "region",
    "cluster",
    "state",
    "cluster_uid",
    "first_seen_at",
    "last_seen_at",
    "retired_at",
    "access_cluster",
]


class Action(StrEnum):
    LIST = "list"
    RETIRE = "retire"


@command("cluster", "persist cluster", "persist cluster retire prod-1 --access-from prod-2")
def cluster(
    settings: QuerySettings,
    archive: Annotated[ArchiveSettings, Without("segment_size", "segment_age")],
    kinds: KindSettings,
    action: Annotated[Action, typer.Argument(metavar="ACTION", help="list or retire.")] = Action.LIST,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The cluster.")] = None,
    access_from: Annotated[
        str | None, typer.Option(metavar="CLUSTER", help="Show its history to those whom this cluster's RBAC allows.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Retire it though it was collected a moment ago.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """List the clusters, or retire one that is shut down for good.

    Retiring ends what still ran, at the time when the cluster was last seen, and stops its alerts. Its history stays.
    """
    if action is Action.RETIRE:
        if not name or settings.server:
            raise PersistError("Name the cluster to retire, and give its --db and --archive rather than --server.")
        _retire(settings, archive, kinds, name, access_from, yes)
    elif access_from:
        raise PersistError("--access-from belongs to `persist cluster retire`.")
    with open_service(settings) as service:
        clusters = service.run(StatusQuery(cluster=name)).clusters
    if output not in TABLES:
        print_rows(_COLUMNS, ({name: asdict(it)[name] for name in _COLUMNS} for it in clusters), output)
    elif clusters:
        headings = ["REGION", "CLUSTER", "STATE", "UID", "SINCE", "UP-TO", "RETIRED", "ACCESS-FROM"]
        print_table(headings, [[getattr(it, column) for column in _COLUMNS] for it in clusters])
    else:
        warn("No clusters found.")


def _retire(
    settings: QuerySettings,
    archive: ArchiveSettings,
    kinds: KindSettings,
    name: str,
    access_from: str | None,
    yes: bool,
) -> None:
    from persist.cli.wiring import open_stores
    from persist.maintenance.retire import find_retirable, retire
    from persist.normalize.catalog import Catalog
    from persist.worker.records import RecordWriter

    catalog, now = Catalog(kinds), datetime.now(UTC)
    with open_stores(settings, archive, catalog) as (database, stored, touch):
        rows = find_retirable(database, name, access_from, now, yes)
        for row in rows:
            touch(row.region)
        retire(database, stored, catalog, rows, access_from, now)
        RecordWriter(database, stored).write_all()
    warn(f"Retired {name}. What still ran there is now Unknown, and ended when the cluster was last seen.")
