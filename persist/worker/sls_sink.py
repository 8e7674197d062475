"""The `sls` sink: Kubernetes Events to Alibaba Cloud's Simple Log Service, with the keys that KubeDL wrote."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from persist.errors import InvalidRecord, PersistError, Unavailable
from persist.model.change import Change, ChangeType, Operation, Reject, digest
from persist.model.limits import MIB
from persist.model.snapshots import EventSnapshot
from persist.model.text import cut
from persist.model.times import rfc3339
from persist.normalize.catalog import Catalog
from persist.runtime.batching import BatchLimits
from persist.runtime.rrsa import Rrsa, has_rrsa
from persist.settings.sources import flag_of
from persist.settings.storage import SlsSettings
from persist.worker.sink import Sink, SinkContext

log = logging.getLogger(__name__)

# Within the strictest limits that Alibaba has published: 4,096 logs and 3 MB a call, and 1 MB a value.
_CALL_LOGS = 4096
_CALL_BYTES = 2_500_000
_VALUE_CHARACTERS = 32_768
_SOURCE_BYTES = 128
_FRAMING_BYTES = 16
_TIMEOUT_SECONDS = 10
_CONTENT_FAULTS = {"PostBodyInvalid", "PostBodyTooLarge", "InvalidTimestamp", "InvalidEncoding", "InvalidLogSize"}


class _Log(NamedTuple):
    time: int
    contents: list[tuple[str, str]]

    @property
    def size(self) -> int:
        return sum(len(key) + len(value.encode()) + _FRAMING_BYTES for key, value in self.contents)


class SlsSink(Sink):
    """SLS cannot drop repeats, so a retry can double a log. Rejects are the other sinks' to keep."""

    name = "sls"
    limits = BatchLimits(max_records=_CALL_LOGS, max_bytes=16 * MIB, max_age=1)

    def __init__(self, settings: SlsSettings, catalog: Catalog) -> None:
        self._catalog = catalog
        self._logstore = _Logstore(settings)

    def identity(self, region: str) -> str:
        return digest(self._logstore.name.encode())

    def write(self, changes: Sequence[Change], rejects: Sequence[Reject]) -> int:
        groups: defaultdict[tuple[str, str], list[_Log]] = defaultdict(list)
        dead_letters = 0
        for change in filter(_is_occurrence, changes):
            try:
                event = self._catalog.read(change)
                if isinstance(event, EventSnapshot):
                    groups[change.origin.cluster, _source(event)].append(_as_log(change, event))
            except InvalidRecord as error:
                log.warning("Event %r is not sent to SLS: %s", change.subject, error)
                dead_letters += 1
        for (topic, source), logs in groups.items():
            dead_letters += sum(self._send(topic, source, call) for call in _calls(logs))
        return dead_letters

    def _send(self, topic: str, source: str, logs: list[_Log]) -> int:
        """One bad log fails a whole call, so halve it until the log is alone. Return how many were left out."""
        try:
            self._logstore.put(topic, source, logs)
        except InvalidRecord as error:
            if len(logs) > 1:
                half = len(logs) // 2
                return self._send(topic, source, logs[:half]) + self._send(topic, source, logs[half:])
            log.warning("SLS refused Event %r: %s", dict(logs[0].contents)["Name"], error)
            return 1
        return 0


def open_sink(context: SinkContext) -> Sink:
    return SlsSink(context.settings, context.catalog)


class _Logstore:
    def __init__(self, settings: SlsSettings) -> None:
        endpoint, secret = settings.sls_endpoint, settings.sls_key_secret
        rrsa = Rrsa("sls") if has_rrsa() and not (settings.sls_key_id or secret) else None
        needed = [name for name in SlsSettings.model_fields if not (rrsa and name.startswith("sls_key"))]
        missing = [flag_of(name) for name in needed if not getattr(settings, name)]
        if missing or not endpoint:
            raise PersistError(f"The sls sink lacks settings. Give {', '.join(missing)}.")
        try:
            import aliyun.log
        except ImportError:
            raise PersistError("The sls sink needs Alibaba's SDK. Run: pip install 'kube-persist[sls]'") from None
        self.name = f"{settings.sls_project}/{settings.sls_log_store}"
        self._address = settings.sls_project, settings.sls_log_store
        self._sdk: Any = aliyun.log
        # Left alone, the SDK would choose plain http, and look up this machine's address for `source`.
        url = endpoint if "://" in endpoint else f"https://{endpoint}"
        key = settings.sls_key_id, secret.get_secret_value() if secret else None
        self._client = self._sdk.LogClient(url, *key, source="kube-persist", credentials_provider=rrsa)
        self._client.timeout = _TIMEOUT_SECONDS
        # With a scheme or a port, the SDK mistakes an IP address for a name and puts the project before it.
        self._client._isRowIp = bool(re.fullmatch(r"https?://[\d.]+(:\d+)?/?", url))

    def put(self, topic: str, source: str, logs: list[_Log]) -> None:
        """Raises InvalidRecord when it is the logs that are refused."""
        items = [self._sdk.LogItem(each.time, each.contents) for each in logs]
        try:
            self._client.put_logs(self._sdk.PutLogsRequest(*self._address, topic, source, items))
        except self._sdk.LogException as error:
            code = error.get_error_code()
            if code in _CONTENT_FAULTS:
                raise InvalidRecord(code) from None
            raise Unavailable(f"Cannot write to SLS logstore {self.name}: {code}. {_next_step(code)}.") from None


def _next_step(code: str) -> str:
    if code.endswith("NotExist"):
        return "Create it, or correct --sls-project and --sls-log-store"
    if "Quota" in code:
        return "If this lasts, add shards or raise the quota"
    return "Check --sls-endpoint, the key, and its right to write logs"


def _is_occurrence(change: Change) -> bool:
    """An Event's deletion, an hour later, only repeats its last version."""
    return change.type is ChangeType.OBJECT and change.kind == "Event" and change.operation is not Operation.DELETED


def _source(event: EventSnapshot) -> str:
    return f"{event.component or ''}/{event.host or ''}".encode()[:_SOURCE_BYTES].decode(errors="ignore")


def _as_log(change: Change, event: EventSnapshot) -> _Log:
    last = event.last_at or event.first_at or change.time
    if not 0 < last.timestamp() < 2**32:
        raise InvalidRecord("its time is out of SLS's range")
    contents = {
        "FirstTimestamp": rfc3339(event.first_at or last),
        "LastTimestamp": rfc3339(last),
        "Count": str(event.occurrences),
        "Name": event.name,
        "Kind": event.object_kind,
        "ObjUID": event.object_uid,
        "ObjNamespace": "" if event.object_kind == "Node" else change.namespace,
        "ObjName": event.object_name,
        "Type": event.type,
        "Reason": event.reason,
        "Message": event.message,
        "Region": change.origin.region,
    }
    return _Log(int(last.timestamp()), [(key, cut(value or "", _VALUE_CHARACTERS)) for key, value in contents.items()])


def _calls(logs: list[_Log]) -> Iterator[list[_Log]]:
    call: list[_Log] = []
    size = 0
    for each in logs:
        if len(call) == _CALL_LOGS or size + each.size > _CALL_BYTES:
            yield call
            call, size = [], 0
        call.append(each)
        size += each.size
    yield call
