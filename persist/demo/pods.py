"""A simulated pod: what the scheduler and the kubelet write about it, and its training log."""

from functools import partial
from random import Random

from persist.demo.cluster import Node, SimulatedCluster
from persist.demo.fleet import BAD_IMAGE, Role
from persist.demo.outcomes import Allocation
from persist.demo.utilization import Load
from persist.model.times import time_at
from persist.model.vocabulary import Cause
from persist.normalize.resources import amount_of
from persist.testing.builder import EventBuilder, meta_of
from persist.testing.pods import PodBuilder

PEER_GONE = "peer gone"
TERMINATED = "terminated"

_TRACEBACK = """\
Traceback (most recent call last):
  File "/workspace/main.py", line 212, in <module>
    main(parse_args())
  File "/workspace/main.py", line 174, in main
"""
_STEP = _TRACEBACK + "    loss = trainer.step(batch)\n"
_BUGS = (
    _TRACEBACK + "    batch = next(batches)\nKeyError: 'attention_mask'",
    _STEP + "FloatingPointError: loss is nan at step {step}; try a lower learning rate",
    _STEP + "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4096x1024 and 1280x1024)",
    _TRACEBACK + "    shard = open_shard(path)\nFileNotFoundError: [Errno 2] No such file or directory: "
    "'/data/shards/part-{step:05d}.parquet'",
)
_ENDINGS: dict[str, str] = {
    Cause.CUDA_OUT_OF_MEMORY: _STEP + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.06 GiB. "
    "GPU 0 has 1.12 GiB free.",
    Cause.GPU_FAULT: _STEP + "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
    "NVRM: Xid (PCI:0000:53:00): 48, pid=211, an uncorrectable double bit error was detected on GPU 3",
    Cause.DISK_FULL: _TRACEBACK + "    save_checkpoint(state, f'/scratch/step-{step}')\n"
    "OSError: [Errno 28] No space left on device",
    Cause.NCCL_TIMEOUT: "[rank{rank}]:[E ProcessGroupNCCL.cpp:632] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum={step}, OpType=ALLREDUCE) ran for 120014 milliseconds before timing out.\n"
    "terminate called after throwing an instance of 'c10::DistBackendError'",
    BAD_IMAGE: _TRACEBACK + "    import jax\nImportError: libcudnn.so.9: cannot open shared object file",
    PEER_GONE: _STEP + "ConnectionResetError: [Errno 104] a peer of rank {rank} closed its connection",
    TERMINATED: "Received SIGTERM at step {step}; saving state and shutting down",
}
_PROGRESS_LINES = 24


def log_text(pod_uid: str, command: str, rank: int, started: int, ended: int, ending: str) -> str:
    """`ending` is a cause, BAD_IMAGE, PEER_GONE or TERMINATED. A process that is killed outright logs no error."""
    random = Random(pod_uid)
    seconds, pace, floor = ended - started, random.uniform(0.4, 2.5), random.uniform(0.3, 1.9)
    lines = [
        f"{_time(started)} INFO  rank {rank} starting: {command}",
        f"{_time(started + 1)} INFO  found {random.randint(64, 4096)} shards in /data/shards",
    ]
    reports = 0 if ending == BAD_IMAGE else min(_PROGRESS_LINES, seconds // 5)
    for report in range(1, reports + 1):
        elapsed = seconds * report // (reports + 1)
        loss = floor + 6 / (1 + elapsed / pace) ** 0.3 + random.gauss(0, 0.015)
        rate = random.gauss(512, 9) / pace
        lines.append(
            f"{_time(started + elapsed)} INFO  step {int(elapsed / pace):>6} | loss {loss:.4f} | {rate:.0f} samples/s"
        )
        if report % 8 == 0:
            lines.append(f"{_time(started + elapsed)} INFO  saved /ckpt/step-{int(elapsed / pace)}")
    error = random.choice(_BUGS) if ending == Cause.ERROR else _ENDINGS.get(ending)
    if error:
        lines.append(error.format(step=int(seconds / pace), rank=rank))
    return "\n".join(lines) + "\n"


def _time(second: int) -> str:
    return time_at(second).isoformat(" ")[:19]


_SCHEDULER, _KUBELET = "default-scheduler", "kubelet"
_EXITS: dict[str, tuple[int, str]] = {
    Cause.OOM_KILLED: (137, "OOMKilled"),
    Cause.NCCL_TIMEOUT: (134, "Error"),
    TERMINATED: (143, "Error"),
}


class SimulatedPod:
    def __init__(self, cluster: SimulatedCluster, pod: PodBuilder, role: Role, rank: int, operator: str) -> None:
        self.role, self.meta = role, meta_of(pod)
        self.uid = self.meta.uid
        self.node: Node | None = None
        self._cluster, self._clock, self._rank = cluster, cluster.clock, rank
        self._container = pod._spec["containers"][0]
        self._allocation: Allocation | None = None
        self._started = 0
        self._write(pod.created(self._clock.time), operator)

    @property
    def is_running(self) -> bool:
        return bool(self._started and self._allocation and not self._allocation.end)

    def fail_scheduling(self, why: str) -> EventBuilder:
        nodes = sum(pool.nodes for pool in self._cluster.schedulers)
        message = f"0/{nodes} nodes are available: {nodes} {why}."
        self._write(self._pod.unschedulable(self._clock.time, message), _SCHEDULER)
        return self._warn(_SCHEDULER, "FailedScheduling", message)

    def bind(self, node: Node, gpus: float) -> Allocation:
        self.node, self._allocation = node, Allocation(node.name, gpus, self._clock.now)
        self._write(self._pod.scheduled(node.name, self._clock.time), _SCHEDULER)
        message = f"Successfully assigned {self.meta.namespace}/{self.meta.name} to {node.name}"
        self._cluster.event(self._pod, _SCHEDULER, "Scheduled", message)
        if gpus:
            asked = self._pod.build()["spec"]["containers"][0]["resources"]["requests"]
            held = gpus, node.stamps.gpu_model, float(amount_of(asked["cpu"])), int(amount_of(asked["memory"]))
            self._cluster.loads[self.uid] = Load(self.uid, self.meta.namespace, self.meta.name, *held, self._clock.now)
        return self._allocation

    def pull(self, seconds: int) -> None:
        message = f'Successfully pulled image "{self._container["image"]}" in {seconds}s'
        self._cluster.event(self._pod, _KUBELET, "Pulled", message)

    def fail_to_pull(self) -> EventBuilder:
        image = self._container["image"]
        self._warn(_KUBELET, "Failed", f'Failed to pull image "{image}": manifest unknown')
        message = f'Back-off pulling image "{image}"'
        self._write(self._pod.image_pull_failed(self._clock.time, message))
        return self._cluster.event(self._pod, _KUBELET, "BackOff", message)

    def fail_to_start(self) -> None:
        message = f'exec: "{self._container["command"][0]}": executable file not found in $PATH'
        self._warn(_KUBELET, "Failed", f"Error: failed to create containerd task: {message}")
        self._end(self._pod.terminated(128, "StartError", self._clock.time, message))

    def start(self) -> None:
        self._started = self._clock.now
        if load := self._cluster.loads.get(self.uid):
            load.started = self._started
        self._write(self._pod.running(self._clock.time))

    def complete(self) -> None:
        self._end(self._pod.terminated(0, at=self._clock.time))

    def die(self, ending: str) -> None:
        """`ending` is as for `log_text`."""
        if ending == Cause.EVICTED:
            message = "The node was low on resource: ephemeral-storage."
            self._warn(_KUBELET, "Evicted", message)
            self._end(self._pod.evicted(self._clock.time, message))
        else:
            self._end(self._pod.terminated(*_EXITS.get(ending, (1, "Error")), self._clock.time))
        command = " ".join(self._container.get("command", ["ray", "job", "submit"]))
        ending = BAD_IMAGE if self._container["image"].endswith(BAD_IMAGE) else ending
        read = partial(log_text, self.uid, command, self._rank, self._started, self._clock.now, ending)
        self._cluster.capture(self.meta, self._container["name"], read)

    def lose_node(self) -> None:
        assert self.node
        self._cluster.event(self.node, "node-controller", "NodeNotReady", "Node is not ready", warning=True)
        self._warn("node-controller", "NodeNotReady", "Node is not ready")

    def evict_from_lost_node(self) -> None:
        """The machine is replaced, and the pod goes with the old one."""
        self._end(self._pod.node_lost(self._clock.time), "kube-controller-manager")
        self._cluster.capture(self.meta, self._container["name"], None)
        self.remove()

    def preempt(self, by: str) -> None:
        assert self.node
        self._write(self._pod.preempted(self._clock.time), _SCHEDULER)
        self._cluster.event(self._pod, _SCHEDULER, "Preempted", f"Preempted by pod {by} on node {self.node.name}")

    def terminate(self) -> None:
        self._write(self._pod.deleting(self._clock.time))
        self._cluster.event(self._pod, _KUBELET, "Killing", f"Stopping container {self._container['name']}")

    def remove(self) -> None:
        if self._allocation and not self._allocation.end:
            self._release()
        pod = self._pod if self._started else self._pod.deleting(self._clock.time, 0)
        self._cluster.delete(pod, self.node.stamps if self.node else None)

    def _end(self, pod: PodBuilder, manager: str = _KUBELET) -> None:
        self._release()
        self._write(pod, manager)

    def _release(self) -> None:
        assert self._allocation
        self._allocation.end = self._clock.now
        if load := self._cluster.loads.pop(self.uid, None):
            self._cluster.measure([load])

    def _write(self, pod: PodBuilder, manager: str = _KUBELET) -> None:
        self._pod = pod
        self._cluster.write(pod, manager, self.node.stamps if self.node else None)

    def _warn(self, source: str, reason: str, message: str) -> EventBuilder:
        return self._cluster.event(self._pod, source, reason, message, warning=True)
