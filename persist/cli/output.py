"""Printing rows as a table, JSON, YAML or CSV."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from enum import StrEnum
from itertools import chain, islice
from typing import Annotated, Any

import msgspec
import typer

from persist.model.text import printable
from persist.query.words import csv_cell, duration, to_yaml


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"
    NAME = "name"


class Document(StrEnum):
    """The formats of what is no list."""

    JSON = "json"
    YAML = "yaml"


def _not_name(output: Format) -> Format:
    if output is Format.NAME:
        raise typer.BadParameter("these rows have no names. Choose among table, wide, json, yaml and csv.")
    return output


Output = Annotated[
    Format, typer.Option("--output", "-o", metavar="FORMAT", help="table, wide, json, yaml or csv.", callback=_not_name)
]
ListOutput = Annotated[
    Format, typer.Option("--output", "-o", metavar="FORMAT", help="table, wide, json, yaml, csv or name.")
]
Instead = Annotated[Document | None, typer.Option("--output", "-o", metavar="FORMAT", help="json or yaml.")]
TABLES = (Format.TABLE, Format.WIDE)
TABLE_ZONE = ContextVar[tzinfo]("TABLE_ZONE", default=UTC)
"""The command's --timezone. JSON, YAML and CSV stay in UTC."""

_ALIGNED_ROWS = 2000
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
# JSON leaves these control characters as they are, and some terminals obey them.
_CONTROLS = re.compile(r"[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def as_heading(name: str) -> str:
    return name.upper().replace("_", "-")


def print_document(document: Any, output: Format) -> None:
    if output is Format.YAML:
        print(to_yaml(msgspec.json.decode(_encode(document))), end="")
    else:
        print(_json(document, indent=2))


def print_json_line(document: Any) -> None:
    print(_json(document, indent=0))


def _json(document: Any, indent: int) -> str:
    text = msgspec.json.format(_encode(document), indent=indent).decode()
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_rows(
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any]],
    output: Format,
    headings: bool = True,
    title: Callable[[str], str] = as_heading,
) -> None:
    """They are written as they come, so a list of any length fits in memory."""
    rest = iter(rows)
    # Whatever stops the first row stops everything, before any output.
    first = list(islice(rest, 1))
    documents = ({column: row[column] for column in columns} for row in chain(first, rest))
    if output is Format.CSV:
        print_csv(columns, documents, headings)
    elif output in TABLES:
        table, cells = Table(list(map(title, columns))), (list(row.values()) for row in documents)
        table.print(list(islice(cells, _ALIGNED_ROWS)), headings)
        while more := list(islice(cells, _ALIGNED_ROWS)):
            table.print(more, headings=False)
    elif not first:
        print("[]")
    elif output is Format.YAML:
        for document in documents:
            print_document([document], output)
    else:
        for position, document in enumerate(documents):
            print("," if position else "[", _json([document], indent=2)[1:-2], sep="", end="")
        print("\n]")


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], headings: bool = True) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if headings:
        writer.writerow(map(csv_cell, columns))
    writer.writerows([csv_cell(row[column]) for column in columns] for row in rows)


class Table:
    """Plain columns, as kubectl prints them, so that grep and awk work. Later rows line up with earlier ones."""

    def __init__(self, headings: Sequence[str], indent: str = "") -> None:
        self.headings, self._indent = headings, indent
        self._widths = [0] * len(headings)

    def print(self, rows: Sequence[Sequence[Any]], headings: bool = True) -> None:
        lines = [[_table_cell(value) for value in line] for line in ([self.headings, *rows] if headings else rows)]
        for line in lines:
            self._widths = list(map(max, self._widths, map(len, line)))
        for line in lines:
            print(self._indent + "   ".join(map(str.ljust, line, self._widths)).rstrip())


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]], indent: str = "") -> None:
    Table(headings, indent).print(rows)


def age(time: datetime) -> str:
    return duration((datetime.now(UTC) - time).total_seconds())


def amount(value: float | None) -> str | None:
    """To two decimals, and with no separator, so that sort and awk can read it."""
    return None if value is None else f"{value:.2f}".rstrip("0").rstrip(".")


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _table_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value.astimezone(TABLE_ZONE.get()):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return printable(" ".join(str(value).split()))
