"""Finding every version that one resource had between two revisions, when only its states can be asked for.

Each version names its revision, so an object's versions are found backwards from its last. A deletion names none, and
is found by bisection. An object that came and went shows only in a count. Each revision is one write, so one that is
known to be another object's needs no look; once the count is as expected at all the others, nothing is missing.
"""

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, TypeAlias

from persist.collector.informer import Scope
from persist.collector.past import Member, Past
from persist.kube.client import PAGE_SIZE
from persist.kube.errors import Rejected
from persist.model.change import Object, Operation, version_number

_LIKELY_NAMESPACES = 8

Found: TypeAlias = Callable[[Operation, Object], Awaitable[None]]


class Hint(NamedTuple):
    """An Event or a dependent says that this object existed at this revision."""

    kind: str
    namespace: str
    name: str
    uid: str
    revision: int


@dataclass(slots=True)
class _Life:
    namespace: str
    name: str
    version: int  # the newest that was found
    born: int = 0  # if after the start
    died: float = inf


class Search:
    """Call `begin`, then `advance` through the revisions, then `follow` and `sweep` in those that it has passed."""

    def __init__(self, past: Past, scope: Scope, found: Found, writers: dict[int, Scope]) -> None:
        """`writers` is shared between searches: whose write each revision is known to be."""
        self._past, self._scope, self._found, self._writers = past, scope, found, writers
        self._lives: dict[str, _Life] = {}
        self._own: set[int] = set()  # the revisions that were found
        self._births: list[int] = []
        self._deaths: list[int] = []
        self._busy: Counter[str] = Counter()  # namespaces, by their births
        self._start = self._reached = self._first_count = 0

    async def begin(self, revision: int) -> list[Member]:
        members = await self._past.members(*self._scope, revision)
        self._lives = {it.uid: _Life(it.namespace, it.name, it.version) for it in members}
        self._start, self._reached, self._first_count = revision, revision, len(members)
        return members

    async def advance(self, revision: int) -> None:
        """Find what became of the objects that were there before, and of those that are there now."""
        members = await self._past.members(*self._scope, revision)
        present = {it.uid for it in members}
        gone = [uid for uid, life in self._lives.items() if life.died == inf and uid not in present]
        for it in sorted(members, key=lambda it: it.version):
            if it.version > self._lives.setdefault(it.uid, _Life(it.namespace, it.name, self._reached)).version:
                await self._read_back(it.uid, await self._get(it.uid, it.version))
        for uid in gone:  # last, since each revision that is explained shortens the bisection
            await self._read_to_end(uid, await self._get(uid, self._reached), self._reached, revision)
        self._reached = revision

    async def follow(self, hints: Iterable[Hint]) -> None:
        """One read tells whether a hint is true, where a count would lead to a whole list."""
        resource, namespace = self._scope
        for hint in hints:
            in_scope = hint.kind == resource.kind and namespace in ("", hint.namespace)
            if in_scope and self._start < hint.revision < self._reached and hint.uid not in self._lives:
                obj = None
                with suppress(Rejected):  # no object can have that name
                    obj = await self._past.get(resource, hint.namespace, hint.name, hint.revision)
                if obj and (uid := obj["metadata"]["uid"]) not in self._lives:
                    await self._read_whole_life(Member(uid, hint.namespace, hint.name, hint.revision))

    async def sweep(self, after: int, until: int) -> None:
        """Find the objects that came and went. Round numbers go first, so that one list catches many long lives."""
        for revision in sorted(range(after + 1, until + 1), key=lambda it: -(it & -it)):
            if revision < self._reached and not self._is_explained(revision):
                count = await self._past.count(*self._scope, revision)
                if count != self._expected(revision):
                    await self._find_surplus(revision, count)

    def _expected(self, revision: int) -> int:
        return self._first_count + bisect_right(self._births, revision) - bisect_right(self._deaths, revision)

    async def _find_surplus(self, revision: int, count: int) -> None:
        resource, whole = self._scope
        likely = [] if whole or count <= PAGE_SIZE else [name for name, _ in self._busy.most_common(_LIKELY_NAMESPACES)]
        known = Counter(it.namespace for it in self._lives.values() if it.born <= revision < it.died) if likely else {}
        for namespace in [*likely, whole]:
            if namespace == whole or await self._past.count(resource, namespace, revision) != known.get(namespace, 0):
                for member in await self._past.members(resource, namespace, revision):
                    if member.uid not in self._lives:
                        await self._read_whole_life(member._replace(version=revision))
            if count == self._expected(revision):
                return
        raise Rejected(f"The API server's count at revision {revision} does not match its list")

    async def _read_whole_life(self, alive: Member) -> None:
        self._lives[alive.uid] = _Life(alive.namespace, alive.name, self._start)
        await self._read_to_end(alive.uid, await self._get(alive.uid, alive.version), alive.version, self._reached)

    async def _read_to_end(self, uid: str, last: Object, alive_at: int, gone_at: int) -> None:
        life = self._lives[uid]
        while middle := self._unexplained_between(alive_at, gone_at):
            if obj := await self._look(uid, middle):
                alive_at, last = middle, obj
            else:
                gone_at = middle
        # As a watch tells it: the last state, at the revision of the deletion.
        deletion = last | {"metadata": last["metadata"] | {"resourceVersion": str(gone_at)}}
        if _version(last) > life.version:
            await self._read_back(uid, last)
        life.died = gone_at
        insort(self._deaths, gone_at)
        await self._tell(Operation.DELETED, deletion)

    def _unexplained_between(self, low: int, high: int) -> int | None:
        """Near the middle."""
        middle = (low + high) // 2
        nearby = (it for step in range(high - middle + 1) for it in (middle + step, middle - step) if low < it < high)
        return next((it for it in nearby if not self._is_explained(it)), None)

    async def _read_back(self, uid: str, newest: Object) -> None:
        life, versions = self._lives[uid], [newest]
        while (before := await self._look(uid, _version(versions[-1]) - 1)) and _version(before) > life.version:
            versions.append(before)
        life.version = _version(newest)
        if not before:
            life.born = _version(versions[-1])
            insort(self._births, life.born)
            self._busy[life.namespace] += 1
            await self._tell(Operation.ADDED, versions.pop())
        while versions:
            await self._tell(Operation.MODIFIED, versions.pop())

    async def _tell(self, operation: Operation, obj: Object) -> None:
        self._own.add(_version(obj))
        self._writers[_version(obj)] = self._scope
        await self._found(operation, obj)

    def _is_explained(self, revision: int) -> bool:
        """What another search of the same resource found does not count, since this one must meet it too."""
        writer = self._writers.get(revision)
        return revision in self._own or bool(writer and writer != self._scope)

    async def _look(self, uid: str, revision: int) -> Object | None:
        life = self._lives[uid]
        obj = await self._past.get(self._scope.resource, life.namespace, life.name, revision)
        if obj and _version(obj) > revision:
            raise Rejected(f"The API server answers with a later version than revision {revision}")
        return obj if obj and obj["metadata"]["uid"] == uid else None

    async def _get(self, uid: str, revision: int) -> Object:
        if obj := await self._look(uid, revision):
            return obj
        raise Rejected(f"The API server's lists at revision {revision} contradict each other")


def _version(obj: Object) -> int:
    return version_number(obj["metadata"]["resourceVersion"])
