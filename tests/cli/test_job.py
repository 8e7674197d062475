"""What `show`, `logs --follow` and the lists' formats say of one job."""

import json
from types import SimpleNamespace

import pytest

from persist.archive import Archive
from persist.cli import following
from persist.errors import Unavailable
from persist.model.visibility import PODS, Grants
from persist.query.base import LocalService
from persist.query.live import LiveLogs
from persist.query.story import StoryQuery
from persist.settings.storage import ArchiveSettings
from persist.testing import job
from tests.cli.test_queries import column
from tests.query.fleet import action, captured
from tests.support.history import at, heartbeat


def test_names_are_printed_as_other_commands_take_them(ask):
    names = ask("jobs", "-n", "speech", "-o", "name").out.split()
    assert names == ["job/patient", "tfjob/nightly"]
    assert ask("show", names[1]).out.startswith("TFJob speech/nightly")
    assert ask("pods", "bert", "-o", "name", "--sort-by", "failure").out.split()[0] == "pod/bert-worker-1"
    assert ask("jobs", "--limit", 0, "-o", "name").out.count("\n") == ask("jobs", "-o", "name").out.count("\n") == 127
    assert "Use --columns" in ask("audit", "-o", "name").err


def test_columns_are_chosen_in_every_format(ask):
    bert = ["jobs", "--name", "bert", "--columns"]
    assert ask(*bert, "image, RAN,gpu_hours").out.split() == ["IMAGE", "RAN", "GPU-HOURS", "bert:1", "32m", "3.13"]
    assert ask(*bert, "status,name", "-o", "csv").out == "status,name\nFailed,bert\n"
    assert json.loads(ask(*bert, "gpus", "-o", "json").out) == [{"gpus": 6}]
    for wrong in ("colour", ""):
        code, out, err = ask(*bert, wrong)
        assert (code, out, "Choose among" in err) == (1, "", True)


def test_a_running_pod_has_its_time_so_far_and_a_preempted_one_did_not_fail(ask):
    assert column(ask("pods", "bert-2").out, "HELD") == ["15h39m"] * 3
    assert column(ask("pods", "victim").out, "CAUSE") == ["Stopped", "-"]
    assert "Pods: 1 stopped or preempted, 1 Succeeded" in ask("show", "victim").out
    assert "by Job hidden/classified" in ask("attempts", "--cause", "preempted").out


def test_show_says_who_entered_a_pod_and_that_a_stuck_job_never_ran(persist, history):
    made = job("Job", "stuck").created(at(0))
    pod = made.pod().scheduled("gpu-1", at(0)).waiting("ImagePullBackOff")
    entries = {"create": "exec", "get": "attach", "patch": "ephemeralcontainers", "update": "status"}
    actions = [action(pod, verb, f"user-{what}", at(5), subresource=what) for verb, what in entries.items()]
    history.write(made, pod, *actions, heartbeat(at(90), watches={"pods": at(90)}))
    out = persist("show", "stuck", "--db", history.url).out
    assert "Held nodes  1h30m in 1 attempt, and no container started" in out
    assert all(words in out for words in ("Ran a command in pod stuck", "Attached to", "Added a debug container"))
    assert "user-status" not in out
    assert column(persist("jobs", "--db", history.url).out, "RAN") == ["0s"]


def test_links_are_filled_in_and_a_jobs_text_stays_in_its_place(persist, history, tmp_path):
    made = job("Job", "linked").created(at(0)).label("run", "r-7").env("TOKEN", "[REDACTED]").command("go", "--lr=3")
    history.write(made.annotation("repo", "ml/a b?c#d").annotation("up", "../admin").failed(at(1)))
    (config := tmp_path / "config.yaml").write_text("""
        links:
          MLflow: https://mlflow.example.com/#/runs/{label:run}?columns=a,b&lr={parameter:arg.lr}
          The code: https://git.example.com/{annotation:repo}
          Grafana: https://{cluster}.example.com/?from={from}&to={to}
          Absent: https://example.com/{label:none}
          Climbing: https://example.com/runs/{annotation:up}
          Redacted: https://example.com/{parameter:env.TOKEN}
    """)
    show = ["show", "linked", "--db", history.url, "--config", config]
    assert [tuple(link.values()) for link in json.loads(persist(*show, "-o", "json").out)["links"]] == [
        ("MLflow", "https://mlflow.example.com/#/runs/r-7?columns=a,b&lr=3"),
        ("The code", "https://git.example.com/ml/a%20b%3Fc%23d"),
        ("Grafana", "https://prod.example.com/?from=1767225600000&to=1767225660000"),
    ]
    assert "https://prod.example.com/" in persist(*show).out
    wrong = {"A=ftp://a": "TITLE=URL", "A=https://{name}/": "Its host", "A=https://a/{nme}": "{nme} is no placeholder"}
    for link, words in wrong.items():
        assert words in persist(*show, "--links", link).err

    links = "Run=https://example.com/{label:run}", "Code=https://example.com/{annotation:repo}"
    pods_only = LocalService(history.database, visibility={PODS: Grants(frozenset({"prod"}))}, links=links)
    assert [link.title for link in pods_only.run(StoryQuery(job="linked")).links] == ["Run"]


def test_a_log_is_followed_from_before_its_pod_to_its_end(persist, history, tmp_path, monkeypatch):
    made = job("Job", "train").created(at(0))
    pod = made.pod().scheduled("gpu-1", at(1)).running(at(1))
    ended, lines = pod.terminated(1, at=at(9)), [f"step {step}\n" for step in range(90)]
    log = captured(ended, "".join(lines[50:]))
    readings = iter(
        [
            "".join(lines[:10]) + "ste",
            Unavailable("The node is away."),
            "".join(lines[:40]),
            "…[cut]\nep 19\n" + "".join(lines[20:80]),
        ]
    )

    def read(*_):
        if isinstance(reading := next(readings), Exception):
            raise reading
        return reading

    def end():
        history.write(ended, made.failed(at(9)), log)
        Archive(ArchiveSettings(data_dir=tmp_path)).store([log])

    pauses = iter([lambda: history.write(made.pod()), lambda: history.write(pod), *[lambda: None] * 3, end])
    monkeypatch.setattr(following, "time", SimpleNamespace(sleep=lambda _: next(pauses)(), monotonic=lambda: 0))
    monkeypatch.setattr(LiveLogs, "read", read)
    history.write(made)
    code, out, err = persist("logs", "train", "-f", "--tail", 3, "--db", history.url, "--data-dir", tmp_path)
    assert (code, out) == (0, "".join(lines[7:]))
    assert ("Waiting" in err, "The node is away" in err, "may be missing" in err) == (True, True, False)


def test_following_a_log_that_has_ended_prints_it(ask):
    assert ask("logs", "bert", "-f").out == ask("logs", "bert").out != ""
    assert "the pod was deleted first" in ask("logs", "bert", "-f", "--role", "master").err
    assert "Leave out" in ask("logs", "bert", "-f", "--head", 1).err


@pytest.mark.parametrize(("lines", "known"), [("aaaaa", 3), ("aaa", 3), ("xyz", None)])
def test_repeated_lines_are_new_too(lines, known):
    assert following._overlap(list("aaa"), list(lines)) == known
