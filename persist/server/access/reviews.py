"""Asking one cluster whose a token is, and where a caller may read."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar

from prometheus_client import Counter

from persist.errors import NotFound, PersistError, Unavailable
from persist.kube.client import Client
from persist.kube.identity import cluster_identity
from persist.kube.resources import NAMESPACES, Resource
from persist.model.limits import EARLIEST_TIME
from persist.model.origin import ClusterIdentity
from persist.model.visibility import AUDIT, EVENTS, LOGS, PODS, Grants, Visibility, manifests_of
from persist.normalize.rights import AUDIT_RIGHT, Right
from persist.query.choices import Kinds
from persist.server.access.cache import SingleFlightCache

REVIEWS = Counter(
    "persist_access_reviews",
    "Token and access reviews asked of a cluster, and whether it answered.",
    ["cluster", "kind", "outcome"],
)

T = TypeVar("T")

_RIGHTS = {
    PODS: Right("", "pods", ("list",)),
    LOGS: Right("", "pods/log", ("get",)),
    EVENTS: Right("", "events", ("list",)),
    AUDIT: AUDIT_RIGHT,
}
_DISCOVERY_SECONDS = 300
_MOST_API_GROUPS = 256
_EVERYWHERE = ""
_AT_ONCE = 16
_REST_SECONDS = 15
REVIEW_SECONDS = 8


class Caller(NamedTuple):
    user: str
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()
    issuer: str | None = None  # the cluster that reviewed the token; None for a proxy, which speaks for them all


class Reviewer:
    """Every method raises PersistError when the cluster gives no verdict."""

    def __init__(self, cluster: str, client: Client, restored: Sequence[str] = ()) -> None:
        self.cluster = cluster
        self._client, self._restored = client, restored
        self._served = SingleFlightCache[list[Resource]](_DISCOVERY_SECONDS, _MOST_API_GROUPS)
        # Apart, so that a flood of bad tokens does not hold up the callers who are known.
        self._tokens = _Reviews(cluster, client, "authentication.k8s.io", "TokenReview")
        self._rights = _Reviews(cluster, client, "authorization.k8s.io", "SubjectAccessReview")

    async def identity(self) -> ClusterIdentity:
        """Empty if the cluster does not answer."""
        with suppress(PersistError, TimeoutError):
            return await asyncio.wait_for(cluster_identity(self._client), REVIEW_SECONDS)
        return ClusterIdentity()

    async def owner_of(self, token: str) -> Caller | None:
        status = await self._tokens.status({"token": token})
        user = status.get("user") or {}
        if status.get("authenticated") is not True or not user.get("username"):
            return None
        extra = tuple((key, tuple(values)) for key, values in sorted((user.get("extra") or {}).items()))
        return Caller(user["username"], tuple(user.get("groups") or ()), user.get("uid", ""), extra, self.cluster)

    async def visibility(
        self, caller: Caller, cluster: str, kinds: Kinds, retired_at: datetime | None = None
    ) -> Visibility:
        """What this cluster's RBAC lets the caller see of the history that is stored as `cluster`."""
        allowed = {PODS: await self._where(caller, _RIGHTS[PODS], list(kinds))}
        seen = list(kinds) if allowed[PODS] == [_EVERYWHERE] else allowed[PODS]
        asked = {resource: (right, seen) for resource, right in _RIGHTS.items() if seen and resource != PODS}
        for kind in sorted({kind for namespace in seen for kind in kinds[namespace]}):
            right = Right(kind[0], await self._plural(*kind), ("list",))
            asked[manifests_of(*kind)] = right, [namespace for namespace in seen if kind in kinds[namespace]]
        verdicts = await asyncio.gather(*(self._where(caller, *each) for each in asked.values()))
        allowed.update(zip(asked, verdicts, strict=True))
        # Only now, so that a right in a namespace that has just been made again never meets the old one's date.
        namespaces = sorted({namespace for each in allowed.values() for namespace in each} - {_EVERYWHERE})
        created = dict(zip(namespaces, await _in_batches(self._history_since, namespaces), strict=True))
        if retired_at:  # whoever retired it handed its history to the namespaces that there were then
            created = {
                name: EARLIEST_TIME if since and since <= retired_at else since for name, since in created.items()
            }
        return {
            resource: Grants(frozenset({cluster}))
            if each == [_EVERYWHERE]
            else Grants(namespaces={(cluster, it): since for it in each if (since := created[it])})
            for resource, each in allowed.items()
        }

    async def _where(self, caller: Caller, right: Right, namespaces: Sequence[str]) -> list[str]:
        if await self._allows(caller, right, _EVERYWHERE):
            return [_EVERYWHERE]
        return list(compress(namespaces, await _in_batches(partial(self._allows, caller, right), namespaces)))

    async def _allows(self, caller: Caller, right: Right, namespace: str) -> bool:
        subject = {"user": caller.user, "uid": caller.uid, "groups": caller.groups, "extra": dict(caller.extra)}
        resource, _, subresource = right.resource.partition("/")
        attributes = {"group": right.api_group, "resource": resource, "subresource": subresource}
        attributes |= {"verb": right.verbs[0], "version": "*" if right.api_group else "v1", "namespace": namespace}
        return (await self._rights.status(subject | {"resourceAttributes": attributes})).get("allowed") is True

    async def _history_since(self, namespace: str) -> datetime | None:
        """A namespace that is made again under an old name may be another team's. None if there is none."""
        if any(fnmatchcase(namespace, pattern) for pattern in self._restored):
            return EARLIEST_TIME
        with suppress(NotFound):
            found = await self._client.request("GET", NAMESPACES.path(name=namespace), timeout=REVIEW_SECONDS)
            return datetime.fromisoformat(found["metadata"]["creationTimestamp"])
        return None

    async def _plural(self, api_group: str, kind: str) -> str:
        """RBAC names a kind by it. Roles may outlive the CRD, so one that is no longer served gets the usual."""
        served = await self._served.get(api_group, partial(self._client.discover, {api_group}))
        return next((resource.plural for resource in served if resource.kind == kind), f"{kind.lower()}s")


async def _in_batches(ask: Callable[[str], Awaitable[T]], namespaces: Sequence[str]) -> list[T]:
    """So that a caller with many namespaces to check takes turns with the others."""
    answers: list[T] = []
    for start in range(0, len(namespaces), _AT_ONCE):
        answers += await asyncio.gather(*map(ask, namespaces[start : start + _AT_ONCE]))
    return answers


class _Reviews:
    """One kind of review in one cluster, a few at a time."""

    def __init__(self, cluster: str, client: Client, api_group: str, kind: str) -> None:
        self._client, self._labels = client, (cluster, kind)
        self._path = f"/apis/{api_group}/v1/{kind.lower()}s"
        self._type = {"apiVersion": f"{api_group}/v1", "kind": kind}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._resting_until = 0.0

    async def status(self, spec: dict[str, Any]) -> dict[str, Any]:
        try:
            async with self._turns:
                review = await self._send(self._type | {"spec": spec})
        except PersistError:
            REVIEWS.labels(*self._labels, "failed").inc()
            raise
        REVIEWS.labels(*self._labels, "answered").inc()
        return review.get("status") or {}

    async def _send(self, review: dict[str, Any]) -> dict[str, Any]:
        """A cluster that hangs is left alone for a while, so that not every caller has to wait for it."""
        if time.monotonic() >= self._resting_until:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._client.request("POST", self._path, review), REVIEW_SECONDS)
            self._resting_until = time.monotonic() + _REST_SECONDS
        raise Unavailable(f"Its API server did not answer within {REVIEW_SECONDS} seconds. Check that it is up.")
