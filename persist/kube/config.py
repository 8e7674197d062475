"""Finding the cluster and the credentials for it, as kubectl does."""

import asyncio
import base64
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import msgspec
import yaml
from yarl import URL

from persist.errors import PersistError
from persist.kube.plugin import run_plugin
from persist.model.text import one_line
from persist.settings.core import KubeSettings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60
_PROVIDER_SECONDS = 60
_SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

# It logs the errors that it also raises.
logging.getLogger("kubernetes_asyncio.config.kube_config").setLevel(logging.CRITICAL)


@dataclass(frozen=True, repr=False)
class Config:
    """How to reach an API server and sign in to it. Certificates and the key are PEM."""

    server: str
    authorization: str  # the header
    authority: bytes
    certificate: bytes
    key: bytes
    insecure: bool
    tls_server_name: str | None
    proxy: str | None

    @classmethod
    def of(cls, cluster: dict[str, Any], user: dict[str, Any]) -> Self:
        """From the entries of a kubeconfig."""
        server, authorization = cluster.get("server", "").rstrip("/"), ""
        if not server.startswith(("https://", "http://")):
            raise PersistError("its cluster has no server that starts with https://")
        if token := user.get("token") or ("tokenFile" in user and Path(user["tokenFile"]).read_text()):
            authorization = " ".join(f"Bearer {token}".split())  # a file ends in a newline
        elif "username" in user and "password" in user:
            authorization = "Basic " + base64.b64encode(f"{user['username']}:{user['password']}".encode()).decode()

        def pem(entry: dict[str, Any], name: str) -> bytes:
            if not server.startswith("https://"):
                return b""
            if data := entry.get(f"{name}-data"):
                return base64.b64decode(data)
            return Path(entry[name]).read_bytes() if name in entry else b""

        return cls(
            server,
            authorization,
            authority=pem(cluster, "certificate-authority"),
            certificate=pem(user, "client-certificate"),
            key=pem(user, "client-key"),
            insecure=cluster.get("insecure-skip-tls-verify") is True,
            tls_server_name=cluster.get("tls-server-name"),
            proxy=cluster.get("proxy-url"),
        )


class Credentials(ABC):
    context_name: str | None = None
    namespace: str
    impersonation: tuple[tuple[str, str], ...] = ()  # headers

    @abstractmethod
    async def load(self) -> tuple[Config, float]:
        """Read the credentials afresh. Also tells for how many seconds they may be used."""


def find_credentials(settings: KubeSettings) -> Credentials:
    named = settings.kubeconfig or os.environ.get("KUBECONFIG")
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep) if path]
    if present := [path for path in paths if os.access(path, os.F_OK)]:
        return Kubeconfig(present, settings.context)
    if not (named or settings.context) and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return ServiceAccount()
    raise PersistError(f"There is no kubeconfig at {named or paths[0]}. Name one with --kubeconfig or KUBECONFIG.")


class ServiceAccount(Credentials):
    def __init__(self) -> None:
        try:
            self.namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
        except OSError:
            raise PersistError(
                "This pod has no service account token. Set automountServiceAccountToken, or pass --kubeconfig."
            ) from None

    async def load(self) -> tuple[Config, float]:
        try:
            host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ.get("KUBERNETES_SERVICE_PORT") or 443)
            server = f"https://{URL.build(host=host).host_subcomponent}:{port}"
            cluster = {"server": server, "certificate-authority": SERVICE_ACCOUNT / "ca.crt"}
            return Config.of(cluster, {"tokenFile": SERVICE_ACCOUNT / "token"}), _REREAD_SECONDS
        except (OSError, ValueError) as error:
            raise PersistError(f"The pod's service account is unusable: {error}. Check {SERVICE_ACCOUNT}.") from None


class Kubeconfig(Credentials):
    """Read here: kubernetes-asyncio takes 36 MiB to import, lets the last file win, and quotes tokens in errors."""

    def __init__(self, paths: list[Path], context_name: str | None) -> None:
        self._where = os.pathsep.join(map(str, paths))
        files = [_read(path) for path in paths]
        entries = {
            name: {key: value for file in files[::-1] for key, value in file[name].items()} for name in _SECTIONS
        }
        self.context_name = context_name or next(filter(None, (file["current-context"] for file in files)), None)
        if self.context_name not in entries["contexts"]:
            fault = f'no context "{self.context_name}"' if self.context_name else "no current context"
            known = ", ".join(entries["contexts"]) or "it has none"
            raise PersistError(f"The kubeconfig {self._where} has {fault}. Choose one with --context ({known}).")
        context = entries["contexts"][self.context_name]["context"]
        self.namespace = str(context.get("namespace") or "default")
        self._merged = {name: list(entries[name].values()) for name in _SECTIONS}
        if context.get("cluster") not in entries["clusters"]:
            raise self._unusable(f"there is no cluster with the name {context.get('cluster')}")
        self._cluster = entries["clusters"][context["cluster"]]["cluster"]
        self._user = entries["users"].get(context.get("user"), {}).get("user", {})
        self.impersonation = self._impersonation(self._user)

    def _impersonation(self, user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
        try:
            headers = [("Impersonate-User", user["as"])] if "as" in user else []
            headers += [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
            headers += [("Impersonate-Group", group) for group in msgspec.convert(user.get("as-groups", []), list[str])]
            for key, values in msgspec.convert(user.get("as-user-extra", {}), dict[str, list[str]]).items():
                headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        except msgspec.ValidationError:
            raise self._unusable("as-groups and the values of as-user-extra must be lists of strings") from None
        if headers and "as" not in user:
            raise self._unusable("it impersonates a UID, groups or extra fields, but names no user in `as`")
        if not all(str(value).isprintable() for _, value in headers):
            raise self._unusable("a name that it impersonates holds a control character")
        return tuple((name, str(value)) for name, value in headers)

    async def load(self) -> tuple[Config, float]:
        try:
            user, lifetime = await self._signed_in()
            return Config.of(self._cluster, self._user | user), lifetime
        except TimeoutError:
            raise self._unusable("its auth-provider did not answer") from None
        except (OSError, PersistError) as error:
            raise self._unusable(one_line(error).rstrip(".")) from None
        except Exception as error:  # whose text may quote a credential
            raise self._unusable(f"an entry is malformed ({type(error).__name__})") from None

    async def _signed_in(self) -> tuple[dict[str, str], float]:
        """What a plugin or a provider adds to the user."""
        if "exec" in self._user:
            credential = await run_plugin(self._user["exec"], self._cluster)
            expiry = credential.expiration_timestamp  # without one, they hold until the server refuses them
            return credential.as_user(), 0.8 * (expiry.timestamp() - time.time()) if expiry else math.inf
        return {"token": await self._provider_token()} if "auth-provider" in self._user else {}, _REREAD_SECONDS

    async def _provider_token(self) -> str:
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config import ConfigException
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        configuration = Configuration()
        try:
            async with asyncio.timeout(_PROVIDER_SECONDS):
                await KubeConfigLoader(self._merged, active_context=self.context_name).load_and_set(configuration)
        except ConfigException as error:
            raise PersistError(str(error)) from None
        return str(configuration.api_key.get("BearerToken", "")).removeprefix("Bearer ")

    def _unusable(self, why: str) -> PersistError:
        return PersistError(
            f'Context "{self.context_name}" of the kubeconfig {self._where} is unusable: {why}. '
            "Mend it until `kubectl get pods` works, or choose another with --context."
        )


def _read(path: Path) -> dict[str, Any]:
    """One file's current context, and its entries by section and name."""
    try:
        document = yaml.safe_load(path.read_bytes()) or {}
        file: dict[str, Any] = {"current-context": str(document.get("current-context") or "")}
        for section, key in _SECTIONS.items():
            entries = {str(entry["name"]): entry.get(key) or {} for entry in document.get(section) or ()}
            file[section] = {name: {"name": name, key: _anchored(body, path)} for name, body in entries.items()}
    except OSError as error:
        raise PersistError(f"Cannot read the kubeconfig {path}: {error.strerror}. Check --kubeconfig.") from None
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" (line {mark.line + 1})" if mark else ""
        raise PersistError(f"{path} is not a valid kubeconfig{line}. Check it with `kubectl config view`.") from None
    return file


def _anchored(body: dict[str, Any], path: Path) -> dict[str, Any]:
    """Paths in a kubeconfig are relative to that file."""
    folder = path.absolute().parent
    body = {key: value for key, value in body.items() if value not in (None, "")}
    body |= {key: str(folder / body[key]) for key in _FILE_KEYS if key in body}
    body |= {key: str(body[key]) for key in ("cluster", "user") if key in body}
    if os.sep in (command := body.get("exec", {}).get("command", "")):
        body["exec"] = body["exec"] | {"command": str(folder / command)}
    return body
