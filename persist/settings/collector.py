"""What a collector watches, takes from the audit webhook, and redacts."""

import re
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, ByteSize, Field, model_validator

from persist.errors import PersistError
from persist.model.limits import MIB
from persist.model.origin import NAMESPACE_PATTERN
from persist.model.selector import parse_selector
from persist.settings.base import ExpandedPath, Settings, Texts, Words
from persist.settings.core import Address
from persist.settings.prometheus import PrometheusSettings

_LEASE = rf"({NAMESPACE_PATTERN}/)?[a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?"


class LogPolicy(StrEnum):
    FAILED = "failed"
    ALL = "all"
    NONE = "none"


class OtherPods(StrEnum):
    GPU = "gpu"
    ALL = "all"
    NONE = "none"


def _valid_namespaces(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(NAMESPACE_PATTERN, name) for name in names):
        raise ValueError("a namespace's name has up to 63 lower-case letters, digits and dashes; leave it out for all")
    return tuple(sorted(set(names)))


def _valid_selector(text: str) -> str:
    try:
        parse_selector(text)
    except PersistError as error:
        raise ValueError(str(error)) from None
    return text.strip()


def _valid_lease(name: str) -> str:
    if name and not re.fullmatch(_LEASE, name):
        raise ValueError("write NAME or NAMESPACE/NAME, in lower-case letters, digits and dashes")
    return name


class OtherPodsSettings(Settings):
    other_pods: OtherPods = Field(
        OtherPods.GPU,
        description="Which pods of no job to keep, without their logs: those with an accelerator, all, or none.",
    )


class CollectorSettings(PrometheusSettings, OtherPodsSettings):
    namespaces: Annotated[Words, AfterValidator(_valid_namespaces)] = Field(
        (), description="Watch only these namespaces, which needs no cluster-wide rights. Default: all."
    )
    exclude_selector: Annotated[str, AfterValidator(_valid_selector)] | None = Field(
        None,
        description="Leave out the jobs whose labels match this selector, with their pods, Events and logs, "
        "and the other pods whose labels do.",
    )
    logs: LogPolicy = Field(
        LogPolicy.FAILED, description="Whose logs to capture: failed and interrupted pods', all, or none."
    )
    logs_max_size: ByteSize = Field(
        ByteSize(MIB // 2),
        ge=4096,
        le=2 * MIB,
        description="The most to keep of one container's log, from its start and its end. Default: 512KiB.",
    )
    backfill_rate: int = Field(
        100,
        ge=0,
        le=10_000,
        description="The most requests a second for reading back what a watch missed. 0 leaves it a gap.",
    )
    lease: Annotated[str, AfterValidator(_valid_lease)] | None = Field(
        None, description="Elect one leader among replicas through this Lease, as NAME or NAMESPACE/NAME."
    )
    accept_new_cluster: bool = Field(
        False,
        description="Take this for a new cluster, though its name was another's or it is known by another.",
    )


class AuditSettings(Settings):
    audit_listen: Address | None = Field(
        None, description="HOST:PORT at which to take the API server's audit webhook, over TLS. Default: off."
    )
    audit_cert_file: ExpandedPath | None = Field(None, description="PEM file of the audit webhook's certificate.")
    audit_key_file: ExpandedPath | None = Field(None, description="PEM file of that certificate's private key.")
    audit_token_file: ExpandedPath | None = Field(
        None, description="File of the bearer token that the API server must send; or of several, one a line."
    )
    audit_client_ca_file: ExpandedPath | None = Field(
        None, description="PEM file of the CA that must have signed the API server's client certificate."
    )

    @model_validator(mode="after")
    def _check_protection(self) -> Self:
        if self.audit_listen and not (self.audit_cert_file and self.audit_key_file):
            raise ValueError("The audit webhook needs TLS: set --audit-cert-file and --audit-key-file")
        if self.audit_listen and not (self.audit_token_file or self.audit_client_ca_file):
            raise ValueError(
                "The audit webhook needs to know its sender: set --audit-token-file or --audit-client-ca-file"
            )
        return self


def _valid_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for position, pattern in enumerate(patterns, 1):
        # The pattern is not quoted: it may spell out the credential.
        try:
            if re.fullmatch(pattern, ""):
                raise ValueError(f"pattern {position} matches empty text; make it require at least one character")
        except re.error as error:
            raise ValueError(f"pattern {position} is not a regular expression: {error}") from None
    return patterns


Patterns = Annotated[Texts, AfterValidator(_valid_patterns)]


class RedactionSettings(Settings):
    redact_name: Patterns = Field(
        (), description="Also redact the value of any variable, flag or key whose name holds this regular expression."
    )
    redact_value: Patterns = Field(
        (), description="Also redact any text that matches this regular expression (only its group, if it has one)."
    )
    redact_exempt: Patterns = Field(
        (), description="Keep a value when this regular expression matches the whole of it, or the whole of its name."
    )
