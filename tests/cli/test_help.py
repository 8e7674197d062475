import shlex
import subprocess
import sys

import pytest
import typer.main

from persist.cli.app import PANELS, build_app
from persist.cli.command import COMMANDS

HEAVY = {"sqlalchemy", "alembic", "boto3", "aiokafka", "kubernetes_asyncio", "aiohttp", "fastapi", "rich", "zstandard"}


def test_every_command_has_plain_help_with_examples_that_parse(persist):
    group = typer.main.get_command(build_app())
    assert set(group.commands) == set(COMMANDS)
    for name, (_, examples) in COMMANDS.items():
        code, out, _ = persist(name, "--help")
        assert (code, "<str>" in out, "<bool>" in out, bool(examples)) == (0, False, False, True), name
        for example in examples:
            assert f"  {example}\n" in out
            words = shlex.split(example.rpartition("| ")[2].partition(" > ")[0])
            group.commands[name].make_context(name, words[words.index(name) + 1 :])
    assert "Usage: persist pods [OPTIONS] [JOB]" in persist("pods", "-h").out


def test_help_groups_the_commands_by_task(persist):
    sections = {part.split(":\n")[0]: part for part in persist("--help").out.split("\n\n")}
    assert list(sections)[-len(PANELS) :] == list(PANELS)
    assert "\n  logs " in sections["Find a job, and see what happened to it"]
    assert "\n  usage " in sections["See how the fleet is used"]


@pytest.mark.parametrize(
    ("name", "used", "unused"),
    [
        ("logs", "--archive", "--signing-key"),
        ("prune", "--signing-key", "--segment-age"),
        ("serve", "--cluster", "--region"),
        ("import", "--segment-size", "--segment-age"),
        ("collect", "--accelerators", "--tenant-from"),
        ("delete", "--config", "--tenant-from"),
    ],
)
def test_a_command_has_no_flag_for_a_setting_that_it_would_ignore(persist, name, used, unused):
    words = persist(name, "--help").out.split()
    assert used in words
    assert unused not in words


def test_help_loads_no_heavy_library():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from persist.cli import main; main()"
    out = subprocess.run([sys.executable, "-c", script, "jobs", "--help"], capture_output=True, text=True, check=True)
    loaded = set(out.stdout.splitlines()[-1].split())
    assert "typer" in loaded
    assert HEAVY & loaded == set()


def test_a_worker_loads_no_library_for_keys_or_notifications_that_it_lacks():
    parts = "persist.archive, persist.maintenance.recovery, persist.notifier.setup, persist.worker.archive_sink"
    out = subprocess.check_output([sys.executable, "-c", f"import sys, {parts}; print(*sys.modules)"], text=True)
    assert {"sqlalchemy", "cryptography", "httpx"} & set(out.split()) == {"sqlalchemy"}


def test_flags_may_come_before_the_command(persist, fleet_folder):
    url = f"sqlite:///{fleet_folder}/persist.db"
    after = persist("jobs", "--db", url, "-n", "speech", "-o", "csv")
    assert "patient" in after.out
    assert persist("--db", url, "-n", "speech", "jobs", "-o", "csv") == after
    assert persist(f"--db={url}", "--reverse", "-n", "jobs", "pods").err.endswith("No pods found.\n")
    assert "--colour" in persist("--colour", "jobs").err


def test_the_shell_completes_commands_flags_and_job_names(ask, monkeypatch):
    def complete(line):
        monkeypatch.setenv("_PERSIST_COMPLETE", "complete_bash")
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(len(line.split(" ")) - 1))
        code, out, err = ask()
        assert (code, err) == (0, "")
        return out.split()

    assert complete("persist man") == ["manifest"]
    assert complete("persist jobs --sort") == ["--sort-by"]
    assert complete("persist jobs --sort-by gpu") == ["gpus", "gpu_hours", "gpu_utilization"]
    assert complete("persist show be") == ["bert-2", "bert"]
    assert complete("persist logs -n speech ") == ["patient", "nightly"]
    assert complete("persist show tfjob/") == ["tfjob/nightly"]
    assert complete("persist show --db sqlite:////nowhere/at/all.db b") == []
