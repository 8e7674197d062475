"""A job's lifecycle, from its manifest to its deletion."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from random import Random

from persist.demo.clock import UNTIL_WOKEN, Clock, Script
from persist.demo.cluster import Reservation, SimulatedCluster
from persist.demo.controllers import MULTIKUEUE, GetStuck, JobController, crash, hang, new_uid, stop
from persist.demo.fleet import BAD_NODE, CPU_POOLS, Admission, ClusterSpec, JobProfile
from persist.demo.outcomes import POLICY_AT, Outcome
from persist.demo.pods import SimulatedPod
from persist.model.times import DAY, HOUR, MINUTE
from persist.model.vocabulary import Cause, Status
from persist.testing.builder import Meta, suffix
from persist.testing.jobs import JobBuilder, job

_MEAN_TIME_TO_FAULT = 6 * HOUR  # on the bad node
_PAUSE_CHANCE = 0.15
_TRANSIENT = (Cause.GPU_FAULT, Cause.NODE_LOST, Cause.NCCL_TIMEOUT, Cause.EVICTED)  # worth a retry
_OUTAGE = 50 * MINUTE


class JobLifecycle:
    def __init__(
        self, clusters: Mapping[ClusterSpec, SimulatedCluster], profile: JobProfile, outcome: Outcome, random: Random
    ) -> None:
        self._profile, self._outcome, self._random = profile, outcome, random
        self._cluster = cluster = clusters[profile.pool.cluster]
        self._clock, self._scheduler = cluster.clock, cluster.schedulers[profile.pool]
        self._left, self._retries = outcome.seconds, profile.retries
        user = random.choice(profile.team.users)
        job = manifest(profile, outcome, user, cluster.clock, random)
        self.controllers: list[JobController] = []
        if profile.dispatched_from:
            original = job.uid(new_uid(random)).set("spec.managedBy", MULTIKUEUE)
            self.controllers.append(JobController(clusters[profile.dispatched_from], profile, original, user, random))
            job = job.label(f"{MULTIKUEUE}-origin", "multikueue")
            user = "system:serviceaccount:kueue-system:multikueue"
        self._controller = JobController(cluster, profile, job, user, random)
        self.controllers.append(self._controller)
        self._truth = self._controller.truth
        self._actor = self._clock.start(self._live())
        self._reservation = Reservation(profile, partial(self._clock.wake, self._actor), self._truth.uid)
        cluster.actors.add(self._actor)

    def _live(self) -> Script:
        if self._outcome.cause is Cause.INVALID:
            yield 1
            self._fail(Cause.INVALID, reason="TrainingRuntimeNotSupported", message="unsupported runtime: TrainRuntime")
        else:
            self._enter()
        while not self._truth.outcome:
            yield from self._attempt()
        self._scheduler.release(self._reservation)
        # Some jobs have no TTL, and stay.
        if self._truth.outcome in (Status.SUCCEEDED, Status.FAILED) and self._random.random() < 0.6:
            yield self._random.choice([10 * MINUTE, HOUR, DAY])
            for controller in self.controllers:
                controller.delete()
                controller.remove_pods()
        self._cluster.actors.remove(self._actor)

    def _enter(self) -> None:
        if self._profile.admission is Admission.KUEUE:
            self._report(JobBuilder.suspended)
            for controller in self.controllers:
                controller.make_workload()
        elif self._profile.admission is Admission.OWN_QUEUE:
            self._report(JobBuilder.queued)
        else:
            self._report(JobBuilder.pending)
            self._controller.make_pods()
            self._reservation.uid = self._controller.pods[0].uid

    def _attempt(self) -> Script:
        if self._outcome.cause is Cause.UNSCHEDULABLE:
            yield from self._hang(lambda pod: pod.fail_scheduling("node(s) didn't match Pod's node affinity/selector"))
            return
        if self._reservation.nodes is None:
            yield from self._wait_for_admission()
        began = self._clock.now
        yield from self._place_pods()
        if self._outcome.cause is Cause.IMAGE_PULL:
            yield from self._hang(SimulatedPod.fail_to_pull)
        elif self._outcome.cause is Cause.START_ERROR:
            self._controller.pods[0].fail_to_start()
            yield 2
            self._fail(Cause.START_ERROR, self._controller.pods[0])
        else:
            for pod in self._controller.pods:
                pod.start()
            self._report(JobBuilder.running)
            if self._outcome.cause is Cause.DEADLINE_EXCEEDED:  # it counts from each admission
                self._left = self._outcome.seconds - (self._clock.now - began)
            yield from self._vanish() if self._outcome.status is Status.UNKNOWN else self._run()

    def _wait_for_admission(self) -> Script:
        admission = self._profile.admission
        yield 1
        self._scheduler.enqueue(self._reservation)
        if self._reservation.nodes is None and admission is Admission.KUEUE:
            self._controller.wait_for_quota()
        elif self._reservation.nodes is None and admission is Admission.SCHEDULER:
            for pod in self._controller.pods:
                if pod.role.units:
                    pod.fail_scheduling(f"Insufficient {self._profile.pool.resource}")
        while self._reservation.nodes is None:
            yield UNTIL_WOKEN
        if admission is Admission.KUEUE:
            for controller in self.controllers:
                controller.admit()
        elif admission is Admission.OWN_QUEUE:
            self._report(JobBuilder.pending)

    def _place_pods(self) -> Script:
        if not self._controller.pods:
            self._controller.make_pods()
        yield 1
        self._truth.attempts += 1
        pool, reserved = self._profile.pool, iter(self._reservation.nodes or ())
        cpu_nodes = self._cluster.schedulers[CPU_POOLS[pool.cluster]].nodes
        for pod in self._controller.pods:
            node = next(reserved) if pod.role.units else self._random.choice(cpu_nodes)
            self._truth.allocations.append(pod.bind(node, pod.role.units * pool.gpus_per_unit))
        is_cold = self._outcome.cause is not Cause.IMAGE_PULL and self._random.random() < 0.2
        seconds = self._random.randint(20, 110) if is_cold else self._random.randint(2, 6)
        yield seconds
        for pod in self._controller.pods if is_cold else ():
            pod.pull(seconds - 1)

    def _run(self) -> Script:
        exposed = [pod for pod in self._controller.pods if pod.node and pod.node.name == BAD_NODE]
        fault_after = 1 + int(self._random.expovariate(1 / _MEAN_TIME_TO_FAULT))
        faults = bool(exposed) and fault_after < self._left
        pauses = self._profile.pausable and self._left > HOUR and self._random.random() < _PAUSE_CHANCE
        yield from self._work(fault_after if faults else self._left // 2 if pauses else self._left)
        if self._reservation.preempted_by:
            yield from self._be_preempted(self._reservation.preempted_by.uid)
        elif faults:
            yield from self._crash(Cause.GPU_FAULT, exposed[0])
        elif pauses:
            yield from self._pause()
        elif self._outcome.cause is Cause.DEADLINE_EXCEEDED:
            message = "Job was active longer than specified deadline"
            self._fail(Cause.DEADLINE_EXCEEDED, reason="DeadlineExceeded", message=message)
            yield from stop(self._controller, self._random)
        elif self._outcome.cause:
            workers = [pod for pod in self._controller.pods if pod.role == self._profile.roles[-1]]
            yield from self._crash(self._outcome.cause, self._random.choice(workers))
        elif self._outcome.status is Status.STOPPED:
            yield from self._cancel()
        else:
            yield from self._succeed()

    def _work(self, seconds: int) -> Script:
        """Ends early on a preemption. The owner of a long job may exec into it, or relabel it."""
        began, self._reservation.preemptible = self._clock.now, True
        if seconds > 20 * MINUTE and not self._profile.dispatched_from and self._random.random() < 0.4:
            yield self._random.randint(MINUTE, seconds - MINUTE)
            if self._random.random() < 0.6:
                self._controller.audit("create", self._controller.pods[0].meta, "exec")
            elif not self._reservation.preempted_by:
                self._controller.relabel()
        if not self._reservation.preempted_by:
            yield began + seconds - self._clock.now
        self._reservation.preemptible = False
        self._left = max(MINUTE, self._left - (self._clock.now - began))

    def _be_preempted(self, preemptor: str) -> Script:
        self._truth.preempted_by.append(preemptor)
        if self._profile.admission is Admission.KUEUE:
            self._controller.evict(preemptor)
            yield from stop(self._controller, self._random)
            self._controller.wait_for_quota()
            self._scheduler.release(self._reservation)
        else:
            (pod,) = self._controller.pods
            yield from stop(self._controller, self._random, partial(SimulatedPod.preempt, by=preemptor))
            self._fail(Cause.PREEMPTED, pod)

    def _pause(self) -> Script:
        self._controller.audit("patch", self._controller.meta)
        self._report(JobBuilder.suspended)
        yield from stop(self._controller, self._random)
        self._scheduler.release(self._reservation)
        yield self._random.randint(20 * MINUTE, 6 * HOUR)
        self._controller.audit("patch", self._controller.meta)
        self._report(JobBuilder.resumed)
        self._report(JobBuilder.queued)

    def _crash(self, cause: Cause, culprit: SimulatedPod) -> Script:
        yield from crash(self._cluster, self._controller, cause, culprit, self._random)
        if not (self._retries and cause in _TRANSIENT):
            self._fail(cause, culprit)
            return
        self._retries -= 1
        self._controller.remove_pods()
        self._report(JobBuilder.restarting)
        if cause is self._outcome.cause:  # the retry succeeds
            self._outcome, self._left = Outcome(Status.SUCCEEDED, self._outcome.seconds), self._outcome.seconds
        yield self._random.randint(10, 40)

    def _hang(self, get_stuck: GetStuck) -> Script:
        stuck = tuple(pod.uid for pod in self._controller.pods)
        yield from hang(self._cluster, self._controller, get_stuck, self._outcome.seconds)
        self._truth.cause, self._truth.culprits = self._outcome.cause, stuck
        yield from self._cancel()

    def _cancel(self) -> Script:
        self._controller.audit("delete", self._controller.meta)
        self._controller.delete()
        self._truth.outcome = Status.STOPPED
        yield from stop(self._controller, self._random)

    def _succeed(self) -> Script:
        for pod in self._controller.pods:
            if not pod.role.serves:
                pod.complete()
        yield 1
        self._report(JobBuilder.succeeded)
        for controller in self.controllers:
            controller.finish_workload("Succeeded")
            controller.truth.outcome = Status.SUCCEEDED
        if any(pod.is_running for pod in self._controller.pods):
            yield from stop(self._controller, self._random)

    def _fail(
        self, cause: Cause, culprit: SimulatedPod | None = None, reason: str | None = None, message: str | None = None
    ) -> None:
        message = message or f"{self._truth.kind} {self._truth.name} failed because a pod did"
        self._controller.report(
            partial(JobBuilder.failed, reason=reason, message=message), alone=cause is Cause.INVALID
        )
        self._controller.event(reason or "Failed", message, warning=True)
        self._controller.finish_workload("Failed")
        self._truth.outcome, self._truth.cause = Status.FAILED, cause
        self._truth.culprits = (culprit.uid,) if culprit else ()

    def _vanish(self) -> Script:
        """The collector goes down at a quiet time, and all that it misses is this job's deletion."""
        yield self._outcome.seconds
        while not self._cluster.is_quiet_for(_OUTAGE):
            yield 5 * MINUTE
        self._cluster.stop_watching()
        self._controller.delete()
        self._controller.remove_pods()
        yield _OUTAGE
        self._cluster.watch_again()
        self._truth.outcome = Status.UNKNOWN

    def _report(self, step: Callable[[JobBuilder, datetime], JobBuilder]) -> None:
        for controller in self.controllers:
            controller.report(step, alone=controller.is_dispatched)


_REGISTRY = "registry.example.com"


def manifest(profile: JobProfile, outcome: Outcome, user: str, clock: Clock, random: Random) -> JobBuilder:
    variant, uid = random.choice(profile.variants.split()), new_uid(random)
    name = f"{profile.name.format(variant)}-{clock.now // MINUTE if profile.cron else suffix(uid)}"
    made = job(profile.kind, name).namespace(profile.namespace).uid(uid).created(clock.time)
    if not profile.cron:  # which makes the jobs of one variant a group of runs
        made = made.set("metadata.generateName", f"{profile.name.format(variant)}-")
    made = _with_resources(made, profile).image(f"{_REGISTRY}/{profile.image}")
    words = profile.command.format(variant).split()
    if profile.needs:
        words += [f"--lr={random.choice(['1e-4', '3e-4', '6e-5'])}", f"--batch-size={2 ** random.randint(4, 9)}"]
    made = made.command(*words).env("GIT_COMMIT", f"{random.getrandbits(40):010x}")
    for variable, value in profile.team.env:
        made = made.env(variable, value)
    made = _with_owner(made.label("experiment", variant), profile, user).priority_class(profile.priority)
    if profile.admission is not Admission.SCHEDULER:
        made = made.queue(profile.team.name)
    return _with_mistake(made.suspend() if profile.admission is Admission.KUEUE else made, profile, outcome)


def _with_resources(made: JobBuilder, profile: JobProfile) -> JobBuilder:
    for role in profile.roles:
        made = made.role(role.name, role.replicas)
        cpus = max(2, round(8 * role.units * profile.pool.gpus_per_unit))
        made = made.request("cpu", cpus, role=role.name).request("memory", f"{4 * cpus}Gi", role=role.name)
        if role.units:
            made = made.request(profile.pool.resource, role.units, role=role.name)
    return made


def _with_owner(made: JobBuilder, profile: JobProfile, user: str) -> JobBuilder:
    if profile.kind.endswith("kubedl.io"):
        return made.annotation("kubedl.io/tenancy", json.dumps({"tenant": profile.team.name, "user": user}))
    if profile.cron:
        metadata = {"name": profile.name, "uid": Meta("batch/v1", "CronJob", profile.name).uid}
        made = made.owned_by({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata})
    return made.label("team", profile.team.name).label("user", user)


def _with_mistake(made: JobBuilder, profile: JobProfile, outcome: Outcome) -> JobBuilder:
    match outcome.cause:
        case Cause.IMAGE_PULL:
            return made.image(f"{_REGISTRY}/{profile.image}-rc1")
        case Cause.UNSCHEDULABLE:
            return made.node_selector("node-pool", "highmem-v2")
        case Cause.DEADLINE_EXCEEDED:
            return made.set(f"{POLICY_AT[profile.kind]}.activeDeadlineSeconds", outcome.seconds)
        case Cause.INVALID:
            return made.set("spec.runtimeRef.kind", "TrainRuntime")
    return made
