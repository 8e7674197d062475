"""Who did what: Kubernetes' audit events, made into actions."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from persist.errors import InvalidRecord
from persist.model.change import Object
from persist.model.notices import Action, Time
from persist.model.text import cut
from persist.settings.kinds import Kind

_YEARS = range(2000, 3000)


class _Part(Struct, frozen=True, rename="camel"):
    pass


class User(_Part, frozen=True):
    username: str = ""


class Target(_Part, frozen=True):
    api_group: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""


class Outcome(_Part, frozen=True):
    code: int = 0


class AuditEvent(_Part, frozen=True, kw_only=True):
    audit_id: Annotated[str, Meta(min_length=1)] = field(name="auditID")
    stage: str
    verb: str
    request_received_timestamp: Time
    user: User = User()
    impersonated_user: User = User()
    source_ips: list[str] = field(name="sourceIPs", default_factory=list)
    user_agent: str = ""
    request_uri: str = field(name="requestURI", default="")
    object_ref: Target = Target()
    response_status: Outcome = Outcome()
    # Anything: a patch is a list, and Azure puts a remark in place of a large body.
    request_object: Any = None
    response_object: Any = None

    @property
    def requested_at(self) -> datetime:
        return self.request_received_timestamp.astimezone(UTC)


def event_of(fields: Object) -> AuditEvent:
    try:
        event = msgspec.convert({name: value for name, value in fields.items() if value}, AuditEvent, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRecord(f"it is not a whole audit event: {error}") from None
    if event.request_received_timestamp.year not in _YEARS:
        raise InvalidRecord("the time of its request is impossible")
    return event


def dig(value: Any, *path: str) -> Any:
    """What lies at this path of maps, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


WRITES = ("create", "update", "patch", "delete", "deletecollection")
SESSIONS = ("exec", "attach", "portforward")
"""A client opens these with `create`, or with `get` if it speaks WebSocket."""
_BOOKKEEPING = ("status", "binding", "finalizers")

_DRY_RUN = re.compile(r"[?&]dryRun=[^&]")
_NAMESPACE = re.compile(r"[a-z0-9-]{1,63}")
_LONGEST_TEXT = 253


class Auditor:
    def __init__(self, kinds: Iterable[Kind], namespaces: Collection[str] = ()) -> None:
        self._kinds = {(kind.api_group, kind.plural): kind.kind for kind in kinds} | {("", "pods"): "Pod"}
        self._namespaces = namespaces

    def actions(self, event: AuditEvent) -> list[Action]:
        """One for each object that the request changed or entered, if that is a job or a pod."""
        target = event.object_ref
        kind = self._kinds.get((target.api_group, target.resource))
        in_scope = target.namespace in self._namespaces if self._namespaces else _NAMESPACE.fullmatch(target.namespace)
        if not (kind and in_scope and _took_effect(event)):
            return []
        return [
            Action(
                audit_id=_text(audit_id) or "",
                api_group=target.api_group,
                kind=kind,
                namespace=target.namespace,
                name=_text(name),
                object_uid=_text(uid),
                verb=event.verb,
                subresource=_text(target.subresource),
                username=_text(event.user.username) or "system:anonymous",
                impersonated_user=_text(event.impersonated_user.username),
                source_ip=_text(next(iter(event.source_ips), None)),
                user_agent=_text(event.user_agent),
                requested_at=event.requested_at,
            )
            for audit_id, name, uid in _objects(event)
        ]


def _took_effect(event: AuditEvent) -> bool:
    code, subresource = event.response_status.code, event.object_ref.subresource
    if subresource in SESSIONS:
        # A session may stay open for days. Its two stages give the same action.
        opened = event.stage in ("ResponseStarted", "ResponseComplete") and (code == 101 or 200 <= code < 300)
        return opened and event.verb in ("create", "get")
    written = event.stage == "ResponseComplete" and event.verb in WRITES and 200 <= code < 300
    return written and subresource not in _BOOKKEEPING and not _is_dry_run(event)


def _is_dry_run(event: AuditEvent) -> bool:
    if _DRY_RUN.search(event.request_uri):
        return True
    # A deletion and an eviction carry their options in the body.
    if event.object_ref.subresource == "eviction":
        return bool(dig(event.request_object, "deleteOptions", "dryRun"))
    return event.verb.startswith("delete") and bool(dig(event.request_object, "dryRun"))


def _objects(event: AuditEvent) -> list[tuple[str, Any, Any]]:
    """Each action's ID, name and UID. A request's UID is whatever the client wrote, so only the response counts."""
    response = event.response_object
    if event.verb == "deletecollection" and isinstance(items := dig(response, "items"), list):
        named = [(dig(item, "metadata", "name"), dig(item, "metadata", "uid")) for item in items]
        return [(f"{event.audit_id}/{uid}", name, uid) for name, uid in named]
    name = dig(response, "metadata", "name") or event.object_ref.name
    return [(event.audit_id, name, dig(response, "metadata", "uid") or dig(response, "details", "uid"))]


def _text(value: Any) -> str | None:
    if not (value and isinstance(value, str)):
        return None
    return cut(value, _LONGEST_TEXT).encode(errors="replace").decode()
