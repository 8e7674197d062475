"""What the archive's objects hold: segments and logs in plain Zstandard, and rejected records in JSON. No I/O."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from functools import partial
from hashlib import sha256
from io import BufferedReader, BytesIO
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from persist.archive.layout import segment_key, storable
from persist.errors import InvalidRecord
from persist.model.change import Change, ChangeType, Reject, decode_json, encode_change
from persist.model.limits import MAX_RECORD_BYTES, MIB, check_size
from persist.model.notices import CapturedLog
from persist.model.origin import Origin, log_key

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 9,  # 7% smaller than 3, at 130 MB/s; higher ones save under 1% more
    zstd.CompressionParameter.window_log: 25,  # 32 MiB; decoders accept 128 MiB unless told otherwise
    zstd.CompressionParameter.enable_long_distance_matching: True,
    zstd.CompressionParameter.checksum_flag: True,
}
# Real histories shrink by 10 to 100 times. What is written here stays readable even if it shrinks far more.
_MAX_RATIO = 500
_FREE_EXPANSION = 128 * MIB
_MAX_LINES = 100_000


class Upload(NamedTuple):
    key: str
    content: bytes
    replaces: bool = True  # whether it may take the place of something else under its key


class Packed(NamedTuple):
    logs: list[Upload]
    segments: list[Upload]
    rejects: list[Reject]


class _Line(NamedTuple):
    """Sorts the same from any order of arrival, and like next to like: a job's pods share the start of their names."""

    namespace: str
    kind: str
    name: str
    subject: str
    sequence: str
    time: datetime
    content: bytes


class _Metadata(Struct, gc=False):
    name: str = ""


class _Named(Struct, gc=False):
    metadata: _Metadata


def pack(origin: Origin, changes: Iterable[Change]) -> Packed:
    """The same batch gives the same objects, in whatever order it came."""
    days: defaultdict[date, set[_Line]] = defaultdict(set)
    logs: dict[str, Upload] = {}
    rejects = []
    for change in changes:
        try:
            kept, log = _without_text(change) if change.type is ChangeType.LOG else (change, None)
            line = _line(kept)
        except InvalidRecord as error:
            rejects.append(Reject(origin.region, origin.cluster, str(error), encode_change(change)))
            continue
        days[line.time.date()].add(line)
        if log and (log.replaces or log.key not in logs):
            logs[log.key] = log
    return Packed(list(logs.values()), list(_segments(origin, days.values())), rejects)


def _segments(origin: Origin, days: Iterable[set[_Line]]) -> Iterator[Upload]:
    for lines in (part for day in days for part in _within_limits(sorted(day))):
        content = b"\n".join([*(line.content for line in lines), b""])
        first = min(line.time for line in lines)
        yield Upload(segment_key(origin, first, sha256(content).hexdigest()[:32]), compress(content))


def _within_limits(lines: list[_Line]) -> list[list[_Line]]:
    if len(lines) <= _MAX_LINES and sum(len(line.content) + 1 for line in lines) <= _FREE_EXPANSION:
        return [lines]
    return [*_within_limits(lines[: len(lines) // 2]), *_within_limits(lines[len(lines) // 2 :])]


def _line(change: Change) -> _Line:
    """Refuses what would make the whole segment unreadable to a query engine."""
    content = encode_change(change)
    try:
        time = change.time.astimezone(UTC)
        if not content.isascii():
            content.decode()
        if b"\n" in content or b"\r" in content:
            content = msgspec.json.format(content, indent=-1)
    except OverflowError:
        raise InvalidRecord("its time is out of range") from None
    except (ValueError, RecursionError):
        raise InvalidRecord("it is not JSON in UTF-8") from None
    check_size(content)
    return _Line(change.namespace, change.kind, _name(change), change.subject, change.sequence or "", time, content)


def _name(change: Change) -> str:
    try:
        return decode_json(change.data, _Named).metadata.name
    except InvalidRecord:
        return ""


def _without_text(change: Change) -> tuple[Change, Upload | None]:
    """Split a captured log into its change, which keeps its `id` and gets the true key, and its text."""
    log = decode_json(change.data, CapturedLog)
    if log.text is None and log.key is None:
        return change, None
    key = storable(log_key(change.origin, log.namespace, log.pod_name, log.pod_uid, log.container, log.run))
    fields = decode_json(change.data, dict[str, Raw])  # keeps what a newer collector may have added
    fields.pop("text", None)
    fields["key"] = Raw(encode_change(key))
    text = None if log.text is None else Upload(key, compress(log.text.encode()), replaces=log.final)
    return replace(change, data=Raw(encode_change(fields))), text


def compress(content: bytes) -> bytes:
    return zstd.compress(content, options=_OPTIONS)


def read_lines(compressed: bytes) -> Iterator[bytes]:
    """A segment's lines, in bounded memory. One that expands as no history does is refused early."""
    room = most_bytes = max(_FREE_EXPANSION, _MAX_RATIO * len(compressed))
    with _opened(compressed) as file:
        buffered = BufferedReader(file, MIB // 4)  # its own buffer would call Python at every other line
        for count, line in enumerate(iter(partial(buffered.readline, MAX_RECORD_BYTES + 2), b"")):
            room -= len(line)
            line = line.removesuffix(b"\n")
            if len(line) > MAX_RECORD_BYTES:
                raise InvalidRecord(f"it has a line of more than {MAX_RECORD_BYTES} bytes")
            if room < 0:
                raise InvalidRecord(f"its {len(compressed)} bytes expand to more than {most_bytes}")
            if count > max(_MAX_LINES, len(compressed)):  # a change's id alone takes several bytes
                raise InvalidRecord(f"its {len(compressed)} bytes expand to more than {count} lines")
            if line:
                yield line


def read_text(compressed: bytes) -> bytes:
    with _opened(compressed) as file:
        text = file.read(MAX_RECORD_BYTES + 1)
    if len(text) > MAX_RECORD_BYTES:
        raise InvalidRecord(f"it holds more than {MAX_RECORD_BYTES} bytes")
    return text


@contextmanager
def _opened(compressed: bytes) -> Iterator[zstd.ZstdFile]:
    try:
        with zstd.ZstdFile(BytesIO(compressed)) as file:
            yield file
    except EOFError:
        raise InvalidRecord("it is cut short") from None
    except zstd.ZstdError as error:
        raise InvalidRecord(str(error)) from None


class _StoredReject(Struct, omit_defaults=True):
    """Readable by people, and byte for byte for a retry."""

    region: str
    cluster: str
    reason: str
    payload: str = ""
    payload_base64: bytes = b""  # in its place, when it is not UTF-8
    published_at: datetime | None = None
    position: str | None = None
    dismissed: bool = False
    whole_id: str = ""


def encode_reject(reject: Reject) -> bytes:
    fields: dict[str, Any] = asdict(reject) | {"reason": reject.reason.encode(errors="replace").decode(), "payload": ""}
    stored = _StoredReject(**fields)
    try:
        stored.payload = reject.payload.decode()
    except UnicodeDecodeError:
        stored.payload_base64 = reject.payload
    return encode_change(stored) + b"\n"


def decode_reject(content: bytes) -> Reject:
    fields = asdict(decode_json(content, _StoredReject))
    payload = fields.pop("payload_base64") or fields["payload"].encode()
    return Reject(**fields | {"payload": payload})
