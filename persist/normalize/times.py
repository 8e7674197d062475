"""The times in an object: which of them dates an object that nobody watched, and which cannot be true."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import fields, replace

from persist.errors import InvalidRecord
from persist.model.change import Change, Object, encode_change
from persist.model.limits import CLOCK_TOLERANCE
from persist.normalize.decoding import count_at, parse_time, time_at, value_at, values_at
from persist.normalize.events import event_time
from persist.normalize.pods import with_api_times

S = TypeVar("S", bound=Struct)

_DATE = re.compile(rb'"(2[0-9]{3}-[01][0-9]-[0-3][0-9])')
_TIME = re.compile(r"\s*(?:19[7-9]|2\d\d)\d-\d\d-\d\d[Tt ]\d\d:\d\d")
_DEADLINE = re.compile(r"deadline|expir|requeue|next|until|estimat|expected|notafter|retryat|^eta$", re.IGNORECASE)
_EVENT_TIMES = ("eventTime", "firstTimestamp", "lastTimestamp", "deprecatedFirstTimestamp", "deprecatedLastTimestamp")
# The times from which hours are counted.
_NEEDED_TIMES = frozenset(
    ("creationTimestamp", "startTime", "completionTime", "lastTransitionTime", "startedAt", "finishedAt", *_EVENT_TIMES)
)


def newest_time(obj: Object, horizon: datetime) -> datetime | None:
    """The newest time that it names. One beyond `horizon` is wrong, and is passed over."""
    obj = with_api_times(obj) if obj.get("kind") == "Pod" else obj
    written = {name: obj.get(name) for name in ("status", "series", *_EVENT_TIMES)}
    written["creationTimestamp"] = value_at(obj, "metadata.creationTimestamp")
    written["time"] = values_at(obj, "metadata.managedFields.*.time")
    times = []
    for text, name in _times_in(written).items():
        if time := parse_time(text):
            times.append(time.replace(tzinfo=time.tzinfo or UTC))
        elif name in _NEEDED_TIMES:
            raise InvalidRecord(f"its {name} {text[:40]!r} is not a time: write one such as 2026-03-02T09:30:00Z")
    if deadline := time_at(obj, "metadata.deletionTimestamp"):
        times.append(deadline - timedelta(seconds=count_at(obj, "metadata.deletionGracePeriodSeconds")))
    # Container runtimes write 1970 for a time that is not set.
    newest = max((time.astimezone(UTC) for time in times if time.year > 1970 and time <= horizon), default=None)
    if newest and obj.get("kind") == "Event":
        return min(
            newest, max(filter(None, (event_time(obj), time_at(obj, "metadata.creationTimestamp"))), default=newest)
        )
    return newest


def without_future(snapshot: S, change: Change) -> S:
    """Leave out each time that is over a day later than the change, so that it is inferred like a missing one."""
    horizon = change.time + CLOCK_TOLERANCE
    if max(_DATE.findall(encode_change(snapshot)), default=b"") < horizon.date().isoformat().encode():
        return snapshot

    def mend(value: Any, unknown: datetime | None) -> Any:
        if isinstance(value, datetime):
            return unknown if value > horizon else value
        if isinstance(value, Struct):
            own = {it.name: mend(getattr(value, it.name), change.time if it.required else None) for it in fields(value)}
            return replace(value, **own)
        return tuple(mend(item, change.time) for item in value) if type(value) is tuple else value

    mended: S = mend(snapshot, None)
    return mended


def _times_in(written: Object) -> dict[str, str]:
    """Each once, with a name under which it stands: one of the needed times, if there is one."""
    found, waiting = {}, list(written.items())
    for name, value in waiting:
        if type(value) is str:
            needed = value and name in _NEEDED_TIMES
            if needed or (value not in found and _TIME.match(value) and not _DEADLINE.search(name)):
                found[value] = name
        elif type(value) is dict:
            waiting += value.items()
        elif type(value) is list:
            waiting += [(name, item) for item in value]
    return found
