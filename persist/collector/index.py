"""For each object that a collector has seen, whether it is published and whose it is. Never the object itself."""

from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum

from msgspec import Struct

from persist.collector.informer import Scope

# Pods and Events outlive their owners for a while.
_REMEMBERED_GONE = 30_000


class Decision(Enum):
    KEPT = "kept"
    EXCLUDED = "excluded"  # a job that the selector matches, or part of one
    FOREIGN = "foreign"  # part of no job
    UNKNOWN = "unknown"  # an owner that was looked for in vain


class Entry(Struct, gc=False):
    decision: Decision
    scope: Scope | None = None
    version: int = 0
    parent: str | None = None  # a UID
    link: str | None = None  # by which its children name it, if not by UID
    qualifies: bool | None = None  # a pod of no job, by `--other-pods`; its requests for devices never change
    chosen: bool = False  # it qualifies, and the selector does not match it

    @property
    def is_published(self) -> bool:
        return self.decision is Decision.KEPT or (self.decision is Decision.FOREIGN and self.chosen)


class Index:
    def __init__(self) -> None:
        self.live: dict[str, Entry] = {}
        self._gone: OrderedDict[str, Entry] = OrderedDict()
        self._links: dict[str, str] = {}

    def uid_of(self, key: str) -> str:
        """A key is a UID or a link."""
        return self._links.get(key, key)

    def find(self, key: str) -> Entry | None:
        uid = self.uid_of(key)
        return self.live.get(uid) or self._gone.get(uid)

    def put(self, uid: str, entry: Entry) -> None:
        self.live[uid] = entry
        if entry.link:
            self._links[entry.link] = uid

    def remove(self, uid: str) -> None:
        if entry := self.live.pop(uid, None):
            self.remember(uid, entry)

    def remember(self, uid: str, entry: Entry) -> None:
        """Keep for a while what is known of an object that no watch shows."""
        self._gone[uid] = entry
        if entry.link:
            self._links.setdefault(entry.link, uid)
        if len(self._gone) > _REMEMBERED_GONE:
            oldest, forgotten = self._gone.popitem(last=False)
            if forgotten.link and self._links.get(forgotten.link) == oldest and oldest not in self.live:
                del self._links[forgotten.link]

    def uids_in(self, scope: Scope) -> list[str]:
        return [uid for uid, entry in self.live.items() if entry.scope == scope]

    def descendants(self, uid: str) -> Iterator[tuple[str, Entry]]:
        parents, seen = {uid}, {uid}
        while children := {key: entry for key, entry in self.live.items() if entry.parent in parents}:
            parents = children.keys() - seen
            seen |= parents
            yield from ((key, children[key]) for key in parents)
