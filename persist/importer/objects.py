"""Making changes of Kubernetes objects, as the collector would have, with what a plain manifest lacks filled in."""

import re
import unicodedata
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any
from uuid import UUID

import msgspec
from msgspec.structs import replace

from persist.errors import InvalidRecord
from persist.importer.documents import Skipped
from persist.model.change import (
    IMPORTED_EPOCH,
    Change,
    Object,
    Operation,
    Stamps,
    decode_json,
    encode_change,
    is_imported,
    object_change,
)
from persist.model.limits import CLOCK_TOLERANCE
from persist.model.origin import NAMESPACE_PATTERN, Origin
from persist.model.text import cut, parse_quantity
from persist.normalize.catalog import Catalog
from persist.normalize.decoding import coerce, text_at, value_at, values_at
from persist.normalize.identity import is_orphan
from persist.normalize.nodes import claim_names
from persist.normalize.times import newest_time
from persist.redaction import Redactor
from persist.settings.collector import OtherPods

_POD = ("", "Pod")
_NODE = ("", "Node")
_NAMESPACE = ("", "Namespace")
_CLAIM = ("resource.k8s.io", "ResourceClaim")
_WORKLOAD = ("kueue.x-k8s.io", "Workload")
_EVENTS = (("", "Event"), ("events.k8s.io", "Event"))
_LONGEST = {"name": 253, "generateName": 253, "namespace": 63, "uid": 128, "resourceVersion": 20}
_UNPRINTABLE = re.compile(r"[\x00-\x1f]")
_NAMESPACE_NAME = re.compile(NAMESPACE_PATTERN)


class Objects:
    """Nodes, Namespaces and ResourceClaims are not kept, but they stamp pods and jobs."""

    def __init__(
        self, origin: Origin, catalog: Catalog, redactor: Redactor, other_pods: OtherPods = OtherPods.GPU
    ) -> None:
        self.cluster_uid: str | None = None  # once the namespace kube-system has been read
        self._origin = origin
        self._catalog = catalog
        self._redactor = redactor
        self._other_pods = other_pods
        self._job_kinds = {kind.kind for kind in catalog.kinds}
        self._spellings = {(kind.api_group, _letters(kind.kind)): kind.kind for kind in catalog.kinds}
        self._nodes: dict[str | None, Stamps] = {}
        self._namespaces: dict[str | None, Stamps] = {}
        self._claims: dict[tuple[str, str], tuple[int, float]] = {}  # the newest allocation's version and GPUs

    def change(self, obj: Object, operation: Operation, fallback_time: datetime) -> Change | Skipped:
        kind = _kind_of(obj)
        if kind in (_NODE, _NAMESPACE, _CLAIM):
            self._note_stamps(kind, self._redactor.object(obj))
        if kind == _NAMESPACE and text_at(obj, "metadata.name") == "kube-system":
            self.cluster_uid = text_at(obj, "metadata.uid")
        if skipped := self._why_skipped(kind, obj):
            return Skipped(skipped)
        _check_metadata(obj)
        self._redactor.object(obj)
        _mend_namespaces(obj)
        _check_quantities(obj.get("spec"))
        _complete_metadata(obj, self._origin)
        now = datetime.now(UTC)
        time = newest_time(obj, now + CLOCK_TOLERANCE) or min(fallback_time, now)
        return object_change(self._origin, obj, operation, IMPORTED_EPOCH, time, self._stamps(kind, obj))

    @property
    def has_stamps(self) -> bool:
        return bool(self._nodes or self._namespaces or self._claims)

    def lacks_stamps(self, change: Change) -> bool:
        kind = change.apigroup, change.kind
        if not (is_imported(change.sequence or "") and (kind == _POD or self._catalog.kind(*kind))):
            return False
        if kind != _POD or not change.stamps:
            return not change.stamps
        stamps = decode_json(change.stamps, Stamps)
        lacks_node = stamps == Stamps(namespace_labels=stamps.namespace_labels)
        return lacks_node or stamps.namespace_labels is None or b'"resourceClaims"' in bytes(change.data)

    def stamped(self, change: Change) -> Change | None:
        """The same change again, if its Node, its Namespace or its claims have been read since."""
        pod_or_job = decode_json(change.data, dict)
        stamps = self._stamps((change.apigroup, change.kind), pod_or_job)
        names = claim_names(values_at(pod_or_job, "spec.resourceClaims.*"), pod_or_job)
        if claimed := sum(self._claims.get((change.namespace, name), (0, 0.0))[1] for name in sorted(names)):
            stamps = replace(stamps or Stamps(), claimed_gpus=claimed)
        text = encode_change(stamps).decode() if stamps else change.stamps
        return None if text == change.stamps else replace(change, stamps=text)

    def _why_skipped(self, kind: tuple[str, str], obj: Object) -> str | None:
        if kind == _POD:
            owners = (_reference(owner) for owner in values_at(obj, "metadata.ownerReferences.*"))
            of_job = any(owner == _POD or self._catalog.kind(*owner) for owner in owners) or self._catalog.link(obj)
            labels = coerce(value_at(obj, "metadata.labels"), dict[str, str]) or {}
            orphan = is_orphan(value_at(obj, "metadata.ownerReferences"), labels)
            if of_job or orphan or self._other_pods is OtherPods.ALL:
                return None
            chosen = self._other_pods is OtherPods.GPU and self._catalog.asks_for_accelerator(obj)
            return None if chosen else "Pod of no job"
        if kind in _EVENTS:
            about = text_at(obj, "involvedObject.kind", "regarding.kind")
            node_warning = about == "Node" and obj.get("type") == "Warning"
            return None if about in self._job_kinds or about in ("Pod", "Workload") or node_warning else "other Event"
        if kind == _WORKLOAD or self._catalog.kind(*kind):
            return None
        group, name = kind
        if meant := self._spellings.get((group, _letters(name))):
            raise InvalidRecord(f"its kind is misspelt: write {meant}")
        return cut(f"{name}.{group}" if "." in group or name in self._job_kinds else name, 100)

    def _note_stamps(self, kind: tuple[str, str], obj: Object) -> None:
        name = text_at(obj, "metadata.name") or ""
        if kind == _NODE:
            self._nodes[name] = self._catalog.read_node(obj).stamps
        elif kind == _NAMESPACE:
            labels = coerce(value_at(obj, "metadata.labels"), dict[str, str])
            self._namespaces[name.strip().lower()] = Stamps(namespace_labels=labels)
        elif gpus := self._catalog.claimed_gpus(obj):  # a claim loses its allocation when its pods end
            key = (text_at(obj, "metadata.namespace") or "").strip().lower() or "default", name
            version = coerce(value_at(obj, "metadata.resourceVersion"), int) or 0
            self._claims[key] = max(self._claims.get(key, (0, 0.0)), (version, gpus))

    def _stamps(self, kind: tuple[str, str], obj: Object) -> Stamps | None:
        if not (self.has_stamps and (kind == _POD or self._catalog.kind(*kind))):
            return None
        namespace = self._namespaces.get(text_at(obj, "metadata.namespace"))
        node = self._nodes.get(text_at(obj, "spec.nodeName")) if kind == _POD else None
        return replace(node, namespace_labels=namespace.namespace_labels) if node and namespace else node or namespace


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text[:100]).lower()))


def _reference(value: Any) -> tuple[str, str]:
    return (text_at(value, "apiVersion") or "").rpartition("/")[0], text_at(value, "kind") or ""


def _kind_of(obj: Object) -> tuple[str, str]:
    # Event exporters write what a typed client gave them, which has neither field.
    for mark, version in (("involvedObject", "v1"), ("regarding", "events.k8s.io/v1")):
        if mark in obj:
            obj.update(kind=obj.get("kind") or "Event", apiVersion=obj.get("apiVersion") or version)
    for field in ("kind", "apiVersion"):
        if not (obj.get(field) and isinstance(obj[field], str)):
            raise InvalidRecord(f"it has no {field}, so it is not a Kubernetes object")
        obj[field] = obj[field].strip()
    return _reference(obj)


def _check_metadata(obj: Object) -> None:
    metadata = obj.get("metadata")
    if not isinstance(metadata, dict) or not (metadata.get("name") or metadata.get("generateName")):
        raise InvalidRecord("it has no metadata.name")
    for field, longest in _LONGEST.items():
        value = metadata.get(field)
        if type(value) is int:  # YAML without its quotes
            value = metadata[field] = str(value)
        if value is not None and (type(value) is not str or len(value) > longest or _UNPRINTABLE.search(value)):
            raise InvalidRecord(f"its metadata.{field} is not text of up to {longest} characters")
    writers = metadata.get("managedFields")
    if writers and not (isinstance(writers, list) and all(map(_is_writer, writers))):
        del metadata["managedFields"]


def _is_writer(writer: Any) -> bool:
    return isinstance(writer, dict) and isinstance(writer.get("time"), str | None)


def _complete_metadata(obj: Object, origin: Origin) -> None:
    metadata = obj["metadata"]
    metadata["namespace"] = metadata.get("namespace") or "default"
    metadata["resourceVersion"] = metadata.get("resourceVersion") or "0"
    if not metadata.get("uid"):
        content = msgspec.json.encode([origin.cluster, obj], order="sorted")
        metadata["uid"] = str(UUID(bytes=blake2b(content, digest_size=16).digest()))
    metadata["name"] = metadata.get("name") or metadata["generateName"][:58] + metadata["uid"][:5]


def _mend_namespaces(obj: Object) -> None:
    """No cluster has a namespace `LAB` or ` lab `, so these can only mean `lab`."""
    for part in ("metadata", "involvedObject", "regarding"):
        if written := text_at(obj, f"{part}.namespace"):
            name = obj[part]["namespace"] = written.strip().lower()
            if name and not _NAMESPACE_NAME.fullmatch(name):
                raise InvalidRecord(f"its namespace {written[:70]!r} is not valid: use letters, digits and dashes")


def _check_quantities(spec: Any) -> None:
    """Stored without its request, a job would be billed as if it held nothing."""
    for role in filter(None, (coerce(value_at(spec, name), dict) for name in ("driver", "executor"))):  # Spark's
        for path in ("cores", "coreRequest", "gpu.quantity"):
            _check_quantity(value_at(role, path), path)
    waiting = [spec]
    for value in waiting:
        if type(value) is list:
            waiting += value
        if type(value) is not dict:
            continue
        waiting += value.values()
        if not (resources := value.get("resources") or value.get("resourcesPerNode")):
            continue
        for part in ("requests", "limits"):
            for name, quantity in (coerce(value_at(resources, part), dict) or {}).items():
                if name[:1].isdigit() and quantity is None:  # as YAML reads {cpu: 1,5}
                    raise InvalidRecord(f"in its {part}, a quantity has a comma before {name[:40]}: write a point")
                _check_quantity(quantity, f"{part} for {name[:100]}")


def _check_quantity(quantity: Any, where: str) -> None:
    try:
        parse_quantity(0 if quantity is None else quantity)
    except InvalidRecord as error:
        raise InvalidRecord(f"in its {where}, {error}") from None
