"""`persist migrate`."""

from contextlib import closing
from typing import Annotated

import typer

from persist.cli.command import command
from persist.cli.flags import ArchiveToRead
from persist.cli.terminal import warn
from persist.settings.core import DatabaseSettings, GrantSettings
from persist.settings.kinds import KindSettings
from persist.settings.kubedl import KubedlDatabaseSettings, KubedlZoneSettings
from persist.settings.server import PriceSettings

_NEW_PRICES = "The prices would be stored."


@command(
    "migrate",
    "persist migrate --db postgresql://persist@db.example.com/history",
    "persist migrate --grant-worker persist_worker --grant-reader grafana --dry-run",
)
def migrate(
    database: DatabaseSettings,
    archive: ArchiveToRead,
    kinds: KindSettings,
    prices: PriceSettings,
    zone: KubedlZoneSettings,
    users: GrantSettings,
    _kubedl: KubedlDatabaseSettings,
    archive_moved: Annotated[
        bool, typer.Option("--archive-moved", help="Take --archive as the database's own, in place of the one it had.")
    ] = False,
    reset_rules: Annotated[
        bool, typer.Option("--reset-rules", help="Set the rules that are not given back to their defaults.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing. Say what would change, and print the GRANT statements.")
    ] = False,
) -> None:
    """Create or upgrade the database's tables and views. Safe to repeat, and to run twice at once.

    It alone changes the stored rules: --tenant-from, --owner-from, --accelerators and `kinds`. They then apply to all
    history. --prices replaces the stored price table. KubeDL's views show times in UTC until --kubedl-timezone names
    another zone, which is remembered.
    """
    from persist.archive import Archive
    from persist.db import schema
    from persist.db.database import Database
    from persist.db.rules import regions_to_correct
    from persist.maintenance.prices import change_prices
    from persist.maintenance.recovery import adopt_archive, change_rules
    from persist.query.prices import load_prices

    table = load_prices(prices.prices)
    with closing(Database(database.url)) as opened:
        if dry_run:
            before, created, statements = schema.plan(opened, users)
            is_current = before == schema.REVISION  # another's rules and prices cannot be read
            if is_current:
                warn(f"The database {opened.name} is already at schema {before}.")
            else:
                warn(f"The database {opened.name} would go from schema {before or 'none'} to {schema.REVISION}.")
            if before and not is_current:
                warn(f"Back it up and stop the old workers first. It would gain {', '.join(created)}.")
            if zone.kubedl_timezone:
                warn(f"KubeDL's views would show times in {zone.kubedl_timezone}.")
            if archive_moved:
                warn("--archive would become the database's own.")
            are_given = kinds.model_fields_set or reset_rules
            if change_rules(opened, Archive(archive), kinds, reset_rules, dry_run) if is_current else are_given:
                warn("The rules that you gave would be stored, and applied to all history.")
            if table and (told := change_prices(opened, None, table, dry_run) if is_current else _NEW_PRICES):
                warn(told)
            for statement in statements:
                print(f"{statement};")
            return
        before = schema.migrate(opened, zone.kubedl_timezone, users)
        for region in adopt_archive(opened, Archive(archive)) if archive_moved else ():
            warn(f"The new archive has no history of region {region}. What came before now is only in the database.")
        changed = change_rules(opened, Archive(archive), kinds, reset_rules)
        repriced = change_prices(opened, Archive(archive), table) if table else None
        with opened.reading() as connection:
            due = regions_to_correct(connection)
    state = "was already" if before == schema.REVISION else "is now"
    warn(f"The database {opened.name} {state} at schema {schema.REVISION}.")
    if granted := dict.fromkeys((*users.grant_worker, *users.grant_server, *users.grant_reader)):
        warn(f"Rights are granted to {', '.join(granted)}.")
    if changed:
        warn("The rules that you gave are stored.")
    if repriced:
        warn(repriced)
    if due:
        warn("Corrections are due to its rows. A worker makes them by itself, or run `persist rebuild`.")
