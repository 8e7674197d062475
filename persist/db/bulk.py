"""Reading and writing many rows with few statements.

Writers hold the locks of what they change and merge in Python, so no statement here needs to be conditional.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import is_, itemgetter
from typing import Any, TypeAlias

import msgspec
from sqlalchemy import BigInteger, Column, ColumnElement, Connection, Select, String, Table, any_, insert, text, tuple_
from sqlalchemy.dialects import postgresql, sqlite

from persist.db.tables import metadata
from persist.model.limits import MAX_INTEGER
from persist.model.text import cut
from persist.store.columns import Time, sqlite_time

Row: TypeAlias = Mapping[str, Any]
Query: TypeAlias = Select[*tuple[Any, ...]]

_KEYS_AT_ONCE = 10_000  # below SQLite's limit on parameters
_MYSQL_KEYS_AT_ONCE = 1000  # with more, its optimizer gives up on the index
# An array that PostgreSQL's planner cannot look into, so it takes it for a short one and chooses the index.
_ARRAY = "(ARRAY(SELECT json_array_elements_text(CAST(:among AS json))))"
_POSTGRESQL_TYPES = {"Time": "timestamptz", "BigInteger": "int8", "Integer": "int4", "Double": "float8"}
_POSTGRESQL_TYPES |= {"Boolean": "bool", "LargeBinary": "bytea", "String": "text", "Text": "text"}


def storable(value: str, length: int | None) -> str:
    """What a text column will hold. PostgreSQL refuses NUL, so no engine gets it."""
    value = value.replace("\0", "\ufffd")
    return cut(value, length) if length else value


def keep_to_indexes(connection: Connection) -> None:
    """For the rest of the transaction. Where a few jobs have most of the pods, PostgreSQL would rather scan a table,
    and compare each of its rows with each of a batch's keys.
    """
    if connection.dialect.name == "postgresql":
        # Before version 18, a scan that cannot be avoided would then seem costly enough to compile.
        connection.exec_driver_sql(
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;"
            "SET LOCAL jit = off"
        )


def analyze(connection: Connection) -> None:
    """After a bulk load. Until autovacuum gets to it, PostgreSQL would plan reports for empty tables."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")


def rows_where(connection: Connection, query: Query, key: ColumnElement[Any], values: Collection[str]) -> list[Any]:
    results = (connection.execute(query.where(among)) for among in _among(connection, key, values))
    return [row for result in results for row in result.all()]


def rows_of(connection: Connection, keys: Collection[tuple[str, str]], uid: Column[Any], *columns: Any) -> list[Any]:
    """`cluster`, `uid` and `columns` of the rows that these pairs of cluster and UID name."""
    rows = rows_where(connection, Select(uid.table.c.cluster, uid, *columns), uid, {it for _, it in keys})
    return [row for row in rows if row[:2] in keys]


def _among(connection: Connection, key: ColumnElement[Any], values: Collection[str]) -> Iterator[ColumnElement[bool]]:
    if not values:
        return
    ordered = sorted(_sanitize(key, list(values), times_as_text=False))  # as they were stored
    if connection.dialect.name == "postgresql":
        yield key == any_(text(_ARRAY).bindparams(among=msgspec.json.encode(ordered).decode()))
        return
    for start in range(0, len(ordered), _KEYS_AT_ONCE):
        yield key.in_(ordered[start : start + _KEYS_AT_ONCE])


def insert_missing(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> None:
    """For the few rows that no lock covers."""
    if not rows:
        return
    if connection.dialect.name == "mysql":
        connection.execute(insert(table).prefix_with("IGNORE"), rows)
    else:
        dialect = postgresql if connection.dialect.name == "postgresql" else sqlite
        connection.execute(dialect.insert(table).on_conflict_do_nothing(), rows)


class Writes:
    """Deletions and insertions, gathered so that each table takes one statement of each. Deletions go first."""

    def __init__(self) -> None:
        self.deleted: dict[Table, list[Row]] = defaultdict(list)
        self.emptied: dict[Table, set[tuple[str, str]]] = defaultdict(set)
        self.inserted: dict[Table, list[Row]] = defaultdict(list)

    def insert(self, table: Table, *rows: Row) -> None:
        self.inserted[table].extend(rows)

    def delete(self, table: Table, key: Row) -> None:
        self.deleted[table].append(key)

    def replace(self, table: Table, row: Row) -> None:
        self.deleted[table].append(row)
        self.inserted[table].append(row)

    def delete_all(self, table: Table, cluster: str, uid: str) -> None:
        """Delete the rows whose primary key begins with this UID and cluster."""
        self.emptied[table].add((cluster, uid))

    def flush(self, connection: Connection) -> None:
        for table, keys in self.emptied.items():
            uid, cluster, *_ = table.primary_key
            if keys:
                _delete(connection, table, [cluster, uid], [{"cluster": it, uid.name: own} for it, own in keys])
        for table, rows in self.deleted.items():
            if rows:
                _delete(connection, table, list(table.primary_key), rows)
        for table, rows in self.inserted.items():
            if rows:
                _insert(connection, table, rows)
        for pending in (self.emptied, self.deleted, self.inserted):
            pending.clear()


def _delete(connection: Connection, table: Table, key: Sequence[Column[Any]], rows: Sequence[Row]) -> None:
    names, keys = [column.name for column in key], sanitize_rows(key, rows, connection.dialect.name == "sqlite")
    if connection.dialect.name == "postgresql":
        same = " AND ".join(f'it."{name}" = old."{name}"' for name in names)
        connection.exec_driver_sql(
            f"DELETE FROM {table.name} it USING json_populate_recordset(NULL::{table.name}, %s) old WHERE {same}",
            (msgspec.json.encode([dict(zip(names, it, strict=True)) for it in keys]).decode(),),
        )
    elif connection.dialect.name == "mysql":
        for start in range(0, len(keys), _MYSQL_KEYS_AT_ONCE):
            connection.execute(table.delete().where(tuple_(*key).in_(keys[start : start + _MYSQL_KEYS_AT_ONCE])))
    else:
        same = " AND ".join(f'"{name}" = ?' for name in names)
        connection.exec_driver_sql(f"DELETE FROM {table.name} WHERE {same}", keys)


def _insert(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    dialect = connection.dialect
    values = sanitize_rows(list(table.c), rows, times_as_text=dialect.name != "postgresql")
    target = f"{table.name} ({', '.join(dialect.identifier_preparer.quote(column.name) for column in table.c)})"
    if dialect.name != "postgresql":
        marks = ", ".join(["?" if dialect.name == "sqlite" else "%s"] * len(table.c))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks})", values)
        return
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types([_POSTGRESQL_TYPES[type(column.type).__name__] for column in table.c])
        for row in values:
            copy.write_row(row)


def sanitize_rows(
    columns: Sequence[Column[Any]], rows: Sequence[Row], times_as_text: bool = False
) -> list[tuple[Any, ...]]:
    """The values as these columns will hold them. Few need changing, so whole columns are checked at once."""
    getter = itemgetter(*(column.name for column in columns))
    values = list(map(getter, rows)) if len(columns) > 1 else [(getter(row),) for row in rows]
    given = list(zip(*values, strict=True))
    held = [_sanitize(column, own, times_as_text) for column, own in zip(columns, given, strict=False)]
    return values if all(map(is_, held, given)) else list(zip(*held, strict=True))


def _sanitize(column: ColumnElement[Any], values: Sequence[Any], times_as_text: bool) -> Sequence[Any]:
    shape = column.type
    if isinstance(shape, String):
        texts = list(filter(None, values))
        if "\0" in "".join(texts) or (shape.length and max(map(len, texts), default=0) > shape.length):
            return [value and storable(value, shape.length) for value in values]
    elif isinstance(shape, BigInteger):
        if max(map(abs, filter(None, values)), default=0) > MAX_INTEGER:
            return [value and max(-MAX_INTEGER, min(value, MAX_INTEGER)) for value in values]
    elif isinstance(shape, Time) and times_as_text:
        written = {value: sqlite_time(value) for value in set(values) if value}
        return list(map(written.get, values))
    return values
