"""Sending a request to the API server: fresh credentials, a deadline, and errors in our own words."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from persist.errors import PersistError, Unavailable
from persist.kube.clock import ServerClock
from persist.kube.config import Config, Credentials
from persist.kube.connections import SOCKS_ERRORS, Connections, open_connections
from persist.kube.errors import error_for
from persist.model.text import one_line

_CONNECT_SECONDS = 10
_ERROR_BYTES = 64 * 1024
_READ_BUFFER_BYTES = 256 * 1024
_SHORTEST_RENEWAL_SECONDS = 1


class Transport:
    server: URL
    config: Config

    def __init__(self, credentials: Credentials) -> None:
        self.clock = ServerClock()
        self._credentials = credentials
        self._pools: list[Connections] = []  # the last is in use; earlier ones may still carry a watch
        self._renewing = asyncio.Lock()
        self._renewed_at = self._stale_at = -float("inf")
        self._worked = False

    async def close(self) -> None:
        for pool in self._pools:
            await pool.session.close()

    async def renew(self) -> None:
        async with self._renewing:
            if time.monotonic() - self._renewed_at < _SHORTEST_RENEWAL_SECONDS:
                return
            try:
                config, lifetime = await self._credentials.load()
                self._adopt(config)
            except PersistError as error:
                raise self._setup_fault(str(error)) from None
            self._renewed_at = time.monotonic()
            self._stale_at = self._renewed_at + lifetime

    def _adopt(self, config: Config) -> None:
        try:
            self.server = URL(config.server)
            if not self._pools or config.certificate != self.config.certificate:
                self._pools.append(open_connections(config, self.server))
        except OSError as error:
            raise PersistError(
                f"A certificate or key for the cluster is unusable: {one_line(error)}. Get a new kubeconfig."
            ) from None
        except ValueError:
            raise PersistError("The cluster's server is not a valid URL. Check the kubeconfig.") from None
        self.config = config

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        total: float | None = None,
        silence: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, which must end within `total` seconds and never pause for `silence` seconds."""
        timeout = aiohttp.ClientTimeout(total=total, connect=_CONNECT_SECONDS, sock_read=silence)
        target = f"{path}?{urlencode(query)}" if query else path
        try:
            if time.monotonic() >= self._stale_at:
                await self.renew()
            sent = time.monotonic()
            response = await self._send(method, target, body, headers, timeout)
            if response.status in (401, 403):
                await self._second_chance(response, timeout)
                response = await self._send(method, target, body, headers, timeout)
            async with response:
                if response.status >= 300:
                    raise await self._refusal(response)
                self._worked = True
                self.clock.adjust(response.headers.get("Date", ""), sent)
                yield response
        except (aiohttp.ClientError, HttpProcessingError, ssl.SSLError, TimeoutError, *SOCKS_ERRORS) as error:
            raise self._unreachable(error) from None

    async def _send(
        self,
        method: str,
        target: str,
        body: bytes | None,
        headers: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        pool = self._pools[-1]
        headers = {"Accept": "application/json, */*", "User-Agent": "kube-persist", **(headers or {})}
        if self.config.authorization:
            headers["Authorization"] = self.config.authorization
        return await pool.session.request(
            method,
            URL(f"{str(self.server).rstrip('/')}{target}", encoded=True),
            data=body,
            headers=[*headers.items(), *self._credentials.impersonation],
            timeout=timeout,
            proxy=pool.http_proxy,
            server_hostname=self.config.tls_server_name,
            allow_redirects=False,
            read_bufsize=_READ_BUFFER_BYTES,
        )

    async def _second_chance(self, response: aiohttp.ClientResponse, timeout: aiohttp.ClientTimeout) -> None:
        """Rule out the passing reasons for a refusal: a token that has just expired, or a server that is starting."""
        response.release()
        if response.status == 401:
            await self.renew()
            return
        # Until it has loaded its roles, a server denies even what every user may read.
        async with await self._send("GET", "/api", None, None, timeout) as discovery:
            if discovery.status == 403:
                refusal = str(await self._refusal(discovery))
                if "system:anonymous" in refusal:
                    raise self._not_signed_in()
                if "cannot impersonate" in refusal:
                    raise self._setup_fault(refusal)
                raise Unavailable(f"The API server at {self._address} denies everything, as it does while it starts.")

    async def _refusal(self, response: aiohttp.ClientResponse) -> PersistError:
        if response.status == 401:
            return self._not_signed_in()
        content = b""
        while len(content) < _ERROR_BYTES and (chunk := await response.content.read(_ERROR_BYTES)):
            content += chunk
        status: dict[str, Any] = {"message": f"{response.status} {response.reason} from {self._address}"}
        with suppress(ValueError, RecursionError):
            status |= msgspec.json.decode(content, type=dict)
        return error_for(response.status, status, response.headers.get("Retry-After"))

    def _not_signed_in(self) -> PersistError:
        return self._setup_fault(
            f"The API server at {self._address} refuses the credentials. Sign in again, or get a new kubeconfig."
        )

    def _unreachable(self, error: Exception) -> PersistError:
        if untrusted := next((it for it in (error.__cause__, error) if isinstance(it, ssl.CertificateError)), None):
            why = getattr(untrusted, "verify_message", "it cannot be verified").rstrip(".")
            return self._setup_fault(
                f"The certificate of the API server at {self._address} is not trusted: {why}. "
                "Check the kubeconfig's server and certificate-authority."
            )
        if isinstance(error, TimeoutError):
            why = "it did not answer in time"
        elif isinstance(error, aiohttp.ClientConnectorError):
            why = one_line(error.os_error.strerror or "no connection")
        elif isinstance(error, SOCKS_ERRORS):
            why = one_line(error).rstrip(".")
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            why = f"the proxy answered {error.status}"
        else:
            why = "the connection broke"
        proxy = self._pools[-1].proxy
        where = f"{self._address} through the proxy {proxy.with_user(None)}" if proxy else self._address
        return Unavailable(
            f"Cannot reach the API server at {where}: {why}. Check the kubeconfig and that the cluster is up."
        )

    def _setup_fault(self, message: str) -> PersistError:
        """A setup that has never worked is wrong. One that has worked is having an outage."""
        return Unavailable(message) if self._worked else PersistError(message)

    @property
    def _address(self) -> str:
        return str(self.server.with_user(None))
