"""`persist capacity`."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from persist.cli.command import command
from persist.cli.output import TABLES, Format, Output, percent, print_rows
from persist.cli.reporting import print_with_total, tell_window
from persist.cli.service import QuerySettings, explain_empty, open_service
from persist.cli.terminal import warn, warn_of
from persist.query.capacity import CAPACITY_FIGURES, CapacityQuery, CapacityReport, CapacityRow

_PARTS = "capacity unavailable unallocated held unknown"
_TREE = (
    (0, "capacity", "Capacity"),
    (1, "unavailable", "Unavailable"),
    (2, "not_ready", "Node not ready"),
    (2, "cordoned", "Node cordoned"),
    (2, "unhealthy", "GPU unhealthy"),
    (1, "unallocated", "Unallocated"),
    (1, "held", "Held"),
    (2, "job", "By jobs"),
    (3, "succeeded", "Succeeded"),
    (3, "failed", "Failed"),
    (3, "preempted", "Preempted"),
    (3, "stopped", "Stopped"),
    (3, "unfinished", "Unfinished"),
    (2, "other", "By other holders"),
    (1, "unknown", "Unknown"),
)
_BAR_WIDTH = 30


@command(
    "capacity",
    "persist capacity --since 30d",
    "persist capacity --since 2026-03 --until 2026-04 --by gpu-model,day -o csv",
    "persist capacity --since 7d --cluster prod --by node -o wide",
)
def capacity(*, query: CapacityQuery, output: Output = Format.TABLE, settings: QuerySettings) -> None:
    """Split the clusters' GPU-hours into those that were unavailable, unallocated, held, or not observed.

    Without --by, there is a row for each cluster and GPU model. FREE-GPUS and FREE-NODES are means over the time.
    FRAGMENTED is the share of the free GPUs that were not on a wholly free node.
    """
    with open_service(settings) as service:
        report = service.run(replace(query, by=query.by or ("cluster", "gpu_model")))
        if not report.rows:
            explain_empty(service, query, report.warnings)
    if output not in TABLES:
        print_rows([*report.by, *CAPACITY_FIGURES], (row.figures() | row.key for row in report.rows), output)
    elif report.rows:
        tell_window(report)
        _print_table(report, wide=output is Format.WIDE)
        print()
        _print_tree(report.total)
    else:
        warn("No GPUs found.")
    warn_of(report.warnings)


def _hours(row: CapacityRow, part: str) -> float | None:
    hours: float | None = getattr(row, f"{part}_gpu_hours")
    return hours


def _fixed(value: float | None, digits: int = 2) -> str | None:
    return None if value is None else f"{value:.{digits}f}"


def _print_table(report: CapacityReport, wide: bool) -> None:
    def hours(part: str) -> Callable[[CapacityRow], Any]:
        return lambda row: _fixed(_hours(row, part))

    parts = dict.fromkeys([*_PARTS.split(), *(part for _, part, _ in _TREE if wide)])
    columns = {part: hours(part) for part in parts} | {
        "free_gpus": lambda row: _fixed(row.free_gpus, 1),
        "free_nodes": lambda row: _fixed(row.free_nodes, 1),
        "fragmented": lambda row: percent(row.fragmentation),
    }
    print_with_total(report, columns)


def _print_tree(total: CapacityRow) -> None:
    whole = total.capacity_gpu_hours or total.held_gpu_hours
    for depth, part, title in _TREE:
        if (hours := _hours(total, part)) is not None and (hours or depth < 2):
            bar = "#" * round(_BAR_WIDTH * hours / whole)
            print(f"{'  ' * depth + title:<22}{hours:>14,.2f}{percent(hours / whole):>8}  {bar}".rstrip())
