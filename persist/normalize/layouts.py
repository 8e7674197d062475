"""A job's roles: a reader for each way in which a spec lays them out."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from persist.model.change import Object
from persist.normalize.decoding import (
    Container,
    PodSpec,
    Quantities,
    Requirements,
    Template,
    coerce,
    count_at,
    first_at,
    text_at,
    value_at,
    values_at,
)
from persist.settings.kinds import Kind, Layout

_TRAINING_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_JVM_SIZE = re.compile(r"([0-9]{1,18})\s*(?:([kmgtp])i?)?(b?)")


class RoleSpec(NamedTuple):
    name: str
    replicas: int
    template: Template
    source: Any  # the part of the spec that declares it
    group_size: int = 1
    is_chief: bool = False  # by the job's own word, which outranks the kind's
    command: str | None = None  # where it is given apart from the template


def _template(value: Any, path: str = "template") -> Template:
    return first_at(value, (path,), Template) or Template()


def _template_of(container: Container) -> Template:
    return Template(spec=PodSpec(containers=[container]))


def _replicas(kind: Kind, name: str, role: Any) -> int:
    return count_at(role, "replicas", default=kind.role_replicas.get(name.lower(), kind.default_replicas))


def _entries(obj: Object, path: str) -> list[Object]:
    return [entry for entry in values_at(obj, f"{path}.*") if isinstance(entry, dict)]


def _pods_at_once(job_spec: Any) -> int:
    parallelism = count_at(job_spec, "parallelism", default=1)
    return min(parallelism, count_at(job_spec, "completions", default=parallelism))


def _roles(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    """A map of roles or a list of them, whichever is there."""
    roles = value_at(obj, kind.roles_at)
    if isinstance(roles, dict):
        # Roles may lie directly under spec, among other fields.
        named = [it for it in roles.items() if isinstance(it[1], dict) and ("template" in it[1] or "replicas" in it[1])]
    else:
        entries = enumerate(_entries(obj, kind.roles_at))
        named = [(text_at(role, "name") or f"default{position}", role) for position, role in entries]
    for name, role in named:
        yield RoleSpec(name, _replicas(kind, name, role), _template(role), role)


def _single(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    spec = value_at(obj, kind.roles_at)
    yield RoleSpec(
        kind.default_role or "main", count_at(spec, "replicas", default=_pods_at_once(spec)), _template(spec), spec
    )


def _mpi(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    """A role map or, in the legacy form, one template with a count of workers or of their processing units."""
    if value_at(obj, kind.roles_at) or not value_at(obj, "spec.template"):
        yield from _roles(kind, obj)
        return
    spec = obj["spec"]
    template, workers = _template(spec), count_at(spec, "replicas")
    main, *others = template.spec.containers or [Container()]
    if units := count_at(spec, "gpus", "processingUnits"):
        each = min(units, count_at(spec, "gpusPerNode", "processingUnitsPerNode") or 1)
        resource = text_at(spec, "processingResourceType") or "gpu"
        share: Quantities = {"nvidia.com/gpu" if resource == "gpu" else resource: each}
        main = replace(main, resources=Requirements(main.resources.requests | share, main.resources.limits))
        workers = units // each
    yield RoleSpec("launcher", 1, _template_of(replace(main, resources=Requirements())), spec)
    yield RoleSpec("worker", workers, replace(template, spec=replace(template.spec, containers=[main, *others])), spec)


def _jobset(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    coordinator = text_at(obj, "spec.coordinator.replicatedJob")
    for position, role in enumerate(_entries(obj, kind.roles_at)):
        name = text_at(role, "name") or f"default{position}"
        size = _pods_at_once(value_at(role, "template.spec"))
        labels = coerce(value_at(role, "template.metadata.labels"), dict) or {}
        is_chief = name == coordinator if coordinator else labels.get(_TRAINING_STEP) == "trainer"
        yield RoleSpec(
            name, _replicas(kind, name, role) * size, _template(role, "template.spec.template"), role, size, is_chief
        )


def _trainjob(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    """Only what the job overrides. The rest is in its runtime, and shows in the JobSet made from both."""
    trainer = value_at(obj, kind.roles_at)
    resources = first_at(trainer, ("resourcesPerNode",), Requirements) or Requirements()
    container = replace(coerce(trainer, Container) or Container(), resources=resources)
    nodes = count_at(trainer, "numNodes", default=1)
    yield RoleSpec("node", nodes, _template_of(container), trainer, nodes)


def _ray(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    cluster = value_at(obj, kind.roles_at)
    if head := value_at(cluster, "headGroupSpec"):
        yield RoleSpec("head", 1, _template(head), head, command=text_at(obj, "spec.entrypoint"))
    for position, group in enumerate(_entries(cluster, "workerGroupSpecs")):
        wanted = max(count_at(group, "replicas"), count_at(group, "minReplicas"))
        replicas = 0 if group.get("suspend") is True else min(wanted, count_at(group, "maxReplicas", default=wanted))
        name = text_at(group, "groupName") or f"default{position}"
        yield RoleSpec(name, replicas * count_at(group, "numOfHosts", default=1), _template(group), group)


def _spark(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    spec = coerce(value_at(obj, kind.roles_at), dict) or {}
    conf = coerce(spec.get("sparkConf"), dict[str, str]) or {}
    for name in ("driver", "executor"):
        prefix = f"spark.{name}."
        settings = {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}
        role = settings | {
            key: value for key, value in (coerce(spec.get(name), dict) or {}).items() if value is not None
        }
        container = Container(
            image=text_at(role, "image") or text_at(spec, "image") or conf.get("spark.kubernetes.container.image", ""),
            resources=Requirements(_spark_requests(role)),
        )
        if name == "driver":
            program = filter(None, (text_at(spec, "mainApplicationFile"), text_at(spec, "mainClass")))
            container = replace(container, command=list(program), args=coerce(spec.get("arguments"), list[str]) or [])
        dynamic = spec.get("dynamicAllocation") if value_at(spec, "dynamicAllocation.enabled") is True else None
        executors = count_at(
            role, "instances", default=count_at(dynamic, "initialExecutors", "minExecutors", default=1)
        )
        yield RoleSpec(name, 1 if name == "driver" else executors, _template_of(container), role)


def _spark_requests(role: Object) -> Quantities:
    memory = _jvm_bytes(text_at(role, "memory") or "1g") + _jvm_bytes(text_at(role, "memoryOverhead") or "0")
    requests: Quantities = {"cpu": text_at(role, "coreRequest", "cores") or 1, "memory": memory}
    if gpu := text_at(role, "gpu.name"):
        requests[gpu] = count_at(role, "gpu.quantity")
    return requests


def _jvm_bytes(size: str) -> int:
    """Spark's sizes are binary, and MiB when bare: `512m` is 512 MiB."""
    match = _JVM_SIZE.fullmatch(size.strip().lower())
    return int(match[1]) << 10 * "bkmgtp".index(match[2] or match[3] or "m") if match else 0


def _edl(kind: Kind, obj: Object) -> Iterator[RoleSpec]:
    spec = value_at(obj, kind.roles_at)
    image = text_at(spec, "image") or "paddlepaddle/paddlecloud-job"
    for name in ("master", "pserver", "trainer"):
        role = value_at(spec, name)
        if value_at(spec, "fault_tolerant") is True if name == "master" else role:
            container = Container(image=image, resources=first_at(role, ("resources",), Requirements) or Requirements())
            replicas = 1 if name == "master" else count_at(role, "min-instance")
            yield RoleSpec(name, replicas, _template_of(container), role, command=text_at(role, "entrypoint"))


LAYOUTS: dict[Layout, Callable[[Kind, Object], Iterator[RoleSpec]]] = {
    "map": _roles,
    "list": _roles,
    "template": _single,
    "mpi": _mpi,
    "jobset": _jobset,
    "trainjob": _trainjob,
    "ray": _ray,
    "spark": _spark,
    "edl": _edl,
}


def why_no_roles(kind: Kind, obj: Object) -> str | None:
    """For a job in which no container was found: what does not fit its kind's declaration, if anything."""
    if kind.layout not in ("map", "list", "template", "mpi") or not obj.get("spec"):
        return None
    start = (
        f"A {kind.name} has no pod templates at {kind.roles_at} (layout: {kind.layout}), so its requests count as 0."
    )
    fix = "Correct the job, or the kind's roles-at and layout."
    if found := next(_template_paths(obj["spec"], "spec"), None):
        return f"{start} It has one at {found}. {fix}"
    return f"{start} {fix}" if value_at(obj, kind.roles_at) is None else None


def _template_paths(value: Any, path: str) -> Iterator[str]:
    if value_at(value, "spec.containers"):
        yield path
    elif isinstance(value, dict | list) and path.count(".") < 8:
        for key, child in value.items() if isinstance(value, dict) else (("*", item) for item in value):
            yield from _template_paths(child, f"{path}.{key}")
