"""Reading what lists and watches send, without decoding more of an object than is needed."""

import re
from collections.abc import Iterator
from typing import Any, Literal, TypedDict, TypeVar, cast

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from persist.errors import InvalidRecord
from persist.model.change import Object
from persist.model.limits import MAX_NESTING, MAX_RECORD_BYTES, check_size
from persist.model.text import CUT_MARK

T = TypeVar("T")


class WatchEvent(Struct, gc=False):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Raw


class _ListMetadata(
    Struct, rename={"version": "resourceVersion", "next": "continue", "remaining": "remainingItemCount"}
):
    version: str
    next: str | None = None
    remaining: int | None = None


class Page(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


class Head(Struct, rename="camel", gc=False):
    uid: str
    name: str
    resource_version: str
    namespace: str = ""


class _Headed(Struct, gc=False):
    metadata: Head


class _Writer(TypedDict, total=False):
    """Without `fieldsV1`, which is nearly half of a pod and is never kept."""

    manager: Any
    operation: Any
    subresource: Any
    time: Any


class _Closed(Struct, rename="camel", kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class _UsualMetadata(_Closed, kw_only=True):
    resource_version: str
    uid: str | UnsetType = UNSET
    name: str | UnsetType = UNSET
    generate_name: Any = UNSET
    namespace: str | UnsetType = UNSET
    generation: Any = UNSET
    creation_timestamp: Any = UNSET
    deletion_timestamp: Any = UNSET
    deletion_grace_period_seconds: Any = UNSET
    labels: dict[str, str] | UnsetType = UNSET
    annotations: Any = UNSET
    owner_references: list[Object] | UnsetType = UNSET
    finalizers: Any = UNSET
    managed_fields: list[_Writer] | UnsetType = UNSET


class _Usual(_Closed, kw_only=True):
    """The outline of a pod and of nearly every job. Whatever has other fields is decoded whole."""

    api_version: Any = UNSET
    kind: Any = UNSET
    metadata: _UsualMetadata
    spec: Raw | UnsetType = UNSET
    status: Raw | UnsetType = UNSET


_usual = msgspec.json.Decoder(_Usual)
_values = msgspec.json.Decoder()
_events = msgspec.json.Decoder(WatchEvent)
_pages = msgspec.json.Decoder(Page)
_heads = msgspec.json.Decoder(_Headed)
_objects = msgspec.json.Decoder(Object)
_MISSHAPEN = "it does not have the shape of a Kubernetes object"
_USUAL_OPENING = re.compile(rb'\{"type":"(ADDED|MODIFIED|DELETED)","object":')
_STRING_OR_BRACKET = re.compile(rb'"(?>[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


def read_event(line: bytes) -> WatchEvent:
    check_size(line)
    if (opening := _USUAL_OPENING.match(line)) and line.endswith(b"}}"):
        # Saves a pass over the object, which is checked when it is read.
        return WatchEvent(cast(Any, opening[1].decode()), Raw(memoryview(line)[opening.end() : -1]))
    return _decode(_events, line)


def read_page(content: bytes) -> Page:
    return _decode(_pages, content)


def read_head(content: Raw) -> Head:
    return _decode(_heads, content).metadata


def read_outline(content: Raw) -> Object:
    """As `read_whole`, but `spec` and `status` may be left Raw, for whoever turns out to need them."""
    try:
        return cast(Object, msgspec.to_builtins(_usual.decode(content), builtin_types=(Raw,)))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return read_whole(content)


def read_whole(content: Raw) -> Object:
    """An object that is sure to have a resourceVersion."""
    obj = read_object(content)
    metadata = obj.get("metadata")
    if type(metadata) is dict and type(metadata.get("resourceVersion")) is type(metadata.get("uid", "")) is str:
        return obj
    raise InvalidRecord(_MISSHAPEN)


def read_part(part: Any) -> Any:
    """The `spec` or `status` of an outline."""
    return _decode(_values, part) if isinstance(part, Raw) else part


def read_object(content: bytes | Raw) -> Object:
    return _decode(_objects, content)


def _decode(decoder: msgspec.json.Decoder[T], content: bytes | Raw) -> T:
    try:
        try:
            return decoder.decode(content)
        except RecursionError:
            # The server takes deeper nesting than we can decode, and one such object must not spoil its whole page.
            return decoder.decode(b"".join(_shallow_parts(bytes(content))))
    except msgspec.ValidationError:
        raise InvalidRecord(_MISSHAPEN) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidRecord("it is not valid JSON") from None


def _shallow_parts(content: bytes) -> Iterator[bytes]:
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(content):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == MAX_NESTING // 2:
                yield content[start : token.start()] + msgspec.json.encode(CUT_MARK)
        elif token[0] in (b"]", b"}"):
            if depth == MAX_NESTING // 2:
                start = token.end()
            depth -= 1
    yield content[start:]


class Lines:
    """Splits a stream at newlines. Of a line over the limit, only enough is held for `read_event` to refuse it."""

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self.unfinished:
            lines[0] = bytes(self.unfinished) + lines[0]
            self.unfinished.clear()
        if len(self.unfinished) <= MAX_RECORD_BYTES:
            self.unfinished += rest
        return [line for line in lines if line and not line.isspace()]
