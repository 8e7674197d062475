"""`persist feed`."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from persist.cli.command import command
from persist.cli.flags import Mine
from persist.cli.output import TABLES, Format, Output, Table, print_csv, print_document, print_json_line
from persist.cli.service import QuerySettings, open_service, person, pin
from persist.cli.terminal import warn
from persist.query.feed import FeedEntry, FeedQuery, JobEntry, NodeSuspected, feed_pages
from persist.query.words import duration
from persist.settings.server import UserSettings

_COLUMNS = "sequence", "time", "type", "cluster", "namespace", "name", "detail"


@command(
    "feed",
    "persist feed --type finished --status failed --since 1d",
    "persist feed --tail 20 -f -n vision",
    'persist feed --after "$(cat cursor)" -o json',
)
def feed(
    *,
    query: FeedQuery,
    mine: Mine = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on, and print entries as they come.")] = False,
    output: Output = Format.TABLE,
    settings: QuerySettings,
    user: UserSettings,
) -> None:
    """Print what became true, oldest first: jobs' statuses, ends and corrections, suspect nodes and gaps.

    With -o json, each line is a CloudEvent. Its `sequence` is the cursor for --after.
    """
    table, first = Table([it.upper() for it in _COLUMNS]), True
    with open_service(settings) as service:
        query = pin(service, replace(query, owner=person(query.owner, mine, user, settings)))
        for page in feed_pages(service, query, follow, warn):
            if page.items:
                _print(page.items, output, table, first)
                first = False
    if first and output in TABLES:
        warn("No entries found.")
    elif first and output is Format.CSV:
        print_csv(_COLUMNS, ())


def _print(entries: Sequence[FeedEntry], output: Format, table: Table, headings: bool) -> None:
    if output in TABLES:
        table.print(list(map(_cells, entries)), headings)
    elif output is Format.CSV:
        print_csv(_COLUMNS, (dict(zip(_COLUMNS, _cells(it), strict=True)) for it in entries), headings)
    elif output is Format.YAML:
        print_document(entries, output)
    else:
        for entry in entries:
            print_json_line(entry)
    sys.stdout.flush()


def _cells(entry: FeedEntry) -> list[Any]:
    if isinstance(entry, JobEntry):
        job = entry.data
        told = job.namespace, job.name, f"{job.status} ({job.failure_cause})" if job.failure_cause else job.status
    elif isinstance(entry, NodeSuspected):
        told = "", entry.subject, f"{entry.data.failed_jobs} of its {entry.data.jobs} jobs failed there first"
    else:
        gap = entry.data
        length = duration((gap.finished_at - gap.started_at).total_seconds())
        told = gap.namespace, entry.subject, f"{gap.cause}, for {length}"
    return [entry.sequence, entry.time, entry.short_type, entry.data.cluster, told[0] or None, *told[1:]]
