"""Editing a manifest: `--set`, `--env`, the queue and the priority. No message here repeats a value."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from persist.errors import PersistError
from persist.model.change import Object
from persist.model.vocabulary import KUEUE_PRIORITY_CLASS, KUEUE_QUEUE
from persist.normalize.catalog import Kind
from persist.normalize.decoding import text_at, value_at, values_at
from persist.redaction import REDACTED

Steps = tuple[str, ...]

_TEXT_BELOW = ("labels", "annotations", "nodeSelector", "args", "command")
_ENV_OUTSIDE_TEMPLATES = {"trainjob": ("spec.trainer",), "spark": ("spec.driver", "spec.executor")}
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


def map_at(obj: Object, path: str) -> Object:
    """The map at a dotted path, which is made if it is missing."""
    for name in filter(None, path.split(".")):
        if obj.get(name) is None:
            obj[name] = {}
        obj = obj[name]
        if not isinstance(obj, dict):
            raise PersistError(f"{name} in {path} is not a map. Mend the manifest.")
    return obj


def put(obj: Object, path: str, value: Any) -> None:
    parent, _, name = path.rpartition(".")
    map_at(obj, parent)[name] = value


def maps_at(obj: Object, *patterns: str) -> list[Object]:
    return [found for pattern in patterns for found in values_at(obj, pattern) if isinstance(found, dict)]


def templates_of(kind: Kind, obj: Object) -> list[Object]:
    return maps_at(obj, *kind.template_paths)


def names_kueue_queue(obj: Object) -> bool:
    """Early releases of Kueue took an annotation."""
    return any(marks.get(KUEUE_QUEUE) for marks in maps_at(obj, "metadata.labels", "metadata.annotations"))


def why_not_suspendable(kind: Kind, obj: Object) -> str | None:
    """The API server takes `suspend` on these, but KubeRay then fails the job for good and leaves its pods running."""
    if kind.name != "RayJob.ray.io":
        return None
    if value_at(obj, "spec.clusterSelector"):
        return "KubeRay cannot suspend a RayJob that has a clusterSelector"
    if not value_at(obj, "spec.shutdownAfterJobFinishes"):
        return "KubeRay cannot suspend a RayJob without shutdownAfterJobFinishes"
    return None


def name_of(obj: Object) -> str:
    return str(value_at(obj, "metadata.name") or value_at(obj, "metadata.generateName") or "")


def set_value(obj: Object, assignment: str) -> None:
    """Apply PATH=VALUE. In a list, a step is an index or an item's name; `*` is every item, of a map too."""
    path, equals, text = assignment.partition("=")
    dotted = re.sub(r"\[([^\]]+)\]", r".\1", path)
    steps = tuple(step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", dotted))
    if not (equals and all(steps)):
        raise PersistError("Write --set as PATH=VALUE, such as spec.parallelism=4.")
    if not _assign(obj, steps, text, ""):
        raise PersistError(f"--set {path} fits nothing in the job. See its fields with `persist manifest`.")


def _assign(node: Any, steps: Steps, text: str, above: str) -> int:
    """Returns how many places it wrote to."""
    step, rest = steps[0], steps[1:]
    written = 0
    for key in reversed(_keys(node, step)):
        old = node.setdefault(key, None) if isinstance(node, dict) else node[key]
        if rest:
            if old is None and not rest[0].isdecimal():
                node[key] = {}
            written += _assign(node[key], rest, text, step)
            continue
        if text == "null":
            del node[key]
        else:
            node[key] = text if isinstance(old, str) or above in _TEXT_BELOW or step == "value" else _parsed(text)
        written += 1
    return written


def _keys(node: Any, step: str) -> list[Any]:
    if isinstance(node, dict):
        return list(node) if step == "*" else [step]
    items = node if isinstance(node, list) else []
    return [index for index, item in enumerate(items) if step in ("*", str(index), _name_of(item))]


def _name_of(item: Any) -> str | None:
    name = item.get("name") if isinstance(item, dict) else None
    return name if isinstance(name, str) and re.fullmatch(r"[A-Za-z_][\w.-]*", name) else None


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text


def set_variable(kind: Kind, obj: Object, assignment: str) -> None:
    """Apply NAME=VALUE wherever the job has that variable, or else add it. A bare NAME passes on our own."""
    name, equals, value = assignment.partition("=")
    if not name or not (equals or name in os.environ):
        raise PersistError("Write --env as NAME=VALUE, or as the NAME of a variable that is exported here.")
    variable = {"name": name, "value": value if equals else os.environ[name]}
    present = [found for steps, found in _walk(obj) if steps[-2:-1] == ("env",) and isinstance(found, dict)]
    if namesakes := [found for found in present if found.get("name") == name]:
        for namesake in namesakes:
            namesake.clear()
            namesake.update(variable)
        return
    holders = [map_at(obj, path) for path in _ENV_OUTSIDE_TEMPLATES.get(kind.layout, ())] or [
        container for template in templates_of(kind, obj) for container in maps_at(template, "spec.containers.*")
    ]
    if not holders:
        raise PersistError(f"This {kind.name} has no container to give {name} to. Use --set.")
    for holder in holders:
        holder["env"] = [*(holder.get("env") or ()), dict(variable)]


def refuse_redacted(obj: Object) -> None:
    places = [steps for steps, value in _walk(obj) if isinstance(value, str) and REDACTED in value]
    if not places:
        return
    paths = (".".join(step.replace(".", "\\.") for step in steps) for steps in places)
    flags = " ".join(f"--set {shlex.quote(path)}=…" for path in paths)
    variables = dict.fromkeys(steps[-2] for steps in places if steps[-3:-2] == ("env",) and not steps[-2].isdecimal())
    shorter = f" (or, for the variables: {' '.join(f'--env {name}=…' for name in variables)})" if variables else ""
    raise PersistError(f"Nothing was sent, since the job has redacted values. Supply each whole: {flags}{shorter}")


def _walk(node: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Every value, with steps by which `set_value` reaches it."""
    yield steps, node
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _walk(value, (*steps, key))
    elif isinstance(node, list):
        for index, item in enumerate(node):
            yield from _walk(item, (*steps, _name_of(item) or str(index)))


def set_queue(kind: Kind, obj: Object, queue: str, has_kueue: bool) -> None:
    """The manifest's own choice of scheduler counts first, then what the cluster has."""
    templates = templates_of(kind, obj)
    schedulers = [text_at(each, "spec.schedulerName", "spec.batchScheduler") for each in (obj, *templates)]
    chose_another = "volcano" in schedulers or text_at(obj, *kind.queue_at)
    # Kueue can only manage what it can suspend.
    if names_kueue_queue(obj) or (has_kueue and kind.suspend_at and not chose_another):
        map_at(obj, "metadata.labels")[KUEUE_QUEUE] = queue
    elif kind.queue_at:
        put(obj, _place(obj, kind.queue_at), queue)
    elif chose_another:
        for each in (obj, *templates):
            map_at(each, "metadata.annotations")[_VOLCANO_QUEUE] = queue
    else:
        raise PersistError(
            f"Nothing would read the queue of this {kind.name}: it has no such field, Kueue does not manage it here, "
            "and its pods' schedulerName is not volcano. Leave out --queue."
        )


def set_priority(kind: Kind, obj: Object, priority: str) -> None:
    """A class's name or, for the kinds that take one, a number."""
    if re.fullmatch(r"-?[0-9]{1,10}", priority):
        if not kind.priority_at:
            raise PersistError(f"A {kind.name} takes no number as its priority. Name a priority class.")
        put(obj, _place(obj, kind.priority_at), int(priority))
    elif names_kueue_queue(obj):
        map_at(obj, "metadata.labels")[KUEUE_PRIORITY_CLASS] = priority
    elif kind.priority_class_at:
        put(obj, _place(obj, kind.priority_class_at), priority)
    elif templates := templates_of(kind, obj):
        for template in templates:
            put(template, "spec.priorityClassName", priority)
    else:
        raise PersistError(f"A {kind.name} has a priority only in a queue of Kueue. Submit it with --queue.")


def _place(obj: Object, paths: tuple[str, ...]) -> str:
    return next((path for path in paths if value_at(obj, path) is not None), paths[0])
