"""Where a collector goes on from: the saved checkpoint, or one with a new epoch."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from persist.collector.informer import Intervals
from persist.collector.watches import Discovery
from persist.errors import PersistError
from persist.kube.identity import EVERYWHERE
from persist.model.checkpoint import Checkpoint, Position
from persist.model.notices import GapCause
from persist.model.origin import ClusterIdentity, Origin
from persist.model.times import millisecond, time_at_ms
from persist.settings.collector import CollectorSettings, OtherPods

# Saved until everything in a new scope has been published, so that a crash before then starts the change over.
_SCOPE_CHANGING = "changing"


def scope_of(discovery: Discovery, settings: CollectorSettings) -> str:
    """The first release kept no other pods, so after it the scope differs, and those that run are published."""
    others = "" if settings.other_pods is OtherPods.NONE else f";{settings.other_pods}"
    if discovery.namespaces == EVERYWHERE and not (settings.exclude_selector or others):
        return ""
    return f"{','.join(discovery.namespaces)};{settings.exclude_selector or ''}{others}"


def starting_point(
    saved: Checkpoint | None, origin: Origin, discovery: Discovery, settings: CollectorSettings
) -> Checkpoint:
    scope, identity, now = scope_of(discovery, settings), discovery.identity, discovery.at
    first = Checkpoint(**origin._asdict(), cluster_uid=None, epoch=_next_epoch(0, now), positions={}, scope=scope)
    checkpoint = _not_after(saved, now) if saved else first
    before = checkpoint.cluster_identity
    if conflict := checkpoint.conflict(origin.region, identity):
        if not settings.accept_new_cluster:
            raise PersistError(conflict)
        checkpoint, before = after_restore(checkpoint, now), ClusterIdentity()
    accepted = before.accepted or (_next_epoch(0, now) if settings.accept_new_cluster else 0)
    identity = replace(identity, uid=identity.uid or before.uid, cas=identity.cas or before.cas, accepted=accepted)
    checkpoint = replace(checkpoint, region=origin.region, cluster_uid=identity.uid, identity=identity)
    if saved and (saved.region != origin.region or saved.scope != scope or accepted != before.accepted):
        # In a new epoch, whatever is in scope now outranks every census that ended it before. It is all published
        # again, which a cluster needs whose changes the workers refused until it was accepted.
        return replace(checkpoint, epoch=_next_epoch(checkpoint.epoch, now), scope=_SCOPE_CHANGING, marks=())
    return checkpoint


def _not_after(checkpoint: Checkpoint, now: datetime) -> Checkpoint:
    """A position that a wrong clock dated would put the next heartbeat, gap and census in the future."""
    positions = {key: replace(it, current_at=min(it.current_at, now)) for key, it in checkpoint.positions.items()}
    return replace(checkpoint, positions=positions, marks=tuple(it for it in checkpoint.marks if it.at <= now))


def last_discovery(saved: Checkpoint | None, scope: str, intervals: Intervals, now: datetime) -> datetime | None:
    """When the earlier collector would still have found a resource that it has no position for, if it wanted to."""
    if not saved or saved.scope != scope:
        return None
    began = time_at_ms(saved.epoch)
    times = (position.current_at - timedelta(seconds=2 * intervals.discovery) for position in saved.positions.values())
    return min(max(times, default=began), now)


def after_restore(checkpoint: Checkpoint, now: datetime) -> Checkpoint:
    positions = {
        key: Position("", position.current_at, GapCause.CLUSTER_RESTORED)
        for key, position in checkpoint.positions.items()
    }
    return replace(checkpoint, epoch=_next_epoch(checkpoint.epoch, now), positions=positions, marks=())


def _next_epoch(epoch: int, now: datetime) -> int:
    return max(millisecond(now), epoch + 1)
