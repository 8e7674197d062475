"""The rules that interpret the history, which are stored with it, and the corrections that are due to its rows."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, func, select

from persist.db import positions, tables
from persist.db.bulk import insert_missing
from persist.db.changes import read_manifest
from persist.db.database import Database, retry_on_conflict
from persist.db.locks import Scope, take_all
from persist.db.objects import decode_state
from persist.derive.summary import DERIVER
from persist.errors import PersistError
from persist.model.change import Operation, digest, encode_sorted, object_change
from persist.model.origin import Origin
from persist.model.snapshots import NORMALIZER, JobSnapshot
from persist.model.times import now_ms
from persist.normalize.catalog import Catalog
from persist.settings.kinds import AMENDING, UNSHARED, KindSettings, Rules
from persist.settings.sources import flag_of

_RULES, _CORRECTIONS = "rules", "corrections"
_SAMPLE = 500


class Corrections(msgspec.Struct):
    """What rows are to be made by, and where some are not yet."""

    normalizer: str = ""
    deriver: int = 0
    since: int = 0  # in Unix milliseconds; only a replay that was requested after this counts
    to_replay: set[str] = set()  # regions
    to_derive: dict[str, str] = {}  # by region, the owner group that was reached
    replacing: set[str] = set()  # regions where that pass also replaces states

    def advance(self, region: str, reached: str | None, replacing: bool) -> None:
        """With None, the pass has ended."""
        self.replacing = self.replacing | {region} if replacing and reached else self.replacing - {region}
        if reached:
            self.to_derive[region] = reached
        else:
            self.to_derive.pop(region, None)
            self.to_replay -= {region} if replacing else set()


def normalizer_of(rules: Rules) -> str:
    """Differs whenever a change may be read differently."""
    return f"{NORMALIZER}.{digest(encode_sorted(rules.settings))[:6]}"


def read_rules(connection: Connection) -> Rules | None:
    value = connection.scalar(select(tables.properties.c.value).where(tables.properties.c.name == _RULES))
    return msgspec.json.decode(value, type=Rules) if value else None


def agree_on_rules(database: Database, own: KindSettings, archived: Rules | None = None) -> Rules:
    """The first writer stores the archive's, or else its own. Any process with others is refused."""
    chosen = archived if archived and archived.is_chosen else None
    with database.reading() as connection:
        stored = read_rules(connection)
        if not (stored or archived):
            require_defaults_to_fit(connection, database, own)
    if stored and chosen and stored.version == AMENDING:
        rules = store_rules(database, chosen.amended_by(stored, now_ms()))
    else:
        first = (archived or Rules.of(KindSettings())).with_settings(own, now_ms() if archived else UNSHARED)
        rules = store_rules(database, stored or chosen or first, replace=False)
    if differing := rules.differences(own):
        raise PersistError(
            f"The history in {database.name} is kept by other rules for {', '.join(map(_named, differing))}. "
            "Leave that setting out to use the stored one. `persist migrate` with it changes all history."
        )
    return rules


def store_rules(database: Database, rules: Rules, replace: bool = True) -> Rules:
    """Return those that are now stored. If they, or this release, read history otherwise, corrections become due."""
    with database.reading() as connection:
        stored, due = read_rules(connection), read_corrections(connection)
    if (
        stored
        and (stored == rules or not replace)
        and (due.normalizer, due.deriver) == (normalizer_of(stored), DERIVER)
    ):
        return stored
    return retry_on_conflict(lambda: _write_rules(database, rules, replace))  # several workers may start at once


def _write_rules(database: Database, rules: Rules, replace: bool) -> Rules:
    with database.writing() as connection:
        take_all(connection)  # so that no write by the old rules commits after a correction has passed
        due = read_corrections(connection, lock=True)
        rules = rules if replace else read_rules(connection) or rules
        _put(connection, _RULES, rules)
        regions = positions.regions_with_history(connection)
        if due.normalizer != normalizer_of(rules):
            due.since, due.to_replay = now_ms(), regions
            for region in sorted(regions):
                with positions.locked(connection, region) as state:
                    if state.archive:
                        state.request_refill()
                        times = (it.at for offsets in state.offsets.values() for it in offsets.values())
                        state.replay_through = min(max(times, default=0), due.since)
        if (due.normalizer, due.deriver) != (normalizer_of(rules), DERIVER):
            due.normalizer, due.deriver, due.to_derive = normalizer_of(rules), DERIVER, dict.fromkeys(regions, "")
        write_corrections(connection, due)
    return rules


def request_deriving(database: Database, region: str | None) -> None:
    """A pass that is under way goes on."""
    with database.writing() as connection:
        due = read_corrections(connection, lock=True)
        regions = {it for it in positions.regions_with_history(connection) if region in (None, it)}
        due.to_derive = dict.fromkeys(regions, "") | due.to_derive
        write_corrections(connection, due)


def read_corrections(connection: Connection, lock: bool = False) -> Corrections:
    query = select(tables.properties.c.value).where(tables.properties.c.name == _CORRECTIONS)
    if lock:
        insert_missing(connection, tables.properties, [{"name": _CORRECTIONS, "value": "{}"}])
    return msgspec.json.decode(connection.scalar(query.with_for_update() if lock else query) or "{}", type=Corrections)


def write_corrections(connection: Connection, corrections: Corrections) -> None:
    _put(connection, _CORRECTIONS, corrections)


def regions_to_correct(connection: Connection) -> set[str]:
    """Where some rows are still as an earlier release or earlier rules made them, and need not be."""
    due, rules = read_corrections(connection), read_rules(connection)
    if not rules or (due.normalizer, due.deriver) != (normalizer_of(rules), DERIVER):
        return positions.regions_with_history(connection)
    archived = {region for region, state in positions.read_states(connection).items() if state.archive}
    return due.to_derive.keys() | (due.to_replay & archived)


def count_objects(connection: Connection, regions: Collection[str]) -> int:
    return connection.execute(select(func.count()).where(tables.objects.c.region.in_(regions))).scalar_one()


def groups_after(connection: Connection, region: str, reached: str, objects: int) -> list[tuple[Scope, str]]:
    """The owner group of each of the next objects, in order."""
    it = tables.objects.c
    query = select(it.cluster, it.namespace, it.owner_group).where(it.region == region, it.owner_group > reached)
    page = list(connection.execute(query.order_by(it.owner_group).limit(objects)))
    if page:  # another cluster may have a group of the same name as the last
        page += connection.execute(query.where(it.owner_group == page[-1].owner_group).distinct())
    return [(Scope(cluster, namespace), group) for cluster, namespace, group in page]


def _put(connection: Connection, name: str, document: msgspec.Struct) -> None:
    value = msgspec.json.encode(document).decode()
    insert_missing(connection, tables.properties, [{"name": name, "value": value}])
    connection.execute(tables.properties.update().where(tables.properties.c.name == name).values(value=value))


def require_defaults_to_fit(connection: Connection, database: Database, given: KindSettings) -> None:
    """Format 1 did not store its rules. Where a default reads its jobs otherwise, that setting must be given."""
    catalog, job, obj, version = Catalog(given), tables.jobs.c, tables.objects.c, tables.versions.c
    kinds = connection.execute(select(job.api_group, job.kind).distinct())
    misfits = {"kinds" for api_group, kind in kinds if not catalog.kind(api_group, kind)}
    jobs = select(tables.jobs, obj.state).join(tables.objects, (obj.uid == job.uid) & (obj.cluster == job.cluster))
    for order in (job.created_at.desc(), job.uid):  # the newest, and some of any age
        for row in connection.execute(jobs.order_by(order).limit(_SAMPLE)).all():
            state = decode_state(row.state)
            assert state.job
            tenant, owner = catalog.whose(state.job, row.namespace, state.stamp("namespace_labels"))
            misfits |= {"tenant_from"} if tenant != row.tenant else set()
            own = select(tables.versions).where(version.uid == row.uid, version.cluster == row.cluster)
            own = own.where(version.resource_version == row.resource_version, version.manifest.is_not(None))
            if newest := connection.execute(own.limit(1)).first():
                change = object_change(
                    Origin(row.region, row.cluster),
                    read_manifest(connection, newest),
                    Operation.LISTED,
                    0,
                    row.created_at,
                )
                if isinstance(anew := catalog.read(change), JobSnapshot):
                    had, has = (any(role.resources.gpus for role in it.roles) for it in (state.job, anew))
                    misfits |= {"accelerators"} if had and not has else set()
            audited = select(tables.actions.c.verb).where(tables.actions.c.object_uid == row.uid)
            if owner != row.owner and (owner or not connection.execute(audited.limit(1)).first()):
                misfits.add("owner_from")
    if misfits := misfits - given.model_fields_set:
        raise PersistError(
            f"The history in {database.name} was stored with settings of its own for "
            f"{', '.join(map(_named, sorted(misfits)))}, and the defaults would rewrite it. "
            "Run `persist migrate` once with the settings that its workers had, or with --reset-rules."
        )


def _named(field: str) -> str:
    return f"`{field}`" if field in ("kinds", "holders", "signatures") else flag_of(field)
