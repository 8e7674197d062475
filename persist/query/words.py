"""Values as people read them: amounts and times in a sentence, and documents as YAML."""

import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from persist.model.text import printable, spreadsheet_text
from persist.model.times import DAY, HOUR, MINUTE

_UNITS = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (1, "s"))
# To kubectl these are booleans and numbers, though not to PyYAML.
_NOT_TEXT_TO_KUBECTL = re.compile(r"[yYnN]|[-+]?(0[oOxXbB]\w+|\.?\d[\d_.]*([eE][-+]?\d+)?)")
_BIDI_CONTROLS = re.compile(r"[\x85\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Its two largest units, as kubectl writes it: 45s, 3m20s, 2d4h."""
    rest = max(0, int(seconds))
    parts: list[str] = []
    for size, unit in _UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def csv_cell(value: Any) -> Any:
    if isinstance(value, Struct | dict):
        value = msgspec.json.encode(value).decode()
    if isinstance(value, str):
        return spreadsheet_text(printable(value))
    return msgspec.to_builtins(value) if isinstance(value, datetime) else value


def to_yaml(document: Any) -> str:
    """Of JSON's types. `yaml.dump` recurses, and so fails on an object of a few hundred levels."""
    unicode_is_safe = not any(_BIDI_CONTROLS.search(getattr(event, "value", "")) for event in _events(document))
    text: str = yaml.emit(_events(document), allow_unicode=unicode_is_safe, width=10_000)
    return text


def _events(document: Any) -> Iterator[yaml.Event]:
    dumper = yaml.SafeDumper(io.StringIO())
    pending = [yaml.StreamEndEvent(), yaml.DocumentEndEvent(), document, yaml.DocumentStartEvent()]
    yield yaml.StreamStartEvent()
    while pending:
        value = pending.pop()
        if isinstance(value, yaml.Event):
            yield value
        elif isinstance(value, dict):
            yield yaml.MappingStartEvent(None, None, implicit=True)
            pending += [yaml.MappingEndEvent(), *(each for item in reversed(value.items()) for each in item[::-1])]
        elif isinstance(value, list):
            yield yaml.SequenceStartEvent(None, None, implicit=True)
            pending += [yaml.SequenceEndEvent(), *reversed(value)]
        elif isinstance(value, str):
            plain = dumper.resolve(yaml.ScalarNode, value, (True, False)) == dumper.DEFAULT_SCALAR_TAG  # type: ignore[no-untyped-call]
            implicit = plain and not _NOT_TEXT_TO_KUBECTL.fullmatch(value), True
            yield yaml.ScalarEvent(None, None, implicit, value, style="|" if "\n" in value else None)
        else:
            yield yaml.ScalarEvent(None, None, (True, False), dumper.represent_data(value).value)
