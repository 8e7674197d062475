"""A database and its archive: the database knows which one is its own, and takes from it whatever it lacks."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import TypeVar

from persist.archive import Archive, layout
from persist.db import positions
from persist.db.database import Database
from persist.db.locks import Locks
from persist.db.positions import Refill, RegionState
from persist.db.rules import agree_on_rules, read_rules, require_defaults_to_fit, store_rules
from persist.db.schema import require_schema
from persist.errors import InvalidRecord, NotFound, PersistError, Unavailable
from persist.maintenance.clocks import void_future
from persist.maintenance.days import days_of
from persist.maintenance.prices import restore_prices, share_prices
from persist.maintenance.rebuild import Rebuild
from persist.model.change import decode_json, encode_sorted
from persist.model.origin import Origin
from persist.model.times import now_ms
from persist.normalize.catalog import Catalog
from persist.runtime.outages import retry_until_available
from persist.runtime.tasks import cancel, in_thread, race
from persist.settings.kinds import AMENDING, UNSHARED, KindSettings, Rules

T = TypeVar("T")
log = logging.getLogger(__name__)

CHECK_SECONDS = 2
_LIST_SECONDS = 30
_CHECKS_TO_AN_ARCHIVE_CHECK = 15  # a bucket charges for each request
_IF_MOVED = "To use another from now on, run `persist migrate --archive-moved` with the same --db and that --archive."


class WrongArchive(PersistError):
    pass


def require_own_archive(database: Database, archive: Archive, region: str, *, read_only: bool = False) -> bool:
    """A database that has no archive yet takes this one. A refill is requested if the archive has more than it has.

    Return whether that is because the database missed an `import` or a `prune`, as one that was restored does.
    """
    written_at = archive.written_at(region)  # a direct write tells the database first, so this is read first
    state, location = positions.read_state(database, region), archive.blobs(region).location
    identity = archive.find_identity(region) if state.archive or read_only else archive.identity(region)
    _require_same(state, archive, identity)
    known = state.archive, state.archive_location, state.archive_problem
    if not identity or (known == (identity, location, None) and state.written_at >= written_at):
        return False
    with positions.editing(database, region) as state:
        missed = bool(state.archive) and state.written_at < written_at
        if missed or not (state.archive or archive.was_empty(region)):
            state.request_refill()
        state.archive, state.archive_location, state.archive_problem = identity, location, None
        state.written_at = max(state.written_at, written_at)
    return missed


def require_same_archive(database: Database, archive: Archive, region: str) -> None:
    """Only refuses another, and writes to neither."""
    _require_same(positions.read_state(database, region), archive, archive.find_identity(region))


def _require_same(state: RegionState, archive: Archive, identity: str | None) -> None:
    region, location = state.region, archive.blobs(state.region).location
    if state.archive not in (None, identity):
        if location == state.archive_location:
            problem = f"The archive {location} was deleted or replaced, and lacks the history of region {region}."
            raise WrongArchive(f"{problem} Restore it from a copy. {_IF_MOVED}")
        problem = f"The database keeps region {region} in the archive {state.archive_location}, not in {location}."
        raise WrongArchive(f"{problem} Give that as --archive. {_IF_MOVED}")


def require_named_archive(database: Database, archive: Archive) -> None:
    """For `--db` without `--archive`: the data folder's archive must hold some of what the database does."""
    with database.reading() as connection:
        states = positions.read_states(connection)
        regions = positions.regions_with_history(connection)
    shared = regions.intersection(archive.regions())
    if regions and not shared:
        known = next((f" is {it.archive_location}, and" for it in states.values() if it.archive), " is")
        raise WrongArchive(f"The database's archive{known} not {archive.settings.archive_url}. Give it as --archive.")
    for region in sorted(shared):
        require_same_archive(database, archive, region)


def archived_rules(archive: Archive, regions: Iterable[str]) -> Rules | None:
    found = []
    for region in regions:
        with suppress(NotFound):
            key = layout.rules_key(region)
            try:
                found.append(decode_json(archive.blobs(region).read(key), Rules))
                found[-1].load()
            except (InvalidRecord, ValueError):
                raise PersistError(
                    f"The archive's {key} is damaged, or is a later release's. Restore it, or remove it so that "
                    "the database's rules take its place."
                ) from None
    return max(found, key=lambda it: it.version, default=None)


def archive_rules(archive: Archive, region: str, rules: Rules) -> None:
    archive.blobs(region).put(layout.rules_key(region), encode_sorted(rules) + b"\n")


def share_rules(database: Database, archive: Archive, region: str, own: KindSettings) -> None:
    """The later version wins, so a database that was restored or made anew gets back the rules of its archive."""
    archived = archived_rules(archive, [region])
    with database.reading() as connection:
        stored = read_rules(connection)
    is_chosen = archived and archived.is_chosen
    if not stored or stored.version == AMENDING:
        stored = agree_on_rules(database, KindSettings() if stored or is_chosen else own, archived)
    if stored.version in (UNSHARED, AMENDING) and not is_chosen:
        stored = store_rules(database, Rules(now_ms(), stored.settings))
    if not archived or archived.version < stored.version:
        archive_rules(archive, region, stored)
    elif archived.version > stored.version:
        store_rules(database, archived)


def change_rules(
    database: Database, archive: Archive, given: KindSettings, reset: bool, dry_run: bool = False
) -> Rules | None:
    """Return the new rules, if they are new. With `reset`, those that are not given become the defaults."""
    with database.reading() as connection:
        stored, states = read_rules(connection), positions.read_states(connection)
        if not (given.model_fields_set or reset):
            return None
        if not (stored or reset):
            require_defaults_to_fit(connection, database, given)
    settings = KindSettings.model_construct(**dict(given)) if reset else given
    rules = (stored or Rules.of(KindSettings())).with_settings(settings, now_ms())
    knows_archive = any(it.archive for it in states.values()) or (stored and stored.is_chosen)
    if rules.is_chosen and not (reset or knows_archive):
        rules = Rules(AMENDING, rules.settings)
    if dry_run:
        return rules if rules != stored else None
    if rules != stored:
        # An archive that this command was not told of gets them from its worker.
        for region, state in states.items():
            is_there = state.archive_location == archive.blobs(region).location
            if is_there and state.archive == archive.find_identity(region):
                archive_rules(archive, region, rules)
    return store_rules(database, rules) if rules != stored else None


def adopt_archive(database: Database, archive: Archive) -> list[str]:
    """Make it the database's own. Return the regions of which it holds no history."""
    with database.reading() as connection:
        regions = sorted(positions.read_states(connection))
    empty = [region for region in regions if not archive.origins(region)]
    for region in regions:
        with positions.editing(database, region) as state:
            if state.archive != archive.find_identity(region):
                state.archive, state.written_at = None, 0
        require_own_archive(database, archive, region)
    return empty


@contextmanager
def writing_directly(database: Database, archive: Archive, catalog: Catalog) -> Iterator[Callable[[str], None]]:
    """For a command that writes to both without the bus. It gets a function to call before it touches a region.

    Both stores keep the write's time, so that a database that is later restored to before it knows to refill.
    """
    regions: set[str] = set()

    def touch(region: str) -> None:
        if region not in regions:
            missed = require_own_archive(database, archive, region)
            share_rules(database, archive, region, catalog.settings)
            share_prices(database, archive, region)
            # Where there is no worker, nobody else would refill it.
            if missed and not positions.read_state(database, region).offsets:
                Refiller(database, archive, catalog).catch_up(region)
            regions.add(region)

    try:
        yield touch
    finally:
        for region in sorted(regions):
            with positions.editing(database, region) as state:
                state.written_at = max(now_ms(), state.written_at + 1)
            archive.set_written_at(region, state.written_at)


def begin_rebuild(
    database: Database, archive: Archive, regions: Collection[str], own: KindSettings
) -> Callable[[], None]:
    """Return a function to call once all of these regions has been read, which stands for their refills."""
    for region in regions:
        require_own_archive(database, archive, region, read_only=True)
        if wait := _seconds_until_archived(positions.read_state(database, region), archive):
            log.warning("Waiting %.0f s, until the workers have archived what they read by the earlier rules", wait)
            time.sleep(wait)
    archived = archived_rules(archive, regions)
    stored = agree_on_rules(database, own, archived)
    if archived and stored.version < archived.version:
        store_rules(database, archived)
    restore_prices(database, archive, regions)
    began_at = now_ms()

    def completed() -> None:
        for region in regions:
            with positions.editing(database, region) as state:
                state.damage = None
                if state.refill and state.refill.requested_at <= began_at:
                    state.refill = None
                if not state.archive:  # one without an identity, as the first release's `import` left it
                    state.refilled_at = began_at

    return completed


def _seconds_until_archived(state: RegionState, archive: Archive) -> float:
    """The archive is written later than SQL, and a state that is built anew must not lack what came in between."""
    return max(0, (state.replay_through - now_ms()) / 1000 + 2 * archive.settings.segment_age.total_seconds())


class Refiller:
    """The part of a worker that checks the archive of each region, and replays it when a refill is due."""

    def __init__(self, database: Database, archive: Archive, catalog: Catalog) -> None:
        self._database, self._archive, self._catalog = database, archive, catalog
        self._archived: set[str] = set()
        self._clocks_checked: set[str] = set()
        self._locks, self._stopped = Locks(database), False

    async def run(self, regions: Collection[str], stop: asyncio.Event) -> None:
        """For these regions, or for all. A refill that is cut short goes on from its day after the next start."""
        try:
            await race(stop.wait(), self._list_archive(), self._follow_regions(regions))
        finally:
            self._stopped = True

    async def _list_archive(self) -> None:
        """A region that was only ever imported is not on the bus."""
        while True:
            with suppress(Unavailable):
                self._archived = set(await in_thread(self._archive.regions))
            await asyncio.sleep(_LIST_SECONDS)

    async def _follow_regions(self, wanted: Collection[str]) -> None:
        loops: dict[str, asyncio.Task[None]] = {}
        try:
            for check in count():
                for region in [region for region, task in loops.items() if task.done()]:
                    loops.pop(region).result()
                states = await _retry("refill", self._states)
                regions = states.keys() | self._archived
                idle = {region for region, it in states.items() if it.archive and not (it.refill or it.archive_problem)}
                due = regions - (idle & self._clocks_checked) if check % _CHECKS_TO_AN_ARCHIVE_CHECK else regions
                for region in due.intersection(wanted or due) - loops.keys():
                    loops[region] = asyncio.create_task(_retry(f"refill/{region}", partial(self.catch_up, region)))
                # A new database should know its archive before it has much in it.
                await asyncio.sleep(CHECK_SECONDS if regions else min(CHECK_SECONDS, 0.25))
        finally:
            await cancel(loops.values())

    def _states(self) -> dict[str, RegionState]:
        require_schema(self._database, create=True)
        with self._database.reading() as connection:
            return positions.read_states(connection)

    def catch_up(self, region: str) -> None:
        try:
            require_own_archive(self._database, self._archive, region)
        except WrongArchive as problem:
            # Archiving goes on: changes are safer in a second archive than in none.
            with positions.editing(self._database, region) as state:
                if state.archive_problem != str(problem):
                    log.warning("%s", problem)
                    state.archive_problem = str(problem)
            return
        share_rules(self._database, self._archive, region, self._catalog.settings)
        share_prices(self._database, self._archive, region)
        if region not in self._clocks_checked:
            self._void_future(region)
        state = positions.read_state(self._database, region)
        if state.refill and not _seconds_until_archived(state, self._archive):
            self._refill(region, state.refill)

    def _void_future(self, region: str) -> None:
        void_future(self._database, self._archive, Catalog(), self._archive.origins(region), datetime.now(UTC))
        self._clocks_checked.add(region)

    def _refill(self, region: str, refill: Refill) -> None:
        def go_on(_size: int) -> None:
            if self._stopped:
                raise Unavailable("The worker is stopping.")

        damage: list[str] = []
        # By the stored rules: `migrate` may have changed them since this worker started.
        rebuild = Rebuild(self._database, Catalog(), damage.append)
        days = [(day, it.cluster) for it in self._archive.origins(region) for day in days_of(self._archive, it)]
        left = sorted((it for it in days if not refill.reached or it < refill.reached), reverse=True)
        for step in [*left, None]:
            with self._locks.turn("refill", region) as mine:  # a second worker would only repeat the work
                if not mine or positions.read_state(self._database, region).refill != refill:
                    return
                lost = self._database.lost_connections
                if step:
                    log.info("Refilling the database from the archive: %s of cluster %s", *step)
                    rebuild.replay_day(self._archive, Origin(region, step[1]), step[0], go_on)
                else:
                    rebuild.retry(self._archive.rejected(region))
                with positions.editing(self._database, region) as state:
                    if state.refill != refill or self._database.lost_connections != lost:
                        return  # it has to begin again, or a failover may have undone the step
                    if damage or not refill.reached:
                        state.damage = next(iter(damage), None)
                    refill = Refill(refill.requested_at, step)
                    state.refill = refill if step else None
        log.info("The database has all that the archive has of region %s", region)
        self._void_future(region)


async def _retry(part: str, call: Callable[[], T]) -> T:
    return await retry_until_available(part, partial(in_thread, call))
