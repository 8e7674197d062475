"""Taking the API server's audit webhook, and publishing its actions."""

import asyncio
import hmac
import logging
import socket
import ssl
from collections.abc import Collection

from msgspec import Raw, Struct
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from persist.bus.base import Bus
from persist.collector.metrics import AUDIT_EVENTS, AUDIT_REQUESTS
from persist.errors import InvalidRecord, PersistError
from persist.model.change import Change, Object, decode_json
from persist.model.limits import MIB, check_size
from persist.model.origin import Origin
from persist.normalize.audit import Auditor, event_of
from persist.normalize.catalog import Catalog
from persist.runtime.credentials import audit_tls, read_tokens
from persist.runtime.http import bind, run_server
from persist.runtime.tasks import race
from persist.settings.collector import AuditSettings

log = logging.getLogger(__name__)

# A batch is up to 400 events, each with a request's and a response's body.
MAX_REQUEST_BYTES = 64 * MIB
_REQUESTS_AT_ONCE = 2
_REQUEST_SECONDS = 25  # the API server gives up after 30
_RELOAD_SECONDS = 30


class _EventList(Struct):
    items: list[Raw] | None


async def serve_audit(
    settings: AuditSettings,
    origin: Origin,
    bus: Bus,
    catalog: Catalog,
    stop: asyncio.Event,
    namespaces: Collection[str] = (),
) -> None:
    """Serve until `stop` is set. Returns at once if the webhook is off."""
    if not settings.audit_listen:
        return
    address, credentials = settings.audit_listen, Credentials(settings)
    endpoint = _Endpoint(credentials, Auditor(catalog.kinds, namespaces), origin, bus)
    application = Starlette(routes=[Route("/{path:path}", endpoint.handle, methods=["POST"])])
    every_interface = address.startswith(":") and socket.has_dualstack_ipv6()
    with bind(f"[::]{address}" if every_interface else address, "--audit-listen") as listener:
        log.info("Taking audit events at https://%s", address)
        await race(run_server(application, listener, stop, credentials.tls), credentials.keep_current())


class Credentials:
    """The files of a mounted Secret, which may be renewed at any time."""

    def __init__(self, settings: AuditSettings) -> None:
        self._settings = settings
        self._load()
        self.tls = audit_tls(settings)
        self.tls.sni_callback = self._use_newest

    async def keep_current(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                self._load()
            except PersistError as error:
                log.warning("The audit webhook keeps its old credentials: %s", error)

    def admit(self, authorization: str) -> bool:
        scheme, _, token = authorization.encode(errors="replace").partition(b" ")
        known = any(hmac.compare_digest(token.strip(), each) for each in self._tokens)
        return not self._settings.audit_token_file or (scheme.lower() == b"bearer" and known)

    def _load(self) -> None:
        self._newest, path = audit_tls(self._settings), self._settings.audit_token_file
        self._tokens = [it.encode() for it in read_tokens(path, "--audit-token-file")] if path else []

    def _use_newest(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._newest


class _Endpoint:
    def __init__(self, credentials: Credentials, auditor: Auditor, origin: Origin, bus: Bus) -> None:
        self._credentials = credentials
        self._auditor = auditor
        self._origin = origin
        self._bus = bus
        self._room = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def handle(self, request: Request) -> Response:
        try:
            await self._publish(request)
        except HTTPException as refusal:
            AUDIT_REQUESTS.labels(refusal.status_code).inc()
            # Strangers must not be able to fill the log.
            level = logging.DEBUG if refusal.status_code == 401 else logging.WARNING
            log.log(level, "Refused audit events from %s: %s", request.client and request.client.host, refusal.detail)
            raise
        AUDIT_REQUESTS.labels(200).inc()
        return Response()

    async def _publish(self, request: Request) -> None:
        if not self._credentials.admit(request.headers.get("Authorization", "")):
            raise HTTPException(401, "the bearer token is missing or wrong")
        try:
            async with asyncio.timeout(_REQUEST_SECONDS), self._room:
                changes = await asyncio.to_thread(self._changes, await _body(request))
                if changes:
                    await self._bus.publish(changes)
        except InvalidRecord:
            raise HTTPException(400, "the body is not an audit EventList") from None
        except (PersistError, TimeoutError, ClientDisconnect) as error:
            # Without Retry-After, the API server would not try again.
            raise HTTPException(503, str(error) or "it took too long", {"Retry-After": "5"}) from None
        AUDIT_EVENTS.labels("kept").inc(len(changes))

    def _changes(self, body: bytes) -> list[Change]:
        changes: list[Change] = []
        problems = []
        for item in decode_json(body, _EventList).items or ():
            try:
                check_size(item)
                actions = self._auditor.actions(event_of(decode_json(item, Object)))
            except InvalidRecord as error:
                problems.append(str(error))
                continue
            changes += [action.change(self._origin, action.requested_at) for action in actions]
            AUDIT_EVENTS.labels("ignored").inc(not actions)
        if problems:
            AUDIT_EVENTS.labels("unreadable").inc(len(problems))
            log.warning("Left out %d audit events that cannot be read. The first: %s", len(problems), problems[0])
        return changes


async def _body(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("Content-Length", 0))
    async for chunk in request.stream():
        body += chunk
        if max(declared, len(body)) > MAX_REQUEST_BYTES:
            limit = MAX_REQUEST_BYTES // MIB
            raise HTTPException(413, f"the batch is larger than {limit} MiB; lower --audit-webhook-batch-max-size")
    return bytes(body)
