"""The XIDs that DCGM reports, as Events about the pods whose GPUs had them.

Its series keeps the last code for ever, whoever holds the GPU next. So only a change counts.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from persist.collector.meter import Answers
from persist.model.change import Object, digest
from persist.model.checkpoint import PodLifetime
from persist.model.times import rfc3339, time_at
from persist.prometheus.exporters import Quantity, pod_of


def xid_events(answers: Answers, pods: Collection[PodLifetime], steps: range, linger: int) -> Iterator[Object]:
    """The answers begin `linger` seconds before `steps`: a pod that an XID kills may be gone by the next sample."""
    codes: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for series in answers.get(Quantity.XID, ()):
        for at, code in series.points():
            codes[series.labels.get("UUID", "")][at].add(int(code))
    for gpu, by_step in codes.items():
        for at in (at for at in steps if at in by_step):
            before = by_step.get(at - steps.step)
            if not (new := by_step[at] - (before or set()) - {0}):
                continue
            holders = _holders(answers, gpu)
            # Some exporters have no series until the first XID. But after an outage, an old code is no news.
            earlier = {code for time, seen in by_step.items() if time < at for code in seen}
            if before or (at - steps.step in holders and not new & earlier):
                recent = (time for time in range(at, at - linger - 1, -steps.step))
                for pod in next(filter(None, (_held_by(pods, holders[time], time) for time in recent)), ()):
                    yield from (_event(pod, gpu, code, min(at, pod.end or at)) for code in sorted(new))


def _holders(answers: Answers, gpu: str) -> dict[int, set[tuple[str, str]]]:
    """At each step at which the GPU was heard of."""
    holders = defaultdict(set)
    for series in answers[Quantity.BUSY]:
        if series.labels.get("UUID") == gpu:
            for at, _ in series.points():
                holders[at].add(pod_of(series.labels))
    return holders


def _held_by(pods: Collection[PodLifetime], names: Collection[tuple[str, str]], at: int) -> list[PodLifetime]:
    return [it for it in pods if it.gpus and (it.namespace, it.name) in names and it.holds_at(at)]


def _event(pod: PodLifetime, gpu: str, code: int, at: int) -> Object:
    """It is the same whenever those samples are read."""
    uid, stamp = f"xid-{digest(f'{pod.uid} {gpu} {code} {at}'.encode())}", rfc3339(time_at(at))
    metadata = {"uid": uid, "name": f"{pod.name[:230]}.{uid}", "namespace": pod.namespace, "resourceVersion": "1"}
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": metadata | {"creationTimestamp": stamp},
        "involvedObject": about,
        "type": "Warning",
        "reason": "XidError",
        "message": f"Xid {code} on {gpu[:100]}, as DCGM reported it to Prometheus",
        "source": {"component": "kube-persist", "host": pod.node},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
    }
