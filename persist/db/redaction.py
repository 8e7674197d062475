"""Taking credentials out of stored rows, a page at a time beside workers.

Text is patched where it lies, which needs no archive. A patched object counts as wrongly normalized, so that a
replay gives it exactly the state that a rebuild would.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Table, select

from persist.db import feed
from persist.db import tables as t
from persist.db.bulk import Writes, rows_of, rows_where
from persist.db.changes import read_manifest
from persist.db.database import Database
from persist.db.dead_letters import content_of
from persist.db.locks import Locks, Scope
from persist.db.objects import decode_state, encode_state
from persist.db.parameters import Manifest, write_parameters
from persist.db.writer import Writer
from persist.derive.state import ObjectState, version_of
from persist.model.change import Change, ChangeType, Reject, encode_change
from persist.model.origin import Origin
from persist.normalize.catalog import Catalog
from persist.redaction import StoredRedactor
from persist.store.encoding import MANIFESTS, STATES, version_key

PAGE_ROWS = 500


class DatabaseRedactor:
    def __init__(self, database: Database, catalog: Catalog, redactor: StoredRedactor, dry_run: bool) -> None:
        self._database, self._redactor, self._dry_run = database, redactor, dry_run
        self._writer, self._locks = Writer(database, catalog), Locks(database)
        self._catalog = catalog
        self._stale: set[tuple[Scope, str]] = set()
        self.rows = 0

    def patch(self, origin: Origin) -> None:
        """Manifests come first, since they tell what to look for in the rest."""
        steps: list[tuple[Table, Callable[[Connection, Sequence[Any]], None]]] = [
            (t.objects, self._patch_manifests),
            (t.events, self._patch_events),
            (t.objects, self._patch_feed),
            (t.objects, self._patch_states),
        ]
        for table, step in steps:
            here = table.c.region == origin.region, table.c.cluster == origin.cluster
            for page in self._pages(select(table.c.uid, table.c.namespace).where(*here)):
                with self._transaction({Scope(origin.cluster, row.namespace) for row in page}) as connection:
                    rows = list(
                        rows_where(connection, select(table).where(*here), table.c.uid, [it.uid for it in page])
                    )
                    if rows:
                        step(connection, rows)

    def patch_dead_letters(self, region: str, cluster: str | None) -> None:
        it = t.dead_letters.c
        where = it.region == region, *([it.cluster == cluster] if cluster else ())
        for page in self._pages(select(it.id, it.cluster, it.reason, it.payload).where(*where)):
            for row in page:
                old = Reject(region, row.cluster, row.reason, row.payload.encode())
                if (new := self._redactor.reject(old)) != old:
                    self.replace_dead_letter(row.id, new)

    def replace_dead_letter(self, old_id: str, new: Reject) -> None:
        it = t.dead_letters.c
        with self._transaction(()) as connection:
            here = it.region == new.region
            if old := connection.execute(select(t.dead_letters).where(here, it.id == old_id)).first():
                if new.id != old_id and not self._dry_run:  # two that differed only in a credential become one
                    connection.execute(t.dead_letters.delete().where(here, it.id == new.id))
                self._update(connection, t.dead_letters, old, **content_of(new))

    def rename_changes(self, pairs: Sequence[tuple[Change, Change]]) -> None:
        """A redacted change has a new `id`, and a replay must not store it beside the old one's patched rows."""
        pairs = [(old, new) for old, new in pairs if old.type is ChangeType.OBJECT and old.id != new.id]
        if not pairs:
            return
        events = []
        with self._transaction({Scope(old.origin.cluster, old.namespace) for old, _ in pairs}) as connection:
            for old, new in pairs:
                if old.kind != "Event":
                    _rename_version(connection, old, new)
                elif _demote_event(connection, old):
                    events.append(new)
        self._writer.attempt(events)

    @property
    def needs_replay(self) -> bool:
        return bool(self._stale)

    def derive_again(self, replayed: bool) -> None:
        stale, self._stale = sorted(self._stale), set()
        for start in range(0, len(stale), PAGE_ROWS):
            self._writer.derive_again(stale[start : start + PAGE_ROWS], replayed)

    def compact(self) -> bool:
        """SQLite keeps old rows in its free pages and its log. Say whether they are gone."""
        if not self._database.file:
            return True
        with self._database.reading() as connection:
            driver = connection.connection.cursor()  # outside any transaction
            driver.execute("VACUUM")
            driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return not driver.fetchall()[0][0]

    def _patch_manifests(self, connection: Connection, objects: Sequence[Any]) -> None:
        cluster, it = objects[0].cluster, t.versions.c
        query = select(t.versions).where(it.cluster == cluster, it.manifest.is_not(None))
        versions = list(rows_where(connection, query, it.uid, [row.uid for row in objects]))
        for version in versions:
            self._redactor.object(read_manifest(connection, version), version.uid)
        newest = {}
        for version in sorted((row for row in versions if self._redactor.knows(row.uid)), key=_version_order):
            old = encode_change(manifest := read_manifest(connection, version))
            newest[version.uid] = new = encode_change(self._redactor.object(manifest, version.uid))
            if new != old:
                self._update(connection, t.versions, version, spec=None, manifest=MANIFESTS.compress(new))
        if self._dry_run:
            return
        jobs = {
            (cluster, row.uid): Manifest(row.namespace, row.api_group, row.kind, msgspec.Raw(newest[row.uid]))
            for row in objects
            if row.uid in newest
        }
        writes = Writes()
        write_parameters(connection, jobs, jobs, self._catalog, writes)
        writes.flush(connection)
        for uid in newest:
            in_use = select(it.spec).where(*_of(t.versions, cluster, uid), it.spec.is_not(None))
            connection.execute(t.specs.delete().where(*_of(t.specs, cluster, uid), t.specs.c.spec.not_in(in_use)))

    def _patch_events(self, connection: Connection, events: Sequence[Any]) -> None:
        about = {(event.cluster, event.object_uid) for event in events if event.object_uid}
        jobs = {uid: job_uid for _, uid, job_uid in rows_of(connection, about, t.objects.c.uid, t.objects.c.job_uid)}
        for event in events:
            old, related = {"message": event.message}, filter(None, (event.object_uid, jobs.get(event.object_uid)))
            if (new := self._redactor.texts(old, event.uid, *related)) != old:
                self._update(connection, t.events, event, **new)

    def _patch_feed(self, connection: Connection, objects: Sequence[Any]) -> None:
        query = select(t.feed).where(t.feed.c.cluster == objects[0].cluster, t.feed.c.data.is_not(None))
        for entry in rows_where(connection, query, t.feed.c.job_uid, [row.uid for row in objects]):
            old = feed.decode_data(entry.data)
            if (new := self._redactor.texts(old, entry.job_uid, old.get("failure_pod_uid", ""))) != old:
                self._update(connection, t.feed, entry, data=feed.encode_data(new))

    def _patch_states(self, connection: Connection, objects: Sequence[Any]) -> None:
        runs, by_uid = t.container_runs.c, {row.uid: row for row in objects}
        query = select(t.container_runs).where(runs.cluster == objects[0].cluster, runs.state.is_not(None))
        patched = set()
        for run in list(rows_where(connection, query, runs.pod_uid, by_uid)):
            if content := self._patched(run.state, by_uid[run.pod_uid]):
                self._update(connection, t.container_runs, run, state=content)
                patched.add(run.pod_uid)
        for row in objects:
            content = self._patched(STATES.decompress(row.state), row)
            if content or row.uid in patched or self._redactor.knows(row.uid):
                state = msgspec.msgpack.decode(content, type=ObjectState) if content else decode_state(row.state)
                state.normalized_by, state.replacement = "", None
                values = {"state": encode_state(state), "row_digests": None, "totals": None}
                self._update(connection, t.objects, row, counts=bool(content), **values)
            elif decode_state(row.state).normalized_by:  # or else a run that was interrupted may have patched it
                continue
            self._stale.add((Scope(row.cluster, row.namespace), row.uid))

    def _patched(self, packed: bytes, obj: Any) -> bytes | None:
        old = msgspec.msgpack.decode(packed)
        new = self._redactor.texts(old, obj.uid, obj.job_uid or "")
        return None if new == old else msgspec.msgpack.encode(new)

    def _update(self, connection: Connection, table: Table, row: Any, counts: bool = True, **values: Any) -> None:
        self.rows += counts
        if not self._dry_run:
            same = (column == getattr(row, column.name) for column in table.primary_key)
            connection.execute(table.update().where(*same).values(values))

    @contextmanager
    def _transaction(self, scopes: Collection[Scope]) -> Iterator[Connection]:
        if self._dry_run:
            with self._database.reading() as connection:
                yield connection
            return
        self._locks.prepare(scopes)
        with self._database.writing() as connection:
            self._locks.take(connection, scopes)
            yield connection

    def _pages(self, query: Select[*tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
        """In the order of the first column, which tells any two rows apart."""
        key, last = query.selected_columns[0], ""
        while True:
            with self._database.reading() as connection:
                rows = connection.execute(query.where(key > last).order_by(key).limit(PAGE_ROWS)).all()
            if not rows:
                return
            yield rows
            last = rows[-1][0]


def _rename_version(connection: Connection, old: Change, new: Change) -> None:
    it, own = t.versions.c, _of(t.versions, old.origin.cluster, old.subject)
    old_key, new_key = version_key(version_of(old)), version_key(version_of(new))
    if connection.scalar(select(it.uid).where(*own, it.version == new_key)):
        connection.execute(t.versions.delete().where(*own, it.version == old_key))
    else:
        connection.execute(t.versions.update().where(*own, it.version == old_key).values(version=new_key))


def _demote_event(connection: Connection, old: Change) -> bool:
    """If its row is of this version, let the redacted one outrank it."""
    own = _of(t.events, old.origin.cluster, old.subject)
    sequence, found, _ = str(connection.scalar(select(t.events.c.precedence).where(*own))).partition(version_of(old))
    if found:
        connection.execute(t.events.update().where(*own).values(precedence=sequence))
    return bool(found)


def _of(table: Table, cluster: str, uid: str) -> tuple[ColumnElement[bool], ...]:
    return table.primary_key.columns[0] == uid, table.c.cluster == cluster


def _version_order(version: Any) -> tuple[Any, ...]:
    return version.epoch, int(version.resource_version), version.observed_at
