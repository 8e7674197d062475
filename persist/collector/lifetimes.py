"""The recorded pods that hold a node or lately did, by which a series with a pod's name is matched to its UID."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from persist.kube.wire import read_part
from persist.model.change import Object, Stamps
from persist.model.checkpoint import PodLifetime
from persist.model.snapshots import PodSnapshot
from persist.model.times import second
from persist.model.vocabulary import FINAL
from persist.normalize.resources import amount_of

_MOST_ENDED = 100_000
_MOST_IN_CHECKPOINT = 1000


class Lifetimes:
    def __init__(self, due: Iterable[PodLifetime]) -> None:
        self._running: dict[str, PodLifetime] = {}
        self._ended = {it.uid: it for it in due}
        self._due = dict(self._ended)  # their last figures are not on the bus yet
        self._settled: set[str] = set()  # still in the cluster, with nothing more to tell

    def is_news(self, pod: Object) -> bool:
        """Most versions neither begin nor end a pod, and need not be read."""
        uid, phase = pod["metadata"]["uid"], (pod.get("status") or {}).get("phase")
        return uid not in self._settled and (uid not in self._running or phase in FINAL)

    def note(self, obj: Object, pod: PodSnapshot, stamps: Stamps, now: datetime) -> None:
        metadata = obj["metadata"]
        if pod.node and metadata["uid"] not in self._running:
            self._running[metadata["uid"]] = PodLifetime(
                uid=metadata["uid"],
                namespace=metadata.get("namespace", ""),
                name=pod.identity.name,
                node=pod.node,
                gpus=pod.resources.gpus_on_node(stamps.gpu_share, stamps.unit_gpus) + (stamps.claimed_gpus or 0),
                memory_limit_bytes=_memory_limit(read_part(obj.get("spec")), pod.container),
                start=second(pod.scheduled_at or pod.started_at or pod.identity.created_at or now),
            )
        if pod.phase in FINAL:
            self._end(metadata["uid"], min(pod.finished_at or pod.written_at or now, now))
            self._settled.add(metadata["uid"])

    def gone(self, uid: str, now: datetime) -> None:
        self._end(uid, now)
        self._settled.discard(uid)

    def _end(self, uid: str, at: datetime) -> None:
        if (pod := self._running.pop(uid, None)) and uid not in self._ended:
            self._ended[uid] = self._due[uid] = replace(pod, end=second(at))
        if len(self._ended) > _MOST_ENDED:
            self._due.pop(self._ended.pop(next(iter(self._ended))).uid, None)

    def between(self, since: int, until: int, linger: int) -> list[PodLifetime]:
        """No two of one name overlap. A pod's series outlast it by up to `linger` seconds, which are nobody's."""
        by_name = defaultdict(list)
        for pod in (self._running | self._ended).values():
            by_name[pod.namespace, pod.name].append(pod)
        found = []
        for namesakes in by_name.values():
            namesakes.sort(key=lambda it: (it.start, it.end or until))
            free_at = 0
            for pod, following in zip(namesakes, [*(it.start for it in namesakes[1:]), until], strict=True):
                end = min(pod.end or until, following)
                if max(pod.start, free_at, since) < min(end, until):
                    found.append(replace(pod, start=max(pod.start, free_at), end=end))
                free_at = end + linger
        return found

    def due(self, by: int) -> set[str]:
        return {uid for uid, pod in self._due.items() if (pod.end or 0) <= by}

    def published(self, uids: Iterable[str], forget_before: int) -> None:
        for uid in uids:
            self._due.pop(uid, None)
        self._ended = {uid: it for uid, it in self._ended.items() if (it.end or 0) > forget_before or uid in self._due}

    def for_checkpoint(self) -> tuple[PodLifetime, ...]:
        """Those that a list would no longer show, as many as fit."""
        return tuple(islice((it for it in self._due.values() if it.uid not in self._settled), _MOST_IN_CHECKPOINT))


def _memory_limit(spec: Object, main: str | None) -> int | None:
    """The pod's own, or the sum of its containers'. None if the main one may take all."""

    def limit(of: Object) -> int:
        return int(amount_of(((of.get("resources") or {}).get("limits") or {}).get("memory", 0)))

    sidecars = (it for it in spec.get("initContainers") or () if it.get("restartPolicy") == "Always")
    limits = {it.get("name"): limit(it) for it in (*spec.get("containers", ()), *sidecars)}
    return min(limit(spec) or (sum(limits.values()) if limits.get(main) else 0), 2**53) or None
