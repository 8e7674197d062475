"""What a job ran with: the flags, variables and annotations of each of its roles."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from persist.model.change import Object
from persist.model.limits import MOST_PARAMETERS, PARAMETER_LENGTH
from persist.model.text import cut
from persist.normalize.decoding import K8sStruct, coerce, text_at, value_at, values_at
from persist.normalize.flags import commands_in, flags_of
from persist.normalize.jobs import COPY_OF_THE_SPEC, main_of, role_specs
from persist.normalize.layouts import RoleSpec
from persist.settings.kinds import Kind

_POD_SPECS = "template.spec", "template.spec.template.spec"
_YAML_LENGTH = 32_000
_PRECEDENCE = "arg", "env", "annotation", "conf", "container"


class Parameter(NamedTuple):
    role: str | None  # None for what belongs to the whole job
    name: str
    value: str


class _Variable(K8sStruct, frozen=True):
    name: str = ""
    value: str = ""
    value_from: dict[str, dict[str, str]] | None = None


def parameters_of(kind: Kind, obj: Object) -> list[Parameter]:
    """In an order in which the cap costs the least useful."""
    found = {None: dict(_of_job(obj))} | {it.name: dict(_of_role(kind, obj, it)) for it in role_specs(kind, obj)}
    parameters = [Parameter(role, *pair) for role, own in found.items() for pair in own.items()]
    parameters.sort(key=lambda it: (_PRECEDENCE.index(it.name.partition(".")[0]), it.name, it.role or ""))
    return [it._replace(value=cut(it.value, PARAMETER_LENGTH)) for it in parameters[:MOST_PARAMETERS]]


def _of_job(obj: Object) -> Iterator[tuple[str, str]]:
    yield from _prefixed("annotation", value_at(obj, "metadata.annotations"))
    yield from _prefixed("conf", value_at(obj, "spec.sparkConf"))
    if (ray := text_at(obj, "spec.runtimeEnvYAML")) and len(ray) <= _YAML_LENGTH:
        with suppress(yaml.YAMLError, RecursionError):
            yield from _prefixed("env", value_at(yaml.load(ray, yaml.BaseLoader), "env_vars"))


def _of_role(kind: Kind, obj: Object, role: RoleSpec) -> Iterator[tuple[str, str]]:
    """Of two with one name, the later counts."""
    main = main_of(kind, obj, role)
    yield from _prefixed("annotation", role.template.metadata.annotations)
    yield from _variables(role.source)  # of the kinds that have no pod template
    paths = (f"{spec}.{part}.*" for spec in _POD_SPECS for part in ("initContainers", "containers"))
    for container in (it for path in paths for it in values_at(role.source, path)):
        if (name := text_at(container, "name") or "") == main.name:
            yield from _variables(container)
        else:
            words = [
                word for part in ("command", "args") for word in coerce(value_at(container, part), list[str]) or ()
            ]
            own = *_variables(container), *_joined(flags_of(words))
            yield from ((f"container.{name}.{key}", value) for key, value in own)
    commands = commands_in(role.command) if role.command else [main.command + main.args]
    yield from _joined(flag for command in commands for flag in flags_of(command))


def _variables(holder: Any) -> Iterator[tuple[str, str]]:
    yield from _prefixed("env", value_at(holder, "envVars"))
    for it in coerce(value_at(holder, "env"), list[_Variable]) or ():
        yield (
            f"env.{it.name}",
            it.value or " ".join(_reference(*pair) for pair in sorted((it.value_from or {}).items())),
        )


def _reference(source: str, to: dict[str, str]) -> str:
    return f"{source}:" + "/".join(to[part] for part in ("name", "key", "fieldPath", "resource") if part in to)


def _prefixed(prefix: str, pairs: Any) -> Iterator[tuple[str, str]]:
    texts = coerce(pairs, dict[str, str]) or {}
    return ((f"{prefix}.{name}", value) for name, value in texts.items() if name != COPY_OF_THE_SPEC)


def _joined(flags: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """A flag that is repeated has all its values, and a variable its last."""
    values = defaultdict(list)
    for name, value in flags:
        values[name].append(value)
    return ((name, own[-1] if name.startswith("env.") else " ".join(own)) for name, own in values.items())
