"""TLS and SASL, as aiokafka's clients take them."""

import asyncio
import os
import re
import ssl
import time
from base64 import b64encode
from typing import Any
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError

from persist.errors import PersistError, Unavailable
from persist.runtime.credentials import client_tls, load_certificate, read_token
from persist.settings.storage import BusSettings

_IAM = "aws-msk-iam"
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


class NoToken(KafkaError):  # type: ignore[misc]
    """Carries our own error through aiokafka, whose background tasks die of any exception but theirs."""


class Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """OAUTHBEARER tokens. aiokafka asks for one whenever it connects."""

    def __init__(self, settings: BusSettings) -> None:
        self._settings = settings
        self.is_iam = settings.kafka_sasl == _IAM
        self._asking = asyncio.Lock()
        self._token = ""
        self._renew_at = 0.0

    async def token(self) -> str:
        try:
            if self._settings.kafka_token_file:
                return read_token(self._settings.kafka_token_file, "--kafka-token-file")
            async with self._asking:
                if time.monotonic() >= self._renew_at:
                    grant = await (_sign_for_msk if self.is_iam else _ask_for_token)(self._settings)
                    self._token, self._renew_at = grant.access_token, time.monotonic() + grant.expires_in / 2
            return self._token
        except PersistError as error:
            raise NoToken(error) from None

    def extensions(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self._settings.kafka_sasl_extensions)


def security_options(settings: BusSettings) -> dict[str, Any]:
    """Reads the certificates, so that each new client has the renewed ones."""
    is_iam = settings.kafka_sasl == _IAM
    tls = is_iam or settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file
    options: dict[str, Any] = {
        "security_protocol": "SSL" if tls else "PLAINTEXT",
        "ssl_context": _tls_context(settings) if tls else None,
    }
    if settings.kafka_sasl:
        options |= {
            "security_protocol": "SASL_" + options["security_protocol"],
            "sasl_mechanism": "OAUTHBEARER" if is_iam else settings.kafka_sasl.upper(),
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": _password(settings),
        }
    return options


def _password(settings: BusSettings) -> str:
    return settings.kafka_password.get_secret_value() if settings.kafka_password else ""


def _tls_context(settings: BusSettings) -> ssl.SSLContext:
    context = client_tls(settings.kafka_ca_file, "--kafka-ca-file")
    if cert_file := settings.kafka_cert_file:
        load_certificate(context, cert_file, settings.kafka_key_file, "--kafka-cert-file and --kafka-key-file")
    return context


async def _sign_for_msk(settings: BusSettings) -> Grant:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    except ImportError:
        raise PersistError("MSK's IAM needs AWS's signer. Run: pip install 'kube-persist[msk]'") from None
    named = _MSK_REGION.search(",".join(settings.kafka).lower())
    region = named[1] if named else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise PersistError("The brokers' names do not say in which AWS region MSK is. Set AWS_REGION.")
    try:
        token, _ = await asyncio.to_thread(generate_auth_token, region)
    except Exception as error:  # with no credentials at all, it is an AttributeError
        why = "none were found" if isinstance(error, AttributeError) else type(error).__name__
        raise Unavailable(f"Cannot get AWS credentials for MSK: {why}. Check this pod's role or keys.") from None
    return Grant(token, 120)  # it says 15 minutes, but ends with the credentials that signed it


async def _ask_for_token(settings: BusSettings) -> Grant:
    import aiohttp

    form = {"grant_type": "client_credentials"}
    if settings.kafka_token_scope:
        form["scope"] = settings.kafka_token_scope
    client = f"{quote_plus(settings.kafka_username or '')}:{quote_plus(_password(settings))}"
    headers = {"Authorization": f"Basic {b64encode(client.encode()).decode()}"}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=4), headers=headers) as session,
            session.post(settings.kafka_token_url or "", data=form, allow_redirects=False) as response,
        ):
            status, body = response.status, await response.read()
    except ValueError:  # which a bad URL and an untrusted certificate both are
        raise PersistError(
            "--kafka-token-url is malformed, or its certificate is not trusted. Check it, or set SSL_CERT_FILE."
        ) from None
    except (aiohttp.ClientError, TimeoutError):
        raise Unavailable("The endpoint of --kafka-token-url does not answer.") from None
    if status == 429 or status >= 500:
        raise Unavailable(f"The endpoint of --kafka-token-url answers HTTP {status}.")
    try:
        return msgspec.json.decode(body, type=Grant, strict=False)
    except msgspec.DecodeError:
        raise PersistError(
            f"--kafka-token-url gave no token (HTTP {status}). "
            "Check it, --kafka-username, --kafka-password and --kafka-token-scope."
        ) from None
