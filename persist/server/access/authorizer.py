"""What a caller may see: everything, or what each cluster's RBAC lets them read."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from starlette.requests import Request

from persist.errors import PersistError
from persist.kube.client import connect
from persist.model.origin import ClusterIdentity, StoredCluster, fit_name
from persist.model.visibility import PODS, TOTALS, Grants, Visibility, describe_hidden, rbac_clusters
from persist.query.choices import Kinds
from persist.query.wire import NotSignedIn
from persist.server.access.authentication import Authenticator, ProxyAuthenticator, TokenAuthenticator, shared_identity
from persist.server.access.cache import SingleFlightCache
from persist.server.access.reviews import Caller, Reviewer
from persist.server.executor import Outage
from persist.settings.core import KubeSettings
from persist.settings.server import AccessSettings, Auth

log = logging.getLogger(__name__)

Namespaces: TypeAlias = Callable[[], Awaitable[Mapping[str, Kinds]]]
Clusters: TypeAlias = Callable[[], Awaitable[Sequence[StoredCluster]]]
_Deciders: TypeAlias = tuple[dict[str, str | None], dict[str, datetime | None]]
"""Whose RBAC each cluster is under, and since when a retired one is under another's."""

_AUTHORIZATION_SECONDS = 20
_NAMESPACES_SECONDS = 5
_MOST_CALLERS = 1024
_NAMELESS = "(own)"  # no cluster in the history can have this name


class Me(Struct):
    """How this server knows its callers. `user` is null for a request with no credentials."""

    auth: Auth
    user: str | None
    groups: list[str]


class Authorization(NamedTuple):
    visibility: Visibility | None  # None: everything
    warning: str | None = None  # what is hidden only because it could not be checked
    hidden: str | None = None  # what is hidden from everyone


class Authorizer:
    """Shows everything: to those whom the authenticator knows or, without one, to anyone."""

    def __init__(self, auth: Auth = "none", authenticator: Authenticator | None = None) -> None:
        self.auth, self._authenticator = auth, authenticator

    async def authenticate(self, request: Request) -> Caller | None:
        return await self._authenticator.authenticate(request) if self._authenticator else None

    def challenge(self, request: Request) -> str | None:
        return self._authenticator.challenge(request) if self._authenticator else None

    async def authorize(self, request: Request) -> Authorization:
        if caller := await self.authenticate(request):
            return await self._authorization(caller)
        if self._authenticator:
            raise NotSignedIn(self._authenticator.missing)
        return Authorization(None)

    async def _authorization(self, caller: Caller) -> Authorization:
        return Authorization(None)


@asynccontextmanager
async def open_rbac_authorizer(
    settings: AccessSettings,
    kube: KubeSettings,
    cluster: str | None,
    namespaces: Namespaces,
    clusters: Clusters,
    *,
    collects: bool,
) -> AsyncIterator["RbacAuthorizer"]:
    """`cluster` is the own cluster's name, if it was given. `collects` says that this process writes its history."""
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(kube))
        # A pod has no context to name its cluster after, and the history's `default` may be any collector's.
        if cluster is None and (client.context_name or collects):
            cluster = fit_name(client.context_name or "")
        if cluster is None and not settings.members:
            raise PersistError("The server does not know which cluster it is in. Give its collector's --cluster.")
        members = settings.member_credentials(kube)
        if cluster in members:
            raise PersistError(f"{cluster} is the server's own cluster. Take it out of --members, or set --cluster.")
        own = Reviewer(cluster or _NAMELESS, client, settings.restored_namespaces)
        reviewers = {own.cluster: own}
        for name, member in members.items():
            client = await stack.enter_async_context(connect(member))
            reviewers[name] = Reviewer(name, client, settings.restored_namespaces)
        yield RbacAuthorizer(settings, own, reviewers, namespaces, clusters)


class RbacAuthorizer(Authorizer):
    def __init__(
        self,
        settings: AccessSettings,
        own: Reviewer,
        reviewers: Mapping[str, Reviewer],
        namespaces: Namespaces,
        clusters: Clusters,
    ) -> None:
        tokens = settings.auth == "token"
        super().__init__(settings.auth, TokenAuthenticator(own, reviewers) if tokens else ProxyAuthenticator(settings))
        self._shared_names, self._is_usage_viewer = settings.shared_names, settings.is_usage_viewer
        self._own, self._reviewers = own, reviewers
        self._namespaces = partial(SingleFlightCache[Mapping[str, Kinds]](_NAMESPACES_SECONDS, 1).get, None, namespaces)
        self._authorizations = SingleFlightCache[Authorization](_AUTHORIZATION_SECONDS, _MOST_CALLERS)
        self._clusters, self._logged = clusters, ""
        self._deciders = partial(SingleFlightCache[_Deciders](_NAMESPACES_SECONDS, 1).get, None, self._find_deciders)

    async def _authorization(self, caller: Caller) -> Authorization:
        return await self._authorizations.get(caller, partial(self._review, caller))

    async def _review(self, caller: Caller) -> Authorization:
        namespaces, (deciders, retired_at) = await self._namespaces(), await self._deciders()
        asked = {
            cluster: self._ask(decider, known_as, cluster, namespaces.get(cluster, {}), retired_at.get(cluster))
            for cluster, decider in sorted(deciders.items())
            if decider and (known_as := self._known_as(caller, decider))
        }
        verdicts = dict(zip(asked, await asyncio.gather(*asked.values()), strict=True))
        given = [verdict for verdict in verdicts.values() if verdict is not None]
        if verdicts and not given:
            raise Outage("The server cannot check access just now. Try again; its log says why.")
        silent = ", ".join(cluster for cluster, verdict in verdicts.items() if verdict is None)
        # A member's administrator could be anyone, so a member's token makes nobody a viewer.
        if caller.issuer in (None, self._own.cluster) and self._is_usage_viewer(caller.user, caller.groups):
            given.append({TOTALS: Grants(frozenset(deciders))})
        visibility = _joined(given)
        return Authorization(
            visibility,
            f"The history of {silent} is left out: access to it cannot be checked just now." if silent else None,
            describe_hidden(deciders) if visibility[PODS].clusters else None,  # a team learns nothing of other clusters
        )

    async def _find_deciders(self) -> _Deciders:
        stored, reachable = await self._clusters(), self._reviewers.keys() - {_NAMELESS}
        identity = (
            await self._own.identity() if any(it.cluster not in reachable for it in stored) else ClusterIdentity()
        )
        deciders = {name: name for name in reachable} | rbac_clusters(stored, reachable, self._own.cluster, identity)
        if (hidden := describe_hidden(deciders)) and hidden != self._logged:
            log.warning("%s", hidden)
            self._logged = hidden
        return deciders, {it.cluster: it.retired_at for it in stored if it.retired and it.access_cluster}

    def _known_as(self, caller: Caller, cluster: str) -> Caller | None:
        """A member's word counts only for that member: its administrator could otherwise be anyone anywhere."""
        if caller.issuer in (None, cluster):
            return caller
        return shared_identity(caller, self._shared_names) if caller.issuer == self._own.cluster else None

    async def _ask(
        self, decider: str, caller: Caller, cluster: str, kinds: Kinds, retired_at: datetime | None
    ) -> Visibility | None:
        try:
            return await self._reviewers[decider].visibility(caller, cluster, kinds, retired_at)
        except PersistError as error:
            log.warning("Cannot check access to cluster %s, so it is hidden: %s", cluster, error)
            return None


def _joined(parts: Iterable[Visibility]) -> Visibility:
    joined = {PODS: Grants()}
    for part in parts:
        for resource, grants in part.items():
            joined[resource] = joined.get(resource, Grants()) | grants
    return joined
