"""Running a kubeconfig's credential plugin, by the protocol of `client.authentication.k8s.io`."""

import asyncio
import base64
import os
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any, Literal, TextIO

import msgspec
from msgspec import Meta, Struct

from persist.errors import PersistError
from persist.model.text import one_line

_UNATTENDED_SECONDS = 60
_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_KEYS = (
    "server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url",
    "disable-compression",
)  # fmt: skip


class _Variable(Struct):
    name: str
    value: str = ""


class _Plugin(Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] | None = None


class Credential(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, Meta(tz=True)] | None = None

    def as_user(self) -> dict[str, str]:
        """The same, in the keys of a kubeconfig's user."""
        pems = {"client-certificate-data": self.client_certificate_data, "client-key-data": self.client_key_data}
        user = {key: base64.b64encode(pem.encode()).decode() for key, pem in pems.items() if pem}
        return user | ({"token": self.token} if self.token else {})


class _Reply(Struct):
    status: Credential


async def run_plugin(entry: object, cluster: dict[str, Any]) -> Credential:
    """`entry` is a user's `exec`. An error's text says why that user is unusable."""
    try:
        plugin = msgspec.convert(entry, _Plugin)
    except msgspec.ValidationError as error:
        raise PersistError(f"its `exec` is malformed: {error}") from None
    interactive = plugin.interactive_mode != "Never" and _is_terminal(sys.stdin)
    if plugin.interactive_mode == "Always" and not interactive:
        raise PersistError("its credential plugin must prompt, and the standard input is no terminal")
    spec = {"interactive": interactive} | ({"cluster": _cluster_info(cluster)} if plugin.provide_cluster_info else {})
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
    environment = {**os.environ, **{it.name: it.value for it in plugin.env or ()}, "KUBERNETES_EXEC_INFO": request}
    try:
        credential = msgspec.json.decode(await _output(plugin, environment, interactive), type=_Reply).status
    except (msgspec.DecodeError, UnicodeError):
        raise PersistError("its credential plugin printed no ExecCredential") from None
    if not (credential.token or (credential.client_certificate_data and credential.client_key_data)):
        raise PersistError("its credential plugin gave neither a token nor a certificate with its key")
    return credential


async def _output(plugin: _Plugin, environment: dict[str, str], interactive: bool) -> bytes:
    """Someone at a terminal sees its prompts, or the link that it prints, and may take their time."""
    attended = interactive or _is_terminal(sys.stderr)
    streams: dict[str, Any] = {"stdin": None if interactive else DEVNULL, "stderr": None if attended else PIPE}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args or (), env=environment, stdout=PIPE, **streams
        )
    except OSError as error:
        raise PersistError(one_line(f"{error}. {plugin.install_hint or ''}")) from None
    try:
        async with asyncio.timeout(None if attended else _UNATTENDED_SECONDS):
            output, complaint = await process.communicate()
    except TimeoutError:
        raise PersistError("its credential plugin did not answer, and has no terminal to prompt on") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        said = (complaint or b"").decode(errors="replace")
        raise PersistError(one_line(f"its credential plugin's process returned {process.returncode}. {said}"))
    return output


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
    if "certificate-authority" in cluster and "certificate-authority-data" not in info:
        authority = Path(cluster["certificate-authority"]).read_bytes()
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {it["name"]: it.get("extension") for it in cluster.get("extensions") or ()}
    return info | {"config": extensions.get(_EXTENSION)}


def _is_terminal(stream: TextIO | None) -> bool:
    return bool(stream and not stream.closed and stream.isatty())
