"""The cursors of the feed's consumers, and the leases by which any number of workers take turns at each.

A lease holds no connection or lock, so a consumer may wait for a slow destination. It works on SQLite too.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, func, or_, select

from persist.db.bulk import insert_missing
from persist.db.database import Database
from persist.db.feed import HEAD, NewEntry, append
from persist.db.tables import cursors, feed
from persist.errors import Unavailable
from persist.model.feed import cursor_of

LEASE = timedelta(seconds=60)
"""How long others wait for a worker that died in the middle of its turn."""


class Cursor(NamedTuple):
    sequence: int
    state: str | None  # the consumer's own
    problem: str | None  # of its last turn
    held_until: datetime | None  # by a worker, or for a rest

    @property
    def is_free(self) -> bool:
        return not self.held_until or self.held_until <= datetime.now(UTC)


_CURSOR = select(*(cursors.c[name] for name in Cursor._fields))


def read_cursors(database: Database) -> tuple[int, dict[str, Cursor]]:
    """The feed's last sequence, and the cursors by name."""
    with database.reading() as connection:
        found = {name: Cursor(*rest) for *rest, name in connection.execute(_CURSOR.add_columns(cursors.c.name))}
    if HEAD not in found:
        raise database.incomplete()
    return found.pop(HEAD).sequence, found


def create_cursor(database: Database, name: str, since: datetime | None) -> None:
    """Before the entries that were appended since then, or before all."""
    first, newest = select(func.min(feed.c.sequence)), select(feed.c.sequence).order_by(feed.c.sequence.desc()).limit(1)
    with database.writing() as connection:
        skipped = since and connection.scalar(newest.where(feed.c.appended_at < since))
        insert_missing(connection, cursors, [{"name": name, "sequence": skipped or connection.scalar(first) or 0}])


class Lease:
    """One worker's turn at a cursor. The time at which it runs out tells it from any later one."""

    def __init__(self, database: Database, name: str, cursor: Cursor) -> None:
        self._database, self._name, self._until = database, name, cursor.held_until
        self.sequence, self.state = cursor.sequence, cursor.state

    @classmethod
    def take(cls, database: Database, name: str) -> Self | None:
        now, its = datetime.now(UTC), cursors.c.name == name
        is_free = or_(cursors.c.held_until.is_(None), cursors.c.held_until <= now)
        with database.writing() as connection:
            if not connection.execute(cursors.update().where(its, is_free).values(held_until=now + LEASE)).rowcount:
                return None
            return cls(database, name, Cursor(*connection.execute(_CURSOR.where(its)).one()))

    def after(self) -> str:
        """As a query takes it. If the entries that came next have expired, it is before the oldest that is kept."""
        marks = select(feed.c.sequence, feed.c.appended_at).limit(1)
        with self._database.reading() as connection:
            row = connection.execute(marks.where(feed.c.sequence >= self.sequence).order_by(feed.c.sequence)).first()
            return cursor_of(*(row or connection.execute(marks.order_by(feed.c.sequence.desc())).one()))

    def save(self, sequence: int, state: str | None = None, entries: Sequence[NewEntry] = ()) -> None:
        """Move the cursor, append the entries and renew the lease, all or nothing."""
        until = datetime.now(UTC) + LEASE
        with self._database.writing() as connection:
            if not self._update(connection, sequence=sequence, state=state, held_until=until):
                raise Unavailable("Its turn took too long, and has passed to another worker.")
            append(connection, entries)
        self.sequence, self.state, self._until = sequence, state, until

    def release(self, rest_seconds: float, problem: str | None) -> None:
        """No worker takes a turn before the rest is over."""
        until = datetime.now(UTC) + timedelta(seconds=rest_seconds) if rest_seconds else None
        with self._database.writing() as connection:
            self._update(connection, held_until=until, problem=problem)

    def _update(self, connection: Connection, **values: Any) -> bool:
        mine = cursors.c.name == self._name, cursors.c.held_until == self._until
        return bool(connection.execute(cursors.update().where(*mine).values(values)).rowcount)
