"""Results in formats other than JSON. Each has a route: its query's, with a suffix."""

import csv
import io
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from persist.query.aggregator import USAGE_FIGURES
from persist.query.attempts import AttemptRow
from persist.query.capacity import CAPACITY_FIGURES, CapacityReport
from persist.query.failures import Occurrence
from persist.query.rows import ActionRow, EventRow, JobRow, PodRow
from persist.query.usage import UsageReport
from persist.query.words import csv_cell


class Format(NamedTuple):
    summary: str
    media_type: str
    render: Callable[[Any], bytes]
    heading: bytes | None = None  # of a list, whose pages are rendered one by one and follow it


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(csv_cell, row) for row in rows)
    return text.getvalue().encode()


def _usage_csv(report: UsageReport) -> bytes:
    """The columns of `persist usage -o csv`. There is no row of totals, so that a column can be summed."""
    rows = ([*row.key.values(), *row.figures().values(), report.currency] for row in report.rows)
    return _csv([[*report.by, *USAGE_FIGURES, "currency"], *rows])


def _capacity_csv(report: CapacityReport) -> bytes:
    rows = ([*row.key.values(), *row.figures().values()] for row in report.rows)
    return _csv([[*report.by, *CAPACITY_FIGURES], *rows])


def _list_csv(name: str, row: type[Struct]) -> Format:
    summary = f"The rows of `{name}`, as CSV: all of them, unless `limit` is given."
    return Format(summary, "text/csv", lambda page: _csv(map(astuple, page.items)), _csv([row.__struct_fields__]))


_LISTS: dict[str, type[Struct]] = {
    "jobs": JobRow,
    "pods": PodRow,
    "attempts": AttemptRow,
    "events": EventRow,
    "audit": ActionRow,
    "occurrences": Occurrence,
}

FORMATS = {
    **{f"{name}.csv": _list_csv(name, row) for name, row in _LISTS.items()},
    "usage.csv": Format("The rows of `usage`, as CSV.", "text/csv", _usage_csv),
    "capacity.csv": Format("The rows of `capacity`, as CSV.", "text/csv", _capacity_csv),
}
