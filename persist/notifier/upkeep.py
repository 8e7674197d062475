"""The consumers that every worker runs: one adds entries for suspect nodes, and one removes what has expired."""

import time
from datetime import UTC, datetime, timedelta

import msgspec

from persist.db import feed
from persist.db.cursors import Cursor, Lease, read_cursors
from persist.db.database import Database
from persist.model.feed import EntryType
from persist.notifier.consumer import Consumer
from persist.query.base import LocalService
from persist.query.feed import SuspectNode
from persist.query.nodes import NodeRow, NodesQuery

_WEEK = timedelta(days=7)
_LONGEST_REST = 600


class Suspects(Consumer):
    """Ranks the last week's nodes when the feed has moved. It tells of one again after a week of no suspicion."""

    name = label = "suspects"
    poll_seconds = 10
    retry_seconds = (30.0, _LONGEST_REST)

    def __init__(self, service: LocalService) -> None:
        self._service = service

    def take_turn(self, lease: Lease) -> float:
        head, _ = read_cursors(self._service.database)
        began, now = time.monotonic(), datetime.now(UTC)
        ranking = self._service.run(NodesQuery(since=now - _WEEK, limit=None))
        rest = min(_LONGEST_REST, max(30, 100 * (time.monotonic() - began)))  # a hundredth of the database's time
        suspects = {f"{row.cluster}/{row.node}": row for row in ranking.nodes if row.suspect}
        last_suspected = msgspec.json.decode(lease.state or "{}", type=dict[str, datetime])
        told = {node: at for node, at in last_suspected.items() if at > now - _WEEK}
        state = msgspec.json.encode(told | dict.fromkeys(suspects, now)).decode()
        lease.save(head, state, [_entry(row, now) for node, row in suspects.items() if node not in told])
        return rest


def _entry(row: NodeRow, now: datetime) -> feed.NewEntry:
    at, data = row.last_failure_at or now, msgspec.convert(row, SuspectNode, from_attributes=True)
    return feed.NewEntry(EntryType.SUSPECT, row.region, row.cluster, created_at=at, happened_at=at, data=data)


class FeedExpiry(Consumer):
    name = label = "expiry"
    poll_seconds = 10

    def __init__(self, database: Database, kept: timedelta) -> None:
        self._database, self._kept = database, kept

    def is_due(self, cursor: Cursor, head: int) -> bool:
        return True

    def take_turn(self, lease: Lease) -> float:
        now = datetime.now(UTC)
        with self._database.writing() as connection:
            more = feed.expire(connection, now - min(self._kept, timedelta(days=36500)))
        return 0 if more else _LONGEST_REST
