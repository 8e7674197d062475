"""`persist status`."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from persist.cli.command import Without, command
from persist.cli.output import Format, Output, age, print_document, print_rows, print_table
from persist.cli.service import QuerySettings, open_service
from persist.cli.terminal import paint, warn, warn_of
from persist.model.text import printable
from persist.query.status import StatusQuery, StatusReport
from persist.query.words import counted
from persist.settings.storage import BusSettings

INCOMPLETE = 3


@command("status", "persist status", "persist status --max-age 5m --kafka kafka-0:9092 -o json")
def status(
    *,
    query: Annotated[StatusQuery, Without("namespace")],
    output: Output = Format.TABLE,
    settings: QuerySettings,
    bus: Annotated[BusSettings, Without("kafka_partitions")],
) -> None:
    """Say whether the history is complete and current.

    Exits with 0 if there is no problem, 3 if there is one, and 1 if that cannot be told.
    """
    with open_service(settings, bus=bus) as service:
        report = service.run(query)
    _print_status(report, output)
    raise typer.Exit(INCOMPLETE if report.problems else 0)


def _print_status(report: StatusReport, output: Format) -> None:
    if output in (Format.JSON, Format.YAML):
        print_document(report, output)
        return
    if output is Format.CSV:
        print_rows(
            ["region", "cluster", "state", "first_seen_at", "last_seen_at"], map(asdict, report.clusters), output
        )
        warn_of(report.problems)
        return
    if report.problems:
        print(paint(f"The history has {counted(len(report.problems), 'problem')}:", "red"))
        print(*(f"  {printable(problem)}" for problem in report.problems), sep="\n")
    else:
        is_watched = any(it.state == "current" for it in report.clusters)
        print(paint(printable(report.summary), "green") if is_watched else printable(report.summary))
    clusters = report.clusters
    _block(
        "REGION CLUSTER STATE SINCE UP-TO AGE",
        ([it.region, it.cluster, it.state, it.first_seen_at, it.last_seen_at, age(it.last_seen_at)] for it in clusters),
    )
    # A fleet has too many watches to list, unless they are late or asked for.
    every_watch = output is Format.WIDE or len(clusters) == 1
    _block(
        "CLUSTER WATCH STATE AGE",
        (
            [it.cluster, watch.resource, "stale" if watch.stale else "current", age(watch.current_at)]
            for it in clusters
            for watch in it.watches
            if every_watch or (watch.stale and it.state == "behind")
        ),
    )
    _block(
        "REGION SINK STATE WAITING OLDEST GROUP",
        (
            [
                it.region,
                it.sink,
                "behind" if it.behind else "current",
                it.records,
                it.oldest_at and age(it.oldest_at),
                it.group,
            ]
            for it in report.sinks or ()
        ),
    )
    _block(
        "CLUSTER GAP-IN NAMESPACE CAUSE FROM TO",
        (
            [it.cluster, it.resource, it.namespace or None, it.cause, it.started_at, it.finished_at]
            for it in report.gaps
        ),
    )
    if report.total_gaps > len(report.gaps):
        print(f"and {report.total_gaps - len(report.gaps):,} more. --limit 0 lists them all.")
    for cause, advice in report.advice.items():
        print(printable(f"{cause}: {advice}"))
    _block(
        "REGION CLUSTER DEAD-LETTERS REASON",
        ([it.region, it.cluster or None, it.records, it.reason] for it in report.dead_letters),
    )
    if report.total_reasons > len(report.dead_letters):
        print(f"and {report.total_reasons - len(report.dead_letters):,} more. --limit 0 lists them all.")
    if report.sinks is None and any(it.state != "imported" for it in clusters):
        warn("The sinks' lag is not shown, since there is no bus to ask. Give --kafka or --data-dir.")


def _block(headings: str, rows: Iterable[list[Any]]) -> None:
    if cells := list(rows):
        print()
        print_table(headings.split(), cells)
