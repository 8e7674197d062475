"""What a cluster's genuine seals, taken in any order, say should be in the archive."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from persist.archive.seals import Seal, Step


class State(StrEnum):
    INTACT = "intact"
    PRUNED = "pruned"
    UNSEALED = "unsealed"
    ALTERED = "altered"
    MISSING = "missing"
    INSERTED = "inserted"


class Verdict(NamedTuple):
    state: State
    detail: str = ""


class Content(NamedTuple):
    digest: str
    size: int


@dataclass(slots=True)
class _Version:
    """The heights at which one content of a key was sealed."""

    first: int  # when it was first spoken of
    announced: int = 0  # this and the rest: the last time
    confirmed: int = 0
    skipped: int = 0

    @property
    def under_way(self) -> bool:
        return self.announced > max(self.confirmed, self.skipped)


class SealIndex:
    """A seal that is higher than another was made after the other's work was done."""

    def __init__(self) -> None:
        self._versions: defaultdict[str, dict[str, _Version]] = defaultdict(dict)
        self._removed: dict[str, int] = {}
        self._older: dict[str, int] | None = None  # sizes of what was there before the first seal

    def add(self, seal: Seal) -> None:
        if seal.step is Step.STARTED:
            # Writers that start at once each list what is older. A later, longer list must excuse nothing more.
            self._older = dict(seal.sizes if self._older is None else self._older.items() & seal.sizes.items())
        for key in seal.keys:
            self._removed[key] = max(self._removed.get(key, 0), seal.height)
        for key, digest in (seal.digests | seal.skipped).items():
            version = self._versions[key].setdefault(digest, _Version(seal.height))
            version.first = min(version.first, seal.height)
            if key in seal.skipped:
                version.skipped = max(version.skipped, seal.height)
            elif seal.step is Step.WRITTEN:
                version.confirmed = max(version.confirmed, seal.height)
            else:
                version.announced = max(version.announced, seal.height)

    def known_keys(self) -> set[str]:
        return {*self._versions, *self._removed, *(self._older or ())}

    def judge(self, key: str, content: Content | None) -> Verdict | None:
        """None for an object that was announced and never written, which is what a kill leaves."""
        versions = self._versions.get(key, {})
        written = max((version.confirmed for version in versions.values()), default=0)
        old_size = (self._older or {}).get(key)
        if content is None:
            return self._judge_absence(key, written, old_size is not None)
        if version := versions.get(content.digest):
            return _judge_version(version, [other for other in versions.values() if other is not version])
        if content.size == old_size and not written:
            return Verdict(State.UNSEALED, "it is older than the first seal")
        if versions or old_size is not None:
            return Verdict(State.ALTERED, "it differs from what was sealed")
        return Verdict(State.INSERTED, "no seal names it")

    def _judge_absence(self, key: str, written: int, is_older: bool) -> Verdict | None:
        if key in self._removed and not any(
            version.confirmed >= version.announced > self._removed[key]
            for version in self._versions.get(key, {}).values()
        ):
            return Verdict(State.PRUNED)
        if written or is_older:
            return Verdict(State.MISSING, "no seal records its removal")
        return None


def _judge_version(version: _Version, others: list[_Version]) -> Verdict:
    if not version.under_way and any(other.confirmed and other.first > version.confirmed for other in others):
        return Verdict(State.ALTERED, "a version that was replaced has been put back")
    if not version.confirmed:
        return Verdict(State.UNSEALED, "it is signed, but its writer has not confirmed it")
    return Verdict(State.INTACT)
