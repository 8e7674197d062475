"""The commands that rewrite what is stored: `persist rebuild`, `prune` and `redact`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from persist.cli.command import Without, command
from persist.cli.flags import ArchiveToRead, OnlyCluster, OnlyRegion
from persist.cli.output import Format, Output, print_rows
from persist.cli.progress import progress
from persist.cli.terminal import warn
from persist.errors import PersistError
from persist.query.words import counted
from persist.settings.collector import RedactionSettings
from persist.settings.core import DatabaseSettings
from persist.settings.kinds import KindSettings
from persist.settings.kubedl import KubedlDatabaseSettings
from persist.settings.storage import ArchiveSettings, BusSettings, RetentionSettings

EarlierKeys = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="The public key of each earlier --signing-key.")
]


@command(
    "rebuild",
    "persist rebuild --archive s3://history --db postgresql://persist@db/history",
    "persist rebuild --archive s3://history --cluster prod-1 --db sqlite:///prod-1.db",
)
def rebuild(
    database: DatabaseSettings,
    archive: ArchiveToRead,
    kinds: KindSettings,
    _kubedl: KubedlDatabaseSettings,
    region: OnlyRegion = None,
    cluster: OnlyCluster = None,
    derive: Annotated[
        bool, typer.Option("--derive", help="Read no archive, and only derive every job's rows again from SQL.")
    ] = False,
) -> None:
    """Fill the database from the archive, retry its dead letters, and make the corrections that are due.

    Safe to interrupt, to run again, and to run beside workers. Exits with 1 if a segment is damaged.
    """
    from persist.archive import Archive
    from persist.cli.wiring import open_database
    from persist.db.bulk import analyze
    from persist.db.database import Database
    from persist.db.rules import agree_on_rules, request_deriving
    from persist.maintenance.corrections import Corrector
    from persist.maintenance.rebuild import Rebuild, Selection
    from persist.maintenance.recovery import begin_rebuild
    from persist.normalize.catalog import Catalog

    def correct(opened: Database) -> None:
        corrector = Corrector(opened, Catalog(kinds), has_archive=False)
        with progress("Correcting", corrector.size()) as advance:
            corrector.catch_up([region] if region else [], advance)

    if derive:
        with open_database(database) as opened:
            agree_on_rules(opened, kinds)
            request_deriving(opened, region)
            correct(opened)
        warn(f"The jobs in {opened.name} are derived again.")
        return
    selection = Selection(Archive(archive), region, cluster)
    with open_database(database, create=True) as opened:
        regions = {origin.region for origin in selection.origins}
        completed = begin_rebuild(opened, selection.archive, regions, kinds)
        with progress("Rebuilding", selection.size) as advance:
            done = Rebuild(opened, Catalog(kinds), warn)
            done.run(selection, advance)
        if not (cluster or done.damaged):
            completed()
        with opened.writing() as connection:
            analyze(connection)
        correct(opened)
    warn(f"Stored {counted(done.stored, 'change')} from {counted(done.segments, 'segment')} in {opened.name}.")
    if done.revived:
        warn(f"Dead letters that are now stored: {done.revived:,}.")
    if done.dead_lettered:
        warn(f"Dead letters: {done.dead_lettered:,}. See: persist dead-letters")
    if done.damaged:
        warn(f"Damaged segments, whose changes are missing: {done.damaged:,}.")
        raise typer.Exit(1)


@command(
    "prune",
    "persist prune --keep-details 90d --keep-logs 30d --dry-run",
    "persist prune --keep-jobs 2y --keep-archive 5y",
)
def prune(
    retention: RetentionSettings,
    database: DatabaseSettings,
    archive: Annotated[ArchiveSettings, Without("segment_size", "segment_age")],
    kinds: KindSettings,
    _kubedl: KubedlDatabaseSettings,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Go on though nearly everything would be removed.")] = False,
    region: OnlyRegion = None,
    cluster: OnlyCluster = None,
    public_key: EarlierKeys = None,
    output: Output = Format.TABLE,
) -> None:
    """Remove old history for good: no replay or rebuild brings it back. Live jobs stay.

    Safe to interrupt, and to run beside workers. Exits with 1 if something had to be left.
    """
    from persist.archive.seals import load_trusted_keys
    from persist.cli.wiring import open_stores
    from persist.maintenance.prune import COUNTED, Compaction, Pruner, prune_cluster, sweeping_retentions
    from persist.maintenance.recovery import require_same_archive
    from persist.normalize.catalog import Catalog
    from persist.worker.records import RecordWriter

    if retention == RetentionSettings():
        warn("Nothing was pruned: all is kept until --keep-jobs, --keep-details, --keep-logs or --keep-archive is set.")
        return
    keys = load_trusted_keys(public_key or (), archive.signing_key)
    problems: list[str] = []
    catalog = Catalog(kinds)
    with open_stores(database, archive, catalog) as (opened, stored, touch):
        pruner = Pruner(opened, stored, catalog, datetime.now(UTC), dry_run)
        compaction, chosen = Compaction(pruner, keys, problems.append), pruner.origins(region, cluster)
        if not yes and (sweeping := " and ".join(sweeping_retentions(pruner, chosen, retention))):
            if not dry_run:
                raise PersistError(
                    f"Nothing was pruned: {sweeping}, for good. Check the unit. "
                    "If you mean it, add --yes (in the chart, prune.confirm=true)."
                )
            warn(f"A real run needs --yes: {sweeping}.")
        for origin in chosen:
            if dry_run:
                require_same_archive(opened, stored, origin.region)
            else:
                touch(origin.region)
        # Records that are due are written while SQL still has their jobs. A narrowed run may not know every archive.
        records = None if dry_run or region or cluster else RecordWriter(opened, pruner.archive)
        if records:
            records.write_all()
        rows = [origin._asdict() | prune_cluster(pruner, compaction, origin, retention) for origin in chosen]
        if records:
            records.write_all()
    print_rows(["region", "cluster", *COUNTED], rows, output)
    if stored.still_versioned:
        warn(
            f"The bucket keeps {stored.still_versioned:,} of these objects as noncurrent versions: they are under "
            "Object Lock, or versions may not be deleted. A lifecycle rule for noncurrent versions frees them."
        )
    for message in (*problems, *(["This was a dry run: nothing was removed."] if dry_run else [])):
        warn(message)
    if problems:
        raise typer.Exit(1)


@command("redact", "persist redact --dry-run", "persist redact --redact-value 'acme_[a-z0-9]{32}'")
def redact(
    rules: RedactionSettings,
    database: DatabaseSettings,
    archive: Annotated[ArchiveSettings, Without("segment_size", "segment_age")],
    bus: BusSettings,
    kinds: KindSettings,
    _kubedl: KubedlDatabaseSettings,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would change.")] = False,
    region: OnlyRegion = None,
    cluster: OnlyCluster = None,
    public_key: EarlierKeys = None,
    output: Output = Format.TABLE,
) -> None:
    """Apply today's redaction rules to stored history, for good: SQL, the archive and the bus.

    Safe to interrupt, to run again, and to run beside workers. Exits with 1 if something had to be left.
    """
    from persist.archive.seals import load_trusted_keys
    from persist.cli.wiring import open_stores
    from persist.maintenance.redact import COUNTED, Redaction
    from persist.normalize.catalog import Catalog
    from persist.redaction import Redactor
    from persist.worker.records import RecordWriter

    keys, catalog = load_trusted_keys(public_key or (), archive.signing_key), Catalog(kinds)
    with open_stores(database, archive, catalog) as (opened, stored, touch):
        redaction = Redaction(opened, stored, catalog, Redactor(rules), dry_run)
        redaction.choose(region, cluster, keys)
        for origin in () if dry_run else stored.origins(region, cluster):
            touch(origin.region)
        with progress("Redacting", redaction.size()) as advance:
            redaction.run(bus, advance)
        if not (dry_run or region or cluster) and stored.origins():  # a narrowed run may not know every archive
            RecordWriter(opened, stored).write_all()
        redaction.finish()
    print_rows(COUNTED, [{name: redaction.counts[name] for name in COUNTED}], output)
    for message in redaction.problems:
        warn(message)
    if dry_run:
        warn("This was a dry run: nothing was changed.")
    elif redaction.counts.total():
        warn("Backups, and whoever read the history, may still have these credentials. Rotate them.")
    if redaction.problems:
        raise typer.Exit(1)
