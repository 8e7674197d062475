"""The requests that we make of an API server: discovery, lists, watches and logs."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from msgspec import Raw

from persist.errors import InvalidRecord, NotFound, Unavailable
from persist.kube.config import Credentials, find_credentials
from persist.kube.errors import Forbidden, Rejected
from persist.kube.resources import PODS, Resource
from persist.kube.transport import Transport
from persist.kube.wire import Lines, Page, read_object, read_page
from persist.model.change import Object, digest, version_number
from persist.settings.core import KubeSettings

REQUEST_SECONDS = 30
PAGE_SIZE = 500
_PAGE_SECONDS = 90
_LOG_SECONDS = 300
_LOG_PAUSE_SECONDS = 15
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"}


@asynccontextmanager
async def connect(settings: KubeSettings) -> AsyncIterator["Client"]:
    """Load the credentials. Nothing is sent until the first request."""
    credentials = find_credentials(settings)
    transport = Transport(credentials)
    try:
        await transport.renew()
        yield Client(transport, credentials)
    finally:
        await transport.close()


class Client:
    """Every method raises Unavailable in an outage, NotFound, or one of `persist.kube.errors`."""

    def __init__(self, transport: Transport, credentials: Credentials) -> None:
        self._transport = transport
        self.context_name = credentials.context_name  # None inside a pod
        self.namespace = credentials.namespace
        self.impersonates = bool(credentials.impersonation)
        self.now = transport.clock.now

    @property
    def server(self) -> str:
        return str(self._transport.server.with_user(None)).rstrip("/")

    @property
    def token(self) -> str | None:
        """None for a client certificate or a password."""
        scheme, _, token = self._transport.config.authorization.partition(" ")
        return token if scheme.lower() == "bearer" else None

    @property
    def cas(self) -> tuple[str, ...]:
        """A digest of each certificate that the server is verified against. Empty if those are the system's."""
        bodies = re.findall(rb"-----BEGIN CERTIFICATE-----([^-]+)", self._transport.config.authority)
        return tuple(sorted({digest(b"".join(body.split())) for body in bodies}))

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, str | int] | None = None,
        content_type: str = "application/json",
        timeout: float = REQUEST_SECONDS,
    ) -> Object:
        """Send JSON to any path, such as one from `Resource.path`, and return the answer."""
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type}
        async with self._transport.open(method, path, query, content, headers, total=timeout) as response:
            answer = await response.read()
        try:
            return read_object(answer)
        except InvalidRecord:
            raise Unavailable(f"The answer to {path} is not from Kubernetes. Check the kubeconfig's server.") from None

    async def get(self, resource: Resource, namespace: str, name: str) -> Object:
        return await self.request("GET", resource.path(namespace, name))

    async def discover(self, api_groups: Collection[str]) -> list[Resource]:
        """What the cluster serves of these named groups, each resource in its most preferred version only."""
        found: dict[str, Resource] = {}
        for group in (await self.request("GET", "/apis")).get("groups") or ():
            if group["name"] in api_groups:
                for version in group["versions"]:  # the server sorts them by preference
                    for resource in await self._resources(group["name"], version["version"]):
                        found.setdefault(resource.name, resource)
        return list(found.values())

    async def _resources(self, api_group: str, version: str) -> list[Resource]:
        with suppress(NotFound):
            served = (await self.request("GET", f"/apis/{api_group}/{version}")).get("resources") or ()
            return [
                Resource(api_group, version, entry["name"], entry["kind"], entry["namespaced"])
                for entry in served
                if "/" not in entry["name"]
            ]
        return []

    async def pages(
        self, resource: Resource, namespace: str = "", size: int = PAGE_SIZE
    ) -> AsyncGenerator[tuple[int, list[Raw]]]:
        """One consistent list, as pages of undecoded objects with the list's version. Expired means: start over.

        Items of built-in kinds have no `apiVersion` or `kind`.
        """
        query: dict[str, str | int] = {"limit": size}
        while True:
            async with self._transport.open("GET", resource.path(namespace), query, total=_PAGE_SECONDS) as response:
                page = read_page(await response.read())
            yield version_number(page.metadata.version), page.items or []
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    async def page_at(
        self, resource: Resource, namespace: str, version: int, query: Mapping[str, str | int], metadata_only: bool
    ) -> Page:
        """Of a list as it was at exactly this version. Expired means that etcd has compacted it."""
        exact = {} if "continue" in query else {"resourceVersion": str(version), "resourceVersionMatch": "Exact"}
        path, headers = resource.path(namespace), _METADATA_ONLY if metadata_only else None
        async with self._transport.open(
            "GET", path, {**query, **exact}, None, headers, total=_PAGE_SECONDS
        ) as response:
            page = read_page(await response.read())
        if version_number(page.metadata.version) != version:
            raise Rejected("The API server does not list at an exact past version")
        return page

    async def current_version(self, resource: Resource, namespace: str = "") -> int:
        """How far the storage behind a resource has got, by a consistent read."""
        # All namespaces share one version, and one of them is much cheaper to ask about.
        try:
            return await self._version_at(resource.path(namespace or "default"))
        except Forbidden:
            if namespace:
                raise
            return await self._version_at(resource.path())  # whose refusal names the cluster scope

    async def _version_at(self, path: str) -> int:
        async with self._transport.open("GET", path, {"limit": 1}, total=REQUEST_SECONDS) as response:
            return version_number(read_page(await response.read()).metadata.version)

    async def watch(
        self, resource: Resource, namespace: str, version: int, seconds: int, patience: float
    ) -> AsyncGenerator[list[bytes]]:
        """The lines after `version`, for `read_event`, in batches as they arrive. The server ends it after `seconds`.

        A connection that stays silent `patience` seconds longer than that is dead.
        """
        query: dict[str, str | int] = {"watch": 1, "allowWatchBookmarks": "true"}
        query |= {"resourceVersion": version, "timeoutSeconds": seconds}
        lines = Lines()
        async with self._transport.open("GET", resource.path(namespace), query, silence=seconds + patience) as response:
            async for chunk in response.content.iter_any():
                if batch := lines.feed(chunk):
                    yield batch
        if lines.unfinished:
            raise Unavailable(f"The watch of {resource.name} broke off in the middle of a line.")

    async def log(self, namespace: str, pod: str, container: str, *, previous: bool = False) -> AsyncGenerator[bytes]:
        """A container's log as it stands, in chunks that need not be UTF-8."""
        query: dict[str, str | int] = {"container": container}
        if previous:
            query["previous"] = "true"
        path = PODS.path(namespace, pod, "log")
        async with self._transport.open("GET", path, query, total=_LOG_SECONDS, silence=_LOG_PAUSE_SECONDS) as response:
            async for chunk in response.content.iter_any():
                yield chunk
