"""Which job, role and replica index a pod's labels name."""

from collections.abc import Mapping, Sequence
from typing import Any

from persist.model.snapshots import PodSnapshot, Role
from persist.normalize.decoding import MAX_COUNT, Metadata
from persist.settings.kinds import Kind

_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_RANDOM_SUFFIX_LENGTH = 5


class RoleResolver:
    def __init__(self, kinds: Sequence[Kind]) -> None:
        self._links = {label: kind for kind in kinds for label in kind.link_labels}
        # For a pod whose job is not yet known: every kind's labels at once.
        self._any_kind = Kind.model_construct(
            role_labels=tuple(dict.fromkeys(label for kind in kinds for label in kind.role_labels)),
            index_labels=tuple(dict.fromkeys(label for kind in kinds for label in kind.index_labels)),
            role_aliases={alias: role for kind in kinds for alias, role in kind.role_aliases.items()},
            link_labels={label: role for kind in kinds for label, role in kind.link_labels.items()},
            api_group="",
            kind="",
        )
        self._marks = frozenset(
            (*self._any_kind.role_labels, *self._any_kind.index_labels, *self._links, _JOB_INDEX, _COMPLETION_INDEX)
        )

    def link(self, labels: Mapping[str, Any]) -> str | None:
        """The job that an object's labels name."""
        for label, kind in self._links.items():
            if name := labels.get(label):
                return link_to(kind, name)
        return None

    def marks(self, metadata: Metadata) -> dict[str, str]:
        both = metadata.annotations | metadata.labels
        return {name: both[name] for name in sorted(self._marks.intersection(both))}

    def place(self, kind: Kind | None, pod: PodSnapshot, roles: Sequence[Role]) -> tuple[str | None, int | None]:
        kind = kind or self._any_kind
        role = _role(kind, pod.marks)
        if role is None and len(roles) == 1 and not kind.role_labels:
            role = roles[0].name
        if _JOB_INDEX in pod.marks:
            return role, _index_across_jobs(pod.marks, role, roles)
        for label in kind.index_labels:
            if label in pod.marks:
                return role, _index(pod.marks[label])
        stem, _, suffix = pod.identity.name.rpartition("-")
        numbered = role and stem.endswith(role) and len(suffix) < _RANDOM_SUFFIX_LENGTH
        return role, _index(suffix) if numbered else None


def link_to(kind: Kind, name: str) -> str:
    return f"{kind.api_group}/{kind.kind}/{name}"


def _role(kind: Kind, marks: dict[str, str]) -> str | None:
    for label in kind.role_labels:
        if value := marks.get(label):
            role = value.lower()
            return kind.role_aliases.get(role, role)
    for label, role in kind.link_labels.items():
        if label in marks:
            return role
    return kind.default_role


def _index_across_jobs(marks: dict[str, str], name: str | None, roles: Sequence[Role]) -> int | None:
    """A JobSet's role is several Jobs of several pods each, numbered through."""
    job, completion = _index(marks[_JOB_INDEX]), _index(marks.get(_COMPLETION_INDEX, ""))
    size = next((role.group_size for role in roles if role.name == name), None)
    if completion is None:
        return job if size == 1 else None
    if not job:
        return completion
    return None if size is None else min(job * size + completion, MAX_COUNT)


def _index(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None
