"""Finding audit events in each cloud provider's log records."""

import re
from typing import Any

import msgspec

from persist.errors import InvalidRecord
from persist.model.change import Object, decode_json
from persist.normalize.audit import AuditEvent, dig, event_of

# Where the event lies as JSON text: CloudWatch, its Logs Insights, the AzureDiagnostics table, Azure's exports.
_WRAPPERS = (("message",), ("@message",), ("log_s",), ("properties", "log"))
_AKS_COLUMNS = {
    "AuditId": "auditID",
    "Stage": "stage",
    "Verb": "verb",
    "RequestReceivedTime": "requestReceivedTimestamp",
    "User": "user",
    "SourceIps": "sourceIPs",
    "UserAgent": "userAgent",
    "RequestUri": "requestURI",
    "ObjectRef": "objectRef",
    "ResponseStatus": "responseStatus",
    "RequestObject": "requestObject",
    "ResponseObject": "responseObject",
}
_STRUCTURED = ("user", "impersonatedUser", "sourceIPs", "objectRef", "responseStatus")
_BODIES = ("requestObject", "responseObject")
_GKE_RESOURCE = re.compile(
    r"(?P<apiGroup>[^/]+)/[^/]+/namespaces/(?P<namespace>[^/]+)/(?P<resource>[^/]+)"
    r"(?:/(?P<name>[^/]*)(?:/(?P<subresource>[^/]+))?)?"
)


def is_log_record(record: Object) -> bool:
    """Whether this comes from one of the logs that hold audit events, among other things."""
    if "metadata" in record:
        return False
    own = any(mark in record for mark in ("auditID", "AuditId", "protoPayload", "logName"))
    return own or str(record.get("apiVersion")).startswith("audit.k8s.io/") or _wrapped(record) is not None


def read_audit_event(record: Object) -> AuditEvent | None:
    """None for a log's other records, such as the scheduler's lines."""
    if "logName" in record or "protoPayload" in record:
        return _from_gke(record)
    if "AuditId" in record:
        record = {field: record.get(column) for column, field in _AKS_COLUMNS.items()}
    elif "auditID" not in record and (wrapped := _wrapped(record)) is not None:
        if isinstance(wrapped, str):
            if not wrapped.lstrip().startswith("{") or '"auditID"' not in wrapped:
                return None
            wrapped = decode_json(wrapped, Object)
        if "auditID" not in wrapped:
            return None
        record = wrapped
    return event_of(_with_structure(record))


def _wrapped(record: Object) -> str | Object | None:
    return next((value for path in _WRAPPERS if isinstance(value := dig(record, *path), str | dict)), None)


def _with_structure(record: Object) -> Object:
    """SLS and Log Analytics hold each nested field as JSON text."""
    decoded = {
        name: _decoded(record[name], name) for name in _STRUCTURED + _BODIES if isinstance(record.get(name), str)
    }
    return record | decoded


def _decoded(text: str, name: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        if name in _BODIES or text in ("", "None"):
            return None
        raise InvalidRecord(f"its {name} is not JSON") from None


def _from_gke(entry: Object) -> AuditEvent | None:
    payload = entry.get("protoPayload")
    resource = _GKE_RESOURCE.match(str(dig(payload, "resourceName")))
    if not resource or dig(payload, "serviceName") not in ("k8s.io", None):
        return None
    target = resource.groupdict("")
    still_open = dig(entry, "operation", "first") and not dig(entry, "operation", "last")
    address = dig(payload, "requestMetadata", "callerIp")
    return event_of(
        {
            "auditID": dig(entry, "operation", "id") or entry.get("insertId"),
            "stage": "ResponseStarted" if still_open else "ResponseComplete",
            "verb": str(dig(payload, "methodName") or "").rpartition(".")[2],
            "requestReceivedTimestamp": entry.get("timestamp"),
            "user": {"username": dig(payload, "authenticationInfo", "principalEmail") or ""},
            "sourceIPs": [address] if address else [],
            "userAgent": dig(payload, "requestMetadata", "callerSuppliedUserAgent"),
            "objectRef": target | {"apiGroup": "" if target["apiGroup"] == "core" else target["apiGroup"]},
            # Its codes are gRPC's, in which success is 0 or left out.
            "responseStatus": {"code": 400 if dig(payload, "status", "code") else 200},
            "requestObject": dig(payload, "request"),
            "responseObject": dig(payload, "response"),
        }
    )
