"""Dead letters. One that is dismissed keeps its row, so that a replay cannot bring it back."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, and_, select

from persist.db import views
from persist.db.bulk import insert_missing, rows_where, storable
from persist.db.database import Database
from persist.db.tables import dead_letters
from persist.errors import InvalidRecord
from persist.model.change import Reject, decode_change, digest
from persist.model.limits import EARLIEST_TIME, LATEST_TIME

LISTED = ("id", "region", "cluster", "published_at", "position", "reason")
_REASON_LENGTH = 4000
_PAYLOAD_LENGTH = 1_000_000  # the archive has the rest


def content_of(reject: Reject) -> dict[str, Any]:
    """The columns that follow from its text."""
    payload = storable(reject.payload.decode(errors="backslashreplace"), _PAYLOAD_LENGTH)
    return {"id": reject.id, "reason": storable(reject.reason, _REASON_LENGTH), "payload": payload}


def store(database: Database, rejects: Sequence[Reject]) -> None:
    """A repeat changes nothing, except that it may dismiss."""
    if not rejects:
        return
    rejects = sorted(rejects, key=lambda reject: reject.id)
    rows = [
        {
            "region": reject.region,
            "cluster": reject.cluster,
            **content_of(reject),
            "published_at": reject.published_at or _time_in(reject),
            "position": reject.position,
        }
        for reject in rejects
    ]
    with database.writing() as connection:
        insert_missing(connection, dead_letters, rows)
        for reject in rejects:
            if reject.dismissed:
                connection.execute(dead_letters.update().where(_is(reject)).values(dismissed=True))


def locate(database: Database, rejects: Sequence[Reject]) -> None:
    """Add their positions, which the writer does not know."""
    with database.writing() as connection:
        for reject in sorted(rejects, key=lambda reject: reject.id):
            unlocated = dead_letters.update().where(_is(reject), dead_letters.c.position.is_(None))
            connection.execute(unlocated.values(position=reject.position))


def listing(database: Database, region: str | None, cluster: str | None) -> list[dict[str, Any]]:
    """The oldest first, and before them those with no time."""
    it = views.dead_letters.c
    wanted = [it[name] == value for name, value in (("region", region), ("cluster", cluster)) if value]
    query = select(*(it[name] for name in LISTED)).where(*wanted)
    with database.reading() as connection:
        rows = [dict(row) for row in connection.execute(query).mappings()]
    return sorted(rows, key=lambda row: (row["published_at"] or EARLIEST_TIME, row["id"], row["region"]))


def load(database: Database, keys: Collection[tuple[str, str]]) -> Iterator[Reject]:
    """By region and id, and one at a time, as each may be a megabyte."""
    it = dead_letters.c
    query = select(it.region, it.cluster, it.reason, it.payload, it.published_at, it.position)
    for region, id_ in keys:
        with database.reading() as connection:
            row = connection.execute(query.where(it.region == region, it.id == id_)).first()
        if row:
            payload = row.payload.encode()
            yield Reject(**row._asdict() | {"payload": payload}, whole_id="" if digest(payload) == id_ else id_)


def exist(database: Database) -> bool:
    with database.reading() as connection:
        return connection.execute(select(dead_letters.c.id).limit(1)).first() is not None


def remove(database: Database, keys: Collection[tuple[str, str]]) -> int:
    """Remove those of these (region, id) that are there, and count them."""
    it = dead_letters.c
    with database.writing() as connection:
        rows = rows_where(connection, select(it.region, it.id), it.id, {id_ for _, id_ in keys})
        found = [tuple(row) for row in rows if tuple(row) in keys]
        for region in sorted({region for region, _ in found}):
            ids = [id_ for own, id_ in found if own == region]
            connection.execute(dead_letters.delete().where(it.region == region, it.id.in_(ids)))
    return len(found)


def _is(reject: Reject) -> ColumnElement[bool]:
    return and_(dead_letters.c.region == reject.region, dead_letters.c.id == reject.id)


def _time_in(reject: Reject) -> datetime | None:
    with suppress(InvalidRecord):
        if EARLIEST_TIME <= (time := decode_change(reject.payload).time) < LATEST_TIME:
            return time
    return None
