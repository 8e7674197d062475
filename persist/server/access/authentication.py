"""Learning who is asking: from the data folder's token, a Kubernetes token, or a sign-in proxy's headers."""

import base64
import hashlib
import hmac
import logging
import os
import re
import secrets
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Protocol

from starlette.requests import Request

from persist.errors import PersistError
from persist.query.wire import (
    KUBERNETES_REALM,
    LOCAL_REALM,
    NONCE_HEADER,
    TOKEN_CLUSTER_HEADER,
    NotSignedIn,
    local_proof,
)
from persist.server.access.cache import SingleFlightCache
from persist.server.access.reviews import Caller, Reviewer
from persist.server.executor import Outage
from persist.settings.server import AccessSettings

log = logging.getLogger(__name__)

AUTHENTICATED = "system:authenticated"
SECRET_HEADER = "Persist-Proxy-Secret"
_BEARER = re.compile(r"bearer +([!-~]{1,16384})", re.IGNORECASE | re.ASCII)
_TOKEN_SECONDS = 30
_MOST_TOKENS = 4096


def is_reserved(name: str) -> bool:
    """Service accounts, nodes and `system:masters` are each cluster's own, whatever they are called elsewhere."""
    return name.startswith("system:")


def shared_identity(caller: Caller, shared_names: Sequence[str]) -> Caller | None:
    """The caller with only those names that are the same in every cluster, if their user name is one."""

    def is_shared(name: str) -> bool:
        return not is_reserved(name) and any(fnmatchcase(name, pattern) for pattern in shared_names)

    if not is_shared(caller.user):
        return None
    return Caller(caller.user, (*filter(is_shared, caller.groups), AUTHENTICATED))


class Authenticator(Protocol):
    missing: str  # what to tell a caller who has no credentials

    async def authenticate(self, request: Request) -> Caller | None:
        """None for a request with no credentials. Bad ones raise NotSignedIn."""

    def challenge(self, request: Request) -> str | None:
        """The WWW-Authenticate header of a 401."""


def local_token(path: Path) -> str:
    """The token in that file, which is made if it is missing. Where it cannot be, one for this process alone."""
    token = secrets.token_urlsafe(32)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            print(token, file=draft, flush=True)
            os.link(draft.name, path)  # whole or not at all, and the first of two servers wins
    try:
        token = path.read_text(errors="replace").strip()
    except OSError as error:
        log.warning("Cannot keep a token in %s: %s. The link's lasts until this process ends.", path, error.strerror)
    if not re.fullmatch(r"[\w-]{32,200}", token, re.ASCII):
        raise PersistError(f"{path} holds no token of 32 or more letters and digits. Remove it, and a new one is made.")
    return token


class LocalAuthenticator:
    missing = (
        "This server needs its token. Open the link that it printed, or send what is in the file `token` of its data "
        "folder as `Authorization: Bearer TOKEN`. To do without, start it with --auth none."
    )

    def __init__(self, token: str) -> None:
        self._token = token

    async def authenticate(self, request: Request) -> Caller | None:
        if "authorization" not in request.headers:
            return None
        bearer = _BEARER.fullmatch(request.headers["authorization"])
        if not (bearer and hmac.compare_digest(bearer[1], self._token)):
            raise NotSignedIn("The token is not this server's. Take the one in the file `token` of its data folder.")
        return Caller("owner")

    def challenge(self, request: Request) -> str:
        proof = local_proof(self._token, request.headers.get(NONCE_HEADER, ""), *request.scope["server"])
        return f'Bearer realm="{LOCAL_REALM}", proof="{proof}"'


class TokenAuthenticator:
    """A token goes to one cluster only: the member that the caller names, or else the server's own.

    Trying each cluster in turn would hand every one of them a credential for the others.
    """

    missing = "This server needs a Kubernetes token. Send it as `Authorization: Bearer TOKEN`."

    def __init__(self, own: Reviewer, reviewers: Mapping[str, Reviewer]) -> None:
        self._own, self._reviewers = own, reviewers
        self._owners = SingleFlightCache[Caller | None](_TOKEN_SECONDS, _MOST_TOKENS)

    async def authenticate(self, request: Request) -> Caller | None:
        if "authorization" not in request.headers:
            return None
        if not (bearer := _BEARER.fullmatch(request.headers["authorization"])):
            raise NotSignedIn(self.missing)
        named = request.headers.get(TOKEN_CLUSTER_HEADER)
        if not (reviewer := self._reviewers.get(named) if named else self._own):
            raise NotSignedIn("This server cannot ask the cluster that is named as the token's. Check its name.")
        key = reviewer.cluster, hashlib.sha256(bearer[1].encode()).digest()
        try:
            caller = await self._owners.get(key, partial(reviewer.owner_of, bearer[1]))
        except PersistError as error:
            log.warning("Cannot check a token: %s", error)
            raise Outage("The server cannot check tokens just now. Try again; its log says why.") from None
        if caller is None:
            raise NotSignedIn("The token is not valid: it may have expired, or be another cluster's. Get a new one.")
        return caller

    def challenge(self, request: Request) -> str:
        return f'Bearer realm="{KUBERNETES_REALM}"'


def _carries(request: Request, secret: bytes) -> bool:
    """In our own header, or as a Basic password: the one constant that oauth2-proxy's flags can send."""
    if SECRET_HEADER in request.headers:
        return hmac.compare_digest(request.headers[SECRET_HEADER].encode("latin-1"), secret)
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        login = base64.b64decode(encoded) if scheme.lower() == "basic" else b""
    except ValueError:
        return False
    return hmac.compare_digest(login[-len(secret) - 1 :], b":" + secret)  # a provider's user ID may hold colons


class ProxyAuthenticator:
    missing = "This server is reached through its sign-in proxy. Open the proxy's address, and sign in."

    def __init__(self, settings: AccessSettings) -> None:
        self._settings = settings
        self._networks = [ip_network(network, strict=False) for network in settings.proxy_addresses]

    async def authenticate(self, request: Request) -> Caller | None:
        users = self._header(request, self._settings.proxy_user_header)
        if not any(users):
            return None
        # With two names, the proxy has added its own to one that the caller made up.
        if len(users) > 1 or not self._is_from_proxy(request):
            raise NotSignedIn(self.missing)
        prefix = self._settings.proxy_name_prefix
        if is_reserved(user := prefix + users[0]):
            raise NotSignedIn("A user name that starts with system: is Kubernetes' own. Sign in as someone else.")
        listed = ",".join(self._header(request, self._settings.proxy_groups_header)).split(",")
        groups = sorted({prefix + group for group in map(str.strip, listed) if group})
        return Caller(user, (*(group for group in groups if not is_reserved(group)), AUTHENTICATED))

    def challenge(self, request: Request) -> None:
        return None

    def _is_from_proxy(self, request: Request) -> bool:
        """Where both an address and a secret are set, both must hold."""
        secret = self._settings.proxy_secret
        if secret and not _carries(request, secret.get_secret_value().encode()):
            return False
        if not self._networks:
            return True
        return request.client is not None and any(ip_address(request.client.host) in it for it in self._networks)

    @staticmethod
    def _header(request: Request, name: str | None) -> list[str]:
        """Proxies write names as UTF-8, which HTTP libraries read as Latin-1."""
        try:
            return [value.encode("latin-1").decode() for value in request.headers.getlist(name or "")]
        except UnicodeError:
            raise NotSignedIn(f"The header {name} is not UTF-8. Check the sign-in proxy.") from None
