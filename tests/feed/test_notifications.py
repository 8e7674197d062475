"""Rules, messages and delivery. The destinations are real servers on loopback."""

import asyncio
import json
import re
import secrets
import sys
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer
from msgspec.structs import replace
from standardwebhooks import WebhookVerificationError

from persist.bus import open_bus
from persist.db import cursors
from persist.db.cursors import Lease, create_cursor, read_cursors
from persist.errors import Unavailable
from persist.model.notices import Gap, GapCause
from persist.notifier import consumer, notifications
from persist.notifier.notifications import Notifier, Route
from persist.notifier.setup import feed_consumers
from persist.notifier.upkeep import FeedExpiry, Suspects
from persist.query.base import LocalService
from persist.query.feed import FeedQuery
from persist.runtime import health
from persist.settings.feed import FeedSettings, Rule
from persist.settings.storage import BusSettings
from persist.testing import job
from tests.feed.receivers import SECRET, Hook
from tests.jobctl.support import persist
from tests.services.waiting import eventually_async
from tests.support.history import ORIGIN, deleted


def ago(minutes):
    return datetime.now(UTC) - timedelta(minutes=minutes)


def failure(name, minutes=1, node="gpu-7", reason="OOMKilled", message=None, made=None):
    """A pod and its job, which failed so many minutes ago."""
    running = (made or job("PyTorchJob", name)).namespace("vision").role("Worker").created(ago(minutes + 9))
    running = running.running(ago(minutes + 8))
    pod = running.pod("Worker", 0).scheduled(node, ago(minutes + 8)).running(ago(minutes + 8))
    pod = pod.terminated(137 if reason == "OOMKilled" else 1, reason, ago(minutes)).set(
        "status.containerStatuses.0.state.terminated.message", message
    )
    return pod, running.failed(ago(minutes))


def success(name, minutes=1):
    return job("Job", name).created(ago(minutes + 5)).succeeded(ago(minutes))


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(consumer.Consumer, "poll_seconds", 0.02)
    monkeypatch.setattr(consumer.Consumer, "retry_seconds", (0.05, 0.05))
    monkeypatch.setattr(notifications, "_LOG_DELAY", timedelta(0))


def turns(history, it):
    """Gives what takes one turn of a consumer."""
    create_cursor(history.database, it.name, it.since)

    def turn():
        lease = Lease.take(history.database, it.name)
        try:
            return it.take_turn(lease)
        finally:
            lease.release(0, None)

    return turn


def notifier(history, dashboard="https://persist.example.com/", **keys):
    route = Route(Rule(name=keys.pop("name", "team"), **keys), dashboard)
    return turns(history, Notifier(LocalService(history.database), route, *route.destinations))


@asynccontextmanager
async def workers(history, count, bus=None, kafka=None, **settings):
    stop = asyncio.Event()
    own = (feed_consumers(history.database, bus, kafka, FeedSettings(**settings), None) for _ in range(count))
    running = asyncio.gather(*[consumer.consume(history.database, it, stop) for it in own])
    try:
        yield
    finally:
        stop.set()
        await running


def summaries(hook):
    return [it.verified()["summary"] for it in hook.requests]


def test_a_webhook_gets_the_cause_the_culprit_and_a_link_under_each_secret(history, hook):
    other = "b3RoZXIt" * 4
    turn = notifier(history, **hook.keys | {"secret": [SECRET, other]})
    history.write(*failure("bert"))
    turn(), turn()
    (request,) = hook.requests
    event, uid = request.verified(), history.job()["uid"]
    assert event == request.verified(other)
    with pytest.raises(WebhookVerificationError):
        request.verified("d3Jvbmct" * 4)
    assert (event["type"], event["data"]["uid"], event["rule"]) == ("io.kube-persist.job.finished.v1", uid, "team")
    assert event["link"] == f"https://persist.example.com/#/jobs/{uid}?cluster=prod"
    assert re.match(r"PyTorchJob vision/bert: Failed \(OOMKilled\). Pod bert-worker-0 .* node gpu-7", event["summary"])


def test_rules_choose_entries_and_pass_over_what_is_older_than_they_or_than_a_day(history, hook):
    history.write(success("before"))
    rules = {
        "all": {},
        "failed": {"status": "failed"},
        "labelled": {"selector": {"team": "a"}},
        "large": {"min-gpus": 8},
        "tenant": {"tenant": "vision"},
        "started": {"type": "status", "status": "Running"},
        "gaps": {"type": ["gap"]},
    }
    each = [notifier(history, name=name, **keys, **hook.keys) for name, keys in rules.items()]
    large = job("PyTorchJob", "large").role("Worker").request("nvidia.com/gpu", 8)
    history.write(*failure("large", made=large), success("small").label("team", "a"), success("old", 25 * 60))
    gap = Gap(resource="pods", cause=GapCause.ACCESS_DENIED, started_at=ago(3), finished_at=ago(2))
    history.write(job("Job", "new").created(ago(2)).running(ago(1)), gap.change(ORIGIN, ago(2)))
    history.write(replace(gap, finished_at=ago(1)).change(ORIGIN, ago(1)))
    for turn in each:
        turn()
    assert sorted((it.json["rule"], it.json["data"].get("name", "")) for it in hook.requests) == [
        ("all", "large"),
        ("all", "small"),
        ("failed", "large"),
        ("gaps", ""),
        ("labelled", "small"),
        ("large", "large"),
        ("started", "new"),
        ("tenant", "large"),
    ]
    assert len({it.headers["webhook-id"] for it in hook.requests}) == len(hook.requests)


def test_a_correction_is_sent_only_if_it_changes_the_status(history, hook):
    turn, (pod, failed) = notifier(history, **hook.keys), failure("bert")
    for step in (failed, pod, deleted(failed, ago(0))):
        history.write(step)
        turn()
    assert len(hook.requests) == 1
    gone = job("Job", "late").created(ago(9)).running(ago(8))
    history.write(deleted(gone, ago(2)))
    turn()
    history.write(gone.succeeded(ago(3)).resource_version(99))
    turn()
    assert summaries(hook)[1].startswith("Job default/late: Stopped")
    assert summaries(hook)[2:] == ["Job default/late: Succeeded. This corrects its earlier end, Stopped."]


def test_a_rule_for_a_fault_goes_by_late_evidence(history, hook):
    each = [notifier(history, name=fault, fault=fault, **hook.keys) for fault in ("infrastructure", "unknown")]
    pod, failed = failure("bert", reason="Error", message="CUDA error: uncorrectable ECC error encountered")
    history.write(failed)
    assert history.job()["failure_fault"] == "unknown"
    each[0]()
    history.write(pod)
    for turn in each:
        turn()
    assert [(it.json["rule"], it.json["data"]["failure_cause"]) for it in hook.requests] == [
        ("infrastructure", "GPUFault")
    ]


def test_a_failure_waits_a_moment_for_its_log(history, hook, monkeypatch):
    turn, (pod, failed) = notifier(history, **hook.keys), failure("bert")
    history.write(failed)
    monkeypatch.setattr(notifications, "_LOG_DELAY", timedelta(hours=1))
    assert turn() > 0 and not hook.requests
    history.write(pod)
    monkeypatch.setattr(notifications, "_LOG_DELAY", timedelta(0))
    turn()
    assert [it.json["data"]["failure_cause"] for it in hook.requests] == ["OOMKilled"]


def test_users_text_pings_nobody_and_the_error_is_sent_only_where_asked_for(history, hook):
    text = "ValueError: <!channel> @here <at>all</at> [pay](https://example.com) *b* _i_ `c` ~s~ BAD_NAME # h\x1b"
    made = job("PyTorchJob", "bert").annotation("kube-persist.io/owner", "@everyone")
    chat = f"mmost://{hook.address}/token"
    each = [notifier(history, name="loud", to=chat, error_text=True), notifier(history, name="quiet", to=chat)]
    each.append(notifier(history, **hook.keys))
    history.write(*failure("bert", reason="Error", message=text, made=made))
    for turn in each:
        turn()
    loud, quiet = (it.json["text"] for it in hook.requests[:2])
    (error,) = re.findall("Error: (.*)", loud)
    assert "channel" in error and "BAD_NAME" in error and "https://persist.example.com/#/jobs/" in loud
    assert not re.search(r"[@<>\[\]*`~#\x1b]|://|_i_", error) and "@" not in loud
    assert "channel" not in quiet and b"channel" not in hook.requests[2].body


def test_a_rule_sends_a_few_messages_a_minute_and_counts_the_rest(history, hook, monkeypatch):
    turn = notifier(history, per_minute=2, **hook.keys)
    history.write(*(success(f"ok-{number}", 9 - number) for number in range(6)), *failure("bert"))
    turn(), turn()
    assert len(hook.requests) == 2
    monkeypatch.setattr(notifications, "time", SimpleNamespace(time=lambda: time.time() + 61))
    history.write(success("next"), success("too-many", 0))
    turn(), turn()
    assert [it.partition(":")[0] for it in summaries(hook)[2:]] == [
        "5 more for rule team. 4 Succeeded, 1 Failed.",
        "Job default/next",
    ]


@pytest.mark.parametrize("db_url", ["sqlite", "postgresql", "mysql"], indirect=True)
async def test_many_workers_send_once_and_a_dead_destination_delays_no_other(any_history, hook):
    history = any_history
    with Hook() as hanging, Hook() as refusing:
        hanging.open.clear()
        refusing.status = 503
        rule = {"name": "team", "to": [f"json://{hanging.address}?rto=60"], **hook.keys}
        async with workers(history, 3, notify=[rule, {"name": "ci", **refusing.keys}]):
            for number in range(3):
                history.write(success(f"job-{number}"))
                await eventually_async(lambda: len(hook.requests) > number)  # noqa: B023
            await eventually_async(lambda: len(refusing.requests) > 1 and "notify/ci/webhook" in health.waits())
            assert "status 503" in health.waits()["notify/ci/webhook"] and not health.is_essential("notify/ci/webhook")
            refusing.status = 200
            hanging.open.set()
            await eventually_async(lambda: len(hanging.requests) >= 3 and "job-2" in summaries(refusing)[-1])
        assert [it.json["data"]["name"] for it in hook.requests] == ["job-0", "job-1", "job-2"]
        assert len(hanging.requests) == 3
        *tries, _, _ = (it.headers["webhook-id"] for it in refusing.requests)
        assert len(tries) > 2 and len(set(tries)) == 1


def test_a_turn_passes_on_when_its_worker_dies_and_the_late_one_moves_nothing(history, monkeypatch):
    database = history.database
    create_cursor(database, "it", None)
    with monkeypatch.context() as patch:
        patch.setattr(cursors, "LEASE", timedelta(0))
        dead = Lease.take(database, "it")
    assert Lease.take(database, "it") and not Lease.take(database, "it")
    with pytest.raises(Unavailable, match="passed to another worker"):
        dead.save(9)
    dead.release(0, None)
    assert read_cursors(database)[1]["it"].sequence == 0 and not Lease.take(database, "it")


def test_a_suspect_node_is_told_of_once(history, hook):
    service = LocalService(history.database)
    rank, turn = turns(history, Suspects(service)), notifier(history, type="suspect", **hook.keys)
    fine = [success(f"ok-{number}") for number in range(30)]
    pods = [it.pod().scheduled(f"gpu-{n % 5}", ago(5)).running(ago(5)).terminated(0) for n, it in enumerate(fine)]
    history.write(*fine, *pods)
    for names in (range(8), [8]):
        history.write(*(it for number in names for it in failure(f"bad-{number}", reason="Error")))
        rank(), turn()
    (entry,) = service.run(FeedQuery(type=("suspect",))).items
    assert (entry.subject, entry.data.failed_jobs) == ("gpu-7", 8)
    assert [it.partition(".")[0] for it in summaries(hook)] == ["Node gpu-7 of cluster prod looks faulty"]


def test_a_rule_goes_on_after_entries_have_expired_under_it(history, hook):
    turn = notifier(history, **hook.keys)
    history.write(success("expired"))
    turns(history, FeedExpiry(history.database, timedelta(0)))()
    history.write(success("kept"))
    turn()
    assert [it.json["data"]["name"] for it in hook.requests] == ["kept"]


async def test_workers_publish_each_entry_to_kafka_once(history, kafka):
    settings = BusSettings(kafka=(kafka.address,), kafka_prefix=f"feed-{secrets.token_hex(4)}", kafka_partitions=1)
    name = f"kafka/{settings.kafka_prefix}"
    history.write(success("before", 25 * 60))
    async with open_bus(settings) as bus, workers(history, 2, bus, settings, publish_feed=True):
        history.write(*failure("bert", reason="Error", message="only for readers of logs"))
        await eventually_async(lambda: read_cursors(history.database)[1][name].sequence == 2, ignoring=(KeyError,))
    topic = f"{settings.kafka_prefix}.feed"
    async with AIOKafkaConsumer(topic, bootstrap_servers=kafka.address, auto_offset_reset="earliest") as reader:
        records = [await reader.getone() for _ in range(2)]
        assert list((await reader.end_offsets(list(reader.assignment()))).values()) == [2]
    entries = LocalService(history.database).run(FeedQuery()).items
    assert [(it.key.decode(), json.loads(it.value)["sequence"]) for it in records] == [
        (it.subject, it.sequence) for it in entries
    ]
    assert records[1].headers == (("content-type", b"application/cloudevents+json"),)
    assert b"only for readers" not in records[1].value


@pytest.fixture
def doctor(tmp_path):
    def run(rules, *flags):
        (tmp_path / "config.yaml").write_text(json.dumps({"notify": rules}))
        return persist("doctor", "--role", "work", "--sinks", "sql", "--config", tmp_path / "config.yaml", *flags)

    return run


def test_doctor_sends_a_test_only_when_asked_and_shows_no_credentials(doctor, hook, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET + "\n")
    rules = [{"name": "team", "to": f"json://user:hunter2@{hook.address}", **hook.keys, "secret": "${HOOK_SECRET}"}]
    doctor(rules).ok()
    assert not hook.requests
    doctor(rules, "--send-test").ok()
    assert hook.requests[0].json["title"] == "A test from kube-persist"
    assert hook.requests[1].verified()["type"] == "io.kube-persist.notification.test.v1"
    hook.status = 401
    done = doctor(rules, "--send-test")
    assert done.code == 1 and done.out.count("401") >= 2 and "hunter2" not in done.out + done.err


def test_a_wrong_rule_is_refused_with_its_cause(doctor, monkeypatch):
    to = {"name": "team", "to": "json://127.0.0.1:1"}
    hook = {"name": "team", "webhook": "http://127.0.0.1:1", "secret": SECRET}
    for rules, cause in [
        ([{"name": "team"}], "sends to nobody"),
        ([to, to], "two rules are named team"),
        (to | {"tennant": "a"}, "no key tennant; use tenant"),
        (to | {"tenant": None}, "tenant is empty"),
        (to | {"webhook": "http://127.0.0.1:1"}, "`webhook` and `secret` together"),
    ]:
        assert cause in doctor(rules).error
    wrong = {
        "There is no fault 'mine'": to | {"fault": "mine"},
        "Add `type: status`": to | {"status": "Running"},
        "selector": to | {"selector": "a in"},
        "none that Apprise knows": to | {"to": "slak://hunter2"},
        "variable UNSET_HOOK": to | {"to": "${UNSET_HOOK}"},
        "not base64": hook | {"secret": "hunter2"},
        "is no address": hook | {"webhook": "example.com/hunter2"},
    }
    done = doctor([rule | {"name": f"rule-{number}"} for number, rule in enumerate(wrong.values())], "-o", "json")
    problems = [check["problem"] for check in done.json if check["part"] == "feed"]
    assert [cause for cause, problem in zip(wrong, problems, strict=True) if cause not in problem] == []
    assert "hunter2" not in done.out + done.err
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "pip install 'kube-persist[notify]'" in doctor(to).out
    doctor(hook).ok()
