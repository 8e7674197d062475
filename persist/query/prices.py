"""Reading a price table as people write it."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from math import prod
from pathlib import Path
from typing import Any

import msgspec

from persist.derive.prices import Price, Prices, Rate
from persist.errors import PersistError
from persist.model.limits import EARLIEST_TIME, LATEST_TIME
from persist.model.times import HOUR
from persist.settings.sources import field_name, read_yaml_file

_MOST_ENTRIES = 1000
_MOST_COMBINATIONS = 20_000  # each is a row in the database


def load_prices(path: Path | None) -> Prices | None:
    if path is None:
        return None
    try:
        table = msgspec.convert(_with_field_names(read_yaml_file(path, "the price table")), Prices, strict=False)
    except msgspec.ValidationError as error:
        example = "prices: [{gpu-model: H100, per-gpu-hour: 4.5}]"
        raise PersistError(f"The price table {path} is wrong: {error}. Write it as `{example}`.") from None
    if problem := _problem(table):
        raise PersistError(f"The price table {path} {problem}")
    return table


def _problem(table: Prices) -> str | None:
    if len(table.prices) > _MOST_ENTRIES or prod(map(len, table.names)) > _MOST_COMBINATIONS:
        return (
            f"is too large. It may have {_MOST_ENTRIES:,} entries, and {_MOST_COMBINATIONS:,} combinations of the "
            "models, regions, clusters and capacity types that it names."
        )
    first: dict[tuple[object, ...], Price] = {}
    for price in table.prices:
        if not (given := [name for name in Rate._fields if getattr(price, name) is not None]):
            return f"has no price for {price}. Add per-gpu-hour, per-cpu-hour or per-gib-hour."
        if price.since and price.since.timestamp() % HOUR:
            return f"has a price for {price}, which is not a whole hour of UTC. Costs are kept by the hour: choose one."
        for name in given:
            if (other := first.setdefault((price.terms, price.start, name), price)) is not price:
                same = "" if str(other) == str(price) else f", of which {price} is another name"
                return f"has two prices for {other}{same}. Remove one, or give it a `from`."
    return None


def _with_field_names(value: Any) -> Any:
    """Keys are spelt as in the config file. Every value is read as text."""
    if isinstance(value, list):
        return list(map(_with_field_names, value))
    if isinstance(value, dict):
        return {
            field_name(key): _start(str(it)) if field_name(key) == "from" and it is not None else _with_field_names(it)
            for key, it in value.items()
        }
    return value if value is None else str(value)


def _start(text: str) -> datetime:
    """Never a time such as `today`, which would move."""
    with suppress(ValueError):
        time = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text.upper())
        if EARLIEST_TIME <= (time := time if time.tzinfo else time.replace(tzinfo=UTC)) < LATEST_TIME:
            return time
    raise msgspec.ValidationError(f"`from: {text[:40]}` is no time such as 2026-03, 2026-03-31 or 2026-03-31T14:00Z")
