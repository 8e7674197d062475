"""`docs/reference/`: commands, settings, SQL columns and metrics, from the code."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import typer
from prometheus_client.metrics import MetricWrapperBase

import persist
from persist.cli.app import build_app
from persist.cli.command import COMMANDS, help_of
from persist.model.records import RELATIONS
from persist.settings.base import FILE_ONLY
from persist.settings.sources import all_groups, flag_of, variable_of

_NOTE = "<!-- Written by `make generate`. -->"
_SQL_TYPES = {datetime: "time", float: "number", bool: "boolean", str: "text", int: "integer"}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in it) + " |" for it in lines
    )


def _click_commands() -> dict[str, Any]:
    return typer.main.get_command(build_app()).commands


def _is_setting(parameter: Any) -> bool:
    return parameter.name.startswith("set_") or parameter.name == "config"


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "Each also takes `--config FILE` and the [settings](settings.md) that list it."
    found = _click_commands()
    for panel, names in groupby(found, lambda name: found[name].rich_help_panel):
        yield f"## {panel}"
        for name in names:
            own = [it for it in found[name].params if not _is_setting(it) and not getattr(it, "hidden", False)]
            named = ((it.metavar or it.name.upper(), it.required) for it in own if it.param_type_name == "argument")
            arguments = [word if required or "[" in word else f"[{word}]" for word, required in named]
            yield f"### `{' '.join(['persist', name, *arguments])}`"
            yield inspect.cleandoc(found[name].help)
            yield "\n".join(["```sh", *COMMANDS[name].examples, "```"])
            if options := [it for it in own if it.param_type_name == "option"]:
                yield _table(
                    ["Option", "Meaning"], [[", ".join(f"`{o}`" for o in it.opts), it.help or ""] for it in options]
                )


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "A flag outranks its variable, which outranks the config file. The file is YAML, and its keys are the flags' "
        "names without the first dashes. It is `--config FILE`, `PERSIST_CONFIG`, or else "
        "`~/.config/kube-persist/config.yaml`. For a list, repeat the flag. Give passwords as variables: "
        "others on the machine can read a flag."
    )
    yield "```yaml\nregion: eu-west\ndb: postgresql://persist@db/history\nnamespaces: [research, speech]\n```"
    takers = {name: {it.name for it in command.params} for name, command in _click_commands().items()}
    ours = [group for group in all_groups() if group.__module__.startswith("persist.settings.")]
    fields = {name: field for group in reversed(ours) for name, field in group.model_fields.items()}
    rows = []
    for name, field in sorted(fields.items()):
        if FILE_ONLY in field.metadata:
            rows.append([f"`{flag_of(name)[2:]}` (file only)", help_of(field), ""])
        else:
            used_by = ", ".join(command for command, parameters in takers.items() if f"set_{name}" in parameters)
            rows.append([f"`{flag_of(name)}`<br>`{variable_of(name)}`", help_of(field), used_by])
    yield _table(["Setting", "Meaning", "Commands"], rows)


def sql() -> Iterator[str]:
    yield "# SQL"
    yield (
        "These views are the same on SQLite, PostgreSQL, MySQL and MariaDB. Tables named `persist_*` are private. "
        "Times are UTC, and on SQLite they are text such as `2026-01-31 12:00:00`. No name needs quoting. "
        "A join on a UID alone uses an index; add `cluster` if one object may have been stored under two clusters. "
        "Text that was too long ends in `…[cut]`, and a NUL becomes `�`."
    )
    yield (
        "See also [how the figures are computed](../figures.md), [recipes](../recipes.md) and "
        "[KubeDL's views](../import.md#kubedls-views)."
    )
    for name, relation in RELATIONS.items():
        yield f"## `{name}`"
        yield relation.meaning
        rows = [[f"`{column}`", _SQL_TYPES[it.type], it.meaning] for column, it in relation.columns.items()]
        yield _table(["Column", "Type", "Meaning"], rows)


def metrics() -> Iterator[str]:
    yield "# Metrics"
    yield "Each long-running process serves its own at `/metrics`. See [monitoring](../operations.md#monitoring)."
    modules = [
        importlib.import_module(it.name)
        for it in pkgutil.walk_packages(persist.__path__, "persist.")
        if it.name != "persist.__main__"
    ]
    found = {it._name: it for module in modules for it in vars(module).values() if isinstance(it, MetricWrapperBase)}
    rows = [
        [f"`{name}{'_total' * (it._type == 'counter')}`", it._type, ", ".join(it._labelnames), it._documentation]
        for name, it in sorted(found.items())
    ]
    yield _table(["Metric", "Type", "Labels", "Meaning"], rows)


def generated_files() -> dict[Path, str]:
    pages = (commands, settings, sql, metrics)
    return {Path("docs/reference", f"{page.__name__}.md"): "\n\n".join([_NOTE, *page()]) + "\n" for page in pages}
