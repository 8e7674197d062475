"""The database, the archive, and folders and keys on this machine."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from persist.archive import Archive
from persist.archive.seals import load_private_key
from persist.archive.urls import parse_url
from persist.db import checks, schema
from persist.db.database import Database
from persist.doctor.checks import CheckResults
from persist.errors import PersistError
from persist.model.origin import region_prefix
from persist.runtime.credentials import audit_tls, read_tokens
from persist.settings.collector import AuditSettings
from persist.settings.core import DatabaseSettings
from persist.settings.storage import ArchiveSettings


def check_database(settings: DatabaseSettings, writes: bool, results: CheckResults) -> None:
    results.begin("understand --db")
    with closing(Database(settings.url)) as database:
        if database.file and not os.access(database.file, os.F_OK):
            _check_missing_file(database, database.file, writes, results)
            return
        with results.needing(f"open {database.name}"):
            checks.check_login(database)
        results.begin(f"find schema {schema.REVISION}")
        if checks.migrates_itself(database):
            results.add(f"find an older schema, which the next start upgrades to {schema.REVISION}")
            return
        results.add(f"find schema {schema.REVISION}")
        with results.trying("read every table and view"):
            checks.check_reading(database)
            results.begin("derive a sample of jobs again, and find their stored rows")
            if wrong := checks.misderived_jobs(database):
                raise PersistError(
                    f"The stored rows of {', '.join(wrong)} are not what their state gives. Please report this. "
                    "`persist rebuild --derive` corrects them."
                )
        if writes:
            with results.trying("write to every table"):
                checks.check_writing(database)


def _check_missing_file(database: Database, file: Path, writes: bool, results: CheckResults) -> None:
    if writes:
        with results.trying(f"be able to create {database.name}"):
            check_creatable(file, "--db or --data-dir")
    else:
        with results.trying(f"open {database.name}"):
            schema.require_schema(database)


def check_archive(settings: ArchiveSettings, region: str, writes: bool, results: CheckResults) -> None:
    results.begin(f"understand the URL for region {region}")
    place = parse_url(settings.region_urls.get(region, settings.archive_url))
    archive = Archive(settings.model_copy(update={"signing_key": None}))  # the key has a check of its own
    where = f"region {region} in {place if isinstance(place, Path) else place.location}"
    if not writes:
        with results.trying(f"read {where}"):
            blobs = archive.blobs(region)
            for blob in blobs.walk(region_prefix(region), limit=1):
                next(blobs.stream(blob.key), None)
    elif isinstance(place, Path) and not os.access(place, os.F_OK):
        with results.trying(f"be able to create {where}"):
            check_creatable(place, "--archive or --data-dir")
    else:
        with results.trying(f"write, read, list and delete for {where}"):
            archive.check(region)


def check_creatable(path: Path, flag: str) -> None:
    """Whether a role could create this path, by a nameless file in the nearest folder that exists."""
    nearest = next(place for place in (path.absolute(), *path.absolute().parents) if os.access(place, os.F_OK))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise PersistError(
            f"Cannot write in {nearest}: {error.strerror}. Check its owner and mode, or choose another {flag}."
        ) from None


def check_data_folder(folder: Path, results: CheckResults) -> None:
    with results.trying(f"write in {folder}"):
        check_creatable(folder, "--data-dir")


def check_signing_key(path: Path, results: CheckResults) -> None:
    with results.trying(f"load the signing key {path}"):
        load_private_key(path)


def check_audit_files(settings: AuditSettings, results: CheckResults) -> None:
    with results.trying("load the webhook's TLS files"):
        audit_tls(settings)
    if settings.audit_token_file:
        with results.trying("load the webhook's tokens"):
            read_tokens(settings.audit_token_file, "--audit-token-file")
