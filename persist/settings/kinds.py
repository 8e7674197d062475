"""What a job kind is, whose a job or a pod is, and what counts as an accelerator."""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from msgspec import Struct
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from persist.model.vocabulary import Status
from persist.settings.base import FILE_ONLY, Pairs, Settings, Words
from persist.settings.signatures import IN_LOGS, Signature

_SOURCE = re.compile(r"namespace|(label|namespace-label):[^#\s]+|annotation:[^#\s]+(#\S+)?")


class Source(NamedTuple):
    """A place that can name a tenant or an owner. `field` is a key inside an annotation that holds JSON."""

    place: str
    key: str
    field: str


def parse_name_source(text: str) -> Source:
    if not _SOURCE.fullmatch(text):
        raise ValueError(
            f"{text!r} is no source: use label:KEY, annotation:KEY, annotation:KEY#FIELD, namespace-label:KEY "
            "or namespace"
        )
    place, _, rest = text.partition(":")
    key, _, field = rest.partition("#")
    return Source(place, key, field)


def parse_accelerator(text: str) -> tuple[str, float]:
    name, _, fraction = (part.strip() for part in text.partition("="))
    try:
        weight = float(fraction or 1)
    except ValueError:
        weight = math.nan
    if not re.fullmatch(r"[^/\s]+/[^/\s]+", name) or not 0 <= weight <= 1024:
        raise ValueError(f"{text!r} is no accelerator: write one such as example.com/npu or example.com/slice=0.25")
    return name, weight


def _valid_path(path: str) -> str:
    if not re.fullmatch(r"(metadata|spec|status)(\.[^.\s]+)*", path):
        raise ValueError(f"{path!r} is no path: write one such as spec.runPolicy.suspend")
    return path


def _valid_paths(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_valid_path, paths))


Path = Annotated[str, AfterValidator(_valid_path)]
"""Field names joined by dots."""
Paths = Annotated[Words, AfterValidator(_valid_paths)]
"""Places in which one value may be. The first that has it is read, and the very first is the one to write."""
RoleName = Annotated[str, AfterValidator(str.lower)]
Layout = Literal["map", "list", "template", "mpi", "jobset", "trainjob", "ray", "spark", "edl"]
Family = Literal["conditions", "phase", "batch", "jobset", "volcano", "ray", "spark"]


class _Declaration(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, alias_generator=lambda name: name.replace("_", "-")
    )

    api_group: str = Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)
    kind: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9-]*$", max_length=63)


class Kind(_Declaration):
    """A job kind, as data. The built-in kinds and those of the config file are declared alike."""

    plural: str = Field("", pattern=r"^[a-z][a-z0-9-]*$", max_length=63)

    layout: Layout = "map"
    roles_at: Path = "spec"
    templates_at: Paths = ()  # a `*` stands for every item of a map or a list
    default_replicas: int = Field(1, ge=0)
    role_replicas: dict[RoleName, Annotated[int, Field(ge=0)]] = {}  # roles whose default differs
    chief: Words = ()  # the first of these roles that the job has
    container: str | None = None

    status: Family = "conditions"
    phase_at: Paths = ()
    phases: dict[str, Status | None] = {}
    running_needs_start: bool = False  # the operator says Running too early, but its start time can be trusted
    started_at: Paths = ("status.startTime",)
    finished_at: Paths = ("status.completionTime",)
    reason_at: Paths = ("status.reason",)
    message_at: Paths = ("status.message",)

    suspend_at: Path | None = None
    queue_at: Paths = ()
    default_queue: str | None = None
    priority_class_at: Paths = ()
    priority_at: Paths = ()
    managed_by_at: Paths = ()

    role_labels: Words = ()
    index_labels: Words = ()
    role_aliases: dict[RoleName, RoleName] = {}
    default_role: RoleName | None = None  # of a pod that has no role label
    side_roles: Words = ()  # whose pods, unless they hold GPUs, are no part of the job's run
    link_labels: dict[str, RoleName] = {}  # where pods have no owner: a label that holds the job's name, and its role

    @model_validator(mode="before")
    @classmethod
    def _derive_plural(cls, fields: object) -> object:
        if isinstance(fields, dict) and isinstance(fields.get("kind"), str):
            return {"plural": f"{fields['kind'].lower()}s", **fields}
        return fields

    @model_validator(mode="after")
    def _check_phases(self) -> Self:
        if self.status in ("phase", "volcano", "ray", "spark") and not (self.phase_at and self.phases):
            raise ValueError(f"status: {self.status} needs phase-at and phases")
        if self.status in ("batch", "jobset", "conditions") and (self.phase_at or self.phases):
            raise ValueError("phase-at and phases need status: phase")
        if Status.UNKNOWN in self.phases.values():
            raise ValueError("Unknown is for jobs that vanished: map a phase that says nothing to null")
        return self

    @property
    def name(self) -> str:
        """The name that no other kind has, in kubectl's form: `PyTorchJob.kubeflow.org`."""
        return f"{self.kind}.{self.api_group}"

    @property
    def template_paths(self) -> tuple[str, ...]:
        """Where the pod templates lie."""
        under_roles = {"map": "*.template", "mpi": "*.template", "list": "*.template", "template": "template"}
        implied = (f"{self.roles_at}.{under_roles[self.layout]}",) if self.layout in under_roles else ()
        return implied + self.templates_at

    def __hash__(self) -> int:
        return hash((self.api_group, self.kind))


class HolderKind(_Declaration):
    """How a pod of no job names the thing that a person made, as data. It fits a pod that has all that it asks for."""

    owner: str | None = None  # the kind of the pod's owner
    labels: dict[str, str] = {}
    name_label: str | None = None  # holds the name. Without it, the name is the owner's
    hash_label: str | None = None  # holds what the owner's name has after the holder's and a dash
    owner_name: re.Pattern[str] | None = None  # its group is the name
    holds_jobs: bool = False  # it is also billed for the jobs that it owns

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if not (self.name_label or self.owner):
            raise ValueError("a holder needs name-label or owner")
        if sum(map(bool, (self.name_label, self.hash_label, self.owner_name))) > 1:
            raise ValueError("name-label, hash-label and owner-name each give the name: keep one")
        if self.owner_name and self.owner_name.groups != 1:
            raise ValueError("owner-name needs one group, for the name, as in (.+)-[0-9]+")
        return self


class KindSettings(Settings):
    tenant_from: Words = Field(
        ("annotation:kubedl.io/tenancy#tenant", "label:tenant", "label:team", "namespace"),
        description="Where the tenant of a job or pod is named; the first source that has one wins. "
        "Each is label:KEY, annotation:KEY, annotation:KEY#FIELD (inside JSON), namespace-label:KEY or namespace.",
    )
    owner_from: Words = Field(
        ("annotation:kubedl.io/tenancy#user", "label:user"),
        description="Where the person who owns a job or pod is named, in the form of --tenant-from.",
    )
    accelerators: Pairs = Field(
        (), description="More resources to count as GPUs: NAME, or NAME=FRACTION when one unit is part of a device."
    )
    kinds: Annotated[tuple[Kind, ...], FILE_ONLY] = Field(
        (), description="In-house job kinds. One with the group and kind of a built-in one replaces it."
    )
    holders: Annotated[tuple[HolderKind, ...], FILE_ONLY] = Field(
        (), description="In-house kinds that hold pods and are no jobs. They are tried before the built-in ones."
    )
    signatures: Annotated[tuple[Signature, ...], FILE_ONLY] = Field(
        (), description="In-house failures. They are tried before the built-in ones, and replace those of their names."
    )

    @field_validator("tenant_from", "owner_from")
    @classmethod
    def _check_sources(cls, sources: tuple[str, ...]) -> tuple[str, ...]:
        for source in sources:
            parse_name_source(source)
        return sources

    @field_validator("accelerators")
    @classmethod
    def _check_accelerators(cls, accelerators: tuple[str, ...]) -> tuple[str, ...]:
        for accelerator in accelerators:
            parse_accelerator(accelerator)
        return accelerators

    @field_validator("signatures")
    @classmethod
    def _check_signs(cls, signatures: tuple[Signature, ...]) -> tuple[Signature, ...]:
        for it in signatures:
            if it.cause in IN_LOGS and not it.has_signs:
                raise ValueError(f"{it.name} needs text, pattern, exceptions, xids or exit-codes")
        return signatures

    @field_validator("kinds", "signatures")
    @classmethod
    def _check_unique(cls, declared: tuple[Kind | Signature, ...]) -> tuple[Kind | Signature, ...]:
        names = [it.name for it in declared]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]} is declared twice: keep one")
        return declared


DEFAULTS, UNSHARED, AMENDING = 0, 1, 2
"""The versions of rules that give way to any that the archive has: defaults that nobody chose, a first writer's own,
and those that `migrate` stored before the database knew its archive. The last are laid over the archive's."""


class Rules(Struct, frozen=True):
    """`KindSettings`, as they are stored with the history. The later version wins."""

    version: int  # when they were chosen, in Unix milliseconds, or one of the three above
    settings: dict[str, Any]

    @classmethod
    def of(cls, settings: KindSettings, version: int = DEFAULTS) -> Self:
        return cls(version, settings.model_dump(mode="json"))

    @property
    def is_chosen(self) -> bool:
        return self.version > AMENDING

    def amended_by(self, other: "Rules", now: int) -> Self:
        """With those of its settings that are not the defaults."""
        given = {name: value for name, value in other.load() if value != getattr(KindSettings(), name)}
        return self.with_settings(KindSettings.model_construct(**given), now)

    def differences(self, given: KindSettings) -> list[str]:
        """The settings that were given, and are not these."""
        own = self.load()
        return [name for name in sorted(given.model_fields_set) if getattr(own, name) != getattr(given, name)]

    def with_settings(self, given: KindSettings, now: int) -> Self:
        changed = {name: getattr(given, name) for name in self.differences(given)}
        return self.of(self.load().model_copy(update=changed), max(now, self.version + 1)) if changed else self

    def load(self) -> KindSettings:
        return KindSettings.model_validate(self.settings)
