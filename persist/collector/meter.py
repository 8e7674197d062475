"""From samples to sums: what each pod has used of one hour so far.

A sample at a step stands for the time until the next step. A step without one adds nothing, not even idle time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import ceil
from typing import NamedTuple, TypeAlias

from msgspec import Struct, field

from persist.model.checkpoint import PodLifetime
from persist.model.notices import PodUtilization, Utilization
from persist.model.times import HOUR, time_at
from persist.prometheus.client import Series
from persist.prometheus.exporters import OF_CONTAINERS, SHARED, Quantity, device_of, pod_of

_IDLE_BELOW = 0.005  # what rounds to 0%: profiling counters are never quite zero
_PODS_IN_A_NOTICE = 2000
_LARGEST = 2**50

Samples: TypeAlias = dict[int, dict[str, float]]
"""By step, then by device or container."""
Answers: TypeAlias = Mapping[Quantity, Sequence[Series]]


class _Sums(Struct):
    namespace: str
    start: int
    end: int = 0
    measured: float = 0.0  # seconds, like the next two
    busy: float = 0.0
    idle: float = 0.0
    totals: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    peaks: dict[str, float] = {}  # by the field of a reading, like `totals`

    def peak(self, name: str, values: Iterable[float]) -> None:
        if (value := max(values, default=None)) is not None:
            self.peaks[name] = max(value, self.peaks.get(name, 0))


class Meter:
    def __init__(self, hour: int, step: int) -> None:
        self.hour, self.until, self._step = hour, hour, step
        self.has_blanks = False  # steps at which pods ran, and the store had nothing at all
        self._sums: dict[str, _Sums] = {}

    def add(self, answers: Answers, pods: Collection[PodLifetime], until: int) -> None:
        """Go on to `until`. The answers begin a step before where it stands, for the sake of counters."""
        steps, sampled = range(self.until, until, self._step), set[int]()
        for quantity, answer in answers.items():
            if quantity is not Quantity.XID:
                for pod, samples, shared in _by_pod(answer, pods, quantity):
                    sampled.update(samples)
                    self._add(pod, quantity, samples, steps, shared)
        self.has_blanks |= bool(pods) and not sampled.issuperset(steps)
        self.until = until

    def _add(self, pod: PodLifetime, quantity: Quantity, known: Samples, steps: range, shared: bool) -> None:
        if not (samples := {at: known[at] for at in known if at in steps}):
            return
        it = self._sums.setdefault(pod.uid, _Sums(pod.namespace, HOUR))
        seconds = {at: min(self._step, (pod.end or at + self._step) - at) for at in samples}
        it.start = min(it.start, min(samples) - self.hour)
        it.end = max(it.end, max(samples) + seconds[max(samples)] - self.hour)
        match quantity:
            case Quantity.BUSY:
                for at, devices in samples.items():
                    _add_gpu_time(it, pod.gpus, devices.values(), seconds[at], shared)
            case Quantity.POWER:  # each holder of a GPU is told all that it draws
                for at, watts in samples.items():
                    it.totals["energy_joules"] += sum(watts.values()) * min(1, pod.gpus / len(watts)) * seconds[at]
            case Quantity.GPU_MEMORY | Quantity.GPU_MEMORY_SIZE:
                name = "gpu_memory_peak_bytes" if quantity is Quantity.GPU_MEMORY else "gpu_memory_bytes"
                it.peak(name, (max(devices.values()) for devices in samples.values()))
            case Quantity.MEMORY:
                it.peak("memory_peak_bytes", (_working_set(containers) for containers in samples.values()))
                it.peak("memory_limit_bytes", filter(None, [pod.memory_limit_bytes]))
            case Quantity.CPU:
                for at, counters in samples.items():
                    last = known.get(at - self._step, {})
                    grown = (max(0, value - last.get(name, value)) for name, value in counters.items())
                    it.totals["cpu_millis"] += 1000 * sum(grown)

    def notices(self, uids: Collection[str] | None = None) -> Iterator[Utilization]:
        """Of these pods, or of all."""
        by_namespace = defaultdict(list)
        for uid in sorted(self._sums if uids is None else self._sums.keys() & uids):
            by_namespace[self._sums[uid].namespace].append(_reading(uid, self._sums[uid]))
        hour = time_at(self.hour)
        for namespace, pods in by_namespace.items():
            for start in range(0, len(pods), _PODS_IN_A_NOTICE):
                yield Utilization(namespace=namespace, hour=hour, pods=pods[start : start + _PODS_IN_A_NOTICE])


class _PodSamples(NamedTuple):
    pod: PodLifetime
    samples: Samples
    shared: bool


def _by_pod(answer: Sequence[Series], pods: Collection[PodLifetime], quantity: Quantity) -> Iterator[_PodSamples]:
    """A device may have several series, as when its exporter was restarted. The greatest counts."""
    by_name = defaultdict(list)
    for series in answer:
        by_name[pod_of(series.labels)].append(series)
    for pod in pods:
        # An exporter's own name is on the GPUs that nobody holds.
        if (pod.gpus or quantity in OF_CONTAINERS) and (own := by_name.get((pod.namespace, pod.name))):
            samples: Samples = defaultdict(dict)
            for series in own:
                device = device_of(series.labels)
                for at, value in series.points():
                    # DCGM marks a field that it could not read with a huge number.
                    if pod.holds_at(at) and 0 <= value <= (1.005 if quantity is Quantity.BUSY else _LARGEST):
                        samples[at][device] = max(value, samples[at].get(device, 0))
            yield _PodSamples(pod, samples, any(SHARED in it.labels for it in own))


def _add_gpu_time(it: _Sums, gpus: float, values: Collection[float], seconds: int, shared: bool) -> None:
    """A GPU that does not report leaves its part of the time unmeasured."""
    devices = max(len(values), ceil(round(gpus, 6)))
    whole = gpus / devices if shared else 1  # the value at which the pod uses all that it holds
    working = [min(1, value / whole) for value in values if value >= _IDLE_BELOW]
    it.measured += seconds * len(values) / devices
    it.busy += seconds * sum(working) / devices
    it.idle += seconds * (len(values) - len(working)) / devices
    it.peak("devices", [len(values)])
    it.peak("working_devices", [len(working)])


def _working_set(containers: Mapping[str, float]) -> float:
    """For a while after a restart, a container's last run has a series too."""
    by_name: dict[str, float] = {}
    for run, value in containers.items():
        name = run.partition("/")[0]
        by_name[name] = max(value, by_name.get(name, 0))
    return sum(by_name.values())


def _reading(uid: str, it: _Sums) -> PodUtilization:
    measured, idle = round(1000 * it.measured), round(1000 * it.idle)
    return PodUtilization(
        pod_uid=uid,
        start=it.start,
        end=it.end,
        measured_millis=measured,
        busy_millis=min(round(1000 * it.busy), measured - min(idle, measured)),
        idle_millis=min(idle, measured),
        **{name: round(min(value, _LARGEST)) for name, value in (*it.totals.items(), *it.peaks.items())},
    )
