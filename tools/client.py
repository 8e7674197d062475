"""The types of the Python client's methods, from the queries' declarations."""

from collections.abc import Iterator
from inspect import Parameter, cleandoc
from pathlib import Path
from typing import Any, get_args, get_origin

from msgspec import inspect

from persist.client import METHODS, is_duration, signature_of
from persist.query.base import Query, bare_type
from persist.query.feed import FeedQuery
from persist.query.paging import ListQuery

_HEAD = """# Written by `make generate`.
# fmt: off
# ruff: noqa
from collections.abc import Iterable
from datetime import date, timedelta, tzinfo
from typing import Literal
"""
_PLAIN = {inspect.StrType: "str", inspect.IntType: "int", inspect.FloatType: "float", inspect.BoolType: "bool"}
_OWN = {"limit": "int", "follow": "bool", "timezone": "str | tzinfo"}


def _accepted(annotated: inspect.Type) -> str:
    shape = bare_type(annotated)
    if is_duration(annotated):
        return "int | str | timedelta"
    if isinstance(shape, inspect.DateTimeType):
        return "str | date | timedelta"
    if isinstance(shape, inspect.VarTupleType):
        return f"{_accepted(shape.item_type)} | Iterable[{_accepted(shape.item_type)}]"
    if isinstance(shape, inspect.LiteralType):
        return f"Literal[{', '.join(map(repr, shape.values))}]"
    return "str" if isinstance(shape, inspect.EnumType) else _PLAIN[type(shape)]


def _name(shape: Any, modules: set[str]) -> str:
    if origin := get_origin(shape):
        return f"{_name(origin, modules)}[{', '.join(_name(it, modules) for it in get_args(shape))}]"
    if shape.__module__ == "builtins":
        return shape.__name__
    modules.add(shape.__module__)
    return f"{shape.__module__}.{shape.__name__}"


def _result(query: type[Query[Any]], modules: set[str]) -> str:
    if issubclass(query, ListQuery):
        return f"persist.client.Rows[{_name(get_args(query.result_type())[0], modules)}]"
    return "persist.client.Feed" if query is FeedQuery else _name(query.result_type(), modules)


def _method(name: str, query: type[Query[Any]], modules: set[str]) -> Iterator[str]:
    fields, parameters = query.parameters(), signature_of(query).parameters.values()
    yield f"\n    def {name}(\n        self,"
    for position, it in enumerate(parameters):
        if position == sum(each.kind is not Parameter.KEYWORD_ONLY for each in parameters):
            yield "        *,"
        accepted = _OWN.get(it.name) or _accepted(fields[it.name].type)
        yield f"        {it.name}: {accepted}{'' if it.default is Parameter.empty else ' | None = ...'},"
    yield f"    ) -> {_result(query, modules)}:"
    yield f'        """{" ".join(cleandoc(query.__doc__).split())}"""'


def generated_files() -> dict[Path, str]:
    modules = {"persist.client"}
    methods = [line for name, query in METHODS.items() for line in _method(name, query, modules)]
    lines = [_HEAD, *(f"import {it}" for it in sorted(modules)), "\nclass Methods:", *methods, ""]
    return {Path("persist/query/methods.pyi"): "\n".join(lines)}
