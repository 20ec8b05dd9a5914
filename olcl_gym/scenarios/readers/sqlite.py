"""Read SQLite files that nobody has vouched for. A file cannot run code, hang a query, or be changed."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, Format, format_of, unknown_format

_LONGEST_VALUE = 2**24  # bytes
_STEPS_PER_TICK = 100_000  # of SQLite's virtual machine
_STEPS_PER_BYTE = 2  # of the file. Reading a whole file takes a fraction of that, so only a loop reaches it
_SPARE_TICKS = 20
_RUN = 256  # rows, and a power of two


class Database:
    """An open file's plain tables. Views, virtual tables and computed columns run code, and are refused."""

    def __init__(self, file: File, connection: sqlite3.Connection, kind: str) -> None:
        self.file, self._connection, self._kind = file, connection, kind
        stored = "SELECT lower(name) FROM sqlite_master WHERE type = 'table' AND sql LIKE 'CREATE TABLE %'"
        self.tables = {name for (name,) in connection.execute(stored)}

    def columns(self, table: str) -> list[str]:
        """The names of a table's columns, in lower case."""
        if table not in self.tables:
            raise ScenarioError(f"this is no {self._kind}: it lacks the table {table}")
        described = self._connection.execute(f"PRAGMA table_xinfo({table})").fetchall()
        if any(is_computed for *_, is_computed in described):
            raise ScenarioError(f"the table {table} computes a column; only plain data is read")
        return [name.lower() for _, name, *_ in described]

    def rows(
        self, table: str, columns: Iterable[str], limit: int, where: str = "1", values: Sequence[Any] = ()
    ) -> list[tuple]:
        """Some columns of the rows that meet a condition. More than `limit` rows are refused."""
        found = self._select(table, list(columns), limit, where, values).fetchall()
        limits.at_most(len(found), limit, f"or more rows of {table}")
        return found

    def rows_with(
        self, table: str, columns: Iterable[str], limit: int, key: str, values: Sequence[Any]
    ) -> list[tuple]:
        """Some columns of the rows whose `key` is one of `values`."""
        return self.rows(table, columns, limit, one_of(key, len(values)), values)

    def records(self, table: str, record: np.dtype, limit: int, where: str, values: Sequence[Any]) -> Array:
        """Like `rows`, but as an array whose fields are named after columns. A null number becomes NaN."""
        found = np.fromiter(self._select(table, record.names or (), limit, where, values), record)
        limits.at_most(len(found), limit, f"or more rows of {table}")
        return found

    def joined_blobs(self, table: str, column: str, size: int, limit: int) -> bytes | None:
        """A column's values end to end, or None unless each is `size` bytes. No row passes through Python."""
        self.columns(table)
        query = (
            "SELECT group_concat(hex(value), ''), count(*), "
            f"total(typeof(value) = 'blob' AND length(value) = {size}) "
            f"FROM (SELECT {column} AS value FROM {table} LIMIT {limit + 1})"
        )
        digits, count, fitting = self._connection.execute(query).fetchone()
        limits.at_most(count, limit, f"or more rows of {table}")
        return bytes.fromhex(digits or "") if fitting == count else None

    def has_index(self, table: str, key: str) -> bool:
        """Whether the rows with a given `key` can be found without reading the whole table."""
        self.columns(table)
        plan = self._connection.execute(f"EXPLAIN QUERY PLAN SELECT * FROM {table} WHERE {key} = 0")
        return any(step.startswith("SEARCH") for *_, step in plan)

    def row_ranges(self, table: str, key: str, limit: int) -> list[tuple[Any, int, int]]:
        """Each value of `key`, with two row ids between which all its rows lie."""
        self.columns(table)
        # Sorting runs of rows takes half as long as sorting the rows.
        runs = f"SELECT DISTINCT {key}, rowid & -{_RUN} AS run FROM {table}"
        query = (
            f"SELECT {key}, min(run), max(run) + {_RUN - 1} FROM ({runs}) GROUP BY {key} LIMIT {limit + 1}"
        )
        found = self._connection.execute(query).fetchall()
        limits.at_most(len(found), limit, f"or more values of {key} in {table}")
        return found

    def _select(
        self, table: str, columns: Sequence[str], limit: int, where: str, values: Sequence[Any]
    ) -> sqlite3.Cursor:
        present = ["rowid", *self.columns(table)]
        if missing := [name for name in columns if name not in present]:
            raise ScenarioError(f"this is no {self._kind}: its table {table} lacks the column {missing[0]}")
        names = ", ".join('"{}"'.format(name.replace('"', '""')) for name in columns)
        return self._connection.execute(
            f"SELECT {names} FROM {table} WHERE {where} LIMIT {limit + 1}", values
        )


def one_of(key: str, count: int) -> str:
    """The condition that a column has one of `count` values."""
    return f"{key} IN ({', '.join('?' * count)})"


@contextlib.contextmanager
def opened(file: File, kind: str) -> Iterator[Database]:
    """Open a file read-only. `kind` says what it should be, for messages."""
    if file.system is not None:
        raise ScenarioError("an SQLite file cannot be read from a URL; copy it to this machine")
    if format_of(head := file.read(0, HEAD_BYTES)) is not Format.SQLITE:
        raise unknown_format(head, f"a {kind}")
    ticks = iter(range(_SPARE_TICKS + file.size() * _STEPS_PER_BYTE // _STEPS_PER_TICK))
    try:
        # An immutable file needs no lock and no journal, so this also works on read-only and network disks.
        address = f"{Path(file.path).as_uri()}?mode=ro&immutable=1"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
            connection.set_progress_handler(lambda: next(ticks, None) is None, _STEPS_PER_TICK)
            connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
            connection.set_authorizer(_authorise)
            yield Database(file, connection, kind)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:
            raise ScenarioError(f"this is no {kind} ({error!s:.200})") from error
        raise ScenarioError(
            f"the file is cut short or damaged ({error!s:.200}); download it again"
        ) from error


def _authorise(action: int, _table: Any, _column: Any, _database: Any, view: str | None) -> int:
    reads = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_FUNCTION)
    return sqlite3.SQLITE_OK if action in reads and view is None else sqlite3.SQLITE_DENY
