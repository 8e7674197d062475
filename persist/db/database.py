"""One database: its connections and transactions, with the drivers' errors translated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, event, select
from sqlalchemy.exc import DBAPIError, TimeoutError

from persist.db import engines, tables
from persist.errors import InvalidRecord, PersistError, Unavailable
from persist.runtime.process import file_id

T = TypeVar("T")

_CONFLICT_RETRIES = 4


class Conflict(Unavailable):
    """The transaction lost a deadlock. It can be tried again at once."""


def retry_on_conflict(transaction: Callable[[], T]) -> T:
    for _ in range(_CONFLICT_RETRIES):
        with suppress(Conflict):
            return transaction()
    return transaction()


class Database:
    def __init__(self, url: str) -> None:
        self.url = engines.parse_url(url)
        self.name = engines.describe(self.url)
        self.file = Path(str(self.url.database)).expanduser() if self.url.drivername == "sqlite" else None
        # With the options that libpq and PyMySQL take in place of a host and a port.
        where = [str(self.url.query[name]) for name in ("host", "port", "unix_socket") if name in self.url.query]
        self.address = str(self.file.resolve()) if self.file else " ".join([self.name, *where])
        self._engine = engines.make_engine(self.url)
        self._file_id: tuple[int, int] | None = None
        self._has_connected = False
        self.lost_connections = 0  # each is replaced in silence, perhaps by one to a server that lags
        event.listen(self._engine, "invalidate", self._count_lost_connection)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        if self.file and self._file_id and file_id(self.file) != self._file_id:
            self._engine.dispose()  # its connections would go on in a file that was deleted or replaced
        with self._translating(), self._engine.connect() as connection:
            self._has_connected, self._file_id = True, file_id(self.file) if self.file else None
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, committed when the block ends."""
        with self.reading() as connection, connection.execution_options(writes=True).begin():
            yield connection

    def identity(self) -> str:
        """Made up when the tables were created."""
        with self.reading() as connection:
            query = select(tables.properties.c.value).where(tables.properties.c.name == "identity")
            if (identity := connection.scalar(query)) is None:
                raise self.incomplete()
            return str(identity)

    def incomplete(self) -> Unavailable:
        """For a row that `migrate` always leaves, and that is missing."""
        return Unavailable(f"The database {self.name} is incomplete, as it is during a restore.")

    def close(self) -> None:
        self._engine.dispose()

    def _count_lost_connection(self, *_: object) -> None:
        self.lost_connections += 1

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Unavailable(f"All connections to the database {self.name} are busy. Try again.") from None
        except (DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            raise self._meaning(error) from None

    def _meaning(self, error: BaseException) -> PersistError:
        if engines.is_conflict(error):
            return Conflict(f"The database {self.name} is busy: {engines.reason_of(error)}. Try again.")
        if engines.is_bad_data(error):
            return InvalidRecord(f"the database refuses it: {engines.reason_of(error)}")
        return engines.explain(error, self.url, self._has_connected)
