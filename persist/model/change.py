"""The change: the one format of the bus, the archive and `import`. A CloudEvents 1.0 event in structured JSON."""

import re
from datetime import datetime
from enum import StrEnum
from hashlib import sha256
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from persist.errors import InvalidRecord
from persist.model.limits import check_size
from persist.model.origin import Origin, parse_source

IMPORTED_EPOCH = 0
SEQUENCE_PATTERN = r"^[0-9]{13}-[0-9]{20}$"
_VERSION_DIGITS = 20
_IMPORTED = f"{IMPORTED_EPOCH:013d}"
SEQUENCE_LENGTH = 13 + 1 + _VERSION_DIGITS


def version_number(resource_version: str) -> int:
    if not (resource_version.isascii() and resource_version.isdigit() and len(resource_version) <= _VERSION_DIGITS):
        raise InvalidRecord(f"its resourceVersion is not a number of up to {_VERSION_DIGITS} digits")
    return int(resource_version)


def sequence_of(epoch: int, resource_version: str) -> str:
    """An epoch is named by the Unix millisecond at which it began."""
    return f"{epoch:013d}-{version_number(resource_version):020d}"


def is_imported(sequence: str) -> bool:
    return sequence.startswith(_IMPORTED)


def epoch_in(sequence: str) -> int:
    return int(sequence.partition("-")[0])


def version_in(sequence: str) -> int:
    return int(sequence[-_VERSION_DIGITS:])


Object: TypeAlias = dict[str, Any]
"""A Kubernetes object as decoded from JSON."""

T = TypeVar("T")


class ChangeType(StrEnum):
    """What `data` holds: a Kubernetes object, or the notice of the same name."""

    OBJECT = "io.kube-persist.object.v1"
    CENSUS = "io.kube-persist.census.v1"
    GAP = "io.kube-persist.gap.v1"
    RECOVERY = "io.kube-persist.recovery.v1"
    HEARTBEAT = "io.kube-persist.heartbeat.v1"
    LOG = "io.kube-persist.log.v1"
    ACTION = "io.kube-persist.action.v1"
    PRUNING = "io.kube-persist.pruning.v1"
    VOIDING = "io.kube-persist.voiding.v1"
    RETIREMENT = "io.kube-persist.retirement.v1"
    INVENTORY = "io.kube-persist.inventory.v1"
    UTILIZATION = "io.kube-persist.utilization.v1"


class Operation(StrEnum):
    ADDED = "ADDED"
    MODIFIED = "MODIFIED"
    DELETED = "DELETED"
    LISTED = "LISTED"


class Stamps(Struct, frozen=True, omit_defaults=True, gc=False):
    """What only the cluster knows about an object: its node's facts for a pod, its namespace's labels for a job."""

    node_id: str | None = None
    gpu_model: str | None = None
    instance_type: str | None = None
    capacity_type: str | None = None
    zone: str | None = None
    gpu_share: float | None = None  # the part of a GPU that one requested unit is, on a node that time-slices
    claimed_gpus: float | None = None  # allocated to the pod through DRA claims
    namespace_labels: dict[str, str] | None = None
    deleted_after: datetime | None = None  # where the outage began, for a job's deletion that was seen only after it
    unit_gpus: dict[str, float] | None = None  # by resource: the part of a GPU in a MIG slice, a core or a MiB


class Change(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One version of a Kubernetes object, or a notice about a cluster. `source` and `id` identify it."""

    specversion: Literal["1.0"]
    id: Annotated[str, Meta(min_length=1, max_length=255)]
    source: str
    type: ChangeType
    time: Annotated[datetime, Meta(tz=True)]
    subject: Annotated[str, Meta(max_length=128)] = ""  # the object's UID
    namespace: Annotated[str, Meta(max_length=63)] = ""
    apigroup: Annotated[str, Meta(max_length=253)] = ""
    kind: Annotated[str, Meta(max_length=63)] = ""
    operation: Operation | None = None
    sequence: Annotated[str, Meta(pattern=SEQUENCE_PATTERN)] | None = None
    stamps: str = ""  # Stamps as JSON text, because a CloudEvents attribute cannot be a map
    identity: str = ""  # the ClusterIdentity as JSON text, from a collector
    data: Raw

    @property
    def origin(self) -> Origin:
        return parse_source(self.source)

    @property
    def key(self) -> str:
        """Changes with one key stay in order on the bus, and reach one worker."""
        return f"{self.origin.cluster}/{self.namespace}"


REFUSED = "it is refused for good"
"""In the reason of a dead letter that is never retried: it would be stored, and do harm."""


class Reject(Struct, frozen=True):
    """A dead letter. `payload` is safe to store: it has been redacted."""

    region: str
    cluster: str  # empty when the record does not say
    reason: str
    payload: bytes
    published_at: datetime | None = None  # to the bus
    position: str | None = None  # on the bus
    dismissed: bool = False
    whole_id: str = ""  # if the payload is not whole

    @property
    def id(self) -> str:
        return self.whole_id or digest(self.payload)

    @property
    def refused(self) -> bool:
        return REFUSED in self.reason


_QUOTED_VALUE = re.compile(r"^Invalid (enum )?value .*?(?= - at `\$[^ ]*`$|\Z)", re.DOTALL)

encode_change = msgspec.json.Encoder().encode
encode_sorted = msgspec.json.Encoder(order="sorted").encode


def digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]


def decode_json(content: bytes | Raw | str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        # The reason is logged and stored, so it must not quote the record.
        raise InvalidRecord(_QUOTED_VALUE.sub(r"Invalid \1value", str(error))) from None
    except RecursionError:
        raise InvalidRecord("it is nested too deeply") from None


def decode_change(record: bytes) -> Change:
    check_size(record)
    change = decode_json(record, Change)
    parse_source(change.source)
    if change.type is ChangeType.OBJECT and not (change.subject and change.sequence and change.operation):
        raise InvalidRecord("an object's change needs a subject, a sequence and an operation")
    return change


def object_change(
    origin: Origin, obj: Object, operation: Operation, epoch: int, time: datetime, stamps: Stamps | None = None
) -> Change:
    """Wrap a redacted object, which has its apiVersion, kind, UID and resourceVersion. `obj` is not changed."""
    rest = obj.copy()
    metadata = rest.pop("metadata").copy()
    writers = metadata.pop("managedFields", None)
    # kubectl sorts keys and hides managedFields, so neither is part of what makes two deliveries the same version.
    content = encode_sorted({"metadata": metadata})[:-1] + b"," + encode_sorted(rest)[1:]
    uid, version = metadata["uid"], metadata["resourceVersion"]
    ending = ".deleted" if operation is Operation.DELETED else ""
    change_id = f"{uid}.{version}.{digest(content)}{ending}"
    if writers:
        last = encode_sorted(_last_writer(writers))
        content = b'{"metadata":{"managedFields":[%b],%b' % (last, content.removeprefix(b'{"metadata":{'))
    return Change(
        specversion="1.0",
        id=change_id,
        source=origin.source,
        type=ChangeType.OBJECT,
        time=time,
        subject=uid,
        namespace=metadata.get("namespace") or "",
        apigroup=obj["apiVersion"].rpartition("/")[0],
        kind=obj["kind"],
        operation=operation,
        sequence=sequence_of(epoch, version),
        stamps=encode_change(stamps).decode() if stamps else "",
        data=Raw(content),
    )


def _last_writer(writers: list[Object]) -> Object:
    last = max(reversed(writers), key=lambda writer: writer.get("time") or "")
    return {name: last[name] for name in ("manager", "operation", "subresource", "time") if name in last}
