"""Which objects are published: jobs, what they own, some other pods, and Events about those. When in doubt, keep."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct

from persist.collector.index import Decision, Entry, Index
from persist.collector.informer import Scope
from persist.collector.outbox import Outbox
from persist.errors import NotFound
from persist.kube.client import Client
from persist.kube.errors import Forbidden, Rejected
from persist.kube.resources import EVENTS, PODS, Resource
from persist.kube.wire import read_part
from persist.model.change import Object, sequence_of, version_number
from persist.model.notices import Census
from persist.model.selector import parse_selector
from persist.normalize.catalog import Catalog
from persist.normalize.identity import is_orphan
from persist.runtime.tasks import until
from persist.settings.collector import CollectorSettings, OtherPods

WORKLOADS = Resource("kueue.x-k8s.io", "", "workloads", "Workload")
_LONGEST_START_SECONDS = 60
_LONGEST_CHAIN = 8

ReadOwner: TypeAlias = Callable[[Resource, str], Awaitable[Object | None]]
"""By name, as it was at the time of its dependent's version."""


class Parent(Struct, gc=False):
    key: str  # a UID, or a link
    resource: Resource  # without a version if there is no asking the server for it
    name: str


class ObjectFilter:
    def __init__(
        self,
        client: Client,
        catalog: Catalog,
        outbox: Outbox,
        settings: CollectorSettings,
        grace: float,
        is_starting: Callable[[str], bool],
    ) -> None:
        self.index = Index()
        self.selector = parse_selector(settings.exclude_selector) if settings.exclude_selector else None
        self._other_pods = settings.other_pods
        self._client, self._catalog, self._outbox = client, catalog, outbox
        self._grace, self._is_starting = grace, is_starting
        self._jobs = {(job.api_group, job.kind): job for job in job_resources(catalog)}
        self._watched = self._jobs | {(other.api_group, other.kind): other for other in (PODS, WORKLOADS)}
        self._by_kind = {resource.kind: resource for resource in self._watched.values()}
        self._resource_named = lru_cache(maxsize=256)(self._find_resource)

    def is_job(self, resource: Resource) -> bool:
        return (resource.api_group, resource.kind) in self._jobs

    async def keeps(self, scope: Scope, head: Object, arrived: float) -> bool:
        """Decide on a version of an object, and note it in the index. May wait a moment for its owner."""
        if scope.resource == EVENTS:
            return await self._keeps_event(head, arrived)
        metadata = head["metadata"]
        uid = metadata["uid"]
        entry = await self._decide(scope.resource, head, arrived, _LONGEST_CHAIN)
        entry.scope, entry.version = scope, version_number(metadata["resourceVersion"])
        before = self.index.live.get(uid)
        self.index.put(uid, entry)
        if before and (before.decision, before.chosen) != (entry.decision, entry.chosen):
            self._propagate(uid, entry, before, metadata.get("namespace", ""))
        return entry.is_published

    async def keeps_missed(
        self, resource: Resource, head: Object, read_owner: ReadOwner, depth: int = _LONGEST_CHAIN
    ) -> bool:
        """Decide on a past version. What the index says of live objects stays as it is."""
        metadata, is_job = head["metadata"], self.is_job(resource)
        uid, parent = metadata["uid"], self._owner(metadata, is_job)
        if parent and depth and (self.selector or parent.resource == PODS) and not self._is_known(parent.key):
            with suppress(NotFound, Forbidden, Rejected):
                if owner := await read_owner(parent.resource, parent.name):
                    await self.keeps_missed(parent.resource, owner, read_owner, depth - 1)
        entry = await self._decide(resource, head, 0, depth)
        if not (parent or is_job) and (before := self.index.find(uid)) and self._is_known(uid):
            entry.decision = before.decision  # an orphan stays what it was
        if uid not in self.index.live:
            self.index.remember(uid, entry)
        return entry.is_published

    def _is_known(self, key: str) -> bool:
        return bool((entry := self.index.find(key)) and entry.decision is not Decision.UNKNOWN)

    async def _keeps_event(self, head: Object, arrived: float) -> bool:
        about = head.get("involvedObject", {})
        if about.get("kind") == "Node":
            return head.get("type") == "Warning"
        resource = self._resource_of(about) if about.get("apiVersion") else self._by_kind.get(about.get("kind"))
        if not resource:
            return False
        if not about.get("uid") or not (self.selector or resource == PODS):
            return True
        parent = Parent(about["uid"], resource, about.get("name", ""))
        decision = await self._decision_for(parent, EVENTS, head, arrived, _LONGEST_CHAIN)
        found = self.index.find(parent.key)
        return decision is Decision.UNKNOWN or bool(found and found.is_published)

    async def _decide(self, resource: Resource, head: Object, arrived: float, depth: int) -> Entry:
        entry, metadata = await self._decide_by_job(resource, head, arrived, depth), head["metadata"]
        if resource == PODS and entry.decision is Decision.FOREIGN:
            before = self.index.live.get(metadata["uid"])
            entry.qualifies = before.qualifies if before and before.qualifies is not None else self._qualifies(head)
            excluded = self.selector and self.selector.matches(metadata.get("labels") or {})
            entry.chosen = entry.qualifies and not excluded
        return entry

    def _qualifies(self, pod: Object) -> bool:
        if self._other_pods is OtherPods.GPU:
            return self._catalog.asks_for_accelerator(pod | {"spec": read_part(pod.get("spec"))})
        return self._other_pods is OtherPods.ALL

    async def _decide_by_job(self, resource: Resource, head: Object, arrived: float, depth: int) -> Entry:
        metadata = head["metadata"]
        is_job = self.is_job(resource)
        parent = self._owner(metadata, is_job)
        link = None if parent else self._link(head)
        own_link = None
        if link and (link.resource.kind, link.name) == (resource.kind, metadata.get("name")):
            own_link, link = link.key, None
        if not (parent := parent or link):
            return Entry(self._decide_alone(resource, metadata, is_job), link=own_link)
        if not (self.selector or parent.resource == PODS):
            return Entry(Decision.KEPT)
        decision = await self._decision_for(parent, resource, head, arrived, depth)
        before = self.index.live.get(metadata["uid"])
        if before and decision in (Decision.UNKNOWN, Decision.FOREIGN):
            decision = before.decision
        elif decision is Decision.UNKNOWN:
            decision = Decision.KEPT
        return Entry(decision, parent=self.index.uid_of(parent.key))

    def _decide_alone(self, resource: Resource, metadata: Object, is_job: bool) -> Decision:
        labels = metadata.get("labels") or {}
        if is_job:
            return Decision.EXCLUDED if self.selector and self.selector.matches(labels) else Decision.KEPT
        if before := self.index.live.get(metadata["uid"]):
            return before.decision
        orphan = is_orphan(metadata.get("ownerReferences"), labels)
        return Decision.KEPT if orphan or resource != PODS else Decision.FOREIGN

    def _owner(self, metadata: Object, is_job: bool) -> Parent | None:
        owners = metadata.get("ownerReferences") or ()
        for owner in sorted(owners, key=lambda owner: not owner.get("controller")) if len(owners) > 1 else owners:
            resource = self._resource_of(owner)
            if resource and (self.is_job(resource) or (resource == PODS and not is_job)):
                return Parent(owner["uid"], resource, owner["name"])
        return None

    def _link(self, head: Object) -> Parent | None:
        link = self._catalog.link(head)
        if not link:
            return None
        api_group, kind, name = link.split("/", 2)
        return Parent(f"{head['metadata'].get('namespace')}/{link}", self._jobs[api_group, kind], name)

    def _resource_of(self, reference: Object) -> Resource | None:
        return self._resource_named(reference.get("apiVersion", ""), reference.get("kind", ""))

    def _find_resource(self, api_version: str, kind: str) -> Resource | None:
        api_group, _, version = api_version.rpartition("/")
        known = self._watched.get((api_group, kind))
        return Resource(api_group, version, known.plural, known.kind) if known else None

    async def _decision_for(
        self, parent: Parent, asker: Resource, head: Object, arrived: float, depth: int
    ) -> Decision:
        if not self.index.find(parent.key):
            await self._wait_for(parent, asker, arrived)
        if not self.index.find(parent.key):
            # An Event that is kept in doubt does little harm, unless someone asked for its job to be left out.
            worth_asking = depth and (self.selector or asker != EVENTS)
            entry = await self._fetch(parent, head, arrived, depth - 1) if worth_asking else None
            self.index.remember(parent.key, entry or Entry(Decision.UNKNOWN))
        found = self.index.find(parent.key)
        return found.decision if found else Decision.UNKNOWN

    async def _wait_for(self, parent: Parent, asker: Resource, arrived: float) -> None:
        name = parent.resource.name

        def settled() -> bool:
            late = time.monotonic() > arrived + self._grace
            return bool(self.index.find(parent.key)) or (late and not self._is_starting(name))

        if name != asker.name:  # or it would wait for itself
            await until(settled, arrived + _LONGEST_START_SECONDS)

    async def _fetch(self, parent: Parent, child: Object, arrived: float, depth: int) -> Entry | None:
        if parent.resource.version and parent.name:
            with suppress(NotFound, Forbidden, Rejected):
                obj = await self._client.get(parent.resource, child["metadata"].get("namespace", ""), parent.name)
                if obj["metadata"]["uid"] == parent.key:
                    return await self._decide(parent.resource, obj, arrived, depth)
        return None

    def _propagate(self, uid: str, entry: Entry, before: Entry, namespace: str) -> None:
        """Pass a changed decision down. What was published and no longer will be must not stay Running for ever."""
        children = [(key, child, child.is_published) for key, child in self.index.descendants(uid)]
        for key, member, was_published in [(uid, entry, before.is_published), *children]:
            member.decision = entry.decision
            if was_published and not member.is_published and member.scope:
                sequence = sequence_of(self._outbox.epoch, str(max(member.version, entry.version)))
                self._outbox.publish(
                    exclusion_census(member.scope.resource, namespace, sequence, key, self._client.now())
                )


def job_resources(catalog: Catalog) -> list[Resource]:
    """Without versions, which only the cluster knows."""
    return [Resource(kind.api_group, "", kind.plural, kind.kind) for kind in catalog.kinds]


def exclusion_census(resource: Resource, namespace: str, sequence: str, uid: str, since: datetime) -> Census:
    """A census of one UID, for an object of which nothing more will be published."""
    return Census(
        api_group=resource.api_group,
        kind=resource.kind,
        namespace=namespace,
        sequence=sequence,
        first_uid=uid,
        end_uid=f"{uid}0",
        uids=[],
        since=since,
        until=since,
    )
