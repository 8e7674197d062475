"""What the history holds for a question, and why its answer may be empty."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from typing import Literal, TypeAlias

from msgspec import Struct

from persist.model.origin import StoredCluster
from persist.query.base import QueryContext, Scope
from persist.query.choices import ChoicesQuery
from persist.query.completeness import Completeness, read_clusters
from persist.query.filters import WindowQuery, gpu_model_names, kind_names
from persist.query.words import moment

Lack: TypeAlias = Literal["history", "rights", "name", "window", "watching", "some"]
"""Any history; rights to it; a filter's value; the whole window; a collector that is current; a part of the window."""

_OF_HOLDERS = ("namespace", "tenant", "owner", "queue", "kind", "gpu_model")
_MOST_NAMED = 5


class Coverage(Struct, kw_only=True):
    lacks: Lack | None = None  # None: the history is there, so an empty answer means that nothing matches
    explanation: str | None = None  # with the next step
    suggestion: dict[str, str] = {}  # a filter, with the known name that is nearest to the given one
    begins_at: datetime | None = None  # the history of these clusters
    completeness: float | None = None  # as in the overview


class CoverageQuery(WindowQuery[Coverage], frozen=True, kw_only=True):
    """Say why a question with this window and these filters may have an empty answer."""

    tenant: str | None = None
    owner: str | None = None
    queue: str | None = None
    kind: str | None = None
    gpu_model: str | None = None

    def run(self, ctx: QueryContext) -> Coverage:
        ctx = ctx.for_totals()
        everywhere = ctx.within(Scope())
        if not (known := read_clusters(everywhere)):
            return _nothing(everywhere)
        for name, values in self._names(everywhere, known):
            if not _is_among(name, given := getattr(self, name), values):
                return _unknown(name, given, values, limited=ctx.visibility is not None)
        completeness = Completeness(ctx, self)
        if not (clusters := completeness.clusters):
            explanation = f"Cluster {self.cluster} is not in region {self.region}. Leave one of them out."
            return Coverage(lacks="name", explanation=explanation)
        found = Coverage(begins_at=min(it.first_seen_at for it in clusters), completeness=completeness.share())
        last = max(it.last_seen_at for it in clusters)
        if self.until and found.begins_at and self.until <= found.begins_at:
            found.lacks = "window"
            found.explanation = f"The history begins at {moment(found.begins_at)}. Ask for a later window."
        elif warnings := completeness.warnings():
            late = list(completeness.late())
            found.lacks = "watching" if len(late) == len(clusters) else "some"
            found.explanation = f"{' '.join((late or warnings)[:_MOST_NAMED])} See `persist status`."
        elif self.since and self.since > last:
            found.lacks, found.explanation = "window", f"The history ends at {moment(last)}. Ask for an earlier window."
        return found

    def _names(self, ctx: QueryContext, clusters: Sequence[StoredCluster]) -> Iterator[tuple[str, list[str]]]:
        """Each filter that is set, with the values that it can have."""
        for name in ("region", "cluster"):
            if getattr(self, name):
                yield name, sorted({getattr(it, name) for it in clusters})
        if names := [name for name in _OF_HOLDERS if getattr(self, name)]:
            choices = ChoicesQuery().run(ctx)
            yield from ((name, getattr(choices, f"{name}s")) for name in names)


def _nothing(ctx: QueryContext) -> Coverage:
    if read_clusters(replace(ctx, visibility=None)):
        return Coverage(
            lacks="rights",
            explanation="You may see none of the history. Ask for the right to list pods in a namespace that has some.",
        )
    return Coverage(
        lacks="history",
        explanation="No cluster has any history here. Start recording with `persist run`, or bring in files with "
        "`persist import`. If a collector runs already, check it and the worker.",
    )


def _is_among(name: str, given: str, values: Sequence[str]) -> bool:
    if names_of := {"kind": kind_names, "gpu_model": gpu_model_names}.get(name):
        return not {it.lower() for it in values}.isdisjoint(names_of(given))
    return given in values


def _unknown(name: str, given: str, values: Sequence[str], limited: bool) -> Coverage:
    lowered = {it.lower(): it for it in values}
    near = get_close_matches(given.lower(), lowered, n=1) or [it for it in lowered if given.lower() in it]
    suggestion = {name: lowered[near[0]]} if near else {}
    what, where = name.replace("gpu_", "GPU "), "The history that you may see" if limited else "The history"
    others = (
        f" It has {', '.join(values[:_MOST_NAMED])}{' and more' if values[_MOST_NAMED:] else ''}." if values else ""
    )
    hint = f" Did you mean {suggestion[name]}?" if suggestion else others
    return Coverage(lacks="name", explanation=f"{where} has no {what} {given[:80]!r}.{hint}", suggestion=suggestion)
