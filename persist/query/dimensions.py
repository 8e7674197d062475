"""What usage can be grouped by and narrowed to, as it is written and in SQL."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from persist.query.base import InvalidQuery, QueryContext
from persist.query.filters import requirements_of, same_job
from persist.query.lazy import Column, Condition, sa, tables
from persist.query.periods import UNITS
from persist.query.waits import queue_of

DIMENSIONS = (
    *("tenant", "owner", "namespace", "queue", "kind", "gpu_model", "capacity_type", "region", "cluster"),
    *("holder", "cluster_queue", "priority_class", "lost_to"),
    *UNITS,
)
"""What usage can be grouped by, besides labels."""
LABELS = ("label:NAME", "namespace-label:KEY")
_MOST_DIMENSIONS = 12
# A value may hold commas too, as an owner's name can.
_NEXT_TERM = re.compile(
    rf",(?=\s*(?:(?i:{'|'.join(DIMENSIONS).replace('_', '[-_]')})|(?:namespace[-_])?label:[^,=]+)=)"
)


def parse_dimensions(texts: Sequence[str]) -> list[str]:
    names = []
    for name in filter(None, (part.strip() for text in texts for part in text.split(","))):
        if label := re.fullmatch(r"(label|namespace[-_]label)[:=](.*)", name):
            name = f"{label[1].replace('_', '-')}:{label[2]}"
            known = [it.key for it in requirements_of(label[2])] == [label[2]]
        else:
            name = name.lower().replace("-", "_")
            known = name in DIMENSIONS
        if not known:
            raise InvalidQuery(
                f"Usage cannot be grouped by {name[:80]!r}. Choose among {', '.join((*DIMENSIONS, *LABELS))}."
            )
        names.append(name)
    if len(set(names)) > _MOST_DIMENSIONS:
        raise InvalidQuery(f"Usage can be grouped by {_MOST_DIMENSIONS} things at most. Leave some out.")
    if "holder" in names:
        names.append("namespace")  # outside which a name says nothing
    return list(dict.fromkeys(names))


def parse_where(texts: Sequence[str]) -> dict[str, list[str | None]]:
    """By dimension, the values of which it must have one."""
    wanted, terms = defaultdict(list), [term for text in texts for term in _NEXT_TERM.split(text)]
    if len(terms) > _MOST_DIMENSIONS:
        raise InvalidQuery(f"Usage can be narrowed to {_MOST_DIMENSIONS} values at most. Leave some out.")
    for term in terms:
        text, equals, value = term.partition("=")
        if not (equals and (names := parse_dimensions([text]))) or "," in text or names[0] in UNITS:
            raise InvalidQuery(f"Usage cannot be narrowed to {term[:80]!r}. Write one such as tenant=vision.")
        wanted[names[0]].append(value or None)
    return wanted


def tells_of_jobs(dimension: str) -> bool:
    """Operators put a job's name in its labels."""
    return dimension == "holder" or dimension.startswith("label:")


def needs_allocations(dimension: str) -> bool:
    """The sums by day know only the ClusterQueues that Kueue's Workloads name."""
    return tells_of_jobs(dimension) or dimension == "cluster_queue"


def is_namespace_label(dimension: str) -> bool:
    return dimension.startswith("namespace-label:")


def column_of(source: sa.FromClause, dimension: str) -> Column:
    if dimension == "holder":
        return source.c.kind + "/" + source.c.holder_name
    return queue_of(source)[1] if dimension == "cluster_queue" else source.c[dimension]


def has_value(ctx: QueryContext, source: sa.FromClause, dimension: str, value: str | None) -> Condition:
    """No value is the empty one too, which a label can have."""
    name = dimension.partition(":")[2]
    if dimension.startswith("label:"):
        labels = tables.job_labels.alias()
        own = sa.select(labels.c.name).where(same_job(labels, source), labels.c.name == name)
        return own.where(labels.c.value == value).exists() if value else ~own.where(labels.c.value != "").exists()
    if is_namespace_label(dimension):  # no two engines read JSON alike
        column = source.c.namespace_labels
        known = ctx.rows(sa.select(column).where(ctx.visible(source), column.is_not(None)).distinct())
        fits = column.in_([text for (text,) in known if (json.loads(text).get(name) or None) == value])
        return fits if value else fits | column.is_(None)
    return column_of(source, dimension) == value
