"""Finding the cluster that imported files come from, by the UIDs that the database knows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from persist.db.clusters import holders, stored_clusters
from persist.db.database import Database
from persist.errors import PersistError
from persist.importer.importer import Importer
from persist.importer.spool import Spool
from persist.model.change import Change, ChangeType, Reject, is_imported
from persist.model.notices import Action, read_notice
from persist.model.origin import Origin

_UIDS_AT_ONCE = 1000


def in_own_cluster(
    records: Iterable[Change | Reject], importer: Importer, database: Database, named: bool, tell: Callable[[str], None]
) -> Iterator[Change | Reject]:
    """Move the records to the cluster that has their objects, or refuse them if another was `named`.

    The first known UID may come last, so all of them wait on disk, unless there is no other cluster to choose.
    """
    asked, stored = importer.origin, stored_clusters(database)
    if all(it.cluster == asked.cluster for it in stored):
        yield from records
        return
    spool, found = Spool(), set[frozenset[str]]()
    uids = _spooled_uids(records, spool, asked)
    while chunk := set(islice(uids, _UIDS_AT_ONCE)):
        found.update(map(frozenset, holders(database, chunk).values()))
    if same := frozenset(it.cluster for it in stored if it.cluster_uid and it.cluster_uid == importer.cluster_uid):
        found.add(same)
    origin = asked
    if not all(asked.cluster in names for names in found):
        fitting = [it for it in stored if all(it.cluster in names for names in found)]
        if not fitting:
            mixed = ", ".join(sorted(frozenset().union(*found)))
            raise PersistError(f"Nothing was imported: the files mix objects of clusters {mixed}. Import each apart.")
        origin = max((it for it in fitting if it.cluster == fitting[0].cluster), key=lambda it: it.last_seen_at).origin
        if named:
            raise PersistError(
                f'Nothing was imported: these objects are already recorded in cluster "{origin.cluster}", and would '
                f'count again in "{asked.cluster}". Pass --cluster {origin.cluster}, or leave it out.'
            )
        tell(f"Importing into cluster {origin.cluster} of region {origin.region}, which has some of these objects.")
    for record in spool.drain():
        if isinstance(record, Reject):
            yield replace(record, **origin._asdict())
        else:
            yield replace(record, source=origin.source) if _names_no_cluster(record, asked) else record


def _spooled_uids(records: Iterable[Change | Reject], spool: Spool, asked: Origin) -> Iterator[str]:
    for record in records:
        spool.add(record)
        if isinstance(record, Change) and _names_no_cluster(record, asked):
            notice = None if record.subject else read_notice(record)
            yield (notice.object_uid or "").replace("\0", "") if isinstance(notice, Action) else record.subject


def _names_no_cluster(change: Change, asked: Origin) -> bool:
    """What a collector archived keeps its own."""
    return change.source == asked.source and (change.type is ChangeType.ACTION or is_imported(change.sequence or ""))
