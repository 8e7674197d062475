"""Reads a job of any kind, by its declaration, and the text of it that `--grep` looks through."""

import shlex
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from threading import Lock
from typing import Any, NamedTuple

from cachetools import LRUCache, cached
from msgspec import Raw, Struct

from persist.model.change import Object, decode_json
from persist.model.limits import MIB
from persist.model.snapshots import NORMALIZER, JobSnapshot, JobState, Role
from persist.model.text import cut
from persist.model.vocabulary import KUEUE_PRIORITY_CLASS, KUEUE_QUEUE
from persist.normalize.decoding import (
    MAX_COUNT,
    Container,
    Int32,
    K8sStruct,
    Metadata,
    coerce,
    decode_object,
    first_at,
    message_of,
    text_at,
    time_at,
    value_at,
    values_at,
)
from persist.normalize.identity import identity_of, name_of
from persist.normalize.layouts import LAYOUTS, RoleSpec, why_no_roles
from persist.normalize.pods import main_container
from persist.normalize.resources import ResourceCalculator
from persist.normalize.roles import RoleResolver, link_to
from persist.normalize.run_groups import name_stem, named_group
from persist.normalize.statuses import report_of
from persist.settings.kinds import Kind

KUBEDL_GROUPS = (
    *("training.kubedl.io", "inference.kubedl.io"),
    *("xgboostjob.kubeflow.org", "xdl.kubedl.io", "kubedl.io", "elasticdl.org"),
)
KUBEDL_REMARK = "kube-persist.io/kubedl-remark"
"""Carries the `remark` of a row that was imported from KubeDL's tables."""
_TENSORBOARD = "kubedl.io/tensorboard-config"
_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_VOLCANO_QUEUES = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
_COMMAND_LENGTH = 8000
_ROLE_BYTES = 250


class _Annotated(Struct, gc=False):
    annotations: Raw = Raw()


class _Outline(Struct, gc=False):
    metadata: _Annotated | None = None
    spec: Raw = Raw()


class _RoleSet(NamedTuple):
    roles: tuple[Role, ...]
    priority_class: str | None  # of their pods
    source_bytes: int


def _spec_key(kind: Kind, obj: Object, data: Raw) -> tuple[str, str, int]:
    source = decode_json(data, _Outline).spec if kind.roles_at.startswith("spec") else data
    return kind.api_group, kind.kind, hash(bytes(source))


def written_part(kind: Kind | None, data: Raw) -> bytes:
    """All that a job's parameters and search text depend on."""
    if not kind:
        return bytes(data)
    outline = decode_json(data, _Outline)
    spec = outline.spec if kind.roles_at.startswith("spec") else data
    annotations = outline.metadata.annotations if outline.metadata else b""
    return b"\0".join([f"{NORMALIZER} {kind.layout} {kind.roles_at} {kind.container}".encode(), spec, annotations])


def _size_of(role_set: _RoleSet) -> int:
    return role_set.source_bytes + _ROLE_BYTES * (len(role_set.roles) + 2)


class JobReader:
    def __init__(
        self,
        calculator: ResourceCalculator,
        resolver: RoleResolver,
        kept_annotations: Collection[str],
        warn: Callable[[str], None],
    ) -> None:
        self._calculator = calculator
        self._resolver = resolver
        self._kept_annotations = kept_annotations
        self._warn = warn
        # Reading roles is most of the work, and few versions change them.
        self._role_set = cached(LRUCache(16 * MIB, _size_of), _spec_key, Lock())(self._read_roles)

    def read(self, kind: Kind, data: Raw) -> JobSnapshot:
        obj = decode_object(data)
        metadata = coerce(obj.get("metadata"), Metadata) or Metadata()
        marks = metadata.annotations | metadata.labels
        link = link_to(kind, name_of(metadata)) if kind.link_labels else self._resolver.link(metadata.labels)
        report, role_set = report_of(kind, obj), self._role_set(kind, obj, data)
        managed_by = text_at(obj, *kind.managed_by_at)
        return JobSnapshot(
            identity=identity_of(metadata, link),
            state=JobState(report.status, report.native_status, report.since, report.started_at),
            generation=metadata.generation,
            reason=report.reason or None,
            message=message_of(report.message),
            cause=report.cause,
            roles=role_set.roles,
            labels=metadata.labels,
            annotations={name: value for name, value in metadata.annotations.items() if name in self._kept_annotations},
            queue=_queue(kind, obj, marks),
            kueue_managed=bool(marks.get(KUEUE_QUEUE)),
            priority_class=(
                marks.get(KUEUE_PRIORITY_CLASS) or text_at(obj, *kind.priority_class_at) or role_set.priority_class
            ),
            priority=first_at(obj, kind.priority_at, Int32),
            managed_by=managed_by,
            runs_elsewhere=managed_by == _MULTIKUEUE,
            kubedl_running_at=_running_at(obj) if kind.api_group in KUBEDL_GROUPS else None,
            kubedl_remark="EnableTensorBoard" if _TENSORBOARD in marks else message_of(marks.get(KUBEDL_REMARK)),
            run_group=named_group(metadata),
            name_stem=name_stem(metadata),
        )

    def _read_roles(self, kind: Kind, obj: Object, data: Raw) -> _RoleSet:
        specs = role_specs(kind, obj)
        if not any(spec.template.spec.containers for spec in specs) and (problem := why_no_roles(kind, obj)):
            self._warn(problem)
        chief = _chief(kind, specs)
        roles = tuple(self._role(kind, obj, spec, spec.name == chief) for spec in specs)
        return _RoleSet(roles, _priority_class(specs, chief), len(data))

    def _role(self, kind: Kind, obj: Object, spec: RoleSpec, is_chief: bool) -> Role:
        template, main = spec.template, main_of(kind, obj, spec)
        return Role(
            name=spec.name,
            replicas=min(spec.replicas, MAX_COUNT),
            is_chief=is_chief,
            container=main.name or None,
            image=main.image or None,
            command=cut(spec.command or shlex.join(main.command + main.args), _COMMAND_LENGTH) or None,
            resources=self._calculator.measure(template.spec, template.metadata.annotations),
            group_size=spec.group_size,
        )


def main_of(kind: Kind, obj: Object, role: RoleSpec) -> Container:
    return main_container(role.template.spec, (text_at(obj, "spec.mainContainer") or kind.container,)) or Container()


def role_specs(kind: Kind, obj: Object) -> list[RoleSpec]:
    """Sorted by name, as the order of a map is an accident of its writer. Of two with one name, the last is kept."""
    specs = {spec.name.lower(): spec for spec in LAYOUTS[kind.layout](kind, obj)}
    return [specs[name]._replace(name=name) for name in sorted(specs)]


def _chief(kind: Kind, specs: list[RoleSpec]) -> str | None:
    present = {spec.name for spec in specs if spec.replicas}
    candidates = [spec.name for spec in specs if spec.is_chief] + [name.lower() for name in kind.chief]
    return next((name for name in candidates if name in present), None)


def _running_at(obj: Object) -> datetime | None:
    running = (it for it in values_at(obj, "status.conditions.*") if value_at(it, "type") == "Running")
    return time_at(next(running, None), "lastTransitionTime")


def _queue(kind: Kind, obj: Object, marks: dict[str, str]) -> str | None:
    places = (marks.get(KUEUE_QUEUE), text_at(obj, *kind.queue_at), *map(marks.get, _VOLCANO_QUEUES))
    return next(filter(None, places), kind.default_queue)


def _priority_class(specs: list[RoleSpec], chief: str | None) -> str | None:
    of_pods = (spec.template.spec.priority_class_name for spec in sorted(specs, key=lambda spec: spec.name != chief))
    return next(filter(None, of_pods), None)


_LINE_LENGTH = 8000
_TEXT_LENGTH = 32_000
_COMMAND_PARTS = ("entrypoint", "mainApplicationFile", "mainClass", "command", "args", "arguments")
_SETTING_MAPS = ("sparkConf", "envVars")
_SEARCHED = frozenset((*_COMMAND_PARTS, *_SETTING_MAPS, "env", "runtimeEnvYAML", "metadata"))
COPY_OF_THE_SPEC = "kubectl.kubernetes.io/last-applied-configuration"


class _Variable(K8sStruct, frozen=True):
    name: str = ""
    value: str = ""


def search_text(obj: Object) -> str:
    """Commands, then environment, then annotations, so that the cap costs the least useful. No line repeats."""
    maps = [each for each in _maps_in(obj.get("spec")) if not _SEARCHED.isdisjoint(each)]
    lines = [
        *(" ".join(word for part in _COMMAND_PARTS if part in each for word in _words(each[part])) for each in maps),
        *(line for each in maps for line in _environment(each)),
        *(line for each in (obj, *maps) for line in _pairs(value_at(each, "metadata.annotations"))),
    ]
    return cut("\n".join(cut(line, _LINE_LENGTH) for line in dict.fromkeys(lines) if line), _TEXT_LENGTH)


def _maps_in(value: Any) -> Iterator[Object]:
    """Every map under a value, in an order that does not depend on the order of keys."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting += [value[key] for key in sorted(value, reverse=True) if key != "env"]
        elif isinstance(value, list):
            waiting += reversed(value)


def _words(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else coerce(value, list[str]) or []


def _environment(holder: Object) -> Iterator[str]:
    for variable in coerce(holder.get("env"), list[_Variable]) or ():
        yield f"{variable.name}={variable.value}"
    for name in _SETTING_MAPS:
        yield from _pairs(holder.get(name))
    yield from _words(holder.get("runtimeEnvYAML"))


def _pairs(value: Any) -> list[str]:
    pairs = coerce(value, dict[str, str]) or {}
    return [f"{name}={pairs[name]}" for name in sorted(pairs) if name != COPY_OF_THE_SPEC]
