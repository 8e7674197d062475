"""The builder of a Kueue Workload."""

from collections.abc import Callable
from typing import Self

from persist.model.change import Object
from persist.model.vocabulary import KUEUE_PRIORITY_CLASS, KUEUE_QUEUE
from persist.testing.builder import Builder, Meta, Time, holds, meta_of, present, set_condition, stamp, suffix
from persist.testing.specs import Job


def workload_of(job: Job, version: str) -> "WorkloadBuilder":
    owner, plan = job
    meta = Meta(
        f"kueue.x-k8s.io/{version}",
        "Workload",
        f"{owner.kind.lower()}-{owner.name[:200]}-{suffix(owner.uid)}",
        owner.namespace,
        created_at=owner.created_at,
        labels={"kueue.x-k8s.io/job-uid": owner.uid},
        owner=owner.reference,
    )
    pod_sets = [{"name": role.label, "count": role.replicas, "template": plan.template(role)} for role in plan.roles]
    spec = present(active=True, podSets=pod_sets, queueName=owner.labels.get(KUEUE_QUEUE))
    own_class = owner.labels.get(KUEUE_PRIORITY_CLASS)
    if name := own_class or plan.priority_class:
        group, kind = (
            ("kueue.x-k8s.io", "WorkloadPriorityClass") if own_class else ("scheduling.k8s.io", "PriorityClass")
        )
        if version == "v1beta1":
            spec |= {"priorityClassName": name, "priorityClassSource": f"{group}/{kind.lower()}"}
        else:
            spec["priorityClassRef"] = {"group": group, "kind": kind, "name": name}
    return WorkloadBuilder(meta, {**spec, "priority": 0})


class WorkloadBuilder(Builder):
    """A Workload, from `job(...).workload()`."""

    def __init__(self, meta: Meta, spec: Object) -> None:
        super().__init__(meta)
        self._spec = spec

    def priority(self, priority: int) -> Self:
        return self.set("spec.priority", priority)

    def pending(self, at: Time = None, message: str = "insufficient unused quota") -> Self:
        """It waits for quota. After an eviction, this is the step that gives the quota back."""

        def edit(status: Object, at: str) -> None:
            set_condition(status, "QuotaReserved", False, at, "Pending", message)
            if status.pop("admission", None):
                set_condition(status, "Admitted", False, at, "NoReservation", "The workload has no reservation")
                set_condition(status, "Requeued", True, at, "Requeued", "The workload is back in its queue")

        return self._at(at, edit)

    def admitted(self, at: Time = None, cluster_queue: str = "cluster-queue", flavor: str = "default") -> Self:
        def edit(status: Object, at: str) -> None:
            for name in ("Evicted", "Preempted"):
                if holds(status, name):
                    set_condition(status, name, False, at, "QuotaReserved", "Quota is reserved again")
            for name in ("QuotaReserved", "Admitted"):
                # Through false, for a readmission that skipped `pending`.
                set_condition(status, name, False, at)
                set_condition(status, name, True, at, name, f"Admitted by ClusterQueue {cluster_queue}")
            assignments = [_assignment(pod_set, flavor) for pod_set in self._spec["podSets"]]
            status["admission"] = {"clusterQueue": cluster_queue, "podSetAssignments": assignments}

        return self._at(at, edit)

    def preempted(
        self, at: Time = None, by: Builder | Object | str | None = None, reason: str = "InClusterQueue"
    ) -> Self:
        """It loses its place to the job `by`, or to the job with that UID. It stays admitted until `pending`."""
        job_uid = by if isinstance(by, str) else meta_of(by).uid if by else "UNKNOWN"
        workload_uid = Meta("", "Workload", job_uid).uid if by else "UNKNOWN"
        message = f"Preempted to accommodate a workload (UID: {workload_uid}, JobUID: {job_uid}) due to {reason}"

        def edit(status: Object, at: str) -> None:
            set_condition(status, "Evicted", True, at, "Preempted", message)
            set_condition(status, "Preempted", True, at, reason, message)

        return self._at(at, edit)

    def evicted(self, at: Time = None, reason: str = "PodsReadyTimeout", message: str = "") -> Self:
        return self._at(at, lambda status, at: set_condition(status, "Evicted", True, at, reason, message))

    def deactivated(self, at: Time = None) -> Self:
        return self.set("spec.active", False).evicted(at, "Deactivated", "The workload is deactivated")

    def finished(self, at: Time = None, reason: str = "Succeeded") -> Self:
        return self._at(at, lambda status, at: set_condition(status, "Finished", True, at, reason, "Job finished"))

    def _at(self, at: Time, edit: Callable[[Object, str], None]) -> Self:
        time = self._time(at)
        return self._edit(lambda obj: edit(obj.setdefault("status", {}), stamp(time)), time)

    def _fill(self, obj: Object) -> None:
        obj["spec"] = self._spec


def _assignment(pod_set: Object, flavor: str) -> Object:
    requests = pod_set["template"]["spec"]["containers"][0].get("resources", {}).get("requests") or ("cpu",)
    return {"name": pod_set["name"], "count": pod_set["count"], "flavors": dict.fromkeys(requests, flavor)}
