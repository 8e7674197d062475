"""`persist queues`."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import asdict

from persist.cli.command import command
from persist.cli.output import TABLES, Format, Output, amount, percent, print_rows, print_table
from persist.cli.reporting import tell_window
from persist.cli.service import QuerySettings, explain_empty, open_service
from persist.cli.terminal import warn, warn_of
from persist.query.queues import QueueRow, QueuesQuery
from persist.query.waits import SIZES
from persist.query.words import duration

_FLAT_WAITS = {
    f"{name}_{size}_gpus": (size, name) for size in SIZES for name in ("jobs", "median_seconds", "p95_seconds")
}


@command(
    "queues",
    "persist queues --since 7d",
    "persist queues research-gpus --since 2026-03 --by day",
    "persist queues --since 30d -o csv",
)
def queues(*, query: QueuesQuery, output: Output = Format.TABLE, settings: QuerySettings) -> None:
    """Show each queue's GPU quota, use, borrowing and waits.

    There is a row for each of Kueue's ClusterQueues and flavors, and for each of Volcano's queues.
    """
    with open_service(settings) as service:
        report = service.run(query)
        if not report.rows:
            explain_empty(service, query, report.warnings)
    if output is Format.CSV:
        columns = [name for name in QueueRow.__struct_fields__ if name != "waits"]
        print_rows([*columns, *_FLAT_WAITS], map(_flat, report.rows), output)
    elif output not in TABLES:
        print_rows(QueueRow.__struct_fields__, map(asdict, report.rows), output)
    elif report.rows:
        tell_window(report)
        _print_tables(report.rows, wide=output is Format.WIDE)
    else:
        warn("No queues found.")
    warn_of(report.warnings)


def _flat(row: QueueRow) -> dict[str, Any]:
    waits = {wait.size: asdict(wait) for wait in row.waits}
    return asdict(row) | {column: waits.get(size, {}).get(name) for column, (size, name) in _FLAT_WAITS.items()}


def _print_tables(rows: Sequence[QueueRow], wide: bool) -> None:
    key = [*(["period"] if rows[0].period else []), "cluster", *(["kind"] if wide else []), "cluster_queue", "flavor"]
    headings = [name.removeprefix("cluster_").upper() for name in key]
    columns: dict[str, Callable[[QueueRow], Any]] = {
        "QUOTA": lambda row: amount(row.nominal_gpus),
        "GPU-HOURS": lambda row: amount(row.gpu_hours),
        "OF-QUOTA": lambda row: percent(row.quota_share),
        "BORROWED": lambda row: amount(row.borrowed_gpu_hours),
        "WAITING": lambda row: row.waiting_jobs,
        "DEPTH": lambda row: amount(row.mean_waiting_jobs),
    }
    if wide:
        columns["COHORT"] = lambda row: row.cohort
        columns["BORROWING-LIMIT"] = lambda row: amount(row.borrowing_limit_gpus)
        columns["QUOTA-HOURS"] = lambda row: amount(row.quota_gpu_hours)
    named = [([getattr(row, name) for name in key], row) for row in rows]
    print_table([*headings, *columns], [[*names, *(cell(row) for cell in columns.values())] for names, row in named])
    waits = [
        [*names, it.size, it.jobs, duration(it.median_seconds), duration(it.p95_seconds)]
        for names, row in named
        for it in row.waits
    ]
    if waits:
        print()
        print_table([*headings, "JOB-GPUS", "JOBS", "MEDIAN-WAIT", "P95-WAIT"], waits)
