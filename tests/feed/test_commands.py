"""`persist feed`, `persist wait` and `jobs --watch`, on a history that changes whenever they pause."""

import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from persist.cli import waiting
from persist.query import feed
from persist.testing import job
from tests.jobctl.support import persist
from tests.support.history import at, deleted, heartbeat, seen

BERT = job("PyTorchJob", "bert").role("Worker").running(at(1))
POD = BERT.pod("Worker", 0).scheduled("gpu-7", at(1)).running(at(1))


@pytest.fixture
def run(history, monkeypatch):
    """Runs a command. Each of its pauses writes the next of `steps`, and one too many is a Ctrl-C."""

    def run(*arguments, steps=()):
        left = list(steps)

        def sleep(_):
            if not left:
                raise KeyboardInterrupt
            history.write(*left.pop(0))

        for module in (waiting, feed):
            monkeypatch.setattr(module, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic))
        done = persist(*arguments, "--db", history.url)
        assert not left, done
        return done

    return run


def test_feed_prints_json_lines_and_follows_from_a_cursor(run, history):
    history.write(BERT)
    assert run("feed").out.split("\n")[1].split()[-5:] == ["status", "prod", "default", "bert", "Running"]
    cursor = run("feed", "-o", "json").json["sequence"]
    done = run("feed", "--after", cursor, "-f", "-o", "json", steps=[[BERT.failed(at(9))], [job("Job", "next")]])
    assert [json.loads(line)["data"]["status"] for line in done.out.splitlines()] == ["Failed", "Pending"]
    assert "another database" in run("feed", "--after", cursor[:13] + "0" * 13).error


def test_an_empty_feed_still_has_its_headings_in_csv(run):
    assert run("feed", "-o", "csv").out == "sequence,time,type,cluster,namespace,name,detail\n"


def test_watch_sees_the_end_of_a_job_that_is_not_among_the_newest(run, history):
    newer = [job("Job", f"job-{number}").created(at(5)).label("team", "a") for number in range(3)]
    old, other = BERT.label("team", "a"), job("Job", "other")
    history.write(old, other, *newer)
    steps = [
        [old.failed(at(9)), other.running()],
        [POD.terminated(137, "OOMKilled", at(9))],
        [newer[0].label("x", "y")],
    ]
    done = run("jobs", "--watch", "-l", "team=a", "--limit", "2", "-o", "json", steps=steps)
    rows = [json.loads(line) for line in done.out.splitlines()]
    assert [(it["name"], it["failure_cause"] == "OOMKilled") for it in rows[2:]] == [("bert", False), ("bert", True)]


@pytest.mark.parametrize(
    ("ending", "code", "said"),
    [
        ([BERT.succeeded(at(9))], 0, "Succeeded"),
        ([POD.terminated(137, "OOMKilled", at(9)), BERT.failed(at(9))], 10, "Pod bert-worker-0 was killed"),
        ([deleted(BERT, at(9))], 12, "Stopped"),
    ],
)
def test_wait_prints_the_diagnosis_and_exits_by_the_end(run, history, monkeypatch, ending, code, said):
    monkeypatch.setattr(waiting, "LOG_SECONDS", 0)
    history.write(BERT)
    done = run("wait", "bert", steps=[[], ending])
    assert (done.code, done.err) == (code, "PyTorchJob default/bert is Running.\n") and said in done.out
    assert run("wait", "bert", "-o", "json").json["job"]["finished_at"]


def test_wait_gives_late_evidence_a_moment_to_show_the_infrastructures_fault(run, history, monkeypatch):
    monkeypatch.setattr(waiting, "LOG_SECONDS", 3600)
    culprit = POD.terminated(1, at=at(9)).set(
        "status.containerStatuses.0.state.terminated.message", "Xid 79, GPU has fallen off the bus"
    )
    history.write(BERT)
    assert run("wait", "bert", steps=[[BERT.failed(at(9))], [culprit]]).code == 11


def test_wait_times_out_and_refuses_what_makes_no_sense(run, history):
    history.write(BERT)
    done = run("wait", "bert", "--timeout", "0s")
    assert done.code == 124 and "is Running" in done.err.splitlines()[-1]
    assert "Did you mean bert?" in run("wait", "brt").error
    assert "write a duration with its unit" in run("wait", "bert", "--timeout", "5").error
    manifest = json.dumps(BERT.manifest())
    assert "--timeout is for --wait" in persist("submit", "-", "--timeout", "1h", stdin=manifest).error
    assert "nothing to wait for" in persist("submit", "-", "--wait", "--dry-run", stdin=manifest).error


def test_without_a_cluster_to_ask_a_name_means_the_newest_once_the_history_has_caught_up(run, history):
    now = datetime.now(UTC)
    earlier, again = BERT.succeeded(at(9)), job("PyTorchJob", "bert").uid("again").created(now - timedelta(seconds=5))
    history.write(earlier, heartbeat(now - timedelta(seconds=30)))
    assert run("wait", seen(earlier).subject[:8]).code == 0
    steps = [[], [again], [heartbeat(now + timedelta(minutes=1))], [deleted(again, now)]]
    done = run("wait", "bert", steps=steps)
    assert done.code == 12 and "in case there is a newer one" in done.err


def test_an_import_has_entries_and_neither_its_repeat_nor_a_rebuild_adds_any(tmp_path):
    objects = "\n".join(json.dumps(it.build()) for it in (POD.terminated(1, at=at(9)), BERT.failed(at(9))))
    load, printed = ("import", "-", "--cluster", "prod"), []
    for command in (load, load, ("rebuild",)):
        persist(*command, "--data-dir", tmp_path, stdin=objects).ok()
        printed.append(persist("feed", "-o", "json", "--data-dir", tmp_path).json)
    assert printed[0]["type"] == "io.kube-persist.job.finished.v1" and printed == printed[:1] * 3
