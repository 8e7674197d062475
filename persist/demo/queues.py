"""The simulated fleet's queues, and how their quotas change."""

from collections.abc import Mapping

from persist.demo.clock import Clock, Script
from persist.demo.cluster import SimulatedCluster
from persist.demo.fleet import (
    AP_TRAIN,
    EU_A100,
    EU_SPOT,
    LLM,
    PROFILES,
    RECSYS,
    SPEECH,
    US_H100,
    VISION,
    Admission,
    ClusterSpec,
    NodePool,
    Team,
)
from persist.model.notices import Inventory, LocalQueue, Quota, Report, report_name
from persist.model.times import DAY

_GPU = "nvidia.com/gpu"
_REVIEW_SECONDS = 10 * DAY


def cluster_queue_of(team: Team) -> str:
    return f"{team.name}-gpus"


def _quotas(lent: int) -> dict[tuple[Team, NodePool], int]:
    return {(LLM, US_H100): 56, (VISION, EU_A100): 32 - lent, (LLM, EU_A100): lent, (SPEECH, EU_SPOT): 16}


def administer_queues(clusters: Mapping[ClusterSpec, SimulatedCluster], clock: Clock) -> Script:
    """Every ten days, some of one team's A100s go to another, or come back."""

    def report(*rows: Quota | LocalQueue) -> Report:
        return Report(rows=rows, since=clock.time)

    own = Quota(resource=_GPU, nominal=32, borrowing_limit=8, unit_gpus=1)
    clusters[AP_TRAIN].publish_notice(Inventory(kind="Queue", at=clock.time, reports={RECSYS.name: report(own)}))
    for spec, cluster in clusters.items():
        local = {
            report_name(it.namespace, it.team.name): report(LocalQueue(cluster_queue=cluster_queue_of(it.team)))
            for it in PROFILES
            if it.admission is Admission.KUEUE and spec in (it.pool.cluster, it.dispatched_from)
        }
        if local:
            cluster.publish_notice(Inventory(kind="LocalQueue", at=clock.time, reports=local))
    while True:
        for (team, pool), gpus in _quotas(lent=8 if clock.now // _REVIEW_SECONDS % 2 else 4).items():
            quota = Quota(cohort="research", flavor=pool.name, resource=_GPU, nominal=gpus, unit_gpus=1)
            reports = {cluster_queue_of(team): report(quota)}
            clusters[pool.cluster].publish_notice(Inventory(kind="ClusterQueue", at=clock.time, reports=reports))
        yield _REVIEW_SECONDS - clock.now % _REVIEW_SECONDS
