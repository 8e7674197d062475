"""Serving the API, who may see what, and what those who query it set."""

import re
from collections.abc import Collection
from ipaddress import ip_network
from typing import Annotated, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from persist.model.origin import NAME_PATTERN
from persist.settings.base import Duration, ExpandedPath, Pairs, Settings, Words, is_loopback
from persist.settings.core import DataDirSettings, KubeSettings, Name
from persist.settings.links import LinkSettings


def _valid_prefix(prefix: str) -> str:
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", prefix, re.ASCII):
        raise ValueError("write a path, such as /persist")
    return prefix.rstrip("/")


def _valid_hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*\.?", host, re.ASCII) for host in hosts):
        raise ValueError("write names with no scheme or port, such as persist.example.com or *.example.com")
    return tuple(host.lower().removesuffix(".") for host in hosts)


def _valid_url(url: str) -> str:
    parts = urlsplit(url) if re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%:-]*)?", url, re.ASCII) else None
    if not (parts and parts.hostname) or parts.port == 0:
        raise ValueError("write the server's URL with no user or query, such as https://persist.example.com")
    return url.rstrip("/")


class TimeoutSettings(Settings):
    query_timeout: Duration | None = Field(
        None, description="Cancel a query that takes longer; 0s for no limit. Default: 1m, but no limit for sql."
    )

    def query_seconds(self, default: float | None = 60) -> float | None:
        return default if self.query_timeout is None else self.query_timeout.total_seconds() or None


def _valid_bindings(bindings: tuple[str, ...]) -> tuple[str, ...]:
    pairs = [binding.partition("=")[::2] for binding in bindings]
    if not all(context for _, context in pairs):
        raise ValueError("write URL=CONTEXT, such as https://persist.example.com=prod")
    return tuple(f"{_valid_url(url)}={context}" for url, context in pairs)


class ServerSettings(LinkSettings, TimeoutSettings):
    allow_unauthenticated: bool = Field(
        False,
        description="Unless --auth is set, show the whole history and its logs to anyone who can reach --listen.",
    )
    allowed_hosts: Annotated[Words, AfterValidator(_valid_hosts)] = Field(
        (),
        description="Host names to answer to besides localhost, such as persist.example.com or *.example.com. "
        "Default: none with --auth none, else any.",
    )
    path_prefix: Annotated[str, AfterValidator(_valid_prefix)] = Field(
        "", description="Also serve under this path, for a proxy in front that does not remove it."
    )


class RemoteSettings(TimeoutSettings):
    server: Annotated[str, AfterValidator(_valid_url)] | None = Field(
        None, description="URL of a kube-persist server to ask, in place of the database."
    )
    server_ca_file: ExpandedPath | None = Field(None, description="CA of --server, as PEM. Default: the system's.")
    token: SecretStr | None = Field(
        None,
        description="Bearer token for --server. Default: the data folder's or the kubeconfig's, as the server asks.",
    )
    token_cluster: Name | None = Field(
        None, description="The member cluster that issued the token. Default: the server's own cluster."
    )
    server_contexts: Annotated[Pairs, AfterValidator(_valid_bindings)] = Field(
        (), description="URL=CONTEXT: a server that may be sent the token of that kubeconfig context."
    )

    @property
    def bound_context(self) -> str | None:
        return dict(binding.split("=", 1) for binding in self.server_contexts).get(self.server or "")


Auth: TypeAlias = Literal["local", "none", "token", "proxy"]
_Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")]


def _one_context_a_cluster(members: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(f"{NAME_PATTERN}(=.+)?", member) for member in members):
        raise ValueError("write CLUSTER=CONTEXT, or CLUSTER if its context has the same name")
    if len({member.partition("=")[0] for member in members}) < len(set(members)):
        raise ValueError("give each cluster one context")
    return members


def _valid_networks(networks: tuple[str, ...]) -> tuple[str, ...]:
    try:
        everyone = any(ip_network(network, strict=False).prefixlen == 0 for network in networks)
    except ValueError:
        raise ValueError("write IP addresses or ranges, such as 10.0.3.7 or 10.0.3.0/28") from None
    if everyone:
        raise ValueError("that would let anyone claim any name; use --proxy-secret if the proxy's address varies")
    return networks


class AccessSettings(Settings):
    auth: Auth = Field(
        "local",
        description="How callers are known: local (a token that is generated in the data folder), "
        "token (Kubernetes bearer tokens), proxy (a sign-in proxy) or none.",
    )
    live_logs: bool = Field(
        True, description="Read the log of a pod that is still there from its cluster, with the server's own rights."
    )
    members: Annotated[Pairs, AfterValidator(_one_context_a_cluster)] = Field(
        (), description="CLUSTER=CONTEXT: another cluster whose history is served, and the context for asking it."
    )
    members_kubeconfig: str | None = Field(
        None, description="The kubeconfig that holds the contexts of --members. Default: as for --kubeconfig."
    )
    shared_names: Words = Field(
        (), description="Users and groups that are the same in every cluster, such as oidc:*. For --auth token."
    )
    restored_namespaces: Words = Field(
        (), description="Namespaces whose users may read history from before their creation, such as team-a or *."
    )
    usage_viewers: Words = Field(
        (),
        description="Users and groups who see all totals and costs, but no job, pod or log for it. "
        "Write user:NAME or group:NAME to mean only the one.",
    )
    proxy_addresses: Annotated[Words, AfterValidator(_valid_networks)] = Field(
        (), description="IP addresses or ranges from which the sign-in proxy connects."
    )
    proxy_secret: SecretStr | None = Field(
        None,
        min_length=16,
        description="What the sign-in proxy sends in the header Persist-Proxy-Secret, or as a Basic password.",
    )
    proxy_user_header: _Header = Field("X-Forwarded-User", description="The header in which the proxy names the user.")
    proxy_groups_header: _Header | None = Field(
        None, description="The header in which the proxy lists the user's groups. Default: groups are not read."
    )
    proxy_name_prefix: str = Field(
        "", description="What the clusters put before the names of the proxy's users and groups, such as oidc:."
    )

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        trusts_a_proxy = bool(self.proxy_addresses or self.proxy_secret)
        if self.auth == "proxy" and not trusts_a_proxy:
            raise ValueError("--auth proxy needs to know its proxy: set --proxy-secret or --proxy-addresses")
        if self.auth != "proxy" and trusts_a_proxy:
            raise ValueError("--proxy-secret and --proxy-addresses have no effect without --auth proxy. Add it")
        if self.members and not self.uses_rbac:
            raise ValueError("--members has no effect unless clusters are asked. Add --auth token or --auth proxy")
        if self.usage_viewers and not self.uses_rbac:
            raise ValueError("--usage-viewers has no effect unless callers have names. Add --auth token or proxy")
        return self

    def is_usage_viewer(self, user: str, groups: Collection[str]) -> bool:
        names = {f"user:{user}", *(f"group:{group}" for group in groups)}
        bare = {name for name in (user, *groups) if not name.startswith(("user:", "group:"))}
        return not (names | bare).isdisjoint(self.usage_viewers)

    @property
    def uses_rbac(self) -> bool:
        return self.auth in ("token", "proxy")

    def auth_on(self, host: str, server: "ServerSettings") -> Auth | None:
        """None where the API must stay off: it is open to a network only by choice."""
        if server.allow_unauthenticated:
            return self.auth if "auth" in self.model_fields_set else "none"
        chosen = "auth" in self.model_fields_set and self.auth != "none"
        return self.auth if chosen or is_loopback(host) else None

    def member_credentials(self, own: KubeSettings) -> dict[str, KubeSettings]:
        kubeconfig = self.members_kubeconfig or own.kubeconfig
        named = (member.partition("=") for member in self.members)
        return {name: KubeSettings(kubeconfig=kubeconfig, context=context or name) for name, _, context in named}


class TokenSettings(KubeSettings, RemoteSettings, DataDirSettings):
    """Where a token for --server is looked for."""


class UserSettings(Settings):
    me: str | None = Field(
        None, description="The owner that --mine stands for. Default: who your cluster says you are, else your login."
    )


class PriceSettings(Settings):
    prices: ExpandedPath | None = Field(
        None,
        description="A YAML file of prices. `migrate` and `run` store it with the history, `serve` uses it "
        "while none are stored, and for `usage` it is a what-if.",
    )
