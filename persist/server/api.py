"""The routes under /api/v1: reading a query from its URL, and sending its result or its error."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import tzinfo
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import replace
from prometheus_client import Counter, Histogram
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from persist.db.deadline import Cancelled
from persist.errors import InvalidRecord, PersistError
from persist.model.visibility import Visibility
from persist.query.base import InvalidQuery, Query, bare_type
from persist.query.filters import parse_time, parse_zone
from persist.query.paging import MOST_ROWS, Page
from persist.query.wire import QUERIES, ROOT, STATUSES, WARNING_HEADER, Failure
from persist.server import openapi
from persist.server.access.authorizer import Authorizer, Me
from persist.server.executor import Outage, QueryExecutor
from persist.server.formats import FORMATS, Format

Q = TypeVar("Q", bound=Query[Any])
log = logging.getLogger(__name__)

REQUESTS = Counter("persist_api_requests", "API requests, by route and HTTP status.", ["route", "status"])
REQUEST_SECONDS = Histogram("persist_api_request_seconds", "Time taken to answer an API request.", ["route"])

_JSON = "application/json"
_RETRY_SECONDS = 5
_MOST_VALUES = 50


class Api:
    def __init__(self, executor: QueryExecutor, authorizer: Authorizer) -> None:
        self._executor, self._authorizer = executor, authorizer

    def routes(self) -> list[Route]:
        queries = (self._route(name, partial(self._query, name)) for name in [*QUERIES, *FORMATS])
        return [*queries, self._route("me", self._me), self._route("openapi.json", self._openapi)]

    def _route(self, name: str, respond: Callable[[Request], Awaitable[Response]]) -> Route:
        async def endpoint(request: Request) -> Response:
            with REQUEST_SECONDS.labels(name).time():
                try:
                    response = await respond(request)
                except Exception as error:
                    response = _failure_for(error, name)
            REQUESTS.labels(name, response.status_code).inc()
            response.headers["Cache-Control"] = "no-store"
            if response.status_code == 401 and (challenge := self._authorizer.challenge(request)):
                response.headers["WWW-Authenticate"] = challenge
            return response

        return Route(f"{ROOT}/{name}", endpoint, name=name)

    async def _query(self, route: str, request: Request) -> Response:
        authorization = await self._authorizer.authorize(request)
        query = _read_query(QUERIES[route.partition(".")[0]], request.query_params)
        headers, omissions = {}, tuple(filter(None, (authorization.warning, authorization.hidden)))
        if other := FORMATS.get(route):
            headers["Content-Disposition"] = f'attachment; filename="{route}"'
        if other and other.heading:
            pages = self._pages(query, authorization.visibility, other, whole=not request.query_params.get("limit"))
            first = await _while_connected(request, anext(pages))  # while a failure can still have its status
            headers |= {WARNING_HEADER: " ".join(omissions)} if omissions else {}
            return StreamingResponse(_joined(other.heading + first, pages), 200, headers, other.media_type)
        running = self._executor.run(
            query, authorization.visibility, other.render if other else msgspec.json.encode, omissions
        )
        body = await _while_connected(request, running)
        # A report says it among its own warnings.
        if unsaid := [it for it in omissions if it == authorization.warning or it.encode() not in body]:
            headers[WARNING_HEADER] = " ".join(unsaid)
        return Response(body, headers=headers, media_type=other.media_type if other else _JSON)

    async def _pages(
        self, query: Query[Page[Any]], visibility: Visibility | None, form: Format, whole: bool
    ) -> AsyncIterator[bytes]:
        """Each is a query of its own, so a slow reader holds no thread or connection."""
        query = replace(query, limit=MOST_ROWS) if whole else query
        while True:
            body, cursor = await self._executor.run(query, visibility, lambda it: (form.render(it), it.next_cursor))
            yield body
            if not (whole and cursor):
                return
            query = replace(query, cursor=cursor)

    async def _me(self, request: Request) -> Response:
        caller = await self._authorizer.authenticate(request)
        me = Me(self._authorizer.auth, caller.user if caller else None, list(caller.groups) if caller else [])
        return Response(msgspec.json.encode(me), media_type=_JSON)

    async def _openapi(self, _: Request) -> Response:
        return Response(msgspec.json.encode(openapi.document()), media_type=_JSON)


async def _joined(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A failure breaks the connection, so that no client takes a part for the whole."""
    yield first
    async for chunk in rest:
        yield chunk


async def _while_connected(request: Request, work: Awaitable[bytes]) -> bytes:
    async def disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(disconnect())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def failure(status: int, message: str) -> Response:
    headers = {"Retry-After": str(_RETRY_SECONDS)} if status == 503 else {}
    return Response(msgspec.json.encode(Failure(status, message)), status, headers, _JSON)


def _failure_for(error: Exception, route: str) -> Response:
    if isinstance(error, ClientDisconnect):
        return failure(499, "The client closed the request.")  # as nginx counts it
    if isinstance(error, Outage | Cancelled):
        return failure(503, str(error))
    if isinstance(error, InvalidRecord):
        log.warning("Cannot answer %s: %s", route, error)
        return failure(400, "A value in the query, or a record that it names, cannot be read.")
    if not isinstance(error, PersistError):
        log.error("Cannot answer %s", route, exc_info=error)
        return failure(500, "The server failed. Its log has the details.")
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 503)
    if status != 503:
        return failure(status, str(error))
    log.warning("Cannot answer %s: %s", route, error)
    return failure(503, "The server cannot read the history just now. Try again; its log says why.")


def _read_query(shape: type[Q], url: QueryParams) -> Q:
    fields = shape.parameters()
    for name in url:
        if name not in fields:
            raise InvalidQuery(f"There is no parameter {name[:80]!r}. Choose among {', '.join(fields)}.")
    zone = parse_zone(url.get("timezone") or "UTC")
    values = {name: _value(fields[name], url.getlist(name), zone) for name in url}
    given = {name: value for name, value in values.items() if value is not None or _is_optional(fields[name])}
    try:
        query: Q = msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise shape.refusal(error) from None
    return query


def _is_optional(field: inspect.Field) -> bool:
    shape = field.type.type if isinstance(field.type, inspect.Metadata) else field.type
    return isinstance(shape, inspect.UnionType) and shape.includes_none


def _value(field: inspect.Field, texts: list[str], zone: tzinfo) -> Any:
    """An empty parameter, as a form sends for an empty box, is None."""
    shape = bare_type(field.type)
    if isinstance(shape, inspect.VarTupleType):
        if sum(text.count(",") + 1 for text in texts) > _MOST_VALUES:
            raise InvalidQuery(f"{field.encode_name} takes up to {_MOST_VALUES} values.")
        return list(filter(None, texts))  # each query knows at which commas its own values end
    if len(texts) > 1:
        raise InvalidQuery(f"{field.encode_name} is given {len(texts)} times. Give it once.")
    if not (text := texts[0]):
        return None
    if isinstance(shape, inspect.IntType) and not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise InvalidQuery(f"{field.encode_name} must be a whole number.")
    return parse_time(text, zone) if isinstance(shape, inspect.DateTimeType) else text
