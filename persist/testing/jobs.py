"""The builder of a job of any built-in kind, with the child jobs and pods that its operator makes."""

from typing import Any, NamedTuple, Self

from persist.model.change import Object
from persist.model.vocabulary import KUEUE_PRIORITY_CLASS, KUEUE_QUEUE
from persist.normalize.catalog import builtin_kinds
from persist.testing.builder import Builder, Meta, Time, suffix
from persist.testing.operators import operator_of
from persist.testing.pods import PodBuilder
from persist.testing.specs import Job, Move, Plan, RolePlan, Setting, Step, write_spec
from persist.testing.workloads import WorkloadBuilder, workload_of

_JOBSET = "jobset.sigs.k8s.io"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_SUBMITTER = RolePlan("submitter")


class Naming(NamedTuple):
    name: str
    labels: dict[str, str]
    owner: Object | None = None  # where it is not the job


def _children_of(job: Job) -> list[Job]:
    """The jobs that this one makes itself."""
    name, plan = job.meta.name, job.plan
    match job.meta.kind:
        case "TrainJob":
            return [_child(job, "JobSet.jobset.x-k8s.io", name, plan.roles, {}, lasting=True)]
        case "JobSet":
            return [_replicated_job(job, role, number) for role in plan.roles for number in range(role.jobs)]
        case "RayJob":
            labels = {"ray.io/originated-from-cr-name": name, "ray.io/originated-from-crd": "RayJob"}
            cluster_name = f"{name}-{suffix(job.meta.uid, len(plan.fresh_starts))}"
            bare = job._replace(plan=plan._replace(settings=()))
            return [
                _child(job, "RayCluster.ray.io", cluster_name, plan.roles, labels),
                _child(bare, "Job.batch", name, (_SUBMITTER,), labels),
            ]
        case "MPIJob" if job.is_mpi_operator:
            launchers = (role for role in plan.roles if role.label == "launcher")
            labels = _mpi_labels(name, "launcher")
            return [_child(job, "Job.batch", f"{name}-launcher", (role,), labels, lasting=True) for role in launchers]
        case "TrainingJob":
            trainer = _child(job, "Job.batch", f"{name}-trainer", (plan.role("trainer"),), {"paddle-job": name})
            return [trainer._replace(meta=trainer.meta._replace(owner=None))]
    return []


def _child(
    parent: Job, kind_name: str, name: str, roles: tuple[RolePlan, ...], labels: dict[str, str], lasting: bool = False
) -> Job:
    """A child that has taken its parent's steps. One that is not `lasting` is made anew at each restart."""
    kind = next(kind for kind in builtin_kinds() if kind.name == kind_name)
    operator, steps = operator_of(kind), parent.plan.steps
    remakes = ("restarting", "resumed") if parent.meta.kind == "RayJob" else () if lasting else ("restarting",)
    remade = [position for position, step in enumerate(steps) if step.move in remakes]
    if remade:
        steps = (steps[remade[-1]]._replace(move="pending"), *steps[remade[-1] + 1 :])
    meta = _meta_under(parent, f"{kind.api_group}/{operator.version}", kind.kind, name, labels, len(remade))
    meta = meta._replace(version=parent.meta.version, created_at=steps[0].at if remade else parent.meta.created_at)
    plan = parent.plan.labelled(labels)._replace(
        kind=kind.model_copy(update={"container": parent.plan.kind.container}),
        roles=roles,
        queue=None,
        steps=tuple(step._replace(reason=None, message=None) for step in steps if step.move in operator.moves),
    )
    return Job(meta, plan)


def _meta_under(job: Job, api_version: str, kind: str, name: str, labels: dict[str, str], life: int) -> Meta:
    seed = f"{job.meta.uid}/{life}"
    return Meta(api_version, kind, name, job.meta.namespace, seed=seed, labels=labels, owner=job.meta.reference)


def _replicated_job(jobset: Job, role: RolePlan, number: int) -> Job:
    labels = {
        f"{_JOBSET}/jobset-name": jobset.meta.name,
        f"{_JOBSET}/jobset-uid": jobset.meta.uid,
        f"{_JOBSET}/replicatedjob-name": role.name,
        f"{_JOBSET}/job-index": str(number),
        f"{_JOBSET}/restart-attempt": str(sum(step.move == "restarting" for step in jobset.plan.steps)),
    }
    part = RolePlan(role.name, role.replicas // role.jobs)
    child = _child(jobset, "Job.batch", f"{jobset.meta.name}-{role.name}-{number}", (part,), labels)
    return child._replace(plan=child.plan._replace(indexed=True))


def _pod_of(job: Job, role: RolePlan, index: int) -> tuple[Meta, Object]:
    """The metadata and the spec of a pod, which may be a child's."""
    if job.meta.kind == "JobSet":
        number, index = divmod(index, max(role.replicas // role.jobs, 1))
        return _pod_of(_replicated_job(job, role, number), role, index)
    for child in _children_of(job):
        if any(each.name == role.name for each in child.plan.roles):
            return _pod_of(child, role, index)
    starts, template = job.plan.fresh_starts, job.plan.template(role)
    naming = _naming(job, role, index, suffix(job.meta.uid, role.name, index, len(starts)))
    labels = {**job.plan.values(role, "labels"), **naming.labels}
    meta = _meta_under(job, "v1", "Pod", naming.name, labels, len(starts))._replace(
        created_at=starts[-1] if starts else job.meta.created_at,
        annotations={_COMPLETION_INDEX: str(index)} if job.plan.indexed else {},
    )
    return meta._replace(owner=naming.owner or meta.owner), template["spec"]


def _naming(job: Job, role: RolePlan, index: int, random: str) -> Naming:
    name, uid = job.meta.name, job.meta.uid
    numbered = f"{name}-{role.label}-{index}"
    match job.plan.kind.api_group:
        case "batch":
            labels = {"job-name": name, "controller-uid": uid}
            labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
            return Naming(f"{name}-{index}-{random}" if job.plan.indexed else f"{name}-{random}", labels)
        case "batch.volcano.sh":
            marks = {"job-name": name, "task-spec": role.name, "task-index": str(index)}
            marks["queue-name"] = job.plan.queue or "default"
            return Naming(numbered, {f"volcano.sh/{key}": value for key, value in marks.items()})
        case "batch.paddlepaddle.org":
            return Naming(numbered, {"paddle-res-name": numbered, "paddle-res-type": role.label})
        case "paddlepaddle.org":
            owner = _meta_under(job, "apps/v1", "ReplicaSet", f"{name}-{role.label}", {}, 0)
            return Naming(f"{owner.name}-{random}", {f"paddle-job-{role.label}": name}, owner.reference)
        case "ray.io":
            node_type, group = ("head", "headgroup") if role.label == "head" else ("worker", role.name)
            stem = f"{name}-head" if role.label == "head" else f"{name}-{role.label}-worker"
            labels = {"ray.io/cluster": name, "ray.io/node-type": node_type, "ray.io/group": group}
            return Naming(f"{stem}-{random}", labels)
        case "sparkoperator.k8s.io":
            labels = {"sparkoperator.k8s.io/app-name": name, "spark-role": role.label}
            if role.label == "driver":
                return Naming(f"{name}-driver", labels)
            driver, _ = _pod_of(job, job.plan.role("driver"), 0)
            return Naming(f"{name}-exec-{index + 1}", {**labels, "spark-exec-id": str(index + 1)}, driver.reference)
    return _kubeflow_naming(job, role, index)


def _kubeflow_naming(job: Job, role: RolePlan, index: int) -> Naming:
    name, kind = job.meta.name, job.plan.kind
    numbered = f"{name}-{role.label}-{index}"
    if job.is_mpi_operator:
        return Naming(numbered, {**_mpi_labels(name, role.label), "training.kubeflow.org/replica-index": str(index)})
    labels = {"job-name": name, "replica-type": role.label, "replica-index": str(index)}
    chief = next((each for each in kind.chief if any(other.label == each for other in job.plan.roles)), None)
    if role.label == chief and index == 0:
        labels["job-role"] = "master"
    if job.is_kubedl:
        own_name = f"elasticdl-{name}-master" if kind.kind == "ElasticDLJob" and index == 0 else numbered
        return Naming(own_name, {**labels, "group-name": kind.api_group})
    labels["operator-name"] = f"{kind.kind.lower()}-controller"
    if role.label == "launcher":
        numbered = f"{name}-launcher"
        del labels["replica-index"]
    return Naming(numbered, {f"training.kubeflow.org/{key}": value for key, value in labels.items()})


def _mpi_labels(name: str, role: str) -> dict[str, str]:
    marks = {"job-name": name, "job-role": role, "operator-name": "mpi-operator"}
    return {f"training.kubeflow.org/{key}": value for key, value in marks.items()}


# Roles that a spec of this layout cannot do without.
_NEEDED_ROLES = {"ray": ("head",), "spark": ("driver", "executor"), "trainjob": ("node",), "edl": ("trainer",)}


def job(kind: str, name: str, *, version: str | None = None) -> "JobBuilder":
    """Start a job. `kind` is `PyTorchJob` or, with its group, `PyTorchJob.training.kubedl.io`."""
    found = next((each for each in builtin_kinds() if kind.lower() in (each.kind.lower(), each.name.lower())), None)
    if found is None:
        raise ValueError(f"{kind!r} is no built-in kind: use one of {', '.join(each.name for each in builtin_kinds())}")
    operator = operator_of(found)
    meta = Meta(f"{found.api_group}/{version or operator.version}", found.kind, name)
    return JobBuilder(meta, Plan(found, tuple(map(RolePlan, operator.roles))))


class JobBuilder(Builder):
    """A job. Steps that take `role` apply to every role without it."""

    def __init__(self, meta: Meta, plan: Plan) -> None:
        super().__init__(meta)
        self._plan = plan
        self._clock = plan.steps[-1].at if plan.steps else meta.created_at

    # The spec

    def role(self, name: str, replicas: int = 1, *, jobs: int = 1) -> Self:
        """Add or resize a role. The first call replaces the usual roles. A JobSet spreads its pods over `jobs`."""
        if jobs < 1 or replicas % jobs:
            raise ValueError(f"{replicas} pods cannot be spread evenly over {jobs} Jobs")
        plan, new = self._plan, RolePlan(name, replicas, jobs)
        needed = _NEEDED_ROLES.get(plan.kind.layout, ())
        roles = {role.label: role for role in plan.roles if plan.roles_given or role.label in needed}
        return self._respec(roles=tuple({**roles, new.label: new}.values()), roles_given=True)

    def parallelism(self, replicas: int) -> Self:
        """Resize the last role: the workers."""
        *others, last = self._plan.roles
        return self._respec(roles=(*others, RolePlan(last.name, replicas)))

    def indexed(self) -> Self:
        """Make a batch Job number its pods."""
        return self._respec(indexed=True)

    def image(self, image: str, *, role: str | None = None) -> Self:
        return self._setting(Setting(role, "image", "", image))

    def command(self, *words: str, role: str | None = None) -> Self:
        return self._setting(Setting(role, "command", "", list(words)))

    def env(self, name: str, value: str, *, role: str | None = None) -> Self:
        return self._setting(Setting(role, "env", name, value))

    def request(self, resource: str, quantity: str | float, *, role: str | None = None) -> Self:
        """What each pod asks for: `.request("nvidia.com/gpu", 8)`."""
        return self._setting(Setting(role, "requests", resource, str(quantity)))

    def node_selector(self, name: str, value: str, *, role: str | None = None) -> Self:
        return self._setting(Setting(role, "nodeSelector", name, value))

    def queue(self, name: str) -> Self:
        """Kueue's LocalQueue or, for a kind that Kueue does not manage but that has queues, its own."""
        kind = self._plan.kind
        return self._respec(queue=name) if kind.queue_at and not kind.suspend_at else self.label(KUEUE_QUEUE, name)

    def priority_class(self, name: str) -> Self:
        """A pod PriorityClass, or Kueue's WorkloadPriorityClass where the spec has no place for one."""
        if self._plan.kind.layout in ("trainjob", "edl"):
            return self.label(KUEUE_PRIORITY_CLASS, name)
        return self._respec(priority_class=name)

    def suspend(self, suspend: bool = True) -> Self:
        """Ask for suspension in the spec. `suspended` is the operator's answer."""
        if not self._plan.kind.suspend_at:
            raise ValueError(f"A {self._plan.kind.name} has no suspend field")
        return self._respec(suspend=suspend)

    # The status, as the kind's operator writes it

    def pending(self, at: Time = None) -> Self:
        """The operator has begun to create pods."""
        return self._move("pending", at)

    def queued(self, at: Time = None) -> Self:
        """It waits in KubeDL's or Volcano's queue. Under Kueue, a waiting job is `suspended`."""
        return self._move("queued", at)

    def running(self, at: Time = None) -> Self:
        """A job that was suspended is resumed too."""
        time = self._time(at)
        was_suspended = self._plan.steps and self._plan.steps[-1].move == "suspended"
        return (self.resumed(time) if was_suspended else self)._move("running", time)

    def restarting(self, at: Time = None) -> Self:
        return self._move("restarting", at)

    def suspended(self, at: Time = None) -> Self:
        return self._suspending(True)._move("suspended", at)

    def resumed(self, at: Time = None) -> Self:
        return self._suspending(False)._move("resumed", at)

    def succeeded(self, at: Time = None) -> Self:
        return self._move("succeeded", at)

    def failed(self, at: Time = None, reason: str | None = None, message: str | None = None) -> Self:
        return self._move("failed", at, reason, message)

    def stopped(self, at: Time = None) -> Self:
        """Ended unfinished: Volcano's Terminated, Ray's STOPPED."""
        return self._move("stopped", at)

    # What the operator makes

    def pod(self, role: str | None = None, index: int = 0) -> PodBuilder:
        """A pod of a role, by default the last. After `resumed` or `restarting` it is a new pod, with a new UID."""
        is_submitter = role == _SUBMITTER.name and self._meta.kind == "RayJob"
        return PodBuilder(*_pod_of(self._job, _SUBMITTER if is_submitter else self._plan.role(role), index))

    def pods(self) -> list[PodBuilder]:
        """Every pod of every role."""
        return [self.pod(role.name, index) for role in self._plan.roles for index in range(role.replicas)]

    def children(self) -> list["JobBuilder"]:
        """The jobs between this one and its pods, owners first, in the state that this one is in."""
        direct = [JobBuilder(*child) for child in _children_of(self._job)]
        return [each for child in direct for each in (child, *child.children())]

    def workload(self, *, version: str = "v1beta2") -> WorkloadBuilder:
        """The Workload that Kueue makes for this job."""
        return workload_of(self._job, version)

    @property
    def _job(self) -> Job:
        return Job(self._meta, self._plan)

    def _fill(self, obj: Object) -> None:
        obj["metadata"]["generation"] = self._plan.generation
        write_spec(self._plan, obj)
        write = operator_of(self._plan.kind).write
        for step in self._plan.steps:
            write(self._job, obj.setdefault("status", {}), step)

    def _respec(self, **changes: Any) -> Self:
        successor = self._with()
        # Until the operator has seen the job, its steps only describe the first version.
        generation = self._plan.generation + bool(self._plan.steps)
        successor._plan = self._plan._replace(generation=generation, **changes)
        return successor

    def _setting(self, setting: Setting) -> Self:
        role = setting.role and self._plan.role(setting.role).label
        return self._respec(settings=(*self._plan.settings, setting._replace(role=role)))

    def _suspending(self, suspend: bool) -> Self:
        return self.suspend(suspend) if self._plan.kind.suspend_at and self._plan.suspend is not suspend else self

    def _move(self, move: Move, at: Time, reason: str | None = None, message: str | None = None) -> Self:
        if move not in operator_of(self._plan.kind).moves:
            raise ValueError(f"The operator of {self._plan.kind.name} never reports a job as {move}")
        step = Step(move, self._time(at), reason, message)
        successor = self._with(step.at)
        successor._plan = self._plan._replace(steps=(*self._plan.steps, step))
        return successor
