"""Putting the commands together."""

import importlib
import pkgutil
import re
from collections.abc import Collection
from itertools import groupby
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import persist.cli.commands
from persist.cli.command import COMMANDS
from persist.errors import PersistError
from persist.settings.sources import plain_problem

PANELS = {
    "Record the history": "demo run collect work serve import",
    "Find a job, and see what happened to it": "jobs show logs pods attempts events audit manifest diff wait",
    "See how the fleet is used": "usage capacity queues failures nodes",
    "Take the data elsewhere": "sql export feed",
    "Act on a job, with your own kubeconfig": "submit resubmit suspend resume update delete",
    "Check the history and the setup": "status doctor verify dead-letters",
    "Maintain the history": "migrate rebuild prune redact cluster",
}


_ROOT_FLAGS = ("-h", "--help", "--version", "--install-completion", "--show-completion")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A value that Typer refuses is reported like one that a setting refuses."""
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            if not (error.param and error.message):  # it is missing
                raise
            name = max(error.param.opts, key=len) if error.param.param_type_name == "option" else error.param.metavar
            raise PersistError(f"Wrong value for {name}: {plain_problem(error.message)}.") from None

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Typer's plain help has no panels, and would name a value by its Python type."""
        panels: dict[str, list[Any]] = {"Arguments": [], "Options": []}
        for it in self.get_params(ctx):
            it.metavar = it.metavar or str(it.name).rpartition("_")[2].upper()
            if it.param_type_name == "argument":
                panels["Arguments"].append((it.metavar, getattr(it, "help", None) or ""))
            elif record := it.get_help_record(ctx):
                panels.setdefault(getattr(it, "rich_help_panel", None) or "Options", []).append(record)
        for title, records in panels.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in groupby(self.commands.values(), lambda it: getattr(it, "rich_help_panel", None)):
            with formatter.section(title):
                formatter.write_dl([(it.name, it.short_help) for it in commands])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Flags may come before the command's name, as with kubectl."""
        if args and args[0].startswith("-") and args[0] not in _ROOT_FLAGS:
            places = [place for place, word in enumerate(args) if word in self.commands]
            # A flag's value can be a command's name too, as in `persist -n jobs pods`.
            for place in sorted(places, key=lambda place: self._takes_value(args[place], args[place - 1]))[:1]:
                args = [args[place], *args[:place], *args[place + 1 :]]
        return super().parse_args(ctx, args)

    def _takes_value(self, command: str, flag: str) -> bool:
        """Whether the word after this flag is its value. A flag that the command lacks is taken to have one."""
        flags = (it for it in self.commands[command].params if getattr(it, "is_flag", False))
        switches = {name for it in flags for name in it.opts + it.secondary_opts}
        return flag.startswith("-") and "=" not in flag and flag not in switches


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kube-persist {version('kube-persist')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """The history of every training job on Kubernetes. To see it at work with no cluster: persist demo"""


def build_app(words: Collection[str] | None = None) -> typer.Typer:
    """Building a command's flags takes time. Given a command line's `words`, only the commands among them get any."""
    for module in pkgutil.iter_modules(persist.cli.commands.__path__):
        importlib.import_module(f"persist.cli.commands.{module.name}")
    app = typer.Typer(
        cls=_Group,
        callback=_root,
        rich_markup_mode=None,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    panel_of = {name: panel for panel, names in PANELS.items() for name in names.split()}
    for name in sorted(COMMANDS, key=list(panel_of).index):
        callback, examples = COMMANDS[name]
        add = app.command(
            name,
            cls=_Command,
            help=callback.__doc__,
            short_help=re.split(r"(?<=\.)\s", callback.__doc__ or "")[0],
            rich_help_panel=panel_of[name],
            epilog="\n  ".join(["\b\nExamples:", *examples]),  # \b keeps the lines as they are
        )
        add(callback if words is None or name in words else lambda: None)
    return app
