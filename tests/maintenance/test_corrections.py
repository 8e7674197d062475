"""Rules are stored with the history, and a release's corrections reach the rows that are already there."""

import json
import threading
from contextlib import closing

import pytest
from sqlalchemy import select

from persist.db import rules, tables
from persist.db.database import Conflict
from persist.db.locks import Locks
from persist.db.objects import decode_state
from persist.db.positions import Positions
from persist.db.writer import Writer
from persist.errors import PersistError
from persist.maintenance import corrections
from persist.maintenance.corrections import Corrector
from persist.maintenance.recovery import Refiller, archived_rules, begin_rebuild, change_rules
from persist.model.checkpoint import Offset
from persist.model.times import now_ms
from persist.normalize.catalog import Catalog
from persist.settings.kinds import KindSettings, Rules
from persist.testing import job
from tests.maintenance.world import World
from tests.maintenance.world import persist as in_process
from tests.release.first import TENANT_FROM, FirstRelease
from tests.services.waiting import eventually
from tests.support.commands import asked, persist
from tests.support.history import History, at, heartbeat, seen
from tests.support.stories import fleet

BY_PROJECT = KindSettings(tenant_from=TENANT_FROM)
MISREAD = (
    "SELECT name, failure_cause, gpu_hours > 0 AS billed FROM jobs WHERE name IN ('oom-with-exit-0', 'never-had-a-pod')"
)


def labelled(name):
    return job("TFJob", name).label("project", "vision").annotation("payer", "ads").running(at(1))


def assert_corrected(history):
    rows = {it["name"]: it for it in history.rows(MISREAD)}
    assert rows["oom-with-exit-0"]["failure_cause"] == "OOMKilled"
    assert not rows["never-had-a-pod"]["billed"]
    tenants = history.column("SELECT tenant FROM jobs UNION SELECT tenant FROM usage_hourly WHERE job_uid IS NOT NULL")
    assert set(tenants) == {"vision", "speech"}


def is_due(history):
    with history.database.reading() as connection:
        return bool(rules.regions_to_correct(connection))


def test_the_upgrade_steps_correct_the_first_releases_rows_and_keep_its_tenants(tmp_path, db_url):
    release = FirstRelease(tmp_path, db_url)
    without_rules = {name: value for name, value in release.environment.items() if name != "PERSIST_TENANT_FROM"}
    assert "Corrections are due" in persist("migrate", environment=release.environment).stderr
    assert persist("rebuild", environment=without_rules).returncode == 0
    with closing(History(db_url)) as history:
        assert_corrected(history)
        assert not is_due(history)


def test_the_defaults_never_rewrite_the_first_releases_own_tenants(tmp_path):
    release = FirstRelease(tmp_path)
    refused = persist("rebuild", "--data-dir", release.data_dir)
    assert refused.returncode == 1 and "--tenant-from" in refused.stderr and "persist migrate" in refused.stderr
    status = persist("status", "--data-dir", release.data_dir, "-o", "json")
    assert any("Corrections" in problem for problem in json.loads(status.stdout)["problems"])
    with closing(History(release.db_url)) as history:
        assert set(history.column("SELECT tenant FROM jobs")) == {"vision", "speech"}


def test_a_worker_corrects_the_first_releases_rows_by_itself(tmp_path, run_persist):
    release = FirstRelease(tmp_path)
    persist("migrate", "--data-dir", release.data_dir)
    run_persist(
        "work", "--data-dir", release.data_dir, "--tenant-from", TENANT_FROM, "--signing-key", release.signing_key
    )
    with closing(History(release.db_url)) as history:
        eventually(lambda: not is_due(history))
        assert_corrected(history)


def test_a_writer_with_no_rules_uses_the_stored_ones_and_one_with_others_is_refused(any_history):
    Writer(any_history.database, Catalog(BY_PROJECT)).write([seen(labelled("first"))])
    any_history.write(labelled("second"))
    assert any_history.column("SELECT tenant FROM jobs") == ["vision", "vision"]
    with pytest.raises(PersistError, match=r"other rules for --tenant-from.*persist migrate"):
        Writer(any_history.database, Catalog(KindSettings(tenant_from="namespace"))).write([seen(labelled("third"))])

    rules.store_rules(any_history.database, Rules.of(KindSettings(tenant_from="annotation:payer"), version=2**50))
    any_history.write(labelled("fourth"))  # a writer that was running follows
    assert any_history.job("fourth")["tenant"] == "ads"


def test_migrate_changes_the_rules_for_all_history_and_a_new_database_takes_them_from_the_archive(tmp_path):
    def tenants(*flags):
        return [
            it["tenant"] for it in asked("sql", "SELECT tenant FROM jobs UNION SELECT tenant FROM usage_hourly", *flags)
        ]

    file, here = tmp_path / "job.json", ("--data-dir", tmp_path / "data")
    file.write_text(json.dumps(labelled("bert").request("cpu", 1).succeeded(at(60)).build()))
    assert persist("import", file, *here, "--tenant-from", TENANT_FROM).returncode == 0
    assert "rules that you gave are stored" in persist("migrate", *here, "--tenant-from", "annotation:payer").stderr
    assert "annotation:payer" in (tmp_path / "data/archive/region=default/rules.json").read_text()
    assert persist("rebuild", *here).returncode == 0
    assert tenants(*here) == ["ads"]  # the annotation was not in the stored state

    fresh = "--db", f"sqlite:///{tmp_path}/fresh.db"
    assert persist("rebuild", *fresh, "--archive", tmp_path / "data/archive").returncode == 0
    assert tenants(*fresh) == ["ads"]


def test_a_correction_to_derive_goes_on_where_it_stopped_beside_other_writes(history, monkeypatch):
    changes = fleet(seed=500)
    history.write(*changes)
    expected = history.snapshot()
    with history.database.writing() as connection:  # as an earlier release would have derived them
        connection.exec_driver_sql("UPDATE persist_jobs SET gpu_hours = -1")
        connection.exec_driver_sql("UPDATE persist_objects SET row_digests = NULL")
    monkeypatch.setattr(rules, "DERIVER", rules.DERIVER + 1)
    monkeypatch.setattr(corrections, "PAGE_OBJECTS", 5)
    assert is_due(history)

    pages = []

    def one_page(objects):
        pages.append(objects)
        raise InterruptedError

    while is_due(history):
        with pytest.raises(InterruptedError):
            Corrector(history.database, Catalog(), has_archive=False).catch_up((), one_page)
        history.write(changes[len(pages)])
    assert 5 < len(pages) < 30
    assert history.snapshot() == expected


def command(monkeypatch, capsys, *arguments):
    code, _, said = in_process(monkeypatch, capsys, *arguments)
    assert code == 0, said


def test_rebuild_fully_corrects_a_folder_that_was_only_imported_into(tmp_path, monkeypatch, capsys):
    release, here = FirstRelease(tmp_path), ("--data-dir", tmp_path / "data")
    (release.archive / "region=eu/archive-id").unlink()  # only the first release's workers wrote it
    command(monkeypatch, capsys, "migrate", *here, "--tenant-from", TENANT_FROM)
    command(monkeypatch, capsys, "rebuild", *here)
    with closing(History(release.db_url)) as history, history.database.reading() as connection:
        states = list(map(decode_state, connection.scalars(select(tables.objects.c.state))))
    assert states and all(it.normalized_by and not it.replacement for it in states)


def test_rebuild_ends_the_corrections_of_a_region_that_has_no_objects(history, tmp_path, monkeypatch, capsys):
    world = World(history, tmp_path / "archive").write([heartbeat(at(1))])
    rules.store_rules(history.database, Rules.of(BY_PROJECT, version=1))
    command(monkeypatch, capsys, "rebuild", "--db", history.url, "--archive", world.url)
    assert not is_due(history)


def by_project(history, tmp_path, **settings):
    """A refiller that was started with `BY_PROJECT`, and its world."""
    world = World(history, tmp_path / "archive", **settings)
    (refiller := Refiller(history.database, world.archive, Catalog(BY_PROJECT))).catch_up("eu")
    return refiller, world


def test_a_running_worker_replays_by_new_rules_though_it_was_started_with_the_old(history, tmp_path):
    refiller, world = by_project(history, tmp_path)
    world.write([seen(labelled("bert"))])
    change_rules(history.database, world.archive, KindSettings(tenant_from="annotation:payer"), reset=False)
    refiller.catch_up("eu")
    Corrector(history.database, Catalog(), has_archive=True).catch_up((), lambda _: None)
    assert history.job()["tenant"] == "ads"


@pytest.mark.parametrize("by", ["worker", "rebuild"])
def test_new_rules_wait_for_what_the_archive_has_yet_to_write(history, tmp_path, by):
    refiller, world = by_project(history, tmp_path, segment_age="500ms")
    started = labelled("bert")
    world.write([seen(started)])
    with Positions(history.database, "eu", "group", has_archive=True).advancing("topic", {0: Offset(2, now_ms())}):
        history.write(ended := seen(started.succeeded(at(5))))
    change_rules(history.database, world.archive, KindSettings(tenant_from="annotation:payer"), reset=False)
    (archiving := threading.Timer(0.5, world.archive.store, [[ended]])).start()

    def correct():
        if by == "rebuild":
            completed = begin_rebuild(history.database, world.archive, ["eu"], KindSettings())
            world.rebuild(history)
            completed()
        else:
            refiller.catch_up("eu")
        Corrector(history.database, Catalog(), has_archive=True).catch_up((), lambda _: None)

    eventually(lambda: correct() or not is_due(history))
    archiving.join()
    assert history.job()["tenant"] == "ads"


def test_a_worker_with_no_archive_takes_no_turns_once_it_has_corrected_what_it_can(history, monkeypatch):
    history.write(labelled("bert"))
    rules.store_rules(history.database, Rules.of(BY_PROJECT, version=1))
    (corrector := Corrector(history.database, Catalog(), has_archive=False)).catch_up((), lambda _: None)
    monkeypatch.setattr(Locks, "turn", lambda *_: pytest.fail("a turn is two write transactions"))
    corrector.catch_up((), lambda _: None)
    assert not is_due(history)


def test_a_first_writer_that_loses_a_deadlock_stores_its_rules_at_the_next_try(fresh, monkeypatch):
    losses, take_all = [Conflict("deadlock")], rules.take_all

    def losing(connection):
        if losses:
            raise losses.pop()
        take_all(connection)

    monkeypatch.setattr(rules, "take_all", losing)
    assert not rules.agree_on_rules(fresh().database, BY_PROJECT).differences(BY_PROJECT)
    assert not losses


def test_import_and_rebuild_into_a_new_database_never_change_the_archives_rules(history, fresh, tmp_path):
    _, world = by_project(history, tmp_path)
    world.archive.store([seen(labelled("bert"))])
    (file := tmp_path / "job.json").write_text(json.dumps(labelled("other").build()))
    for command in (("import", file, "--region", "eu", "--cluster", "prod"), ("rebuild",)):
        ended = persist(*command, "--db", fresh().url, "--archive", world.url, "--tenant-from", "annotation:payer")
        assert (ended.returncode, "other rules for --tenant-from" in ended.stderr) == (1, True), ended.stderr
    assert not archived_rules(world.archive, ["eu"]).differences(BY_PROJECT)


@pytest.mark.parametrize("by", ["worker", "rebuild"])
def test_migrate_on_a_new_database_changes_only_the_rules_that_it_is_given(history, fresh, tmp_path, by):
    _, world = by_project(history, tmp_path)
    new, elsewhere = fresh(), World(history, tmp_path / "elsewhere").archive
    change_rules(new.database, elsewhere, KindSettings(owner_from="annotation:payer"), reset=False)
    if by == "rebuild":
        begin_rebuild(new.database, world.archive, ["eu"], KindSettings())
    else:
        Refiller(new.database, world.archive, Catalog()).catch_up("eu")
        assert not archived_rules(world.archive, ["eu"]).differences(BY_PROJECT)
    new.write(labelled("late"))
    assert (new.job("late")["tenant"], new.job("late")["owner"]) == ("vision", "ads")


@pytest.mark.parametrize("first", ["sink", "refiller"])
def test_a_workers_own_rules_in_a_new_database_never_replace_the_archives(history, fresh, tmp_path, first):
    _, world = by_project(history, tmp_path)
    new, own = fresh(), Catalog(KindSettings(tenant_from="annotation:payer"))
    if first == "sink":
        Writer(new.database, own).catalog()
    Refiller(new.database, world.archive, own).catch_up("eu")
    new.write(labelled("bert"))
    assert new.job()["tenant"] == "vision"
    assert not archived_rules(world.archive, ["eu"]).differences(BY_PROJECT)
