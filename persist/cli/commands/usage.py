"""`persist usage`."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from persist.cli.command import command
from persist.cli.flags import Mine
from persist.cli.output import TABLES, Format, Output, amount, percent, print_rows
from persist.cli.reporting import print_with_total, tell_window
from persist.cli.service import QuerySettings, explain_empty, open_service, person
from persist.cli.terminal import warn, warn_of
from persist.derive.prices import round_money
from persist.query.aggregator import USAGE_FIGURES, Unpriced, UsageRow
from persist.query.usage import UsageQuery, UsageReport
from persist.settings.server import PriceSettings, UserSettings


@command(
    "usage",
    "persist usage --since 30d --by tenant,gpu-model",
    "persist usage --since 2026-03 --until 2026-04 --by day --timezone Asia/Kolkata",
    "persist usage --since 7d --by holder --sort-by idle_cost",
    "persist usage --by label:project --prices prices.yaml -o csv",
)
def usage(
    *,
    query: UsageQuery,
    mine: Mine = False,
    output: Output = Format.TABLE,
    settings: QuerySettings,
    prices: PriceSettings,
    user: UserSettings,
) -> None:
    """Sum GPU-, CPU- and memory-hours, their cost, and the share lost to failures, within the window.

    Without --by, there is a row for each namespace. BUSY is a share of the hours that were MEASURED.
    """
    query = replace(query, by=query.by or ("namespace",), owner=person(query.owner, mine, user, settings))
    with open_service(settings, prices=prices) as service:
        report = service.run(query)
        if not report.rows:
            explain_empty(service, query, report.warnings)
    if output not in TABLES:
        rows = (row.figures() | row.key | {"currency": report.currency} for row in report.rows)
        print_rows([*report.by, *USAGE_FIGURES, "currency"], rows, output)
    elif report.rows:
        _print_usage_table(report, wide=output is Format.WIDE)
    else:
        warn("No usage found.")
    if estimated := report.total.estimated_gpu_hours:
        share = percent(estimated / report.total.gpu_hours)
        warn(f"{amount(estimated)} GPU-hours ({share}) are estimated: a start or an end had to be inferred.")
    if report.rows and not report.total.measured_gpu_hours and query.sort not in ("gpu_hours", "cost"):
        warn("None of these hours were measured. For that, a collector needs --prometheus.")
    warn_of(map(_describe_unpriced, report.unpriced))
    warn_of(report.warnings)


def _describe_unpriced(it: Unpriced) -> str:
    what = it.gpu_model or ("an unknown model" if it.gpu_hours else "pods with no GPU model")
    where = f"cluster {it.cluster} of region {it.region} ({it.capacity_type or 'any capacity type'})"
    hours = {"GPU": it.gpu_hours, "CPU": it.cpu_hours, "GiB": it.memory_gib_hours}
    left_out = ", ".join(f"{amount(held)} {unit}-hours" for unit, held in hours.items() if held)
    return f"There is no price for {what} in {where}, so the cost of {left_out} is unknown."


def _cost(row: UsageRow, currency: str) -> str:
    """A plus follows what is only the cost of the hours that have a price."""
    if row.cost is not None:
        return str(round_money(row.cost, currency))
    return f"{round_money(row.priced_cost, currency)}+" if row.priced_cost else "unknown"


def _money(cost: float | None, currency: str) -> str | None:
    return None if cost is None else str(round_money(cost, currency))


def _print_usage_table(report: UsageReport, wide: bool) -> None:
    def share(hours: Callable[[UsageRow], float]) -> Callable[[UsageRow], str | None]:
        return lambda row: percent(hours(row) / row.gpu_hours if row.gpu_hours else None)

    columns: dict[str, Callable[[UsageRow], Any]] = {
        "GPU-HOURS": lambda row: f"{row.gpu_hours:.2f}",
        "CPU-HOURS": lambda row: f"{row.cpu_hours:.2f}",
        "MEMORY-GIB-HOURS": lambda row: f"{row.memory_gib_hours:.2f}",
        "FAILED": share(lambda row: row.failed_gpu_hours),
        "PREEMPTED": share(lambda row: row.preempted_gpu_hours),
    }
    if wide:
        columns["ESTIMATED"] = share(lambda row: row.estimated_gpu_hours)
        columns["CAPACITY"] = lambda row: amount(row.capacity_gpu_hours)
    if wide or report.total.capacity_gpu_hours:
        columns["OF-CAPACITY"] = lambda row: percent(row.capacity_share)
    if measured := report.total.measured_gpu_hours:
        columns["MEASURED"] = share(lambda row: row.measured_gpu_hours)
        columns["BUSY"] = lambda row: percent(row.gpu_utilization)
        if wide:
            columns["BUSY-GPU-HOURS"] = lambda row: amount(row.busy_gpu_hours)
        columns["IDLE-GPU-HOURS"] = lambda row: amount(row.idle_gpu_hours)
    if currency := report.currency:
        columns[f"COST-{currency}"] = lambda row: _cost(row, currency)
        if measured and wide:
            columns[f"BUSY-{currency}"] = lambda row: _money(row.busy_cost, currency)
        if measured:
            columns[f"IDLE-{currency}"] = lambda row: _money(row.idle_cost, currency)
    tell_window(report)
    print_with_total(report, columns)
