"""The catalog: every job kind that is known, and the one way in to the readers."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Any

import yaml

from persist.model.change import Change, ChangeType, Object, is_imported
from persist.model.notices import Report
from persist.model.snapshots import BillingInputs, JobSnapshot, Owner, PodSnapshot, Role, Snapshot
from persist.model.text import cut, printable
from persist.model.vocabulary import KUEUE_QUEUE
from persist.normalize import nodes, queues
from persist.normalize.accelerators import Accelerators
from persist.normalize.decoding import coerce, text_at, value_at
from persist.normalize.events import read_event
from persist.normalize.holders import Holder, declared_holder, holder_of
from persist.normalize.identity import first_named
from persist.normalize.jobs import JobReader
from persist.normalize.nodes import NodeFacts
from persist.normalize.pods import PodReader
from persist.normalize.resources import ResourceCalculator
from persist.normalize.roles import RoleResolver, link_to
from persist.normalize.signatures import Signatures
from persist.normalize.times import without_future
from persist.normalize.workloads import read_workload
from persist.settings.kinds import HolderKind, Kind, KindSettings, parse_accelerator, parse_name_source
from persist.settings.signatures import Signature

__all__ = ["Catalog", "Kind", "NodeFacts", "builtin_kinds"]

log = logging.getLogger(__name__)


def _warn(message: str) -> None:
    log.warning("%s", printable(cut(message, 600)))


def _declarations(name: str) -> Any:
    text = files(__package__).joinpath(name).read_text(encoding="utf-8")
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@cache
def builtin_kinds() -> tuple[Kind, ...]:
    return tuple(map(Kind.model_validate, _declarations("builtin.yaml")["kinds"]))


@cache
def builtin_holders() -> tuple[HolderKind, ...]:
    return tuple(map(HolderKind.model_validate, _declarations("holders.yaml")["holders"]))


@lru_cache(maxsize=4)
def signatures_with(own: tuple[Signature, ...] = ()) -> Signatures:
    return Signatures(own, map(Signature.model_validate, _declarations("signatures.yaml")["signatures"]))


class Catalog:
    def __init__(self, settings: KindSettings | None = None) -> None:
        self.settings = settings = settings or KindSettings()
        self._kinds = {(kind.api_group, kind.kind): kind for kind in (*builtin_kinds(), *settings.kinds)}
        self.kinds = tuple(self._kinds.values())
        self._holders = (*settings.holders, *builtin_holders())
        self._linked_kinds = {kind.kind for kind in self.kinds if kind.link_labels}
        self._tenant_from = tuple(map(parse_name_source, settings.tenant_from))
        self._owner_from = tuple(map(parse_name_source, settings.owner_from))
        self._naming_labels = sorted({it.key for it in self._tenant_from + self._owner_from if it.place == "label"})
        self._accelerators = Accelerators(dict(map(parse_accelerator, settings.accelerators)))
        self._resolver = RoleResolver(self.kinds)
        warn_once = lru_cache(maxsize=1024)(_warn)
        calculator = ResourceCalculator(self._accelerators, warn_once)
        annotations = {source.key for source in self._tenant_from + self._owner_from if source.place == "annotation"}
        self._jobs = JobReader(calculator, self._resolver, annotations, warn_once)
        main_containers = (kind.container for kind in self.kinds if kind.container)
        self._pods = PodReader(calculator, self._resolver, main_containers, annotations)

    @cached_property
    def signatures(self) -> Signatures:
        return signatures_with(self.settings.signatures)

    def kind(self, api_group: str, kind: str) -> Kind | None:
        return self._kinds.get((api_group, kind))

    def read(self, change: Change) -> Snapshot | None:
        """What a version of a job, pod, Workload or Event says; None for anything else.

        A field that makes no sense is left out. Only data that is no object, or has no name, raises `InvalidRecord`.
        """
        if change.type is not ChangeType.OBJECT:
            return None
        snapshot = self._read_object(change)
        # A watched pod's times are held against the API server's as it is read.
        if snapshot and (isinstance(snapshot, JobSnapshot) or is_imported(change.sequence or "")):
            return without_future(snapshot, change)
        return snapshot

    def _read_object(self, change: Change) -> Snapshot | None:
        match change.apigroup, change.kind:
            case "", "Pod":
                return self._pods.read(change.data)
            case "" | "events.k8s.io", "Event":
                return read_event(change.data, self.signatures)
            case "kueue.x-k8s.io", "Workload":
                return read_workload(change.data, self._accelerators)
        kind = self.kind(change.apigroup, change.kind)
        return self._jobs.read(kind, change.data) if kind else None

    def link(self, obj: Object) -> str | None:
        """The `Identity.link` that reading this object would give."""
        if isinstance(name := obj.get("kind"), str) and name in self._linked_kinds:
            kind = self.kind((text_at(obj, "apiVersion") or "").rpartition("/")[0], name)
            if kind and kind.link_labels:
                return link_to(kind, text_at(obj, "metadata.name", "metadata.generateName") or "")
        return self._resolver.link(coerce(value_at(obj, "metadata.labels"), dict[str, str]) or {})

    def place(self, kind: Kind | None, pod: PodSnapshot, roles: Sequence[Role]) -> tuple[str | None, int | None]:
        """A pod's role and index, given the kind and roles of its top-level job; no kind until that is seen."""
        return self._resolver.place(kind, pod, roles)

    def roles(self, kind: Kind | None, job: JobSnapshot, children: Sequence[JobSnapshot]) -> tuple[Role, ...]:
        """A job's roles. A TrainJob leaves most to its runtime, so its JobSet's are taken once that is seen."""
        if kind and kind.layout == "trainjob":
            for child in children:
                if child.roles and child.identity.owner and child.identity.owner.kind == kind.kind:
                    return child.roles
        return job.roles

    def holder(self, pod: PodSnapshot, owner: Owner | None) -> Holder:
        """Of a pod that has no job."""
        return holder_of(self._holders, pod.identity.name, owner, pod.labels)

    def holder_of_job(self, owner: Owner | None) -> Holder | None:
        """What is billed in place of a job with this owner, if anything is."""
        return declared_holder((it for it in self._holders if it.holds_jobs), owner, {}) if owner else None

    def asks_for_accelerator(self, pod: Object) -> bool:
        return self._pods.asks_for_accelerator(pod)

    def billing_inputs(self, of: JobSnapshot | PodSnapshot, namespace_labels: dict[str, str] | None) -> BillingInputs:
        return BillingInputs(
            resources=of.resources if isinstance(of, PodSnapshot) else None,
            labels={name: of.labels.get(name, "") for name in self._naming_labels},
            annotations=of.annotations,
            queue=of.labels.get(KUEUE_QUEUE) if isinstance(of, PodSnapshot) else of.queue,
            namespace_labels=namespace_labels,
        )

    def whose(
        self, of: JobSnapshot | BillingInputs, namespace: str, namespace_labels: Mapping[str, str] | None
    ) -> tuple[str | None, str | None]:
        """Its tenant and its owner."""
        facts = (of, namespace, namespace_labels or {})
        return first_named(self._tenant_from, *facts), first_named(self._owner_from, *facts)

    def read_node(self, node: Object) -> NodeFacts:
        return nodes.read_node(node, self._accelerators)

    def report_node(self, node: Object) -> Report:
        return nodes.report_node(node, self._accelerators)

    def report_queue(self, kind: str, queue: Object) -> Report:
        return queues.report_queue(kind, queue, self._accelerators)

    def claimed_gpus(self, resource_claim: Object) -> float:
        """The accelerators that a DRA ResourceClaim gives each pod that it is reserved for."""
        return nodes.claimed_gpus(resource_claim)
