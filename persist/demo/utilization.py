"""How hard the simulated pods work, as a collector would read it from Prometheus."""

from collections import defaultdict
from collections.abc import Iterable
from math import ceil
from random import Random

from msgspec import Struct

from persist.derive.allocations import GIB
from persist.model.notices import PodUtilization, Utilization
from persist.model.times import HOUR, time_at

IDLE_NOTEBOOK = "scratchpad"
"""Somebody opened it weeks ago, and forgot."""

# By the start of a pod's name: how busy its GPUs are while they work, and the share of them or of the time that do.
_HABITS = {
    IDLE_NOTEBOOK: (0.0, 0.0),
    "error-analysis": (0.5, 0.3),
    "debug-shell": (0.4, 0.6),
    "chat-3b": (0.35, 0.95),
    "transcribe": (0.3, 0.8),
    "ppo-": (0.18, 0.99),  # waits for its simulators
    "tts-": (0.9, 0.75),  # asks for four GPUs, and starts three processes
}
_GPU_GIB = {"H100": 80, "A100-80GB": 80, "A100": 40, "V100": 16, "L4": 24}


class Load(Struct):
    """A pod on its node. Times are Unix seconds."""

    uid: str
    namespace: str
    name: str
    gpus: float
    gpu_model: str | None
    cpus: float
    memory_bytes: int
    start: int
    started: int | None = None  # its container


def readings(loads: Iterable[Load], until: int) -> list[Utilization]:
    """Of the hour that `until` lies in, or ends."""
    hour, by_namespace = (until - 1) // HOUR * HOUR, defaultdict(list)
    for load in loads:
        if load.start < until:
            by_namespace[load.namespace].append(_reading(load, hour, until))
    start = time_at(hour)
    return [Utilization(namespace=name, hour=start, pods=pods) for name, pods in by_namespace.items()]


def _reading(load: Load, hour: int, until: int) -> PodUtilization:
    own, noise = Random(load.name[:12]), Random(f"{load.uid}/{hour}")
    usual = own.uniform(0.55, 0.95), 0.998
    busy, share = next((habit for name, habit in _HABITS.items() if load.name.startswith(name)), usual)
    start, devices = max(load.start, hour), ceil(load.gpus)
    held, running = until - start, until - max(start, load.started or until)
    working = running * share
    busy = working * min(1, busy * noise.uniform(0.88, 1.08))
    size = round(_GPU_GIB.get(load.gpu_model or "", 40) * GIB * min(1, load.gpus))
    return PodUtilization(
        pod_uid=load.uid,
        start=start - hour,
        end=until - hour,
        measured_millis=1000 * held,
        busy_millis=int(1000 * busy),
        idle_millis=int(1000 * (held - working)),
        devices=devices,
        working_devices=ceil(devices * share) if running else 0,
        gpu_memory_peak_bytes=round(size * own.uniform(0.4, 0.98) * noise.uniform(0.97, 1)) if working else 0,
        gpu_memory_bytes=size,
        energy_joules=round(load.gpus * (40 * held + 300 * busy)),
        cpu_millis=round(1000 * load.cpus * working * own.uniform(0.3, 0.9)),
        memory_peak_bytes=round(load.memory_bytes * own.uniform(0.2, 0.9) * noise.uniform(0.95, 1)),
    )
