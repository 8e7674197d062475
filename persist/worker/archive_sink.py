"""The `archive` sink."""

from collections.abc import Sequence
from pathlib import Path

from persist.archive import Archive
from persist.archive.layout import first_location_key
from persist.errors import NotFound
from persist.model.change import Change, Reject
from persist.runtime.batching import BatchLimits
from persist.worker.sink import Sink, SinkContext

_MAX_RECORDS = 100_000  # bounds memory when records are tiny; otherwise size or age ends a batch


class ArchiveSink(Sink):
    """Each batch becomes a segment for each of its clusters and days."""

    name = "archive"

    def __init__(self, archive: Archive) -> None:
        self.archive, settings = archive, archive.settings
        self.limits = BatchLimits(_MAX_RECORDS, int(settings.segment_size), settings.segment_age.total_seconds())

    def identity(self, region: str) -> str:
        """A copy has the identity of its original, so anywhere but in the first location, that is part of it."""
        identity, blobs = self.archive.identity(region), self.archive.blobs(region)
        location = blobs.location if "://" in blobs.location else str(Path(blobs.location).resolve())
        key = first_location_key(region)
        try:
            first = blobs.read(key)
        except NotFound:
            blobs.create(key, location.encode())
            first = blobs.read(key)
        return identity if first == location.encode() else f"{identity} {location}"

    def write(self, changes: Sequence[Change], rejects: Sequence[Reject]) -> int:
        return self.archive.store(changes, rejects)


def open_sink(context: SinkContext) -> Sink:
    return ArchiveSink(context.archive)
