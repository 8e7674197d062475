"""Finding each setting's value: a flag outranks its variable, which outranks the config file, then KubeDL's."""

import difflib
import importlib
import os
import pkgutil
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import ValidationError

import persist.settings
from persist.errors import PersistError
from persist.model.text import yaml_advice
from persist.settings.base import FILE_ONLY, Settings
from persist.settings.kubedl import ALIASES, KubedlSettings


class _Loader(yaml.CSafeLoader):
    """Leaves `no`, `1.10`, `007` and dates as the text that was typed: each setting knows its own type."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def default_config_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "kube-persist" / "config.yaml"


def read_yaml_file(path: Path, what: str) -> Any:
    """Read a small file that a person wrote. Errors name its line, but never quote it: it may hold a password."""
    try:
        return yaml.load(content := path.expanduser().read_bytes(), _Loader)
    except OSError as error:
        raise PersistError(f"Cannot read {what} {path}: {error.strerror}. Check the path.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = yaml_advice(content.decode(errors="replace"))
        raise PersistError(f"Cannot read {what} {path}{line}: {error.problem}{advice}. Fix its YAML.") from None
    except yaml.YAMLError:
        raise PersistError(f"Cannot read {what} {path}: it is not UTF-8 text. Save it as UTF-8.") from None


def field_name(key: object) -> str:
    """`kafka-prefix`, `kafka_prefix` and `kafkaPrefix` are one key."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(key).strip()).lower()


def read_config(path: Path, known: Collection[str]) -> dict[str, Any]:
    """The file's values by field name."""
    document = read_yaml_file(path, "the config file") or {}
    if not isinstance(document, dict):
        raise PersistError(f"The config file {path} holds no settings. Write one per line, as in `region: eu-west-1`.")
    values: dict[str, Any] = {}
    for key, value in document.items():
        name = field_name(key)
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0].replace('_', '-')}?" if close else "Its keys are the names of the flags."
            raise PersistError(f"The config file {path} has an unknown setting, {key}. {hint}")
        if name in values:
            raise PersistError(f"The config file {path} sets {key} twice. Remove one.")
        values[name] = value
    return values


S = TypeVar("S", bound=Settings)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    return "PERSIST_" + name.upper()


def all_groups() -> list[type[Settings]]:
    for module in pkgutil.iter_modules(persist.settings.__path__):
        importlib.import_module(f"persist.settings.{module.name}")
    return list(dict.fromkeys(_descendants(Settings)))


def _descendants(group: type[Settings]) -> Iterator[type[Settings]]:
    for child in group.__subclasses__():
        yield child
        yield from _descendants(child)


class Sources:
    def __init__(self, flags: Mapping[str, Any], config: Path | None = None) -> None:
        self._flags = flags
        self._config = config or (default_config_file() if default_config_file().is_file() else None)
        self._file: dict[str, Any] = {}
        if self._config:
            self._file = read_config(self._config, {name for group in all_groups() for name in group.model_fields})

    def load(self, group: type[S]) -> S:
        values, places = {}, {}
        for name, field in group.model_fields.items():
            for place, value in self._candidates(name, file_only=FILE_ONLY in field.metadata):
                if value not in (None, "", [], ()):
                    values[name], places[name] = value, place
                    break
        try:
            return group.model_validate(values)
        except ValidationError as error:
            raise PersistError(_explain(error, places)) from None

    def _candidates(self, name: str, file_only: bool) -> Iterator[tuple[str, Any]]:
        if not file_only:
            yield flag_of(name), self._flags.get(name)
            # A variable made from a Secret often ends in a newline.
            yield variable_of(name), os.environ.get(variable_of(name), "").strip("\r\n")
        yield f"{name.replace('_', '-')} in {self._config}", self._file.get(name)
        if name in ALIASES:
            place, find = ALIASES[name]
            yield place, find(self.load(KubedlSettings))


def plain_problem(message: str) -> str:
    """Of pydantic's, to follow a colon."""
    return message.removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")


def _explain(error: ValidationError, places: Mapping[str, str]) -> str:
    first = error.errors()[0]
    problem = plain_problem(first["msg"])
    if not first["loc"]:
        return f"{problem}."
    name, *inside = map(str, first["loc"])
    within = f" (at {'.'.join(inside)})" if inside else ""
    return f"Wrong value for {places.get(name, flag_of(name))}{within}: {problem}."
