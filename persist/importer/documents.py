"""What a source is and what it yields, and opening lists so that each item is a document with its own kind."""

import json
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, TypeAlias

from persist.model.change import Object
from persist.model.limits import MAX_NESTING, MIB

TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
NOT_UTF8 = "it holds bytes that are not UTF-8; save the file as UTF-8"
SAMPLE_LENGTH = 64 * 1024
"""How much of a broken record is kept."""


class Location(NamedTuple):
    line: int | None = None
    item: int | None = None  # in a list, from 1

    def __str__(self) -> str:
        return "".join(f", {name} {number}" for name, number in zip(self._fields, self, strict=True) if number)


class Document(NamedTuple):
    value: Any  # as decoded from JSON
    location: Location
    envelope: Object | None = None  # for an item: the other fields of its list, as far as they have been read


class ParseError(NamedTuple):
    reason: str
    location: Location
    sample: str = ""  # not redacted yet


class Skipped(NamedTuple):
    what: str


Found: TypeAlias = Document | ParseError | Skipped


class Source(ABC):
    name: str  # for messages, so with no password in it
    time: datetime  # for objects that have no time of their own
    size: int | None = None  # in any unit, if it is known

    @abstractmethod
    def read(self, advance: Callable[[int], None]) -> Iterator[Found]:
        """Yield objects, watch events, changes or audit events, telling `advance` of each step through `size`."""


# Kubernetes, then the logs of Azure, AWS (twice) and Google.
_ITEMS = ("items", "records", "logEvents", "events", "entries")


def sample_of(value: Any) -> str:
    try:
        return json.dumps(value, separators=(",", ":"))[:SAMPLE_LENGTH]
    except RecursionError:
        return "Not kept, as it is nested too deeply."


def holds_items(envelope: Object, key: str) -> bool:
    return key in _ITEMS and str(envelope.get("kind", "List")).endswith("List")


def open_lists(found: Iterator[Found]) -> Iterator[Found]:
    # A typed list names its items' kind once, and with sorted keys it does so after them.
    with SpooledTemporaryFile(8 * MIB) as waiting:
        envelope: Object | None = None

        def release() -> Iterator[Document]:
            end = waiting.tell()
            waiting.seek(0)
            while waiting.tell() < end:
                value, location = pickle.load(waiting)
                yield _typed(Document(value, location, envelope))
            waiting.seek(0)

        for each in _flattened(found):
            if not isinstance(each, Document):
                yield each
                continue
            if each.envelope is not envelope:
                yield from release()
                envelope = each.envelope
            if envelope is not None and _lacks_kind(each) and not {"apiVersion", "kind"} <= envelope.keys():
                may_be_secret = "data" in each.value or "stringData" in each.value  # which must not reach the disk
                pickle.dump(({"metadata": {}} if may_be_secret else each.value, each.location), waiting)
            else:
                yield _typed(each)
        yield from release()


def _flattened(found: Iterator[Found], depth: int = 0) -> Iterator[Found]:
    for each in found:
        if not isinstance(each, Document):
            yield each
        elif depth > MAX_NESTING:
            yield ParseError(TOO_DEEP, each.location)
        elif isinstance(each.value, list):
            yield from _flattened(_items(each, each.value, None), depth + 1)
        elif isinstance(each.value, dict) and (key := _items_key(each.value)):
            yield from _flattened(_items(each, each.value[key] or [], each.value), depth + 1)
        else:
            yield each


def _items_key(value: Object) -> str | None:
    keys = (key for key in _ITEMS if key in value and isinstance(value[key], list | None) and holds_items(value, key))
    return next(keys, None)


def _items(document: Document, items: list[object], envelope: Object | None) -> Iterator[Document]:
    for number, item in enumerate(items, 1):
        yield Document(item, document.location._replace(item=document.location.item or number), envelope)


def _lacks_kind(document: Document) -> bool:
    value = document.value
    return isinstance(value, dict) and "metadata" in value and not (value.get("kind") and value.get("apiVersion"))


def _typed(document: Document) -> Document:
    if document.envelope and _lacks_kind(document):
        kind = str(document.envelope.get("kind", "")).removesuffix("List")
        if kind:
            document.value["kind"] = document.value.get("kind") or kind
            document.value["apiVersion"] = document.value.get("apiVersion") or document.envelope.get("apiVersion")
    return document
