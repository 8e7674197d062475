"""The keys that only the archive needs to know. Those of logs and records are in `persist.model.origin`."""

import re
from datetime import UTC, date, datetime
from typing import NamedTuple

from persist.archive.blobs import Blob
from persist.errors import InvalidRecord
from persist.model.change import Reject
from persist.model.origin import NAME_PATTERN, Origin, cluster_prefix, region_prefix

SEALED_FOLDERS = ("changes", "logs")

_PLACE = re.compile(f"region=({NAME_PATTERN})/(?:cluster=({NAME_PATTERN})/)?([^/]*)")
_SEGMENT = re.compile(r"[^/]+/[^/]+/changes/date=(\d{4}-\d\d-\d\d)/[^/]+\.jsonl\.zst")
_MAX_KEY_BYTES = 900  # buckets allow 1,023 with the URL's prefix
_MAX_STEP_BYTES = 255  # what file systems allow


class Place(NamedTuple):
    region: str
    cluster: str  # empty for what belongs to the region as a whole
    folder: str

    @property
    def origin(self) -> Origin:
        return Origin(self.region, self.cluster)


class Segment(NamedTuple):
    key: str
    size: int  # compressed
    origin: Origin
    date: date


def place_of(key: str) -> Place:
    match = _PLACE.match(key)
    if not match or ".." in key.split("/"):
        raise InvalidRecord(f"{key!r} is no key of an archive")
    return Place(match[1], match[2] or "", match[3])


def names_in(folders: list[str], partition: str) -> list[str]:
    """The values among folders such as `region=eu`."""
    return [match[1] for folder in folders if (match := re.fullmatch(f"{partition}=({NAME_PATTERN})", folder))]


def storable(key: str) -> str:
    """Refuse at once a key that a store would refuse for ever."""
    if len(key) > _MAX_KEY_BYTES or any(len(step) > _MAX_STEP_BYTES for step in key.split("/")):
        raise InvalidRecord("its names are too long for a key in the archive")
    return key


def folder_prefix(origin: Origin, folder: str) -> str:
    return f"{cluster_prefix(origin)}{folder}/"


def segment_key(origin: Origin, first: datetime, digest: str) -> str:
    first = first.astimezone(UTC)
    return f"{folder_prefix(origin, 'changes')}date={first.date()}/{first:%H%M%S}-{digest}.jsonl.zst"


def as_segment(blob: Blob) -> Segment | None:
    match = _SEGMENT.fullmatch(blob.key)
    try:
        return match and Segment(blob.key, blob.size, place_of(blob.key).origin, date.fromisoformat(match[1]))
    except ValueError:
        return None


def rejected_prefix(region: str) -> str:
    return f"{region_prefix(region)}rejected/"


def reject_key(reject: Reject) -> str:
    return f"{rejected_prefix(reject.region)}{reject.id}.json"


def identity_key(region: str) -> str:
    return f"{region_prefix(region)}archive-id"


def rules_key(region: str) -> str:
    return f"{region_prefix(region)}rules.json"


def prices_key(region: str) -> str:
    return f"{region_prefix(region)}prices.json"


def written_at_key(region: str) -> str:
    return f"{region_prefix(region)}written-at"


def first_location_key(region: str) -> str:
    return f"{region_prefix(region)}first-location"
