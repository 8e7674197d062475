"""Where a change comes from, a cluster in a region, and the keys under which the archive keeps its objects."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from persist.errors import InvalidRecord

NAME_PATTERN = r"[a-z0-9][a-z0-9.-]{0,99}"
NAMESPACE_PATTERN = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_SOURCE = re.compile(f"/regions/({NAME_PATTERN})/clusters/({NAME_PATTERN})")


class Origin(NamedTuple):
    region: str
    cluster: str

    @property
    def source(self) -> str:
        return f"/regions/{self.region}/clusters/{self.cluster}"


class ClusterIdentity(Struct, frozen=True, omit_defaults=True, gc=False):
    """What tells one cluster from another, whatever they are called."""

    uid: str | None = None  # of the kube-system namespace, where it may be read
    cas: tuple[str, ...] = ()  # a digest of each certificate of the API server's CA
    server: str = ""  # a digest of its URL
    accepted: int = 0  # the Unix millisecond at which it was declared a new cluster, with --accept-new-cluster

    def is_same(self, other: "ClusterIdentity") -> bool:
        """Clusters may share a CA, and a URL, but hardly both."""
        if self.uid and other.uid:
            return self.uid == other.uid
        return self.server == other.server and not set(self.cas).isdisjoint(other.cas)

    def difference(self, other: "ClusterIdentity") -> str | None:
        """What proves that these are two clusters. One cluster may have several URLs."""
        if self.uid and other.uid:
            return None if self.uid == other.uid else f"kube-system UID {self.uid}, here {other.uid}"
        return (
            "its API server has another CA" if self.cas and other.cas and set(self.cas).isdisjoint(other.cas) else None
        )

    def names(self, known: Mapping[str, "ClusterIdentity"]) -> list[str]:
        return [name for name, other in known.items() if self.is_same(other)]

    def conflict(self, name: str, known: Mapping[str, "ClusterIdentity"]) -> str | None:
        """Why this cluster cannot have that name: a name has one cluster, and a cluster one name."""
        if name in known and (difference := known[name].difference(self)):
            return name_taken(name, difference)
        if name not in known and (names := self.names(known)):
            return (
                f'This cluster is already recorded as "{names[0]}", and its jobs would count again as "{name}". '
                f"Pass --cluster {names[0]}, or --accept-new-cluster if this is a copy or the workers refuse that name."
            )
        return None


class StoredCluster(NamedTuple):
    """What the database knows of a cluster."""

    region: str
    cluster: str
    cluster_uid: str | None
    first_seen_at: datetime
    last_seen_at: datetime
    collected: bool
    retired_at: datetime | None
    access_cluster: str | None
    identity: str | None  # as JSON

    @property
    def origin(self) -> Origin:
        return Origin(self.region, self.cluster)

    @property
    def retired(self) -> bool:
        return self.retired_at is not None and self.retired_at >= self.last_seen_at

    @property
    def cluster_identity(self) -> ClusterIdentity | None:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.identity or "", type=ClusterIdentity)
        return ClusterIdentity(self.cluster_uid) if self.cluster_uid else None


def name_taken(name: str, proof: str) -> str:
    return (
        f'The name "{name}" belongs to another cluster ({proof}). '
        "Choose another with --cluster, or pass --accept-new-cluster if this one replaces it."
    )


@lru_cache(maxsize=4096)
def parse_source(source: str) -> Origin:
    match = _SOURCE.fullmatch(source)
    if not match:
        raise InvalidRecord("its source is not /regions/REGION/clusters/CLUSTER")
    return Origin(match[1], match[2])


def fit_name(text: str) -> str:
    """Make any text, such as a kubeconfig context's name, into a valid region or cluster name."""
    # The end is kept because cloud contexts put the cluster's own name last.
    return re.sub(r"[^a-z0-9.-]+", "-", text.lower())[-100:].strip(".-") or "default"


def key_part(text: str) -> str:
    """Make users' text one harmless step of a path. Valid Kubernetes names stay as they are."""
    quoted = quote(text, safe="")
    return quoted.replace(".", "%2E") if quoted.startswith(".") else quoted or "%00"


def region_prefix(region: str) -> str:
    return f"region={region}/"


def cluster_prefix(origin: Origin) -> str:
    return f"{region_prefix(origin.region)}cluster={origin.cluster}/"


def record_key(origin: Origin, namespace: str, name: str, uid: str) -> str:
    return f"{cluster_prefix(origin)}jobs/{key_part(namespace)}/{key_part(name)}/{key_part(uid)}/record.json"


def log_key(origin: Origin, namespace: str, pod_name: str, pod_uid: str, container: str, run: int) -> str:
    pod = f"{key_part(namespace)}/{key_part(pod_name)}/{key_part(pod_uid)}"
    return f"{cluster_prefix(origin)}logs/{pod}/{key_part(container)}.{run}.log.zst"
