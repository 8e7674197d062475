"""Checking an archive against its seals, with public keys alone."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Struct

from persist.archive.archive import Archive
from persist.archive.blobs import Refused, in_parallel
from persist.archive.layout import SEALED_FOLDERS, place_of
from persist.archive.seal_index import Content, SealIndex, State, Verdict
from persist.archive.seals import SEAL_KEY, SEALS, Seal, digest_of, read_signed, seal_key
from persist.errors import InvalidRecord, NotFound
from persist.model.origin import Origin, region_prefix

log = logging.getLogger(__name__)


TAMPERED = frozenset({State.ALTERED, State.MISSING, State.INSERTED})


class Finding(Struct, frozen=True):
    key: str
    state: State
    detail: str


class ClusterReport(Struct, kw_only=True):
    region: str
    cluster: str
    seals: int  # genuine ones
    sealed_at: datetime | None
    counts: dict[State, int]  # segments and logs, and seals that are not intact
    findings: list[Finding]  # all but the intact and the pruned
    newest_seals: list[str]  # between them they vouch for every other

    @property
    def tampered(self) -> bool:
        return any(finding.state in TAMPERED for finding in self.findings)


def verify(
    archive: Archive,
    keys: Sequence[Ed25519PublicKey],
    kept_seals: Collection[str] = (),
    region: str | None = None,
    cluster: str | None = None,
) -> Iterator[ClusterReport]:
    """Read every segment, log and seal. `kept_seals` are from an earlier report, and must still be there."""
    kept = {key: place_of(key).origin for key in kept_seals}
    hidden = _behind_markers(archive, region)
    named = (*kept.values(), *(origin for origin in hidden if any(map(SEAL_KEY.fullmatch, hidden[origin]))))
    remembered = {each for each in named if region in (None, each.region) and cluster in (None, each.cluster)}
    for origin in sorted(remembered.union(archive.origins(region, cluster))):
        yield _Verifier(archive, origin, keys).run({key for key in kept if kept[key] == origin}, hidden[origin])


def _behind_markers(archive: Archive, region: str | None) -> defaultdict[Origin, set[str]]:
    """The segments, logs and seals that a delete marker hides. A whole region may be hidden so."""
    hidden = defaultdict(set)
    for blobs in {archive.blobs(each) for each in ([region] if region else ["", *archive.regions()])}:
        try:
            for version in blobs.versions(region_prefix(region) if region else "region="):
                with suppress(InvalidRecord):
                    place = place_of(version.key)
                    is_ours = archive.blobs(place.region) is blobs and place.folder in (*SEALED_FOLDERS, SEALS)
                    if is_ours and place.cluster and version.is_latest:
                        hidden[place.origin].add(version.key)
        except Refused:
            log.warning(
                "Delete markers in %s were not looked for. Allow s3:ListBucketVersions, or oss:ListObjectVersions.",
                blobs.location,
            )
    return hidden


class _Verifier:
    def __init__(self, archive: Archive, origin: Origin, keys: Sequence[Ed25519PublicKey]) -> None:
        self._archive = archive
        self._blobs = archive.blobs(origin.region)
        self._origin = origin
        self._keys = keys
        self._index = SealIndex()
        self._genuine: dict[str, datetime] = {}
        self._false: dict[str, Verdict] = {}
        self._parents: set[str] = set()

    def run(self, kept: set[str], hidden: set[str]) -> ClusterReport:
        # Objects are listed before seals are read: a live writer announces first, so none can look inserted.
        listed = {blob.key for folder in SEALED_FOLDERS for blob in self._archive.objects(self._origin, folder)}
        self._read_new_seals()
        if self._genuine or self._false:
            verdicts = self._judge_objects(sorted(listed | self._index.known_keys()))
        else:
            verdicts = dict.fromkeys(listed, Verdict(State.UNSEALED, "its cluster has no seals"))
        for key in (self._parents | kept) - self._genuine.keys():
            verdicts[key] = Verdict(State.MISSING, "it is a kept seal" if key in kept else "a later seal names it")
        # With every seal in sight, a key that none names was pruned before the first.
        lacks_seals = any(map(SEAL_KEY.fullmatch, hidden))
        for key in hidden - listed - self._genuine.keys():
            if verdicts[key].state is State.MISSING if key in verdicts else lacks_seals:
                verdicts[key] = Verdict(State.MISSING, "a delete marker hides it; delete the marker to restore it")
        return self._report(verdicts | self._false)

    def _judge_objects(self, keys: list[str]) -> dict[str, Verdict]:
        contents = dict(zip(keys, in_parallel(self._measure, keys), strict=True))
        verdicts = {key: self._index.judge(key, content) for key, content in contents.items()}
        suspects = [key for key, verdict in verdicts.items() if verdict and verdict.state in TAMPERED]
        if suspects:
            # A worker may have replaced a log, or `prune` removed something, since the seals were read.
            self._read_new_seals()
            verdicts |= {key: self._index.judge(key, contents[key]) for key in suspects}
        return {key: verdict for key, verdict in verdicts.items() if verdict}

    def _measure(self, key: str) -> Content | None:
        digest, size = sha256(), 0
        try:
            for chunk in self._blobs.stream(key):
                digest.update(chunk)
                size += len(chunk)
        except NotFound:
            return None
        return Content(digest.hexdigest(), size)

    def _read_new_seals(self) -> None:
        listed = (blob.key for blob in self._archive.objects(self._origin, SEALS))
        keys = [key for key in listed if key not in self._genuine and key not in self._false]
        for key, seal in zip(keys, in_parallel(self._read_seal, keys), strict=True):
            if isinstance(seal, Verdict):
                self._false[key] = seal
            else:
                self._genuine[key] = seal.time
                self._parents.update(seal.parents)
                self._index.add(seal)

    def _read_seal(self, key: str) -> Seal | Verdict:
        name = SEAL_KEY.fullmatch(key)
        if not name:
            return Verdict(State.INSERTED, "it is no seal")
        try:
            content = self._blobs.read(key)
            if digest_of([content]) != name[3]:
                return Verdict(State.ALTERED, "it does not match the digest in its name")
            seal = read_signed(content, self._keys)
        except NotFound:
            return Verdict(State.MISSING, "it was removed during this check")
        except InvalidRecord as error:
            return Verdict(State.INSERTED, str(error))
        if seal.source != self._origin.source or key != seal_key(self._origin, seal.height, content):
            return Verdict(State.INSERTED, "it is a seal from another place")
        return seal

    def _report(self, verdicts: dict[str, Verdict]) -> ClusterReport:
        counts = Counter(verdict.state for verdict in verdicts.values())
        return ClusterReport(
            region=self._origin.region,
            cluster=self._origin.cluster,
            seals=len(self._genuine),
            sealed_at=max(self._genuine.values(), default=None),
            counts={state: counts[state] for state in State},
            findings=[
                Finding(key.encode(errors="backslashreplace").decode(), *verdict)  # a file's name can be any bytes
                for key, verdict in sorted(verdicts.items())
                if verdict.state not in (State.INTACT, State.PRUNED)
            ],
            newest_seals=sorted(self._genuine.keys() - self._parents),
        )
