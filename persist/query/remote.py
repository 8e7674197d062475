"""Running queries on a server."""

import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from ssl import PROTOCOL_TLS_CLIENT, SSLContext
from typing import TypeVar

import httpx
import msgspec

from persist.errors import PersistError, Unavailable
from persist.model.text import one_line
from persist.query.base import Query
from persist.query.wire import (
    KUBERNETES_REALM,
    LOCAL_REALM,
    NONCE_HEADER,
    QUERIES,
    ROOT,
    STATUSES,
    TOKEN_CLUSTER_HEADER,
    WARNING_HEADER,
    Failure,
    NotSignedIn,
)
from persist.runtime.credentials import client_tls
from persist.settings.base import is_loopback
from persist.settings.server import RemoteSettings

R = TypeVar("R")

_TIMEOUT_SECONDS = 120  # longer than a server's own limit, so that its refusal arrives
_ROUTES = {query: name for name, query in QUERIES.items()}
_ERRORS = {status: kind for kind, status in STATUSES.items()}


class RemoteService:
    """A `QueryService`. `find_token` is called only when the server asks for a token, or for a newer one."""

    def __init__(
        self, settings: RemoteSettings, find_token: Callable[[dict[str, str]], str], warn: Callable[[str], None]
    ) -> None:
        self._settings, self._find_token, self._warn = settings, find_token, warn
        self._url = str(settings.server)
        self._token = settings.token.get_secret_value().strip() if settings.token else None
        self._finding = threading.Lock()
        self._warned: set[str] = set()
        url = httpx.URL(self._url)
        local, is_tls = is_loopback(url.host), url.scheme == "https"
        self._private = local or is_tls
        # Loading the system's CAs takes longer than most queries. An empty context trusts nobody.
        tls = client_tls(settings.server_ca_file, "--server-ca-file") if is_tls else SSLContext(PROTOCOL_TLS_CLIENT)
        # It follows no redirect, which could carry the token to another host, and reaches this machine by no proxy.
        self._client = httpx.Client(
            headers={"Accept": "application/json", "User-Agent": "kube-persist"},
            timeout=settings.query_seconds(_TIMEOUT_SECONDS),
            verify=tls,
            trust_env=not local,
            event_hooks={"response": [_note_peer]},
        )

    def close(self) -> None:
        self._client.close()

    def run(self, query: Query[R]) -> R:
        query.check()
        target = httpx.URL(f"{self._url}{ROOT}/{_ROUTES[type(query)]}", params=msgspec.to_builtins(query))
        response = self._get(target)
        if (challenge := _challenge(response)) and not self._settings.token:
            self._require_privacy()
            asked = {"nonce": response.request.headers[NONCE_HEADER], "peer": response.extensions["peer"]}
            with self._finding:
                self._token = self._find_token(challenge | asked)
            response = self._get(target)
        if (warning := response.headers.get(WARNING_HEADER)) and warning not in self._warned:
            self._warned.add(warning)
            self._warn(one_line(warning, 2000))
        try:
            if response.status_code == 200:
                result: R = msgspec.json.decode(response.content, type=query.result_type())
                return result
            message = msgspec.json.decode(response.content, type=Failure).message
        except ValueError:
            raise self._not_the_api(response) from None
        if _challenge(response).get("realm") == KUBERNETES_REALM:
            message += " For a member cluster's token, name that cluster with --token-cluster."
        raise _ERRORS.get(response.status_code, PersistError)(one_line(message, 2000))

    def _get(self, target: httpx.URL) -> httpx.Response:
        try:
            return self._client.get(target, headers=self._credentials() | {NONCE_HEADER: secrets.token_hex(16)})
        except httpx.ReadTimeout:
            raise Unavailable(f"The server at {self._url} did not answer in time. Raise --query-timeout.") from None
        except httpx.HTTPError as error:
            why = one_line(str(error) or type(error).__name__).rstrip(".")
            if "CERTIFICATE_VERIFY_FAILED" in why:
                why = why.partition("failed: ")[2].partition(" (")[0].rstrip(".")
                raise PersistError(
                    f"The certificate of {self._url} is not trusted: {why}. "
                    "Check --server, or name its CA with --server-ca-file."
                ) from None
            raise Unavailable(
                f"Cannot reach the server at {self._url}: {why}. Check --server, and that it is up."
            ) from None

    def _credentials(self) -> dict[str, str]:
        if not self._token:
            return {}
        self._require_privacy()
        if not (self._token.isascii() and self._token.isprintable()):
            raise PersistError("The token holds characters that no token has. Check --token, or the kubeconfig.")
        cluster = self._settings.token_cluster
        return {"Authorization": f"Bearer {self._token}"} | ({TOKEN_CLUSTER_HEADER: cluster} if cluster else {})

    def _require_privacy(self) -> None:
        if not self._private:
            raise PersistError(
                f"A token is never sent over plain http to another machine, as {self._url} is. "
                "Use its https:// address, or `kubectl port-forward`."
            )

    def _not_the_api(self, response: httpx.Response) -> PersistError:
        """What came is from a proxy in front of the API, or from some other server."""
        status = response.status_code
        if status >= 500:
            return Unavailable(f"The server at {self._url} answers {status}. Try again, or check that it is up.")
        if status in (401, 403):
            return NotSignedIn(f"A proxy at {self._url} refuses the request. Give --token a token that it takes.")
        if response.is_redirect:
            place = one_line(response.headers.get("Location", "").partition("?")[0])
            return PersistError(f"{self._url} redirects to {place}. Check --server; a sign-in proxy needs --token.")
        return PersistError(
            f"The answer from {self._url} ({status}) is not that of this release of kube-persist. Check --server."
        )


def _note_peer(response: httpx.Response) -> None:
    """While the connection is open. `localhost` has several addresses, and anyone may listen on those that are free."""
    response.extensions["peer"] = ""
    with suppress(OSError):
        response.extensions["peer"] = response.extensions["network_stream"].get_extra_info("server_addr")[0]


def _challenge(response: httpx.Response) -> dict[str, str]:
    """The parameters with which the API asks for a token. Empty if it does not, or if it is a proxy that asks."""
    parameters = dict(re.findall(r'(\w+)="([^"]*)"', response.headers.get("WWW-Authenticate", "")))
    return (
        parameters if response.status_code == 401 and parameters.get("realm") in (KUBERNETES_REALM, LOCAL_REALM) else {}
    )
