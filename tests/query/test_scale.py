"""What keeps a large history fast, counted rather than timed."""

import random
import re
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event

from persist.model.origin import Origin
from persist.normalize.run_groups import RUN_GROUP
from persist.query.base import LocalService
from persist.query.jobs import JobsQuery
from persist.query.paging import every_row
from persist.query.story import StoryQuery
from persist.testing import job
from tests.support.history import at, seen

JOBS = 1500


@pytest.fixture(scope="module")
def large(new_history):
    def made(number):
        plain = job("Job", f"job-{number}").namespace(f"team-{number % 4}").created(at(number // 10))
        plain = plain.label("era", "old" if number < JOBS // 3 else "new").label(RUN_GROUP, f"group-{number % 7}")
        return plain.failed() if number % 3 else plain.succeeded()

    with new_history() as history:
        history.write(*map(made, range(JOBS)))
        with history.database.writing() as connection:
            mysql = connection.dialect.name == "mysql"
            if connection.dialect.name != "sqlite":
                connection.exec_driver_sql("ANALYZE TABLE persist_jobs, persist_job_labels" if mysql else "ANALYZE")
        yield history


@contextmanager
def statements():
    sent = []

    def note(connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT"):
            sent.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", note)
    try:
        yield sent
    finally:
        event.remove(Engine, "before_cursor_execute", note)


def plan_of(history, statement, parameters):
    with history.database.reading() as connection:
        dialect = connection.dialect.name
        rows = connection.exec_driver_sql(f"EXPLAIN {'QUERY PLAN ' * (dialect == 'sqlite')}{statement}", parameters)
        # A MySQL table has a column of the indexes that were only considered.
        return "\n".join(str({k: v for k, v in row._asdict().items() if k != "possible_keys"}) for row in rows)


@pytest.mark.parametrize(
    ("filters", "index"),
    [
        ({}, "persist_jobs_by_created_at_uid"),
        ({"namespace": "team-1"}, "persist_jobs_by_(namespace_created_at|created_at_uid)"),
        ({"status": ("Failed",)}, "persist_jobs_by_(status_created_at|created_at_uid)"),
        ({"selector": "era=old"}, "persist_job_labels_by_name_value"),
    ],
)
def test_a_page_is_one_statement_that_walks_an_index_in_order(large, filters, index):
    service, cursor = LocalService(large.database), None
    for _ in range(2):
        with statements() as sent:
            cursor = service.run(JobsQuery(**filters, limit=10, cursor=cursor)).next_cursor
        ((statement, parameters),) = sent
        assert not re.search(r"count\(|manifests", statement)
        plan = plan_of(large, statement, parameters)
        assert re.search(index, plan), plan
        assert not re.search(r"TEMP B-TREE FOR ORDER BY|filesort|(?<!Incremental )Sort[ :]+[(p]", plan), plan


def test_the_last_run_that_succeeded_is_found_without_reading_its_whole_group(large):
    with statements() as sent:
        LocalService(large.database).run(StoryQuery(job=f"job-{JOBS - 1}"))
    (plan,) = (plan_of(large, *it) for it in sent if "run_group =" in it[0])
    assert "persist_jobs_by_run_group_namespace" in plan, plan


def test_each_row_comes_once_under_inserts_and_tied_times(large):
    service, rng = LocalService(large.database), random.Random(3)

    def tied(name):
        return job("Job", name).namespace("ties").label("tied", "yes").created(at(rng.randrange(3)))

    there = {f"first-{number}" for number in range(40)}
    large.write(*map(tied, sorted(there)))
    for round_, filters in enumerate([{"namespace": "ties"}, {"selector": "tied=yes", "reverse": True}]):
        listed, added = [], []
        for row in every_row(service, JobsQuery(**filters, limit=7)):
            listed.append(row.name)
            if len(listed) % 7 == 0:
                added.append(f"later-{round_}-{len(listed)}")
                large.write(tied(added[-1]))
        assert len(listed) == len(set(listed))
        assert there <= set(listed) <= there | set(added)
        there |= set(added)


def test_a_job_that_two_clusters_hold_comes_once_for_each(large):
    twins = [(f"twin-{number}", cluster) for number in range(3) for cluster in ("b", "c", "a")]
    large.write(*(seen(job("Job", name).namespace("twins"), origin=Origin("eu", cluster)) for name, cluster in twins))
    for limit in (1, 2, 3, 4):
        rows = every_row(LocalService(large.database), JobsQuery(namespace="twins", limit=limit))
        assert sorted((row.name, row.cluster) for row in rows) == sorted(twins)


def test_a_story_of_4096_pods_takes_as_many_statements_as_one_of_two(history):
    counts = []
    for size in (3, 2, 4096):  # from its second failure on, the node is compared with the others
        made = job("PyTorchJob", f"wide-{size}").role("Worker", size).running()
        pods = [pod.running(at(1)).terminated(1, at=at(5 if n == size - 1 else 9)) for n, pod in enumerate(made.pods())]
        history.write(made.failed(at(10)), *pods)
        with statements() as sent:
            story = LocalService(history.database).run(StoryQuery(job=f"wide-{size}"))
        assert (story.diagnosis.pod.replica_index, story.pod_counts[0].pods) == (size - 1, size)
        assert len(story.pods) <= 12
        counts.append(len(sent))
        for statement, parameters in sent:
            assert not re.search(
                r"SCAN persist_(jobs|pods|events|objects|actions)", plan_of(history, statement, parameters)
            )
    assert counts[1] == counts[2]
