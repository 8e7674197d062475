import csv
import io
import json
import re
from datetime import UTC, datetime

import pytest
import yaml

from persist.archive import Archive
from persist.db import views
from persist.settings.storage import ArchiveSettings
from persist.testing import event, job
from tests.query.fleet import captured
from tests.services.waiting import eventually
from tests.support.history import at, heartbeat


def column(table, heading):
    headings, *rows = (line.split() for line in table.splitlines())
    return [row[headings.index(heading)] for row in rows]


def test_json_is_one_array_of_whole_rows_and_a_table_says_when_it_is_cut(ask):
    rows = json.loads(ask("jobs", "-o", "json").out)
    assert len(rows) == 127
    assert set(rows[0]) == set(views.jobs.c.keys())
    assert rows[-1]["created_at"] == "2026-01-01T00:01:00Z"
    few = ["jobs", "--cluster", "prod", "-o"]
    assert yaml.safe_load(ask(*few, "yaml").out) == json.loads(ask(*few, "json").out) == rows[-7:]
    assert [row["uid"] for row in csv.DictReader(io.StringIO(ask("jobs", "-o", "csv").out))] == [
        it["uid"] for it in rows
    ]

    table = ask("jobs")
    assert (len(column(table.out, "NAME")), "50 of 127 jobs. --limit 0" in table.err) == (50, True)
    assert "--limit 0" in ask("jobs", "-o", "json", "--limit", 126).err
    assert ask("jobs", "--limit", 127).err == ""
    assert ask("jobs", "-n", "nowhere", "-o", "json").out == "[]\n"
    assert ask("jobs", "--name", "none", "--until", "2026-01-01 01:00") == (0, "", "No jobs found.\n")


def test_kubectls_habits_hold(ask, monkeypatch):
    def names(*flags):
        return column(ask("jobs", *flags).out, "NAME")

    monkeypatch.setenv("PERSIST_CLUSTER", "lab")  # a collector's setting, which narrows no question
    assert names("-n", "speech", "-A", "-l", "team in (vision,speech)") == ["nightly", "bert"]
    assert names("--cluster", "prod", "--status", "failed", "--sort-by", "gpu-hours") == ["bert", "classified"]
    assert names("--since", "2026-01-01T02:20Z", "--until", "2026-01-01 03:00") == ["victim"]
    assert names("--at", "2026-01-01 02:12") == ["classified"]
    assert names("--mine", "--me", "user-1") == ["bert"]
    monkeypatch.setenv("LOGNAME", "hidden-user")
    assert names("--mine") == ["classified"]
    assert ask("pods", "bert", "--no-headers").out.split()[0] == "bert-master-0"
    assert column(ask("events", "--for", "node/gpu-2").out, "NAMESPACE") == ["default"]
    assert [it["verb"] for it in json.loads(ask("audit", "bert", "--user", "robot", "-o", "json").out)] == ["patch"]


def test_mine_means_who_the_cluster_says_you_are(persist, history, cluster):
    history.write(job("Job", "own").label("user", "admin"), job("Job", "theirs").label("user", "user-2"))
    result = persist("jobs", "--mine", "--db", history.url, "--kubeconfig", cluster.kubeconfig())
    assert column(result.out, "NAME") == ["own"]
    assert "Taking you for admin" in result.err


def test_show_gives_the_verdict_first_and_a_reused_name_is_mentioned(ask):
    lines = ask("show", "bert").out.splitlines()
    assert lines[:4] == [
        "PyTorchJob vision/bert  Failed (CUDAOutOfMemory)",
        "",
        "Why it failed",
        "  Pod bert-worker-1 ran out of GPU memory on node gpu-2, with exit code 1.",
    ]
    assert "  | RuntimeError: CUDA out of memory." in lines
    assert any("Changed" in line and "robot as user-2" in line for line in lines)
    assert "by Job hidden/classified" in ask("show", "victim").out
    assert "no quota for gpu" in ask("show", "patient").out

    for command in ("show", "manifest"):
        result = ask(command, "nightly", "-o", "json")
        assert "abcd-2" in result.out
        assert "This is the newest: abcd-2" in result.err


def test_logs_manifest_and_diff_print_only_their_content(ask):
    assert ask("logs", "bert", "--tail", 2).out == "step 9\nRuntimeError: CUDA out of memory.\n"
    assert ask("logs", "bert", "--head", 1, "--page", 2).out == "step 2\n"
    assert ask("logs", "bert", "--tail", 0).out == ""
    assert yaml.safe_load(ask("manifest", "bert", "--clean").out)["metadata"]["name"] == "bert"
    first, *_ = column(ask("manifest", "bert", "--versions").out, "VERSION")
    changed = [
        line.split() for line in ask("diff", "bert", "--from", first).out.splitlines() if line[:2] in ("+ ", "- ")
    ]
    assert changed == [["-", "value:", "'3'"], ["+", "value:", "'5'"]] * 2
    assert ask("diff", "bert", "--from", "now") == (0, "", "Nothing differs.\n")


def test_usage_and_nodes_print_rows_and_warn_on_stderr(ask, tmp_path):
    (prices := tmp_path / "prices.yaml").write_text("prices: [{gpu-model: H100, per-gpu-hour: 3}]")
    question = ["usage", "--cluster", "prod", "--by", "day,namespace", "--timezone", "Asia/Kolkata", "--prices", prices]
    result = ask(*question, "--since", "2026-01-01 07:00", "-o", "json")
    assert [(it["day"], it["namespace"], it["cost"]) for it in json.loads(result.out)][:2] == [
        ("2026-01-01", "vision", 20),
        ("2026-01-01", "hidden", None),
    ]
    assert "no price for hidden-model" in result.err
    assert "1 gap" in result.err
    assert ask(*question, "-o", "wide").out.splitlines()[-1].split()[:2] == ["TOTAL", "10.47"]
    assert "Xid 79" in ask("nodes", "gpu-2").out
    assert len(json.loads(ask("nodes", "-o", "json").out)) == len(ask("nodes", "-o", "csv").out.splitlines()) - 1 == 11


def test_the_exit_code_of_status_suits_a_monitor(ask, history):
    unwell = ask("status", "--max-age", "0s")
    assert (unwell.code, "hidden reason" in unwell.out) == (3, True)
    history.write(heartbeat(datetime.now(UTC), watches={"pods": datetime.now(UTC)}))
    well = ask("status", "--db", history.url)
    assert (well.code, well.out.splitlines()[0]) == (0, "The history is complete and current.")
    assert ask("status", "--db", "sqlite:////nowhere/at/all.db").code == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["logs", ""], "No job"),
        (["show", "brt"], "Did you mean bert?"),
        (["jobs", "--since", "lately", "-o", "json"], "such as 7d"),
        (["jobs", "-l", "a in", "-o", "csv"], "Write one such as"),
        (["jobs", "--sort-by", "colour"], "Choose among busy_cost"),
        (["usage", "--timezone", "Mars"], "such as UTC"),
        (["usage", "--prices", "nowhere.yaml"], "Check the path"),
        (["logs", "bert", "--role", "master"], "the pod was deleted first"),
        (["logs", "bert", "--page", "2"], "Add --tail"),
        (["status", "--max-age", "5"], "Wrong value for --max-age: write a duration with its unit"),
        (["usage", "-o", "name"], "Wrong value for --output: these rows have no names"),
        (["jobs", "--limit", "-1"], "Wrong value for --limit: "),
        (["feed", "--tail", "5001"], "Wrong value for --tail: "),
        (["dead-letters", "forget"], "Wrong value for ACTION: "),
        (["cluster", "forget"], "Wrong value for ACTION: "),
        (["prune", "--region", "EU"], "Wrong value for --region: use up to 100 lower-case letters"),
        (["import", "--region", "EU", "-"], "Wrong value for --region: use up to 100 lower-case letters"),
    ],
)
def test_a_mistake_gives_one_line_with_the_next_step(ask, arguments, words):
    code, out, err = ask(*arguments)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert words in err


def test_users_text_stays_text(persist, history, tmp_path):
    evil = "=1+1 [red]\x1b]0;title\x07\x9b2J\u202e"
    made = job("Job", "odd").command(evil).label("user", evil).request("cpu", 1).running(at(1))
    pod = made.pod().running(at(1)).terminated(1, at=at(2), message=evil)
    log = captured(pod, f"{evil}\n")
    history.write(made, made.env("X", evil).failed(at(3), message=evil), pod, log, event(pod, evil, evil))
    Archive(ArchiveSettings(data_dir=tmp_path)).store([log])
    lists = [["jobs"], ["events"], ["usage", "--by", "owner"]]
    commands = [[*it, "-o", output] for it in lists for output in ("wide", "json", "yaml", "csv")]
    for command in [*commands, *([name, "odd"] for name in ("show", "logs", "manifest", "diff"))]:
        out = persist(*command, "--data-dir", tmp_path).out
        assert "=1+1 [red]" in out, command
        assert not set(out) & set("\x1b\x07\x9b\u202e"), command
        if "csv" in command:
            assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(out)) for cell in row), command


def test_watch_prints_each_change_once(run_persist, history):
    made = job("Job", "watched").created(at())
    history.write(made, job("Job", "quiet"))
    process = run_persist("jobs", "--watch", "--db", history.url, listen=False)
    eventually(lambda: "watched" in process.output)
    history.write(made.running())
    eventually(lambda: "Running" in process.output)
    history.write(made.running().succeeded())
    eventually(lambda: "Succeeded" in process.output)
    rows = zip(column(process.output, "NAME"), column(process.output, "STATUS"), strict=True)
    assert sorted(rows) == [("quiet", "Pending"), *(("watched", it) for it in ("Pending", "Running", "Succeeded"))]


def test_sql_says_that_it_cannot_ask_the_server(ask, monkeypatch, tmp_path):
    monkeypatch.setenv("PERSIST_SERVER", "http://127.0.0.1:1")
    code, out, err = ask("sql", "SELECT 7 AS n")
    assert (code, out.split()) == (0, ["N", "7"]) and "persist.db" in err and "cannot ask http://127.0.0.1:1" in err
    code, _, err = ask("sql", "SELECT 1", "--data-dir", tmp_path)
    assert code == 1 and "cannot ask http://127.0.0.1:1. Give --db" in err


def test_failures_lead_from_a_group_to_its_jobs_and_show_leads_back(ask):
    groups = {it["signature"]: it for it in json.loads(ask("failures", "-o", "json").out)}
    fingerprint = groups["gpu-out-of-memory"]["fingerprint"]
    table = ask("failures").out
    assert re.search(rf"{fingerprint} +user +gpu-out-of-memory +1 +1 .* RuntimeError: CUDA out of memory\n", table)
    assert "MEAN-TIME-BETWEEN" in table
    assert re.search(r"Advice +Use a smaller batch.*\bbert +Failed", ask("failures", fingerprint).out, re.DOTALL)
    assert ask("failures", "--reliability", "-o", "csv").out.splitlines()[-1].startswith("all,")
    assert ask("jobs", "--error", "cuda OUT", "-o", "name").out == "pytorchjob/bert\n"
    assert "The fault is the user's (gpu-out-of-memory)." in ask("show", "bert").out
    assert "Choose among user, infrastructure, unknown" in ask("failures", "--fault", "mine").err
