import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

from persist.derive.prices import Price, Prices
from persist.errors import PersistError
from persist.query.base import InvalidQuery, LocalService
from persist.query.choices import ChoicesQuery
from persist.query.dimensions import DIMENSIONS
from persist.query.filters import parse_time
from persist.query.jobs import JobsQuery
from persist.query.nodes import NodesQuery
from persist.query.overview import OverviewQuery
from persist.query.periods import Periods
from persist.query.prices import load_prices
from persist.query.usage import UsageQuery
from persist.testing import job
from tests.query.fleet import END, GPU, LAB_END, LAB_START, churn
from tests.support.history import at, deleted, heartbeat, seen

HOLDINGS = churn()[1]
ADDITIVE = ("gpu_hours", "cpu_hours", "failed_gpu_hours", "preempted_gpu_hours", "capacity_gpu_hours")


def held(since, until, namespace=None):
    """Worked out from what the test made, not from the database."""
    return sum(
        gpus * max(0, (min(end, until) - max(start, since)).total_seconds()) / 3600
        for own, start, end, gpus in HOLDINGS
        if namespace in (None, own)
    )


def lab(service, **fields):
    return service.run(UsageQuery(cluster="lab", **fields))


@pytest.mark.parametrize("seed", range(6))
def test_any_window_is_clipped_exactly_and_two_that_adjoin_sum_to_the_whole(service, seed):
    rng = random.Random(seed)
    span = 3000 if seed < 2 else 6 * 86400
    start = LAB_START + timedelta(seconds=rng.randrange(6 * 86400 - span + 1))
    since, middle, until = sorted(start + timedelta(seconds=rng.randrange(span)) for _ in range(3))
    windows = (since, middle), (middle, until), (since, until)
    first, second, whole = (lab(service, since=start, until=end, by=("namespace",)) for start, end in windows)
    for row in whole.rows:
        assert row.gpu_hours == approx(held(since, until, row.key["namespace"]))
    assert whole.total.gpu_hours == approx(held(since, until))
    for name in ADDITIVE:
        parts = (getattr(report.total, name) or 0 for report in (first, second))
        assert sum(parts) == approx(getattr(whole.total, name) or 0), name


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "America/New_York", "America/St_Johns"])
def test_each_day_and_hour_of_a_zone_has_exactly_its_own(service, zone):
    everything = held(LAB_START, LAB_END)
    days = lab(service, by=("day",), timezone=zone).rows
    for row in days:
        midnight = datetime.fromisoformat(row.key["day"]).replace(tzinfo=ZoneInfo(zone))
        assert row.gpu_hours == approx(held(midnight.astimezone(UTC), (midnight + timedelta(1)).astimezone(UTC)))
    hours = lab(service, by=("hour",), timezone=zone).rows
    for row in hours:
        start = datetime.fromisoformat(row.key["hour"])
        assert row.gpu_hours == approx(held(start, start + timedelta(hours=1)))
    assert sum(row.gpu_hours for row in days) == approx(everything)
    assert sum(row.gpu_hours for row in hours) == approx(everything)


def test_every_grouping_sums_to_the_jobs(service):
    jobs = service.run(JobsQuery(limit=1000)).items
    for by in [*((name,) for name in DIMENSIONS), ("label:team", "month", "gpu-model", "kind")]:
        report = service.run(UsageQuery(by=by, timezone="Asia/Kathmandu"))
        assert sum(row.gpu_hours for row in report.rows) == approx(sum(job.gpu_hours for job in jobs)), by
        assert report.total.cpu_hours == approx(sum(job.cpu_hours for job in jobs)), by


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_a_week_runs_from_monday_to_monday_in_its_zone(service, zone):
    rows = lab(service, by=("week",), timezone=zone).rows
    assert [row.key["week"] for row in rows] == ["2026-03-02", "2026-03-09"]
    for row in rows:
        monday = datetime.fromisoformat(row.key["week"]).replace(tzinfo=ZoneInfo(zone))
        assert row.gpu_hours == approx(held(monday.astimezone(UTC), (monday + timedelta(7)).astimezone(UTC)))
    with pytest.raises(InvalidQuery, match="two months"):
        lab(service, by=("month", "week"))


def test_memory_is_counted_in_gib_hours_and_holders_of_one_name_stay_apart(new_history):
    def ran(namespace, memory, hours):
        made = job("Job", "train").namespace(namespace).request("memory", memory).created(at()).running(at())
        return made.succeeded(at(hours=hours))

    with new_history() as history:
        history.write(ran("short", "512Mi", 6), ran("long", "2Ti", 2400))
        service = LocalService(history.database)
        rows = service.run(UsageQuery(by=("holder",))).rows
        assert {tuple(row.key.values()): row.memory_gib_hours for row in rows} == approx(
            {("Job/train", "short"): 3, ("Job/train", "long"): 2048 * 2400}
        )
        assert service.run(UsageQuery()).total.memory_gib_hours == approx(3 + 2048 * 2400, abs=1e-6)
        assert service.run(UsageQuery(until=at(30))).total.memory_gib_hours == approx(1024.25)


def test_labels_group_and_filter(service):
    window = {"since": LAB_START + timedelta(minutes=90), "until": LAB_END - timedelta(minutes=90)}
    rows = lab(service, by=("label:team",), selector="team!=c", **window).rows
    assert {row.key["label:team"]: row.gpu_hours for row in rows} == approx(
        {team: held(*window.values(), f"team-{team}") for team in "ab"}
    )


def test_the_shares_lost_estimated_and_allocated_are_of_the_window(service):
    total = service.run(UsageQuery(cluster="prod", namespace="vision", since=at(30), until=at(150))).total
    failed, preempted, kept = 2 * (10 + 12 + 12) / 60, 8 * 20 / 60, 8 * 15 / 60
    assert (total.failed_gpu_hours, total.preempted_gpu_hours) == approx((failed, preempted))
    assert total.lost_share == approx((failed + preempted) / (failed + preempted + kept))
    assert (total.capacity_gpu_hours, total.capacity_share) == approx((32, (failed + preempted + kept) / 32))
    assert total.estimated_gpu_hours == 0

    whole = lab(service).total
    without_pods = sum(gpus * (end - start).total_seconds() / 3600 for _, start, end, gpus in HOLDINGS[::5])
    assert whole.estimated_gpu_hours == approx(without_pods)
    assert whole.capacity_gpu_hours == approx(100 * 48 + 200 * ((LAB_END - LAB_START).total_seconds() / 3600 - 48))


def test_capacity_follows_each_report_through_silences_and_hours_with_no_gpus(new_history):
    rng, last_minute = random.Random(5), 72 * 60 + 20
    reports = {hour: rng.choice([0, 8, 16, 24]) for hour in range(73) if hour in (0, 72) or rng.random() < 0.8}
    by_minute = [reports[max(it for it in reports if it <= minute // 60)] for minute in range(last_minute)]
    with new_history() as history:
        history.write(*(heartbeat(at(20, hours=it), gpus={"T4": gpus} if gpus else {}) for it, gpus in reports.items()))
        for by in [(), ("day",), ("hour",)] * 4:
            since, until = sorted(rng.sample(range(0, last_minute + 120, 15), 2))
            query = UsageQuery(since=at(since), until=at(until), by=by, timezone="Asia/Kolkata")
            rows = LocalService(history.database).run(query).rows
            assert sum(row.capacity_gpu_hours for row in rows) == approx(sum(by_minute[since:until]) / 60)


def test_only_the_pod_whose_end_was_inferred_counts_as_estimated(history):
    made = job("PyTorchJob", "halves").role("Worker", 2).request(GPU, 1).running(at(0))
    ended, lost = (pod.scheduled("gpu-0", at(0)).running(at(0)) for pod in made.pods())
    history.write(made, ended.terminated(at=at(15)), lost, deleted(made, at(30)))
    for until in (at(60), at(45)):
        total = LocalService(history.database).run(UsageQuery(until=until)).total
        assert (total.gpu_hours, total.estimated_gpu_hours) == approx((0.75, 0.5))


def test_money_follows_the_closest_price_and_says_what_had_none(service):
    prices = Prices([Price(9, "H100"), Price(3, "h100", capacity_type="spot"), Price(1, region="us")], "EUR")
    report = LocalService(service.database, prices=prices).run(UsageQuery(by=("region",)))
    lab_cost = round(held(LAB_START, LAB_END), 2)
    assert {row.key["region"]: (row.cost, row.priced_cost) for row in report.rows} == {
        "eu": (None, round(3 * 2 * 94 / 60 + 9 * 8 * 50 / 60, 2)),
        "us": (lab_cost, lab_cost),
    }
    assert [(it.gpu_model, it.region, it.gpu_hours) for it in report.unpriced] == [
        ("hidden-model", "eu", approx(2 / 3))
    ]
    assert (report.currency, report.total.unpriced_gpu_hours) == ("EUR", approx(2 / 3))


def test_only_a_window_with_a_gap_or_a_silence_is_warned_of(service):
    def warnings(since, until):
        return service.run(UsageQuery(cluster="prod", since=since, until=until)).warnings

    assert warnings(at(0), at(600)) == warnings(at(700), END) == []
    (gap,) = warnings(at(630), at(640))
    assert "1 gap (AccessDenied)" in gap
    assert warnings(at(700), END + timedelta(hours=1)) == [
        "Cluster prod has been silent since 2026-01-02 00:00:00 UTC: nothing after that is known."
    ]


def test_the_overview_has_allocation_outcomes_waits_and_completeness(service):
    overview = service.run(OverviewQuery(cluster="prod", since=at(0), until=END))
    assert [(it.at, it.capacity) for it in overview.points] == [(at(hours=hour), 16) for hour in range(24)]
    assert (overview.points[1].gpus, overview.points[1].lost_gpus) == approx((8 * 10 / 60, 8 * 10 / 60))
    assert (overview.outcomes, overview.live) == ({"Succeeded": 3, "Failed": 2}, {"Queued": 1, "Running": 1})
    assert overview.causes == {"CUDAOutOfMemory": 1, "Error": 1}
    assert (overview.waits.jobs, overview.waits.median_seconds, overview.waits.longest_seconds) == (6, 60, 900)
    assert overview.completeness == approx(23 / 24)
    assert service.run(OverviewQuery()).step == "day"
    assert service.run(ChoicesQuery(cluster="prod")).kinds == ["Job", "PyTorchJob", "TFJob"]


def test_an_empty_history_has_empty_results(history):
    service = LocalService(history.database)
    assert service.run(UsageQuery(by=("day",))).rows == []
    assert service.run(OverviewQuery()).points == []
    assert service.run(NodesQuery()).nodes == []
    for fields in ({"by": ("colour",)}, {"by": ("label:",)}, {"timezone": "Mars/Olympus"}, {"timezone": "../x"}):
        with pytest.raises(InvalidQuery):
            service.run(UsageQuery(**fields))


@pytest.mark.parametrize("zone", ["America/Santiago", "America/Havana", "Australia/Lord_Howe", "Europe/London"])
def test_a_year_has_each_of_its_days_once_wherever_clocks_change(zone):
    since, until = (int(datetime(year, 1, 1, tzinfo=ZoneInfo(zone)).timestamp()) for year in (2026, 2027))
    periods = Periods(since, until, "day", ZoneInfo(zone))
    starts = periods.bounds[:-1]
    assert len({periods.name(start, "day") for start in starts}) == len(starts) == 365
    assert all(periods.name(start - 1, "day") != periods.name(start, "day") for start in starts)


def test_times_are_read_as_people_type_them():
    zone, now = ZoneInfo("Asia/Kolkata"), at(days=10, hours=20)
    for text, time in {
        "90m": at(days=10, hours=18, minutes=30),
        "1d ago": at(days=9, hours=20),
        "today": at(days=10, hours=18, minutes=30),
        "2026-01": at(minutes=-330),
        "2026-01-01 05:30": at(),
        "2026-01-01t00:00:00z": at(),
    }.items():
        assert parse_time(text, zone, now) == time, text
    for text in ("", "7", "soon", "2026-13-01", "0001-01-01", "99999y"):
        with pytest.raises(InvalidQuery):
            parse_time(text, zone, now)


def test_a_price_table_is_read_or_refused_with_the_fix(tmp_path):
    path = tmp_path / "prices.yaml"
    path.write_text("prices:\n- {gpu-model: 4090, per-gpu-hour: 0.50}\n- {capacityType: spot, per_gpu_hour: 2}\n")
    assert load_prices(path) == Prices([Price(0.5, "4090"), Price(2, capacity_type="spot")], "USD")
    for text in ("", "H100: 3", "prices: [{per-gpu-hour: -1}]", "prices: [{per-gpu-hour: nan}]"):
        path.write_text(text)
        with pytest.raises(PersistError, match="Write it as"):
            load_prices(path)
    path.write_text("prices: [{region: eu, per-gpu-hour: 1}, {region: eu, per-gpu-hour: 2}]")
    with pytest.raises(PersistError, match="two prices for eu"):
        load_prices(path)


def test_a_kind_with_its_group_is_that_groups_alone_and_a_model_may_be_in_any_case(new_history):
    def ran(made, gpus):
        running = made.request("nvidia.com/gpu", gpus).created(at()).running(at())
        pod = running.pods()[0].scheduled("a", at()).running(at()).terminated(0, at=at(days=3))
        return [seen(running.succeeded(at(days=3))), seen(pod, gpu_model="H100")]

    with new_history() as history:
        history.write(*ran(job("Job", "plain"), 1), *ran(job("Job.batch.volcano.sh", "gang").role("worker", 1), 4))
        service = LocalService(history.database)
        hours = {"job": 360, "Job.batch": 72, "jobs.v1.batch": 72, "job.batch.volcano.sh": 288, "job.example.com": 0}
        for kind, expected in hours.items():
            assert service.run(UsageQuery(kind=kind)).total.gpu_hours == approx(expected), kind
            clipped = service.run(UsageQuery(kind=kind, since=at(30), until=at(90), by=("hour",))).total
            assert clipped.gpu_hours == approx(expected / 72), kind
            overview = service.run(OverviewQuery(kind=kind))
            assert overview.usage.gpu_hours == approx(expected), kind
            assert sum(overview.outcomes.values()) == len(service.run(JobsQuery(kind=kind)).items), kind
        for model in ("H100", "h100", "NVIDIA H100 PCIe"):
            assert service.run(UsageQuery(gpu_model=model)).total.gpu_hours == approx(360)
