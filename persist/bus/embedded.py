"""The embedded bus: a SQLite file that processes on one machine share."""

import asyncio
import errno
import secrets
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from persist.bus.base import (
    IDLE_SECONDS,
    Bus,
    CommitToken,
    Delivery,
    Finding,
    Group,
    Lag,
    LoadOffsets,
    Loss,
    OnRevoke,
    Subscription,
    record_of,
)
from persist.errors import PersistError, Unavailable
from persist.model.change import Change
from persist.model.checkpoint import Checkpoint, Offset
from persist.model.times import DAY, now_ms, time_at_ms
from persist.runtime import sqlite
from persist.runtime.process import file_id
from persist.runtime.tasks import wait_at_most

T = TypeVar("T")
Db: TypeAlias = sqlite3.Connection

ABSENCE_SECONDS = 7 * DAY
"""How long records are kept for a sink that no worker has any more."""
_POLL_SECONDS = 0.05
_POLL_BESIDE_A_PUBLISHER_SECONDS = 1  # which says when there is more
_THIS_CURSOR = "sink = ? AND region = ? AND store = ?"
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
PRAGMA journal_size_limit = 4194304;
CREATE TABLE IF NOT EXISTS regions (region TEXT PRIMARY KEY, first INTEGER NOT NULL, next INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS records (region TEXT, position INTEGER, at REAL, record BLOB, UNIQUE (region, position));
CREATE TABLE IF NOT EXISTS checkpoints (cluster TEXT PRIMARY KEY, epoch INTEGER NOT NULL, checkpoint BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS identity (id TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sinks (sink TEXT PRIMARY KEY, seen_at REAL NOT NULL);
CREATE TABLE IF NOT EXISTS cursors (
    sink TEXT, region TEXT, store TEXT, position INTEGER, at REAL, strikes INTEGER, seen_at REAL,
    PRIMARY KEY (sink, region, store)
);
"""
_PASSING = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


class BusFile:
    """One connection, used in a thread of its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread = ThreadPoolExecutor(1, "bus")
        self._db: Db | None = None
        self._file_id: tuple[int, int] | None = None
        self.appended = asyncio.Event()  # set, and replaced, when this process next adds records
        self.poll_seconds = _POLL_SECONDS

    async def append(self, by_region: dict[str, list[bytes]]) -> None:
        await self.write(lambda db: _append(db, by_region))
        self.appended.set()
        self.appended, self.poll_seconds = asyncio.Event(), _POLL_BESIDE_A_PUBLISHER_SECONDS

    async def read(self, action: Callable[[Db], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._transact, "BEGIN", action))

    async def write(self, action: Callable[[Db], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._transact, "BEGIN IMMEDIATE", action))

    async def shrink(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._shrink))

    async def vacuum(self) -> None:
        """Leave nothing of deleted records in the file or its log."""
        await asyncio.wrap_future(self._thread.submit(self._vacuum))

    def try_lock(self, name: str) -> Db | None:
        """A lock that ends when it is closed, or when its process dies."""
        with self._translated():
            folder = self.path.with_suffix(".locks")
            folder.mkdir(exist_ok=True)
            lock = sqlite3.connect(folder / name, timeout=0, isolation_level=None)
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                lock.close()
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    return None
                raise
            return lock

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown()

    def _transact(self, begin: str, action: Callable[[Db], T]) -> T:
        with self._translated(), self._connected() as db:
            db.execute(begin)
            return action(db)

    def _shrink(self) -> None:
        with self._translated():
            db = self._connected()
            # A few free pages are kept, as the next records would only ask for them again.
            if db.execute("PRAGMA freelist_count").fetchone()[0] > 256:
                db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def _vacuum(self) -> None:
        with self._translated():
            db = self._connected()
            db.execute("VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise Unavailable(f"A long read keeps old records in the log of {self.path}. Try again.")

    def _connected(self) -> Db:
        """An open file outlives its name, but the next process would open another."""
        if self._db is None or file_id(self.path) != self._file_id:
            self._disconnect()
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = _connect(self.path)
            self._file_id = file_id(self.path)
        return self._db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            problem = f"Cannot use the embedded bus at {self.path}: {getattr(error, 'strerror', None) or error}."
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING or getattr(error, "errno", 0) == errno.ENOSPC:
                raise Unavailable(problem) from None
            raise PersistError(f"{problem} Check the folder and its owner, or choose another --data-dir.") from None


def _connect(path: Path) -> Db:
    for last_try in (False, False, True):
        db = sqlite.connect(path, busy_seconds=10)
        try:
            if not sqlite.is_read_only(path):  # `persist status` reads the lag
                db.executescript(_SCHEMA)
            break
        except sqlite3.DatabaseError as error:
            db.close()
            # When two processes turn a new file to WAL at once, SQLite refuses one without waiting.
            if last_try or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.2)
    return db


class EmbeddedBus(Bus):
    def __init__(self, data_dir: Path) -> None:
        self._file = BusFile(data_dir / "bus.db")
        self._expected: set[str] = set()

    async def publish(self, changes: Sequence[Change]) -> None:
        by_region: dict[str, list[bytes]] = {}
        for change in changes:
            by_region.setdefault(change.origin.region, []).append(record_of(change))
        await self._file.append(by_region)

    async def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        statement = """INSERT INTO checkpoints VALUES (?, ?, ?) ON CONFLICT (cluster)
            DO UPDATE SET epoch = excluded.epoch, checkpoint = excluded.checkpoint WHERE excluded.epoch >= epoch"""
        row = checkpoint.cluster, checkpoint.epoch, msgspec.json.encode(checkpoint)
        await self._file.write(lambda db: db.execute(statement, row).close())

    async def checkpoints(self) -> dict[str, Checkpoint]:
        rows = await self._file.read(lambda db: db.execute("SELECT cluster, checkpoint FROM checkpoints").fetchall())
        return {cluster: msgspec.json.decode(saved, type=Checkpoint) for cluster, saved in rows}

    async def regions(self) -> set[str]:
        return await self._file.read(lambda db: {region for (region,) in db.execute("SELECT region FROM regions")})

    async def expect(self, sinks: Sequence[str]) -> None:
        self._expected.update(sinks)
        await self._file.write(lambda db: _expect(db, sinks))

    def subscribe(self, group: Group, on_revoke: OnRevoke, load: LoadOffsets | None = None) -> Subscription:
        return EmbeddedSubscription(self._file, group, load, self._expected)

    async def lag(self) -> list[Lag]:
        return await self._file.read(_lags) if self._file.path.exists() else []

    async def redact(self, redact: Callable[[bytes], bytes], dry_run: bool) -> tuple[int, int]:
        if not self._file.path.exists():
            return 0, 0
        count = after = 0
        while records := await self._file.read(partial(_records_after, row=after)):
            after = records[-1][0]
            changed = [(new, row, old) for row, old in records if (new := redact(old)) != old]
            count += len(changed)
            if changed and not dry_run:
                await self._file.write(partial(_replace_records, changed=changed))
        if not dry_run:
            await self._file.vacuum()
        return count, 0

    async def check(self, *, publish_to: Sequence[str] = (), consume: bool = False) -> list[Finding]:
        what = f"write to {self._file.path}"
        try:
            await self._file.write(lambda db: db.execute("PRAGMA user_version = 0").close())
        except PersistError as error:
            return [Finding(what, str(error))]
        return [Finding(what)]

    async def close(self) -> None:
        await self._file.close()


class EmbeddedSubscription(Subscription):
    """The member that holds the group's lock gets everything, as partition 0. The others stand by."""

    def __init__(self, file: BusFile, group: Group, load: LoadOffsets | None, expected: Collection[str]) -> None:
        self._file, self._group, self._load, self._expected = file, group, load, expected
        self._lock: Db | None = None
        self._token: CommitToken | None = None
        self._delivered_at = 0.0

    async def fetch(self, max_records: int, max_bytes: int) -> Delivery:
        if not (token := self._token):
            return await self._take_turn()
        appended = self._file.appended
        delivery = await self._file.read(lambda db: _read(db, self._group.region, token, max_records, max_bytes))
        if not delivery.token:  # the file was replaced
            await self.close()
        elif delivery.records or delivery.losses or time.monotonic() - self._delivered_at > IDLE_SECONDS:
            self._token, self._delivered_at = delivery.token, time.monotonic()
            return delivery
        await wait_at_most(appended, self._file.poll_seconds)
        return Delivery()

    async def _take_turn(self) -> Delivery:
        await self._file.read(lambda db: None)  # makes the folder
        self._lock = self._lock or self._file.try_lock(self._group.name)
        if not self._lock:
            await asyncio.sleep(_POLL_SECONDS)
            return Delivery()
        topic_id, offset, self.errors = await self._file.write(lambda db: _open_cursor(db, self._group, self._expected))
        losses = []
        if self._load:
            if stored := (await self._load(topic_id)).get(0):
                offset = stored
            elif (offset := await self._file.read(lambda db: _earliest(db, self._group.region))).offset:
                losses.append(Loss(None, time_at_ms(offset.at)))
        self._token, self._delivered_at = CommitToken(topic_id, {0: offset}), time.monotonic()
        return Delivery([], losses, self._token)

    async def commit(self, token: CommitToken) -> None:
        await self._file.write(lambda db: _advance(db, self._group, token, self.errors))
        await self._file.shrink()

    async def lag(self) -> int:
        lags = await self._file.read(_lags) if self._lock else []
        return sum(lag.records for lag in lags if lag.group == self._group.name)

    async def close(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = self._token = None


def _bounds(db: Db, region: str) -> tuple[int, int]:
    return db.execute("SELECT first, next FROM regions WHERE region = ?", [region]).fetchone() or (0, 0)


def _append(db: Db, by_region: dict[str, list[bytes]]) -> None:
    now = time.time()
    for region, records in by_region.items():
        first, end = _bounds(db, region)
        rows = ((region, position, now, record) for position, record in enumerate(records, end))
        db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
        db.execute("REPLACE INTO regions VALUES (?, ?, ?)", [region, first, end + len(records)])


def _records_after(db: Db, row: int) -> list[tuple[int, bytes]]:
    return db.execute("SELECT rowid, record FROM records WHERE rowid > ? ORDER BY rowid LIMIT 100", [row]).fetchall()


def _replace_records(db: Db, changed: list[tuple[bytes, int, bytes]]) -> None:
    db.executemany("UPDATE records SET record = ? WHERE rowid = ? AND record = ?", changed)  # a rowid can be reused


def _expect(db: Db, sinks: Collection[str]) -> None:
    db.executemany("REPLACE INTO sinks VALUES (?, ?)", [(sink, time.time()) for sink in sinks])


def _topic_id(db: Db) -> str:
    return str(db.execute("SELECT coalesce(min(id), '') FROM identity").fetchone()[0])


def _earliest(db: Db, region: str) -> Offset:
    first, _ = _bounds(db, region)
    found = db.execute("SELECT at FROM records WHERE region = ? AND position = ?", [region, first]).fetchone()
    return Offset(first, int(found[0] * 1000) if found else now_ms())


def _open_cursor(db: Db, group: Group, expected: Collection[str]) -> tuple[str, Offset, int]:
    if not _topic_id(db):
        db.execute("INSERT INTO identity VALUES (?)", [secrets.token_hex(16)])
        _expect(db, expected)
        # In a file of the first release, SQL's cursor has a name that no worker uses, and would keep a week's records.
        db.execute("UPDATE cursors SET seen_at = 0 WHERE sink = 'sql'")
    first = _earliest(db, group.region)
    db.execute("INSERT OR IGNORE INTO cursors VALUES (?, ?, ?, ?, ?, 0, 0)", [*group, first.offset, first.at / 1000])
    db.execute(f"UPDATE cursors SET seen_at = ? WHERE {_THIS_CURSOR}", [time.time(), *group])
    offset, at, errors = db.execute(f"SELECT position, at, strikes FROM cursors WHERE {_THIS_CURSOR}", group).fetchone()
    return _topic_id(db), Offset(offset, int(at * 1000)), errors


def _read(db: Db, region: str, after: CommitToken, max_records: int, max_bytes: int) -> Delivery:
    now = now_ms()
    if _topic_id(db) != after.topic_id:
        return Delivery()
    (first, end), last, losses = _bounds(db, region), after.offsets[0], []
    start = last.offset
    if not first <= start <= end:  # past the end, the file itself was restored
        start = first
        losses.append(Loss(time_at_ms(last.at), time_at_ms(max(last.at, _earliest(db, region).at))))
    query = "SELECT position, at, record FROM records WHERE region = ? AND position >= ? ORDER BY position LIMIT ?"
    positions, records, size = [], [], 0
    with closing(db.execute(query, [region, start, max_records])) as rows:
        for offset, at, record in rows:
            positions.append((0, offset, int(at * 1000)))
            records.append(record)
            if (size := size + len(record)) >= max_bytes:
                break
    reached = Offset(start + len(records), positions[-1][2] if positions else now)
    return Delivery(records, losses, CommitToken(after.topic_id, {0: reached}), positions)


def _advance(db: Db, group: Group, token: CommitToken, errors: int) -> None:
    if _topic_id(db) != token.topic_id:
        return
    now, reached = time.time(), token.offsets[0]
    db.execute(
        f"UPDATE cursors SET position = ?, at = ?, strikes = ?, seen_at = ? WHERE {_THIS_CURSOR}",
        [reached.offset, reached.at / 1000, errors, now, *group],
    )
    # Records wait for each cursor in recent use, and for each expected sink: at its latest cursor, if it has one.
    (taken,) = db.execute(
        """SELECT min(position) FROM (
            SELECT position FROM cursors WHERE region = :region AND seen_at > :recent
            UNION ALL
            SELECT coalesce((
                SELECT position FROM cursors WHERE region = :region AND sink = sinks.sink ORDER BY seen_at DESC LIMIT 1
            ), 0) FROM sinks WHERE seen_at > :recent
        )""",
        {"region": group.region, "recent": now - ABSENCE_SECONDS},
    ).fetchone()
    db.execute("DELETE FROM records WHERE region = ? AND position < ?", [group.region, taken])
    db.execute("UPDATE regions SET first = max(first, ?) WHERE region = ?", [taken, group.region])


def _lags(db: Db) -> list[Lag]:
    rows = db.execute(
        """SELECT sink, region, store, next - max(first, position), (
            SELECT at FROM records WHERE region = cursors.region AND position = max(first, cursors.position)
        ) FROM cursors JOIN regions USING (region) ORDER BY sink, region, store"""
    )
    return [
        Lag(sink, Group(sink, region, store).name, region, behind, at and datetime.fromtimestamp(at, UTC))
        for sink, region, store, behind, at in rows
    ]
