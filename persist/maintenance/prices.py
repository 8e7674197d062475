"""Keeping the same price table in a database and in its archive."""

from collections.abc import Iterable
from contextlib import suppress

from persist.archive import Archive, layout
from persist.db import positions
from persist.db.database import Database
from persist.db.prices import read_prices, store_prices
from persist.derive.prices import Prices, StoredPrices
from persist.errors import InvalidRecord, NotFound, PersistError
from persist.model.change import decode_json, encode_change
from persist.model.times import now_ms


def change_prices(database: Database, archive: Archive | None, table: Prices, dry_run: bool = False) -> str | None:
    """If the table is new, store it, and return what to tell whoever gave it."""
    with database.reading() as connection:
        stored, states = read_prices(connection), positions.read_states(connection)
    if stored and stored.table == table:
        return None
    prices = StoredPrices(max(now_ms(), stored.version + 1 if stored else 0), table)
    # An archive that this command was not told of gets them from its worker.
    for region, it in states.items():
        if (
            archive
            and not dry_run
            and it.archive_location == archive.blobs(region).location
            and it.archive == archive.find_identity(region)
        ):
            _archive(archive, region, prices)
    if not dry_run:
        store_prices(database, prices)
    done = f"The prices {'would be' if dry_run else 'are'} stored."
    if stored and (dropped := table.drops(stored.table, now_ms() // 1000)):
        return (
            f"{done} They change what the past cost, since the entry for {dropped[0]} is gone or "
            "differs. To leave the past as it was, put that entry back, and add another with `from`."
        )
    return done


def restore_prices(database: Database, archive: Archive, regions: Iterable[str]) -> StoredPrices | None:
    """Take the archive's if they are later, as they are for a database that was restored or made anew. Return them."""
    found = []
    for region in regions:
        key = layout.prices_key(region)
        try:
            with suppress(NotFound):
                found.append(decode_json(archive.blobs(region).read(key), StoredPrices))
        except InvalidRecord:
            raise PersistError(
                f"The archive's {key} is damaged, or is a later release's. Restore it, or remove it so that "
                "the database's prices take its place."
            ) from None
    archived = max(found, key=lambda it: it.version, default=None)
    with database.reading() as connection:
        stored = read_prices(connection)
    if archived and (not stored or stored.version < archived.version):
        store_prices(database, archived)
    return archived


def share_prices(database: Database, archive: Archive, region: str) -> None:
    archived = restore_prices(database, archive, [region])
    with database.reading() as connection:
        stored = read_prices(connection)
    if stored and (not archived or archived.version < stored.version):
        _archive(archive, region, stored)


def _archive(archive: Archive, region: str, prices: StoredPrices) -> None:
    archive.blobs(region).put(layout.prices_key(region), encode_change(prices) + b"\n")
