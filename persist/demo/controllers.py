"""What a job's operator and Kueue write in one cluster, and how the job's pods hang, crash and stop."""

from collections.abc import Callable
from datetime import datetime
from random import Random
from typing import TypeAlias
from uuid import UUID

from persist.demo.clock import Script
from persist.demo.cluster import SimulatedCluster
from persist.demo.fleet import PRIORITIES, JobProfile, Role
from persist.demo.outcomes import GroundTruth
from persist.demo.pods import PEER_GONE, TERMINATED, SimulatedPod
from persist.demo.queues import cluster_queue_of
from persist.model.change import Stamps
from persist.model.notices import Action
from persist.model.times import HOUR, MINUTE
from persist.model.vocabulary import Cause
from persist.testing.builder import EventBuilder, Meta, meta_of
from persist.testing.jobs import JobBuilder
from persist.testing.workloads import WorkloadBuilder

MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_OPERATORS = {
    "Job.batch": "kube-controller-manager",
    "Job.batch.volcano.sh": "vc-controller-manager",
    "JobSet": "jobset",
    "MPIJob": "mpi-operator",
    "PyTorchJob": "training-operator",
    "RayJob": "kuberay-operator",
    "SparkApplication": "spark-operator",
    "TFJob.training.kubedl.io": "kubedl",
    "TrainJob": "trainer",
}
_KUEUE = "kueue-admission"


def new_uid(random: Random) -> str:
    return str(UUID(int=random.getrandbits(128), version=4))


class JobController:
    def __init__(
        self, cluster: SimulatedCluster, profile: JobProfile, job: JobBuilder, user: str, random: Random
    ) -> None:
        self.meta = meta = meta_of(job)
        self.truth = GroundTruth(cluster.origin, meta.namespace, meta.name, meta.uid, meta.kind)
        self.pods: list[SimulatedPod] = []
        self._cluster, self._profile, self._job, self._user, self._random = cluster, profile, job, user, random
        self._operator = _OPERATORS[profile.kind]
        self._children: dict[str, JobBuilder] = {}
        self._workload: WorkloadBuilder | None = None
        self._stamps = Stamps(namespace_labels={"team": profile.team.name, "cost-center": profile.team.cost_center})
        cluster.write(job, "kube-controller-manager" if profile.cron else "kubectl-create", self._stamps)
        if not profile.cron:
            self.audit("create", meta)

    def report(self, step: Callable[[JobBuilder, datetime], JobBuilder], *, alone: bool = False) -> None:
        """The operator reports a step. Unless it is `alone`, the job's children take it too."""
        self._job = step(self._job, self._cluster.clock.time)
        self._cluster.write(self._job, self._operator, self._stamps)
        children = {} if alone else {meta_of(child).uid: child for child in self._job.children()}
        for uid, child in self._children.items():
            if uid not in children:
                self._cluster.delete(child)
        for child in children.values():
            self._cluster.write(child, self._operator)
        self._children = children

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self._cluster.event(self._job, self._operator, reason, message, warning=warning)

    def make_pods(self) -> None:
        roles = [*self._profile.roles, *([Role("submitter")] if self._profile.kind == "RayJob" else [])]
        places = [(role, index) for role in roles for index in range(role.replicas)]
        self.pods = [
            SimulatedPod(self._cluster, self._job.pod(role.name, index), role, rank, self._operator)
            for rank, (role, index) in enumerate(places)
        ]

    def remove_pods(self) -> None:
        for pod in self.pods:
            pod.remove()
        self.pods = []

    def delete(self) -> None:
        """All but the pods, which take their time."""
        for builder in (self._job, *self._children.values(), *([self._workload] if self._workload else [])):
            self._cluster.delete(builder)

    # The user's requests

    def audit(self, verb: str, target: Meta, subresource: str | None = None) -> None:
        action = Action(
            audit_id=new_uid(self._random),
            api_group=target.api_version.rpartition("/")[0],
            kind=target.kind,
            namespace=target.namespace,
            name=target.name,
            object_uid=target.uid,
            verb=verb,
            subresource=subresource,
            username=self._user,
            source_ip=f"192.0.2.{sum(self._user.encode()) % 250 + 1}",
            user_agent="kubectl/v1.34.1",
            requested_at=self._cluster.clock.time,
        )
        self._cluster.publish_notice(action)

    def relabel(self) -> None:
        self._job = self._job.label("keep-checkpoints", "true")
        self._cluster.write(self._job, "kubectl-label", self._stamps)
        self.audit("patch", self.meta)

    # Kueue

    def make_workload(self) -> None:
        self._update(self._job.workload().priority(PRIORITIES[self._profile.priority]))

    def wait_for_quota(self) -> None:
        assert self._workload
        pool = self._profile.pool
        message = f"couldn't assign flavors: insufficient unused quota for {pool.resource} in flavor {pool.name}"
        self._update(self._workload.pending(self._cluster.clock.time, message))

    def admit(self) -> None:
        assert self._workload
        queue = cluster_queue_of(self._profile.team)
        self._update(self._workload.admitted(self._cluster.clock.time, queue, self._profile.pool.name))
        self._cluster.event(self._job, _KUEUE, "Started", f"Admitted by clusterQueue {queue}")
        self.report(JobBuilder.resumed, alone=self.is_dispatched)

    def evict(self, by: str) -> None:
        assert self._workload
        self._update(self._workload.preempted(self._cluster.clock.time, by, "InCohortReclamation"))
        self._cluster.event(self._job, _KUEUE, "Stopped", f"Preempted to accommodate a workload (JobUID: {by})")
        self.report(JobBuilder.suspended)

    def finish_workload(self, reason: str) -> None:
        if self._workload:
            self._update(self._workload.finished(self._cluster.clock.time, reason))

    @property
    def is_dispatched(self) -> bool:
        """Whether this is MultiKueue's original, which makes nothing in its own cluster."""
        return self._profile.pool.cluster.origin != self._cluster.origin

    def _update(self, workload: WorkloadBuilder) -> None:
        self._workload = workload
        self._cluster.write(workload, _KUEUE)


GetStuck: TypeAlias = Callable[[SimulatedPod], EventBuilder]

_NODE_WARNINGS = {
    Cause.GPU_FAULT: ("gpu-health-monitor", "XidError", "Xid 48 on GPU 3: uncorrectable double bit ECC error"),
    Cause.EVICTED: ("kubelet", "EvictionThresholdMet", "Attempting to reclaim ephemeral-storage"),
}


def hang(cluster: SimulatedCluster, controller: JobController, get_stuck: GetStuck, seconds: int) -> Script:
    """Each pod's warning Event is repeated for as long as it is stuck."""
    began = cluster.clock.now
    events = [get_stuck(pod) for pod in controller.pods]
    while (left := began + seconds - cluster.clock.now) > 0:
        yield min(left, 6 * HOUR)
        for event in events:
            cluster.repeat(event, 2 + (cluster.clock.now - began) // (5 * MINUTE))


def crash(
    cluster: SimulatedCluster, controller: JobController, cause: Cause, culprit: SimulatedPod, random: Random
) -> Script:
    """The culprit brings its peers down."""
    peers = [pod for pod in controller.pods if pod is not culprit]
    random.shuffle(peers)
    if cause is Cause.NODE_LOST:
        # Nobody hears from the culprit, so its peers are the first to be seen failing.
        culprit.lose_node()
        yield 2 * MINUTE
        for peer in peers:
            peer.die(Cause.NCCL_TIMEOUT)
        yield 3 * MINUTE
        culprit.evict_from_lost_node()
        controller.pods.remove(culprit)
    else:
        if culprit.node and cause in _NODE_WARNINGS:
            cluster.event(culprit.node, *_NODE_WARNINGS[cause], warning=True)
        culprit.die(cause)
        for peer in peers:
            yield random.randint(1, 12)
            waits_in_nccl = cause in (Cause.NCCL_TIMEOUT, Cause.GPU_FAULT) and peer.role.units
            peer.die(Cause.NCCL_TIMEOUT if waits_in_nccl else PEER_GONE)
    yield random.randint(1, 3)


def stop(
    controller: JobController, random: Random, ask: Callable[[SimulatedPod], None] = SimulatedPod.terminate
) -> Script:
    """Delete the pods. Those that run get a moment to save their state."""
    running = [pod for pod in controller.pods if pod.is_running]
    for pod in running:
        ask(pod)
    if running:
        yield random.randint(2, 25)
    for pod in running:
        pod.die(TERMINATED)
    controller.remove_pods()
