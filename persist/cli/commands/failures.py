"""`persist failures`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from msgspec.structs import asdict, replace

from persist.cli.command import command
from persist.cli.flags import Mine, Top, top_rows
from persist.cli.listing import Listing, View, print_list
from persist.cli.output import TABLES, Format, Output, amount, print_rows, print_table
from persist.cli.service import QuerySettings, explain_empty, open_service, person
from persist.cli.terminal import warn, warn_of
from persist.derive.prices import round_money
from persist.errors import PersistError
from persist.model.text import cut, printable
from persist.model.times import HOUR
from persist.query.failures import (
    MOST_GROUPS,
    FailureGroup,
    FailureReport,
    FailuresQuery,
    Loss,
    Occurrence,
    OccurrencesQuery,
    Trait,
)
from persist.query.reliability import Reliability
from persist.query.words import duration
from persist.settings.server import PriceSettings, UserSettings

_ERROR_WIDTH = 90

OCCURRENCES = View(
    Occurrence,
    "failures",
    {
        "CLUSTER": lambda it: it.cluster,
        "NAMESPACE": lambda it: it.namespace,
        "JOB": lambda it: it.job_name,
        "STATUS": lambda it: it.job_status,
        "ATTEMPT": lambda it: it.attempt,
        "FAILED": lambda it: it.failed_at,
        "GPU-HOURS": lambda it: amount(it.gpu_hours),
        "NODE": lambda it: it.node,
        "IMAGE": lambda it: it.image,
        "ERROR": lambda it: it.text,
    },
    wide_only="ERROR",
    state=lambda it: it.job_status,
    identity=lambda it: (it.cluster, it.job_uid, it.attempt),
)


@command(
    "failures",
    "persist failures --since 7d",
    "persist failures --since 30d --fault infrastructure --sort-by gpu_hours",
    "persist failures 3f9c01d27be4 --since 7d",
    "persist failures --since 90d --reliability -o csv",
)
def failures(
    *,
    query: FailuresQuery,
    mine: Mine = False,
    reliability: Annotated[
        bool, typer.Option("--reliability", help="Only the time between infrastructure failures, by job size.")
    ] = False,
    output: Output = Format.TABLE,
    limit: Top = None,
    settings: QuerySettings,
    prices: PriceSettings,
    user: UserSettings,
) -> None:
    """Group failures by their errors, with what each group lost and has in common.

    An attempt that failed counts, even if its job recovered. With a FINGERPRINT, list that group's failures.
    """
    if reliability and query.fingerprint:
        raise PersistError("--reliability is about all infrastructure failures. Leave out the fingerprint.")
    limit = top_rows(limit, output)
    groups = 1 if reliability else min(limit or MOST_GROUPS, MOST_GROUPS)
    query = replace(query, owner=person(query.owner, mine, user, settings), limit=groups)
    with open_service(settings, prices=prices) as service:
        report = service.run(query)
        if not (report.groups or query.fingerprint):
            explain_empty(service, query, report.warnings)
        if query.fingerprint:
            if output in TABLES and report.groups:
                _print_group(report.groups[0], report.currency)
            shared = {name: it for name, it in asdict(query).items() if name in OccurrencesQuery.__struct_fields__}
            print_list(service, OccurrencesQuery(**shared), OCCURRENCES, Listing(output, limit))
        elif reliability:
            _print_reliability(report.reliability, output)
        else:
            _print_report(report, output)
    warn_of(report.warnings)


def _print_report(report: FailureReport, output: Format) -> None:
    if output not in TABLES:
        flat = output is Format.CSV
        rows = (
            asdict(it) | {"currency": report.currency, "traits": _traits(it.traits) if flat else it.traits}
            for it in report.groups
        )
        print_rows([*FailureGroup.__struct_fields__, "currency"], rows, output)
    elif not report.groups:
        warn("No failures found.")
    else:
        losses = _loss_columns(report)
        columns: dict[str, Callable[[FailureGroup], Any]] = {
            "FINGERPRINT": lambda it: it.fingerprint,
            "FAULT": lambda it: it.fault,
            "SIGNATURE": lambda it: it.signature,
            "JOBS": lambda it: it.jobs,
            **losses,
            "FIRST": lambda it: it.first_seen,
            "LAST": lambda it: it.last_seen,
            "IN-COMMON": lambda it: _traits(it.traits if output is Format.WIDE else it.traits[:1]),
            "ERROR": lambda it: it.error and (it.error if output is Format.WIDE else cut(it.error, _ERROR_WIDTH)),
        }
        print_table(list(columns), [[cell(it) for cell in columns.values()] for it in report.groups])
        print()
        totals = [[fault, *(cell(it) for cell in losses.values())] for fault, it in report.faults.items()]
        print_table(["FAULT", *losses], totals)
        if report.reliability:
            print()
            _print_reliability(report.reliability, output)
    if len(report.groups) < report.total_groups:
        more = "Narrow the window" if len(report.groups) == MOST_GROUPS else "--limit 0 lists more"
        warn(f"These are the first {len(report.groups):,} of {report.total_groups:,} groups. {more}.")


def _loss_columns(report: FailureReport) -> dict[str, Callable[[Loss], Any]]:
    columns: dict[str, Callable[[Loss], Any]] = {
        "FAILURES": lambda it: it.failures,
        "GPU-HOURS": lambda it: f"{it.gpu_hours:.2f}",
    }
    if currency := report.currency:
        columns[f"COST-{currency}"] = lambda it: "unknown" if it.cost is None else round_money(it.cost, currency)
    return columns


def _traits(traits: list[Trait]) -> str | None:
    return ",".join(f"{it.name.replace('_', '-')}={it.value}" for it in traits) or None


def _print_group(group: FailureGroup, currency: str | None) -> None:
    common = (
        f"{it.name.replace('_', ' ')} {it.value}: {it.share:.0%} of its jobs, {it.share_of_successes:.0%} of successes"
        for it in group.traits
    )
    facts = [
        ("Error", group.example),
        ("Signature", f"{group.signature} ({group.category})" if group.category else group.signature),
        ("Fault", group.fault),
        ("Advice", group.advice),
        ("Jobs", group.jobs),
        ("Failures", group.failures),
        ("GPU-hours", amount(group.gpu_hours)),
        ("Cost", f"{round_money(group.cost, currency)} {currency}" if currency and group.cost is not None else None),
        *(("In common", it) for it in common),
    ]
    print(*(f"{name:10}  {printable(str(value))}" for name, value in facts if value is not None), "", sep="\n")


def _print_reliability(rows: list[Reliability], output: Format) -> None:
    if output not in TABLES:
        print_rows(Reliability.__struct_fields__, map(asdict, rows), output)
    elif not rows:
        warn("No job held a node.")
    else:
        print_table(
            [
                "JOB-GPUS",
                "RUN-HOURS",
                "NODE-DAYS",
                "INFRASTRUCTURE-FAILURES",
                "MEAN-TIME-BETWEEN",
                "PER-1000-NODE-DAYS",
            ],
            [
                [
                    *(it.size, amount(it.run_hours), amount(it.node_days), it.failures),
                    None if it.mean_hours_between is None else duration(it.mean_hours_between * HOUR),
                    amount(it.per_1000_node_days),
                ]
                for it in rows
            ],
        )
