"""What a change can carry besides a Kubernetes object."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta, Raw, Struct
from msgspec.structs import astuple

from persist.errors import InvalidRecord
from persist.model.change import REFUSED, SEQUENCE_PATTERN, Change, ChangeType, decode_json, digest, encode_change
from persist.model.limits import CLOCK_TOLERANCE, EARLIEST_TIME, LATEST_TIME, MAX_INTEGER
from persist.model.origin import NAME_PATTERN, Origin
from persist.model.times import HOUR

Time: TypeAlias = Annotated[datetime, Meta(tz=True)]
Hours: TypeAlias = Annotated[float, Meta(ge=0, le=1e40)]
Amount: TypeAlias = Annotated[float, Meta(ge=0)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]

GPU_TIME = ("measured", "busy", "idle")
"""What utilization says of the time for which GPUs were held."""


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    change_type: ClassVar[ChangeType]

    def dated(self, sent_at: datetime) -> datetime:
        """The time that counts for what it says."""
        return sent_at

    def change(self, origin: Origin, time: datetime) -> Change:
        content = encode_change(self)
        return Change(
            specversion="1.0",
            id=digest(self.change_type.encode() + content),
            source=origin.source,
            type=self.change_type,
            time=time,
            namespace=getattr(self, "namespace", ""),
            data=Raw(content),
        )


class Census(Notice, frozen=True, kw_only=True):
    """The objects of one kind that were alive at `sequence`, among the UIDs from `first_uid` to just before `end_uid`.

    An object in that scope that is no newer than `sequence`, and not in `uids`, has vanished.
    """

    change_type = ChangeType.CENSUS
    api_group: str
    kind: str
    namespace: str = ""  # empty: all of them
    sequence: Annotated[str, Meta(pattern=SEQUENCE_PATTERN)]
    first_uid: str = ""
    end_uid: str | None = None  # None: no upper bound
    uids: list[str]
    since: Time | None = None  # where the gap starts; None when this scope was never watched before
    until: Time | None = None  # where the gap ends

    def dated(self, sent_at: datetime) -> datetime:
        return max(sent_at, self.since or sent_at, self.until or sent_at)


class GapCause(StrEnum):
    WATCH_EXPIRED = "WatchExpired"
    CLUSTER_RESTORED = "ClusterRestored"
    KIND_INSTALLED = "KindInstalled"
    ACCESS_DENIED = "AccessDenied"
    BUS_RETENTION = "BusRetention"
    BUS_REPLACED = "BusReplaced"
    UNREADABLE = "Unreadable"


class Gap(Notice, frozen=True, kw_only=True):
    """A stretch of history that was missed. The same start published twice is one gap, with the later end."""

    change_type = ChangeType.GAP
    resource: str  # `pods`, `pytorchjobs.kubeflow.org`; or the sink whose records the bus lost
    namespace: str = ""
    cause: GapCause
    started_at: Time
    finished_at: Time
    backfilling: bool = False  # a recovery will follow, or else this gap again with a later end

    def dated(self, sent_at: datetime) -> datetime:
        return self.finished_at


class Recovery(Notice, frozen=True, kw_only=True):
    """This gap has been read back: all of it, or all after `missed_until`. Published with a later end, it stays."""

    change_type = ChangeType.RECOVERY
    resource: str
    namespace: str = ""
    cause: GapCause
    started_at: Time
    finished_at: Time
    missed_until: Time | None = None


class Heartbeat(Notice, frozen=True, kw_only=True):
    """Everything that the collector watches was current up to `seen_at`."""

    change_type = ChangeType.HEARTBEAT
    cluster_uid: str | None = None
    seen_at: Time
    gpus: dict[str, float] | None = None  # allocatable, by model; None without the right to read nodes
    watches: dict[str, Time] = {}  # by resource: the time up to which it is current

    def dated(self, sent_at: datetime) -> datetime:
        return self.seen_at


class CapturedLog(Notice, frozen=True, kw_only=True):
    """The redacted log of one run of a container, or the reason why there is none."""

    change_type = ChangeType.LOG
    namespace: str
    pod_name: str
    pod_uid: str
    container: str
    run: Annotated[int, Meta(ge=0, le=2**31)]  # from 0: the container's restartCount during that run
    final: bool = True  # False when the container was still running
    text: str | None = None  # on the bus only: the archive stores it apart, under `key`
    key: str | None = None  # see `persist.model.origin.log_key`; None when missing
    excerpt: str = ""  # see `persist.normalize.signatures`
    missing: str | None = None


class Action(Notice, frozen=True, kw_only=True):
    """An audited request on a job or a pod."""

    change_type = ChangeType.ACTION
    audit_id: str
    api_group: str
    kind: str
    namespace: str
    name: str | None = None
    object_uid: str | None = None
    verb: str
    subresource: str | None = None
    username: str
    impersonated_user: str | None = None
    source_ip: str | None = None
    user_agent: str | None = None
    requested_at: Time


class UsageSum(Struct, frozen=True, omit_defaults=True):
    started_at: Time
    finished_at: Time
    gpu_hours: Hours
    cpu_hours: Hours
    memory_gib_hours: Hours
    measured_gpu_hours: Hours = 0.0
    busy_gpu_hours: Hours = 0.0
    idle_gpu_hours: Hours = 0.0

    def __post_init__(self) -> None:
        if not EARLIEST_TIME <= self.started_at <= self.finished_at - timedelta(seconds=1) < LATEST_TIME:
            raise ValueError("a sum must last a second or more, between 1970 and 2100")


class PrunedUsage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What was held on these terms, which are columns of the allocations. Amounts, and never money."""

    api_group: str
    kind: str
    tenant: str | None = None
    owner: str | None = None
    queue: str | None = None
    namespace_labels: str | None = None  # as JSON
    priority_class: str | None = None
    status: str | None = None
    failure_cause: str | None = None
    cluster_queue: str | None = None
    flavor: str | None = None
    gpu_model: str | None = None
    capacity_type: str | None = None
    lost_to: str | None = None
    estimated: bool = False
    of_job: bool = False
    sums: list[UsageSum]


class Pruning(Notice, frozen=True, kw_only=True):
    """What `prune` is about to remove, so that no replay or rebuild brings it back.

    `uids` name objects, Events and audited requests that had ended by `before`. For `archive` there are none: `keys`
    name the segments that go, and `span` is the first and last time of the changes that go with them.
    """

    change_type = ChangeType.PRUNING
    what: Literal["jobs", "details", "logs", "archive"]
    namespace: str = ""
    before: Time
    uids: list[Annotated[str, Meta(min_length=1, max_length=128)]] = []
    keys: list[str] = []
    span: tuple[Time, Time] | None = None
    usage: dict[str, list[PrunedUsage]] = {}  # for `jobs`: by the UID of each job, or pod of no job, among `uids`


class Voiding(Notice, frozen=True, kw_only=True):
    """These deliveries were dated in the future, and count for nothing. Each is an `id` with its `time_of`."""

    change_type = ChangeType.VOIDING
    namespace: str = ""
    changes: list[tuple[Annotated[str, Meta(max_length=255)], Time]]


class Retirement(Notice, frozen=True, kw_only=True):
    """The cluster is shut down, unless it is seen after `retired_at`. The latest notice counts."""

    change_type = ChangeType.RETIREMENT
    retired_at: Time
    access_cluster: Annotated[str, Meta(pattern=f"^{NAME_PATTERN}$")] | None = None  # whose RBAC its history is under


class NodeState(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """See the relation `node_states`."""

    state: Literal["Ready", "Cordoned", "NotReady"]
    reason: str | None = None
    gpus: Amount = 0.0
    allocatable_gpus: Amount = 0.0
    node_id: str | None = None
    gpu_model: str | None = None
    instance_type: str | None = None
    capacity_type: str | None = None
    zone: str | None = None
    pods_watched: bool = True


class Quota(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """See the relation `quotas`."""

    cohort: str | None = None
    flavor: str | None = None
    resource: str | None = None
    nominal: Amount | None = None
    borrowing_limit: Amount | None = None
    unit_gpus: Amount = 0.0


class LocalQueue(Struct, frozen=True, kw_only=True, tag=True):
    """Where Kueue sends the jobs of one of a namespace's queues. It is reported as NAMESPACE/NAME."""

    cluster_queue: str


ReportRow: TypeAlias = NodeState | Quota | LocalQueue
_ROWS = {"Node": NodeState, "ClusterQueue": Quota, "Queue": Quota, "LocalQueue": LocalQueue}


class Report(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a cluster-scoped object is like. Each of `rows` has a period of its own. One that is gone has none."""

    rows: tuple[ReportRow, ...] = ()
    created_at: Time | None = None
    since: Time | None = None  # when it became so, by its own account
    version: Annotated[int, Meta(ge=0, le=MAX_INTEGER)] = 0  # orders imported reports of the same time


class Inventory(Notice, frozen=True, kw_only=True):
    """Cluster-scoped objects by name, as they were at `at`. If `listed`, those of that time name all that there were.

    `current_at` says that the kind was not watched from then until the next list, which may be this one.
    """

    change_type = ChangeType.INVENTORY
    kind: Literal["Node", "ClusterQueue", "Queue", "LocalQueue"]
    at: Time
    reports: dict[Annotated[str, Meta(pattern=r"^[^\x00]{1,253}$")], Report] = {}
    listed: bool = False
    current_at: Time | None = None
    pruned: bool = False  # from `prune`: what was reported before `at` counts no longer

    def __post_init__(self) -> None:
        if not all(isinstance(row, _ROWS[self.kind]) for report in self.reports.values() for row in report.rows):
            raise ValueError(f"a report is not that of a {self.kind}")

    def dated(self, sent_at: datetime) -> datetime:
        return self.at


def report_name(namespace: str | None, name: str) -> str:
    """An object's key in an inventory."""
    return (f"{namespace}/{name}" if namespace else name)[:253]


class PodUtilization(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a pod used from `start` to `end`, which are seconds of the hour. None means that it was not measured.

    GPU time is a part of the pod's own: one of its four GPUs, busy for an hour, is 900,000 `busy_millis`.
    """

    pod_uid: Annotated[str, Meta(pattern=r"^[^\x00]{1,128}$")]
    start: Count
    end: Count
    measured_millis: Count = 0
    busy_millis: Count = 0
    idle_millis: Count = 0
    devices: Count = 0  # the most GPUs, or slices of them, that reported at once
    working_devices: Count = 0  # the most that worked at once
    gpu_memory_peak_bytes: Count | None = None  # of one device
    gpu_memory_bytes: Count | None = None
    energy_joules: Count | None = None
    cpu_millis: Count | None = None
    memory_peak_bytes: Count | None = None
    memory_limit_bytes: Count | None = None

    def __post_init__(self) -> None:
        if not self.start < self.end <= HOUR:
            raise ValueError("a reading must last a second or more, within its hour")
        if not self.busy_millis + self.idle_millis <= self.measured_millis <= 1000 * (self.end - self.start):
            raise ValueError("busy and idle time must fit in the measured time, and that in the reading")


class Utilization(Notice, frozen=True, kw_only=True):
    """Sums from the start of an hour of UTC. They are sent again as they grow, and the fullest counts."""

    change_type = ChangeType.UTILIZATION
    namespace: Annotated[str, Meta(max_length=63)]
    hour: Time
    pods: list[PodUtilization]

    def __post_init__(self) -> None:
        if self.hour.timestamp() % HOUR:
            raise ValueError("`hour` must be a whole hour of UTC")


NOTICES: dict[ChangeType, type[Notice]] = {notice.change_type: notice for notice in Notice.__subclasses__()}


def read_notice(change: Change) -> Notice:
    notice = decode_json(change.data, NOTICES[change.type])
    if not all(EARLIEST_TIME <= time < LATEST_TIME for time in _times_in(astuple(notice))):
        raise InvalidRecord("it has a time that is not between 1970 and 2100")
    return notice


def time_of(change: Change) -> datetime:
    if change.type in (ChangeType.HEARTBEAT, ChangeType.GAP, ChangeType.CENSUS, ChangeType.INVENTORY):
        with suppress(InvalidRecord):  # which a sink reports
            return read_notice(change).dated(change.time)
    return change.time


def refuse_future(change: Change, now: datetime) -> None:
    """For where changes come in. Nothing further on reads a clock, so that a rebuild gives the same rows on any day."""
    if max(change.time, time_of(change)) - now > CLOCK_TOLERANCE:
        raise InvalidRecord(
            f"{REFUSED}: it is dated more than a day ahead. Check its cluster's clock, and this machine's"
        )


def _times_in(values: Iterable[object]) -> Iterator[datetime]:
    for value in values:
        if isinstance(value, datetime):
            yield value
        elif isinstance(value, dict | tuple):
            yield from _times_in(value.values() if isinstance(value, dict) else value)
