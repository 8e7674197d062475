"""What is not known is never claimed, and an empty answer has its cause."""

from contextlib import closing
from dataclasses import replace

import pytest
from pytest import approx

from persist.model.origin import Origin
from persist.model.visibility import PODS, Grants
from persist.query.base import InvalidQuery, LocalService
from persist.query.coverage import CoverageQuery
from persist.query.dimensions import DIMENSIONS, parse_where
from persist.query.overview import OverviewQuery
from persist.query.periods import UNITS
from persist.query.status import StatusQuery
from persist.query.usage import UsageQuery
from persist.testing import job
from tests.query.test_status import ago
from tests.support.history import History, heartbeat, seen


@pytest.fixture
def local(tmp_path):
    with closing(History(f"sqlite:///{tmp_path}/persist.db")) as history:
        yield history.write, LocalService(history.database)


def test_time_before_the_history_and_behind_a_stuck_watch_is_not_complete(local):
    write, service = local
    write(heartbeat(ago(days=3)), heartbeat(ago(minutes=1)))
    assert service.run(OverviewQuery(since=ago(days=30))).completeness == approx(0.1, abs=1e-3)
    assert service.run(OverviewQuery(since=ago(days=30), until=ago(days=4))).completeness == 0
    assert service.run(OverviewQuery()).completeness == 1
    assert [len(service.run(UsageQuery(since=ago(days=days))).warnings) for days in (30, 3)] == [1, 0]
    write(heartbeat(ago(), watches={"pods": ago(hours=3), "events": ago()}))
    overview = service.run(OverviewQuery(since=ago(hours=12)))
    assert (overview.clusters[0].state, overview.completeness) == ("behind", approx(0.75, abs=1e-3))
    assert overview.warnings[0].startswith("Cluster prod is behind on pods")


def test_an_import_is_never_called_current(local):
    write, service = local
    write(seen(job("Job", "old").created(ago(days=99)), origin=Origin("eu", "files")))
    assert "No collector watches this history: it is imported, and ends 99d" in service.run(StatusQuery()).summary
    write(heartbeat(ago()))
    assert service.run(StatusQuery()).summary.endswith("current. Nothing watches 1 imported cluster.")


def test_an_empty_answer_has_its_cause(local):
    write, service = local
    assert service.run(CoverageQuery()).lacks == "history"
    write(*(seen(job("Job", "a").namespace(name).created(ago(days=2))) for name in ("vision", "speech")))
    write(heartbeat(ago(hours=5)))
    speech = replace(service, visibility={PODS: Grants(namespaces={("prod", "speech"): ago(days=9)})})
    for asker, fields, lacks, words in [
        (replace(service, visibility={}), {}, "rights", "right to list pods"),
        (service, {"tenant": "visoin"}, "name", "no tenant 'visoin'. Did you mean vision?"),
        (service, {"cluster": "PROD"}, "name", "Did you mean prod?"),
        (speech, {"namespace": "visoin"}, "name", "that you may see has no namespace 'visoin'. It has speech."),
        (service, {"until": ago(days=3)}, "window", "The history begins at"),
        (service, {"since": ago(hours=1)}, "watching", "prod has been silent since"),
        (service, {"until": ago(days=1), "kind": "jobs.batch", "tenant": "vision"}, None, ""),
    ]:
        found = asker.run(CoverageQuery(**fields))
        assert (found.lacks, words in (found.explanation or "")) == (lacks, True), found


def test_any_row_of_usage_can_be_asked_for_alone(service):
    for name in (*(it for it in DIMENSIONS if it not in UNITS), "label:project", "namespace-label:cost-center"):
        row = service.run(UsageQuery(by=(name,))).rows[-1]
        alone = service.run(UsageQuery(where=tuple(f"{key}={value or ''}" for key, value in row.key.items())))
        assert (alone.total.gpu_hours, alone.total.cpu_hours) == approx((row.gpu_hours, row.cpu_hours)), row.key
    for wrong in ("tenant", "=x", "day=2026-01-01", "colour=red"):
        with pytest.raises(InvalidQuery):
            service.run(UsageQuery(where=(wrong,)))


def test_a_value_to_narrow_usage_to_may_hold_commas():
    assert parse_where(["owner=cn=jane,ou=lab,lost_to=Failed", "tenant=Doe, Jane,label:a.io/b=c"]) == {
        "owner": ["cn=jane,ou=lab"],
        "lost_to": ["Failed"],
        "tenant": ["Doe, Jane"],
        "label:a.io/b": ["c"],
    }
