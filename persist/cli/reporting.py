"""What the tables of `usage`, `capacity` and `queues` share."""

from collections.abc import Callable, Mapping
from typing import Any

from persist.cli.output import TABLE_ZONE, as_heading, print_table
from persist.cli.terminal import warn
from persist.query.capacity import CapacityReport
from persist.query.queues import QueueReport
from persist.query.usage import UsageReport


def tell_window(report: UsageReport | CapacityReport | QueueReport) -> None:
    if report.since and report.until:
        since, until = (f"{it.astimezone(TABLE_ZONE.get()):%Y-%m-%d %H:%M}" for it in (report.since, report.until))
        warn(f"From {since} to {until}, {report.timezone}:")


def print_with_total(report: UsageReport | CapacityReport, columns: Mapping[str, Callable[[Any], Any]]) -> None:
    total = ["" if position else "TOTAL" for position in range(len(report.by))], report.total
    labelled = [*((row.key.values(), row) for row in report.rows), total]
    print_table(
        list(map(as_heading, (*report.by, *columns))),
        [[*key, *(cell(row) for cell in columns.values())] for key, row in labelled],
    )
