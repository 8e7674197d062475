"""Capturing logs before their pods go. Changes never wait for this."""

import asyncio
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from persist.collector import metrics
from persist.collector.outbox import Outbox
from persist.errors import NotFound, PersistError, Unavailable
from persist.kube.client import Client
from persist.kube.errors import Forbidden, ServerError
from persist.kube.resources import PODS, container_statuses, is_previous_run
from persist.model.change import Object
from persist.model.checkpoint import Checkpoint, DueLog
from persist.model.notices import CapturedLog
from persist.model.origin import log_key
from persist.model.text import one_line
from persist.normalize.signatures import Signatures
from persist.redaction import CUT_MARGIN, Redactor
from persist.runtime.outages import backoff
from persist.runtime.tasks import race
from persist.settings.collector import CollectorSettings, LogPolicy

log = logging.getLogger(__name__)

_LINE_BYTES = 1024
_CONCURRENCY = 16
_ATTEMPTS = 3
_MOST_DUE = 50_000
_MOST_IN_CHECKPOINT = 1000
# The kubelet has sent status 200 before it opens the log, so it puts an error at the end of the body, with no newline.
_KUBELET_ERROR = re.compile(
    r"(?:unable to retrieve container logs for \S+|failed to get parse function: .*)\n?\Z"
    r"|failed to (?:try resolving symlinks in path|(?:open|read|seek \d* ?in) log file) "
    r'(?:"/var/log/pods/.*\n?|".*)\Z'
)


class Run(NamedTuple):
    container: str
    number: int  # the container's restartCount during that run
    ended: bool


def wanted_runs(pod: Object, policy: LogPolicy, taken: Collection[Run]) -> Iterator[Run]:
    phase = (pod.get("status") or {}).get("phase")
    for run, exit_code, is_latest in _runs(pod):
        if not run.ended:
            wanted = phase == "Failed" or _is_interrupted(pod)
        else:
            # A sidecar that is killed when its pod has succeeded has not failed.
            failed = phase == "Failed" or (exit_code != 0 and not (phase == "Succeeded" and is_latest))
            interrupted = run._replace(ended=False) in taken or (phase != "Succeeded" and _is_interrupted(pod))
            wanted = policy is LogPolicy.ALL or failed or interrupted
        if wanted:
            yield run


def _runs(pod: Object) -> Iterator[tuple[Run, int | None, bool]]:
    for status in container_statuses(pod):
        name, count, state = status["name"], status.get("restartCount") or 0, status.get("state") or {}
        if ended := state.get("terminated"):
            yield Run(name, count, True), ended.get("exitCode"), True
        elif "running" in state:
            yield Run(name, count, False), None, True
        if last := (status.get("lastState") or {}).get("terminated"):
            # While it waits to start again, the count is still that of the run that ended.
            number = count - 1 if ended or "running" in state else count
            if number >= 0:
                yield Run(name, number, True), last.get("exitCode"), False


def _is_interrupted(pod: Object) -> bool:
    conditions = (pod.get("status") or {}).get("conditions") or ()
    return "deletionTimestamp" in pod["metadata"] or any(
        condition.get("type") == "DisruptionTarget" and condition.get("status") == "True" for condition in conditions
    )


class HeadTailBuffer:
    """Keeps the start and the end of a log of any size, redacted."""

    def __init__(self, limit: int) -> None:
        self._limit, self._head_bytes, self._tail_bytes = limit, limit // 4, limit * 3 // 4 - 100
        self._head, self._tail = bytearray(), bytearray()
        self.size = 0

    def feed(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = self._head_bytes + CUT_MARGIN - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -(self._tail_bytes + CUT_MARGIN)]

    def text(self, redact: Callable[[str], str]) -> str:
        def redacted(content: bytearray) -> bytes:
            return redact(content.decode(errors="replace")).encode()

        if self.size == len(self._head) + len(self._tail):
            head = tail = redacted(self._head + self._tail)
            if len(head) <= self._limit:
                return head.decode()
        else:
            head, tail = redacted(self._head)[:-CUT_MARGIN], redacted(self._tail)[CUT_MARGIN:]
        head, tail = head[: self._head_bytes], tail[-self._tail_bytes :]
        head = head[: head.rfind(b"\n", -_LINE_BYTES)] if b"\n" in head[-_LINE_BYTES:] else head
        tail = tail[tail.find(b"\n", 0, _LINE_BYTES) + 1 :]
        mark = f"\n…[cut: the whole log had {self.size} bytes]\n"
        return head.decode(errors="ignore") + mark + tail.decode(errors="ignore")


class LogCollector:
    def __init__(
        self,
        settings: CollectorSettings,
        client: Client,
        redactor: Redactor,
        outbox: Outbox,
        checkpoint: Checkpoint,
        signatures: Signatures,
    ) -> None:
        self._signatures = signatures
        self._settings, self._client, self._redactor, self._outbox = settings, client, redactor, outbox
        self.forgot_some = checkpoint.more_logs_due  # so every listed pod needs another look
        self._taken: dict[str, tuple[Run, ...]] = {}  # by the UID of a live pod
        self._due: dict[DueLog, None] = {}  # in order, until the bus has the log or the reason why not
        self._queue: asyncio.PriorityQueue[tuple[bool, int, int, DueLog]] = asyncio.PriorityQueue()
        self._tickets = itertools.count()
        self._warned = False
        if settings.logs is not LogPolicy.NONE:
            for due in checkpoint.logs_due:
                self._ask_for(due, urgent=True)

    def due(self) -> tuple[tuple[DueLog, ...], bool]:
        """For the checkpoint: as many as fit, and whether there are more."""
        more = self.forgot_some or len(self._due) > _MOST_IN_CHECKPOINT
        return tuple(itertools.islice(self._due, _MOST_IN_CHECKPOINT)), more

    def consider(self, pod: Object, *, handled: bool, urgent: bool) -> None:
        """Ask for the logs that this version of a pod calls for, unless an earlier process has `handled` it."""
        if self._settings.logs is LogPolicy.NONE:
            return
        metadata = pod["metadata"]
        uid = metadata["uid"]
        for run in wanted_runs(pod, self._settings.logs, self._taken.get(uid, ())):
            taken = self._taken.get(uid, ())
            if run not in taken:
                recent = (old for old in taken if old.container != run.container or old.number >= run.number - 1)
                self._taken[uid] = (*recent, run)
                if not handled:
                    self._ask_for(DueLog(metadata["namespace"], metadata["name"], uid, *run), urgent)

    def forget(self, pod_uid: str) -> None:
        self._taken.pop(pod_uid, None)

    def _ask_for(self, due: DueLog, urgent: bool) -> None:
        if len(self._due) >= _MOST_DUE:
            self._publish(due, missing="too many logs were waiting")
        elif due not in self._due:
            self._due[due] = None
            self._queue.put_nowait((not urgent, 1, next(self._tickets), due))

    async def run(self) -> None:
        await race(*(self._work() for _ in range(_CONCURRENCY)))

    async def _work(self) -> None:
        delays = backoff()
        while True:
            deferred, attempt, _, due = await self._queue.get()
            try:
                text, final = await self._fetch(due)
                excerpt = await asyncio.to_thread(self._signatures.excerpt_of, text)
                self._publish(replace(due, final=final), text=text, excerpt=excerpt)
            except PersistError as error:
                # A failing node gets a few tries, behind the others. An API server that is away is waited for.
                retry_after = error.retry_after if isinstance(error, ServerError) else None
                failing = retry_after == 0
                if isinstance(error, Unavailable) and not (failing and attempt == _ATTEMPTS):
                    await asyncio.sleep(retry_after or next(delays))
                    self._queue.put_nowait((deferred, attempt + failing, next(self._tickets), due))
                    continue
                self._publish(due, missing=self._reason(error))
            delays = backoff()
            await self._outbox.flush()
            del self._due[due]

    async def _fetch(self, due: DueLog) -> tuple[str, bool]:
        """The text, and whether it is the run's whole log."""
        if not (pod := await self._pod(due)):
            raise NotFound("the pod was deleted first")
        previous = is_previous_run(pod, due.container, due.run)
        redact = partial(self._redactor.text, found=self._redactor.credentials_in(pod))
        buffer = HeadTailBuffer(self._settings.logs_max_size)
        try:
            async with aclosing(self._client.log(due.namespace, due.pod_name, due.container, previous=previous)) as got:
                async for chunk in got:
                    buffer.feed(chunk)
        except ServerError:
            raise
        except Unavailable:  # the API server has only just answered
            raise ServerError("the node did not send it, or broke off") from None
        if (pod := await self._pod(due)) and is_previous_run(pod, due.container, due.run) != previous:
            raise ServerError("the container restarted while its log was read")
        text = await asyncio.to_thread(buffer.text, redact)
        if not (error := _KUBELET_ERROR.search(text, text.rfind("\n", 0, -1) + 1)):
            return text, due.final
        if error[0].startswith("unable"):
            raise NotFound("the node had removed the container")
        if not error.start() or self._may_have_partial(due):
            raise NotFound(f"the node could not read it: {one_line(error[0])}")
        return text[: error.start()], False

    def _may_have_partial(self, due: DueLog) -> bool:
        """Whether this run's log may have been captured while it ran. A fragment must not replace that."""
        taken = self._taken.get(due.pod_uid)
        return due.final and (taken is None or Run(due.container, due.run, False) in taken)

    async def _pod(self, due: DueLog) -> Object | None:
        """A log is asked for by name, and operators reuse pods' names."""
        with suppress(NotFound):
            pod = await self._client.get(PODS, due.namespace, due.pod_name)
            if pod["metadata"]["uid"] == due.pod_uid:
                return pod
        return None

    def _reason(self, error: PersistError) -> str:
        if isinstance(error, Forbidden) and not self._warned:
            self._warned = True
            log.warning("Logs are being missed: %s Or pass --logs none.", error)
        return self._redactor.text(str(error))

    def _publish(self, due: DueLog, text: str | None = None, excerpt: str = "", missing: str | None = None) -> None:
        namespace, name, uid, container, run = due.namespace, due.pod_name, due.pod_uid, due.container, due.run
        notice = partial(
            CapturedLog, namespace=namespace, pod_name=name, pod_uid=uid, container=container, run=run, final=due.final
        )
        if text is None:
            metrics.LOGS_MISSED.inc()
            self._outbox.publish(notice(missing=missing))
        else:
            metrics.LOGS_CAPTURED.inc()
            key = log_key(self._outbox.origin, namespace, name, uid, container, run)
            self._outbox.publish(notice(text=text, key=key, excerpt=excerpt))
