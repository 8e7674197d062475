"""What a query is, and what it runs in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Protocol, TypeVar, get_type_hints

import msgspec
from msgspec import Meta, Struct, inspect

from persist.db.deadline import Deadline
from persist.derive.prices import Prices, round_money
from persist.errors import PersistError
from persist.model.records import Run
from persist.model.visibility import AUDIT, EVENTS, LOGS, PODS, TOTALS, Grants, Visibility
from persist.query.lazy import Condition, sa
from persist.query.rows import JobRow, PodRow
from persist.settings.storage import BusSettings

if TYPE_CHECKING:
    from persist.archive import Archive
    from persist.db.database import Database

R = TypeVar("R")
T = TypeVar("T")

YEARS = range(1970, 9000)
_LONGEST_TEXT = 4096
_BEGINNINGS = ("start_second", "created_at", "first_at", "requested_at")
_BY_JOB = "Holders and labels tell of single jobs, so totals by them need the right to list pods."
_RIGHTS = {
    LOGS: ("logs", "get pods/log"),
    EVENTS: ("Events", "list events"),
    AUDIT: ("audited requests", "list auditevents.kube-persist.io"),
}


class InvalidQuery(PersistError):
    """A cursor, selector, time zone or other value makes no sense."""


class Denied(PersistError):
    """The caller may see the job, but not this part of it."""


def flag(description: str, *names: str, metavar: str | None = None, choices: tuple[str, ...] = ()) -> Meta:
    """Describe a query's field, and make it a flag of its command: `--field-name`, unless `names` are given."""
    return Meta(description=description, extra={"names": names, "metavar": metavar, "choices": choices})


def argument(description: str, metavar: str) -> Meta:
    """Describe a query's field, and make it an argument of its command."""
    return Meta(description=description, extra={"names": None, "metavar": metavar})


class Scope(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    region: Annotated[str | None, flag("Only this region.")] = None
    cluster: Annotated[str | None, flag("Only this cluster.")] = None
    namespace: Annotated[str | None, flag("Only this namespace.", "--namespace", "-n")] = None


class Query(Scope, Generic[R], frozen=True, kw_only=True):
    """Its fields are its route's parameters and its command's flags, and its docstring is its text in OpenAPI."""

    is_report: ClassVar[bool] = False
    """It may read a whole window of history, so a server runs it apart from pages of lists."""

    def run(self, ctx: QueryContext) -> R:
        raise NotImplementedError

    def check(self) -> None:
        """Refuse what no database should be asked."""
        for name, value in msgspec.structs.asdict(self).items():
            if not all(map(_is_sound, value if isinstance(value, tuple | list) else [value])):
                raise InvalidQuery(f"The value for {name} is too large, or is not plain text. Give another.")
        try:
            msgspec.convert(msgspec.to_builtins(self), type(self))
        except msgspec.ValidationError as error:
            raise self.refusal(error) from None

    @classmethod
    def refusal(cls, error: msgspec.ValidationError) -> InvalidQuery:
        problem, _, place = str(error).replace("`", "").rpartition(" - at $.")
        if not problem:
            return InvalidQuery(f"The parameter {place.split()[-1]} is required.")
        name = place.partition("[")[0]
        match bare_type(cls.parameters()[name].type):
            case inspect.LiteralType(values=choices):
                problem = f"Choose among {', '.join(map(str, choices))}"
            case inspect.BoolType():
                problem = "Write true or false"
        return InvalidQuery(f"Wrong value for {name}. {problem}.")

    @classmethod
    def result_type(cls) -> Any:
        return get_type_hints(cls.run)["return"]

    @classmethod
    def parameters(cls) -> dict[str, inspect.Field]:
        struct = inspect.type_info(cls)
        assert isinstance(struct, inspect.StructType)
        return {field.encode_name: field for field in struct.fields}


def bare_type(shape: inspect.Type) -> inspect.Type:
    """A parameter's type, without its annotations and without None."""
    if isinstance(shape, inspect.UnionType):
        return bare_type(next(each for each in shape.types if not isinstance(each, inspect.NoneType)))
    return bare_type(shape.type) if isinstance(shape, inspect.Metadata) else shape


def _is_sound(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT and not any(it == "\0" or "\ud800" <= it <= "\udfff" for it in value)
    if isinstance(value, datetime):
        return value.year in YEARS
    return not isinstance(value, int) or abs(value) < 2**31


class QueryService(Protocol):
    def run(self, query: Query[R]) -> R:
        """Blocks, and is safe in threads. Raises InvalidQuery, NotFound, Denied or Unavailable.

        What the caller may not see is treated exactly as if it did not exist.
        """


class LiveSource(Protocol):
    def read(self, pod: PodRow, run: Run, head: bool) -> str:
        """The log from the pod's cluster, redacted. Of a long one, the end, or the `head`."""


@dataclass(frozen=True)
class LocalService:
    """Runs queries on the database. It holds no state, so `replace(service, visibility=...)` gives one to a caller."""

    database: Database
    archive: Archive | None = None
    prices: Prices | None = None  # a what-if, which reports use in place of the stored ones
    visibility: Visibility | None = None  # None: everything
    bus: BusSettings | None = None  # for the sinks' lag
    live_logs: LiveSource | None = None  # for pods that are still there
    timeout: float | None = None  # in seconds
    omissions: tuple[str, ...] = ()  # which clusters a server leaves out, though the caller might be allowed them
    default_prices: Prices | None = None  # for reports, while none are stored
    links: tuple[str, ...] = ()  # TITLE=URL, for a job's story

    def run(self, query: Query[R], deadline: Deadline | None = None) -> R:
        query.check()
        with ExitStack() as stack:
            connection = stack.enter_context(self.database.reading())
            stack.enter_context((deadline or Deadline(self.timeout)).enforced_on(connection))
            ctx = QueryContext(self, connection, stack.close, query, self.visibility, datetime.now(UTC))
            if query.is_report:  # subqueries that hardly ever run would make its statements seem worth compiling
                ctx.set_in_postgresql("jit = off")
            return query.run(ctx)


@dataclass(frozen=True)
class QueryContext:
    """A connection, with what its caller asked about and may see."""

    service: LocalService
    connection: sa.Connection
    release: Callable[[], None]  # gives the connection back early
    scope: Scope
    visibility: Visibility | None
    now: datetime

    def within(self, scope: Scope) -> QueryContext:
        return replace(self, scope=scope)

    def for_totals(self, by_job: bool = False) -> QueryContext:
        """For sums that name no job or pod, which a usage viewer sees everywhere.

        Sums `by_job`, such as by holder or by a job's label, would tell of single jobs: they need the right to pods.
        """
        totals, own = self.grants(TOTALS), self.grants()
        if not (totals and own and totals.clusters - own.clusters):
            return self
        if not by_job:
            return replace(self, visibility={PODS: totals}, service=replace(self.service, omissions=()))
        if not self._holds_in_scope(PODS):
            raise Denied(f"{_BY_JOB} Leave those out, or ask for that right.")
        omissions = (*self.service.omissions, f"{_BY_JOB} Other namespaces are left out.")
        return replace(self, service=replace(self.service, omissions=omissions))

    def set_in_postgresql(self, setting: str) -> None:
        """For the rest of this query."""
        if self.connection.dialect.name == "postgresql":
            self.connection.exec_driver_sql(f"SET LOCAL {setting}")

    def rows(self, sql: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        return list(self.connection.execute(sql).all())

    def read(self, sql: sa.Executable, shape: type[T]) -> list[T]:
        return [self.shaped(row, shape) for row in self.rows(sql)]

    def shaped(self, row: sa.Row[*tuple[Any, ...]], shape: type[T]) -> T:
        """A job's error is a line of its log, so it needs the right to logs."""
        found = as_struct(row, shape)
        if isinstance(found, JobRow) and found.failure_text and not self.may_read(LOGS, found):
            found.failure_text = None
        return found

    def stored_prices(self) -> Prices | None:
        from persist.db.prices import read_prices

        stored = read_prices(self.connection)
        return stored.table if stored else None

    def prices(self) -> Prices | None:
        """Those that a report goes by."""
        table = self.service.prices or self.stored_prices() or self.service.default_prices
        return table if table and table.prices else None

    def round_costs(self, jobs: Sequence[JobRow]) -> str | None:
        """The views leave them unrounded, so that they can be summed. Return their currency."""
        if not (prices := self.stored_prices()) or not prices.prices:
            return None
        for job in jobs:
            costs = job.cost, job.busy_cost, job.idle_cost
            job.cost, job.busy_cost, job.idle_cost = (it and float(round_money(it, prices.currency)) for it in costs)
        return prices.currency

    def grants(self, resource: str = PODS) -> Grants | None:
        """None if the caller may see everything."""
        return None if self.visibility is None else self.visibility.get(resource, Grants())

    def visible(self, source: sa.FromClause, *resources: str) -> Condition:
        """For rows that belong to a namespace. `resources` are those whose rights they need besides that to pods."""
        wanted = self._in_scope(source), *equal(source, namespace=self.scope.namespace)
        return sa.and_(*wanted, *(self.granted(source, resource) for resource in (PODS, *resources)))

    def granted(self, source: sa.FromClause, resource: str) -> Condition:
        """The rows to which the caller holds that one right, whatever the scope."""
        if (grants := self.grants(resource)) is None:
            return sa.true()
        by_cluster: dict[str, dict[str, datetime]] = defaultdict(dict)
        for (cluster, namespace), since in sorted(grants.namespaces.items()):
            by_cluster[cluster][namespace] = since
        whole = source.c.cluster.in_(sorted(grants.clusters)) if grants.clusters else sa.false()
        named = (sa.and_(source.c.cluster == cluster, _in_namespaces(source, it)) for cluster, it in by_cluster.items())
        return sa.or_(whole, *named)

    def wholly_visible(self, source: sa.FromClause, *resources: str) -> Condition:
        """For facts about a whole cluster."""
        held = (grants for resource in (PODS, *resources) if (grants := self.grants(resource)))
        return sa.and_(self._in_scope(source), *(source.c.cluster.in_(sorted(grants.clusters)) for grants in held))

    def partly_visible(self, source: sa.FromClause) -> Condition:
        """For what anyone with a namespace in a cluster must know, such as how current it is."""
        if (grants := self.grants()) is None:
            return self._in_scope(source)
        clusters = grants.clusters | {cluster for cluster, _ in grants.namespaces}
        return sa.and_(self._in_scope(source), source.c.cluster.in_(sorted(clusters)))

    def sees_whole(self, cluster: str, resource: str = PODS) -> bool:
        return (grants := self.grants(resource)) is None or cluster in grants.clusters

    def may_read(self, resource: str, of: JobRow | PodRow) -> bool:
        return (grants := self.grants(resource)) is None or grants.covers(of.cluster, of.namespace, of.created_at)

    def require(self, resource: str, of: JobRow | None = None) -> None:
        """Refuse a caller who lacks the right for that job or, without one, wherever they ask."""
        if of and not self.may_read(resource, of):
            raise Denied(refusal(resource, f"namespace {of.namespace}"))
        if not of and self._holds_in_scope(PODS) and not self._holds_in_scope(resource):
            raise Denied(refusal(resource, f"namespace {it}" if (it := self.scope.namespace) else "your namespaces"))

    def namespace_creations(self) -> set[int]:
        """In seconds. The daily sum of such a day may hold the usage of an older namespace of that name."""
        return {int(since.timestamp()) for since in (self.grants() or Grants()).namespaces.values()}

    def _holds_in_scope(self, resource: str) -> bool:
        if (grants := self.grants(resource)) is None:
            return True
        places = [*((cluster, self.scope.namespace) for cluster in grants.clusters), *grants.namespaces]
        return any(
            (self.scope.cluster or cluster, self.scope.namespace or name) == (cluster, name) for cluster, name in places
        )

    def _in_scope(self, source: sa.FromClause) -> Condition:
        return sa.and_(sa.true(), *equal(source, region=self.scope.region, cluster=self.scope.cluster))


def refusal(resource: str, place: str) -> str:
    what, right = _RIGHTS.get(resource, ("these manifests", f"list the kind {resource}"))
    return f"You may not read {what} in {place}. Ask for the right to {right} there."


def _in_namespaces(source: sa.FromClause, creations: Mapping[str, datetime]) -> Condition:
    """Each since its creation. A gap may be older: it tells of nobody's jobs, and may reach into the present."""
    named = source.c.namespace.in_(creations)
    for name in _BEGINNINGS:
        if (column := source.c.get(name)) is not None:
            values = {it: int(at.timestamp()) if name == "start_second" else at for it, at in creations.items()}
            since = sa.case({it: sa.literal(at, column.type) for it, at in values.items()}, value=source.c.namespace)
            return sa.and_(named, column >= since)
    return named


def as_struct(row: sa.Row[*tuple[Any, ...]], shape: type[T]) -> T:
    return msgspec.convert(dict(zip(map(str, row._fields), row, strict=True)), shape, strict=False)


def equal(source: sa.FromClause, **values: object) -> list[Condition]:
    """A filter that was left out, or left empty, keeps every row."""
    return [source.c[name] == value for name, value in values.items() if value not in (None, "")]
