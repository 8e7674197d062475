"""How far a collector has got in its cluster, and a sink on the bus."""

from datetime import datetime
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from persist.model.change import Reject
from persist.model.notices import GapCause, Recovery
from persist.model.origin import ClusterIdentity, name_taken
from persist.model.times import now_ms, time_at_ms


class LastSeenObject(Struct, frozen=True, array_like=True, gc=False):
    """The last version that a watch brought, of an object that was not deleted since."""

    namespace: str
    name: str
    uid: str
    version: int


class Stretch(Struct, frozen=True):
    """The revisions of a published gap that are still to be read back."""

    gap: Recovery  # to be published at the end, if nothing was lost
    after: int
    until: int
    epoch: int
    listed_at: datetime  # all of it was written by then
    whole: bool = True
    whole_after: int | None = None  # if it is not whole only because the revisions up to this one are gone
    witness: LastSeenObject | None = None  # as it was at `after`


class Mark(Struct, frozen=True, array_like=True, gc=False):
    """Whatever was published after this time has a later revision."""

    at: datetime
    epoch: int
    revision: int


class Position(Struct, frozen=True):
    resource_version: str  # empty when there is none to resume from
    current_at: datetime  # a gap would start here
    lost: GapCause | None = None  # of a gap that has begun, and is yet to be published
    witness: LastSeenObject | None = None
    expired_version: int | None = None  # where the gap that has begun starts
    unread: tuple[Stretch, ...] = ()


class DueLog(Struct, frozen=True, array_like=True, gc=False):
    """A container's log that is still to be captured."""

    namespace: str
    pod_name: str
    pod_uid: str
    container: str
    run: int
    final: bool


class PodLifetime(Struct, frozen=True, array_like=True, gc=False):
    """A pod whose utilization is read, and the Unix seconds in which it held its node."""

    uid: str
    namespace: str
    name: str
    node: str
    gpus: float
    memory_limit_bytes: int | None
    start: int
    end: int | None = None

    def holds_at(self, second: int) -> bool:
        return self.start <= second and (self.end is None or second < self.end)


class Checkpoint(Struct, frozen=True, kw_only=True):
    """One per cluster. The bus holds every change before these positions.

    The greatest epoch wins, and within an epoch the one saved last.
    """

    region: str
    cluster: str
    cluster_uid: str | None  # of the kube-system namespace
    epoch: int
    positions: dict[str, Position]  # by informer
    scope: str = ""  # the namespaces and the selector that the positions hold for; empty: everything
    logs_due: tuple[DueLog, ...] = ()
    more_logs_due: bool = False  # than a checkpoint has room for
    identity: ClusterIdentity | None = None
    measured_until: datetime | None = None  # the bus holds all utilization before this
    measures_due: tuple[PodLifetime, ...] = ()  # pods that have left the cluster since, with theirs still to be read
    marks: tuple[Mark, ...] = ()  # of the last minutes, oldest first

    @property
    def cluster_identity(self) -> ClusterIdentity:
        return self.identity or ClusterIdentity(self.cluster_uid)

    def conflict(self, region: str, identity: ClusterIdentity) -> str | None:
        """Says so if this is another cluster's. Where the identities cannot tell, the regions do."""
        if region != self.region and not identity.is_same(self.cluster_identity):
            return name_taken(self.cluster, f'in region "{self.region}"')
        return identity.conflict(self.cluster, {self.cluster: self.cluster_identity})


class Offset(Struct, frozen=True, gc=False):
    """A place in a partition."""

    offset: int  # of the next record
    at: int  # Unix milliseconds; nothing from there on was published before. 0 when unknown


Offsets: TypeAlias = dict[int, Offset]
"""By partition, in one topic."""

RecordPosition: TypeAlias = tuple[int, int, int]
"""Of one record: its partition, its offset, and the Unix millisecond at which it was published."""


def located(reject: Reject, position: RecordPosition) -> Reject:
    partition, offset, at = position
    return replace(reject, published_at=time_at_ms(min(at, now_ms())), position=f"{partition}:{offset}")
