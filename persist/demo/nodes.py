"""What the node watch sees of the simulated fleet: its nodes, their maintenance, and a GPU that comes and goes."""

from collections.abc import Iterator, Mapping
from itertools import cycle

from msgspec.structs import replace

from persist.demo.clock import Script
from persist.demo.cluster import Node, SimulatedCluster
from persist.demo.fleet import BAD_NODE, NodePool
from persist.model.notices import Inventory, NodeState, Report
from persist.model.times import DAY, HOUR, MINUTE

_POLL_SECONDS = 5 * MINUTE


def watch_nodes(cluster: SimulatedCluster) -> Iterator[Script]:
    """Only what no job needs is taken down, and only until one does, so jobs run as they would without this."""
    pools = {node: pool for pool, scheduler in cluster.schedulers.items() for node in scheduler.nodes}
    _report(cluster, {node: _healthy(node, pool) for node, pool in pools.items()}, listed=True)
    yield _maintain(cluster, {node: pool for node, pool in pools.items() if pool.units and node.name != BAD_NODE})
    yield from (_lose_a_gpu(cluster, node, pool) for node, pool in pools.items() if node.name == BAD_NODE)


def _maintain(cluster: SimulatedCluster, pools: Mapping[Node, NodePool]) -> Script:
    """Each idle node in turn is cordoned, and then switched off for repairs."""
    for node, pool in cycle(pools.items()):
        yield HOUR
        if node.free == pool.units and not cluster.unwatched_since:
            healthy = _healthy(node, pool)
            for down, seconds in (
                (replace(healthy, state="Cordoned"), HOUR),
                (replace(healthy, state="NotReady", reason="NodeStatusUnknown"), 14 * HOUR),
            ):
                yield from _hold(cluster, node, down, seconds, pool.units)
            _report(cluster, {node: healthy})
            yield DAY // 2


def _lose_a_gpu(cluster: SimulatedCluster, node: Node, pool: NodePool) -> Script:
    healthy = _healthy(node, pool)
    while True:
        yield 6 * HOUR
        if node.free and not cluster.unwatched_since:
            ailing = replace(healthy, allocatable_gpus=healthy.gpus - 1)
            yield from _hold(cluster, node, ailing, 6 * HOUR, 1)
            _report(cluster, {node: healthy})


def _hold(cluster: SimulatedCluster, node: Node, state: NodeState, seconds: int, units: int) -> Script:
    """Keep a node in this state while so many of its units are free, and until somebody is watching again."""
    if node.free >= units:
        _report(cluster, {node: state})
    end = cluster.clock.now + seconds
    while cluster.unwatched_since or (cluster.clock.now < end and node.free >= units):
        yield _POLL_SECONDS


def _healthy(node: Node, pool: NodePool) -> NodeState:
    gpus, stamps = round(pool.units * pool.gpus_per_unit, 6), node.stamps
    facts = {name: getattr(stamps, name) for name in ("node_id", "gpu_model", "instance_type", "capacity_type", "zone")}
    return NodeState(state="Ready", gpus=gpus, allocatable_gpus=gpus, **facts)


def _report(cluster: SimulatedCluster, states: Mapping[Node, NodeState], listed: bool = False) -> None:
    reports = {node.name: Report(rows=(state,)) for node, state in states.items()}
    cluster.publish_notice(Inventory(kind="Node", at=cluster.clock.time, reports=reports, listed=listed))
