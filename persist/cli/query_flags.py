"""The flags that a query's declaration gives to its command."""

import re
from contextlib import suppress
from datetime import timedelta
from inspect import Parameter
from typing import Annotated, Any, Generic, TypeVar

import typer
from msgspec import inspect

from persist.cli.service import QuerySettings, open_service
from persist.errors import PersistError
from persist.query.base import Query, bare_type
from persist.query.filters import parse_time, parse_zone
from persist.query.jobs import JobsQuery
from persist.query.words import duration
from persist.settings.base import parse_duration
from persist.settings.sources import Sources

Q = TypeVar("Q", bound=Query[Any])

_COMPLETIONS = 200
_AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace, as without -n.")]


class QueryFlags(Generic[Q]):
    """A parameter for each field that is declared as a `flag` or an `argument`, and the query that they make."""

    def __init__(self, shape: type[Q], without: tuple[str, ...]) -> None:
        self._shape = shape
        self._fields = [
            (field, field.type)
            for field in shape.parameters().values()
            if isinstance(field.type, inspect.Metadata) and field.type.extra and field.name not in without
        ]
        self.parameters = [_parameter(*each) for each in self._fields]
        if "namespace" not in without:
            self.parameters.append(keyword("all_namespaces", _AllNamespaces, False))

    def __call__(self, all_namespaces: bool = False, **given: Any) -> Q:
        values: dict[str, Any] = {}
        for field, meta in self._fields:
            value, shape = given[field.name], bare_type(meta)
            if isinstance(shape, inspect.DateTimeType):
                value = parse_time(value, parse_zone(given.get("timezone", "UTC"))) if value else None
            elif isinstance(shape, inspect.VarTupleType):
                value = tuple(value or ())
            elif isinstance(shape, inspect.LiteralType):
                value = value and _choice(_names(field, meta)[0], value, shape.values)
            elif _metavar(meta) == "DURATION":
                value = int(duration_in(_names(field, meta)[0], value).total_seconds())
            values[field.name] = value
        return self._shape(**values | ({"namespace": None} if all_namespaces else {}))


def keyword(name: str, annotation: Any, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _parameter(field: inspect.Field, meta: inspect.Metadata) -> Parameter:
    shape, metavar = bare_type(meta), _metavar(meta)
    default, text = Parameter.empty if field.required else field.default, (meta.extra_json_schema or {})["description"]
    kind: Any = str | None
    more: dict[str, Any] = {}
    if metavar == "DURATION":
        default = duration(field.default)
    elif isinstance(shape, inspect.BoolType):
        kind = bool
    elif isinstance(shape, inspect.IntType):
        kind, metavar, more = int | None, "N", {"min": shape.ge, "max": shape.le}
    elif isinstance(shape, inspect.DateTimeType):
        metavar = "TIME"
    elif isinstance(shape, inspect.VarTupleType):
        kind, default = list[str] | None, None
    if choices := (meta.extra or {}).get("choices"):
        text, more = f"{text} Choose among {', '.join(choices)}.", {"autocompletion": lambda: choices}
    if names := _names(field, meta):
        return keyword(field.name, Annotated[kind, typer.Option(*names, metavar=metavar, help=text, **more)], default)
    more = {"autocompletion": job_names} if metavar in ("JOB", "OTHER") else {}
    return keyword(field.name, Annotated[kind, typer.Argument(metavar=metavar, help=text, **more)], default)


def _names(field: inspect.Field, meta: inspect.Metadata) -> tuple[str, ...]:
    """An argument has none."""
    names = (meta.extra or {})["names"]
    return () if names is None else names or (f"--{field.encode_name.replace('_', '-')}",)


def _metavar(meta: inspect.Metadata) -> str | None:
    return (meta.extra or {}).get("metavar")


def _choice(flag: str, text: str, choices: tuple[Any, ...]) -> str:
    if (word := text.lower().replace("-", "_")) not in choices:
        raise PersistError(f"Wrong value for {flag}: {text}. Choose among {', '.join(choices)}.")
    return word


def duration_in(flag: str, text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise PersistError(f"Wrong value for {flag}: {error}.") from None


def job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    given = ctx.params
    scope: dict[str, Any] = {name: given.get(name) for name in ("region", "cluster", "namespace")}
    kind, slash, start = incomplete.rpartition("/")
    with suppress(PersistError):
        flags = {name.removeprefix("set_"): value for name, value in given.items() if name.startswith("set_")}
        with open_service(Sources(flags, given.get("config")).load(QuerySettings)) as service:
            page = service.run(JobsQuery(**scope, kind=kind or None, name=f"{start}*", limit=_COMPLETIONS))
        # The shell would expand anything else.
        return list(dict.fromkeys(kind + slash + job.name for job in page.items if re.fullmatch(r"[\w.-]+", job.name)))
    return []
