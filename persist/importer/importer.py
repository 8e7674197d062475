"""Telling what each document is, and making changes of it."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from persist.errors import InvalidRecord
from persist.importer.documents import (
    NOT_UTF8,
    SAMPLE_LENGTH,
    TOO_DEEP,
    Document,
    ParseError,
    Skipped,
    Source,
    sample_of,
)
from persist.importer.inventories import Inventories
from persist.importer.objects import Objects
from persist.importer.spool import Spool
from persist.model.change import Change, ChangeType, Object, Operation, Reject, decode_change, encode_change
from persist.model.limits import MAX_NESTING, MAX_RECORD_BYTES, TOO_LARGE
from persist.model.notices import CapturedLog, read_notice, refuse_future
from persist.model.origin import Origin
from persist.normalize.audit import Auditor
from persist.normalize.audit_logs import is_log_record, read_audit_event
from persist.normalize.catalog import Catalog
from persist.redaction import Redactor, StoredRedactor
from persist.settings.collector import OtherPods

_ATTRIBUTES_BYTES = 4096  # what a change adds to its data and stamps, at most
_MOST_SKIPPED_KINDS = 200
# A Secret's kind comes after its data, so a broken one may not show it.
_NEVER_KEPT = re.compile(
    r"""kind\W{1,8}Secret\b|\b(?:data|stringData)["']?\s*:(?!\s*\{"(?:apiVersion|kind)")"""
    r"|(?i:requestURI|(?:request|response)Object)|protoPayload"
)
_TOKEN_CHARACTERS = string.ascii_letters + string.digits + "+/=_.-:"


class Importer:
    def __init__(
        self,
        origin: Origin,
        catalog: Catalog,
        redactor: Redactor,
        complain: Callable[[str], None],
        other_pods: OtherPods = OtherPods.GPU,
    ) -> None:
        """`complain` hears of each record that cannot be read, with its place."""
        self.kept: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.broken = 0
        self.rejected = 0  # those of the broken of which something could be kept
        self.origin = origin
        self._redactor = redactor
        self._complain = complain
        self._objects = Objects(origin, catalog, redactor, other_pods)
        self._inventories = Inventories(origin, catalog, other_pods)
        self._auditor = Auditor(catalog.kinds)
        self._unstamped, self._quoting = Spool(), Spool()
        self._stored = StoredRedactor(redactor)

    @property
    def cluster_uid(self) -> str | None:
        return self._objects.cluster_uid

    def records(self, source: Source, advance: Callable[[int], None] = lambda _: None) -> Iterator[Change | Reject]:
        for found in source.read(advance):
            is_archived = isinstance(found, Document) and _is_change(found.value)
            for result in self._convert(found, source.time) if isinstance(found, Document) else [found]:
                if isinstance(result, Change):
                    self.kept[result.kind or result.type.name.lower()] += 1
                    if self._objects.lacks_stamps(result):
                        self._unstamped.add(result)
                    if is_archived and (result.type is ChangeType.LOG or result.kind == "Event"):
                        self._quoting.add(result)
                    else:
                        yield result
                elif isinstance(result, Skipped):
                    known = result.what in self.skipped or len(self.skipped) < _MOST_SKIPPED_KINDS
                    self.skipped[result.what if known else "other"] += 1
                elif reject := self._reject(source, result):
                    self.rejected += 1
                    yield reject

    def held_back(self) -> Iterator[Change]:
        """After the last source: the pods and jobs that came before their Nodes and Namespaces, with their stamps.

        Also an archive's logs and Events. They may quote a value that only today's rules have found in their pod.
        """
        waiting = self._unstamped.drain(self._objects.has_stamps)
        yield from filter(None, (self._objects.stamped(it) for it in waiting if isinstance(it, Change)))
        for it in self._quoting.drain():
            if isinstance(it, Change):
                yield replace(self._stored.change(it), id=it.id)

    def _convert(self, document: Document, time: datetime) -> Sequence[Change | Skipped | ParseError]:
        try:
            results = self._changes(document.value, time)
            for result in results:
                if isinstance(result, Change):
                    _check_limits(result, document.value)
                    refuse_future(result, datetime.now(UTC))
            return results
        except InvalidRecord as error:
            reason = str(error)
        except RecursionError:
            reason = TOO_DEEP
        except UnicodeError:
            reason = NOT_UTF8
        return [ParseError(reason, document.location, sample_of(document.value))]

    def _changes(self, value: Any, time: datetime) -> Sequence[Change | Skipped]:
        if value is None:
            return []
        if not isinstance(value, dict):
            raise InvalidRecord("it is not a Kubernetes object, a watch event, a change or an audit event")
        if _is_change(value):
            return [self._archived(value)]
        if "type" in value and "object" in value and "kind" not in value:
            return [self._watched(value, time)]
        if "verb" in value and isinstance(value.get("event"), dict):  # eventrouter's wrapping
            value = value["event"]
        if is_log_record(value):
            return self._audited(value)
        return [self._object(value, Operation.LISTED, time)]

    def _object(self, obj: Object, operation: Operation, time: datetime) -> Change | Skipped:
        result = self._objects.change(obj, operation, time)  # to which a Node gives stamps too
        if self._inventories.covers(obj):
            return self._inventories.change(self._redactor.object(obj), operation, time)
        return result

    def _watched(self, event: Object, time: datetime) -> Change | Skipped:
        name = str(event["type"]).strip().upper()
        if name in ("BOOKMARK", "ERROR"):
            return Skipped(f"watch {name}")
        if name not in Operation.__members__ or not isinstance(event["object"], dict):
            raise InvalidRecord("it is not a watch event: that has an object, and the type ADDED, MODIFIED or DELETED")
        return self._object(event["object"], Operation(name), time)

    def _audited(self, record: Object) -> Sequence[Change | Skipped]:
        event = read_audit_event(record)
        if event is None:
            return [Skipped("other log line")]
        changes = [action.change(self.origin, action.requested_at) for action in self._auditor.actions(event)]
        return changes or [Skipped("other audit event")]

    def _archived(self, record: Object) -> Change | Skipped:
        """It keeps its identity, though today's rules may redact more of it."""
        change = decode_change(encode_change(record))
        data = record["data"]
        if change.type is not ChangeType.OBJECT:
            data = read_notice(change)
            if isinstance(data, CapturedLog):
                text = data.text and self._redactor.text(data.text)
                data = replace(data, text=text, excerpt=self._redactor.text(data.excerpt))
        elif not isinstance(data, dict):
            raise InvalidRecord("its data is not an object")
        elif "Secret" in (change.kind, data.get("kind")):
            return Skipped("Secret")
        else:
            self._stored.object(data, change.subject)
        return replace(change, data=Raw(encode_change(data)), stamps=self._redactor.text(change.stamps))

    def _reject(self, source: Source, broken: ParseError) -> Reject | None:
        self.broken += 1
        reason = f"{source.name}{broken.location}: {self._redactor.text(broken.reason)}"
        reason = reason.encode(errors="backslashreplace").decode()
        self._complain(reason)
        if not broken.sample:
            return None
        sample = broken.sample
        if _NEVER_KEPT.search(sample):
            sample = f"Not kept, as it may hold a Secret or an audited request: {source.name}{broken.location}"
        elif len(sample) >= SAMPLE_LENGTH:
            sample = sample.rstrip(_TOKEN_CHARACTERS) or "…"  # half a credential may have lost its shape
        return Reject(*self.origin, reason, self._redactor.payload(sample.encode(errors="backslashreplace")))


def _is_change(value: Any) -> bool:
    return isinstance(value, dict) and "specversion" in value


def _check_limits(change: Change, value: Any) -> None:
    if len(change.data) + 2 * len(change.stamps) + _ATTRIBUTES_BYTES > MAX_RECORD_BYTES:
        raise InvalidRecord(TOO_LARGE)
    content = bytes(change.data)
    if content.count(b"{") + content.count(b"[") > MAX_NESTING and _depth(value) > MAX_NESTING:
        raise InvalidRecord(TOO_DEEP)


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level:
        depth += 1
        children = (child for parent in level for child in (parent.values() if type(parent) is dict else parent))
        level = [child for child in children if type(child) in (dict, list)]
    return depth
