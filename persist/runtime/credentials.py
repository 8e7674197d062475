"""Reading the files of a mounted Secret: tokens and certificates. Each error names the flag that gave the file."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from persist.errors import PersistError
from persist.settings.collector import AuditSettings


def read_tokens(path: Path, flag: str) -> list[str]:
    """One on each line."""
    with _loading(path, flag):
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    if not (tokens := [it.strip().removeprefix("Bearer ") for it in lines if it.strip()]):
        raise PersistError(f"{path} holds no token. Check {flag}.")
    if not all(it.isascii() and it.isprintable() for it in tokens):
        raise PersistError(f"{path} holds characters that no token has. Save it as UTF-8, or check {flag}.")
    return tokens


def read_token(path: Path, flag: str) -> str:
    token, *others = read_tokens(path, flag)
    if others:
        raise PersistError(f"{path} must hold one token, on one line. Check {flag}.")
    return token


def client_tls(ca_file: Path | None, flag: str) -> ssl.SSLContext:
    """Trusts that CA, or else the system's."""
    with _loading(ca_file, flag):
        return ssl.create_default_context(cafile=ca_file)


def load_certificate(context: ssl.SSLContext, cert_file: Path, key_file: Path | None, flags: str) -> None:
    with _loading(f"{cert_file} with its key", flags):
        context.load_cert_chain(cert_file, key_file, password="")  # with none, OpenSSL would ask on the terminal


def audit_tls(settings: AuditSettings) -> ssl.SSLContext:
    assert settings.audit_cert_file
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_certificate(
        context, settings.audit_cert_file, settings.audit_key_file, "--audit-cert-file and --audit-key-file"
    )
    if settings.audit_client_ca_file:
        with _loading(settings.audit_client_ca_file, "--audit-client-ca-file"):
            context.load_verify_locations(settings.audit_client_ca_file)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def _loading(what: object, flags: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = "it is not the unencrypted PEM that belongs there" if isinstance(error, ssl.SSLError) else error.strerror
        raise PersistError(f"Cannot use {what}: {why}. Check {flags}.") from None
