"""Columns of Parquet and Feather files, which are refused before unpacking if they would be too large."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, unknown_format

_PARQUET, _FEATHER = b"PAR1", b"ARROW1"
_FRAME_MARKS = (0x184D2204, 0xFD2FB528)  # with which LZ4 and Zstandard data starts
_LARGEST_BUFFER = 2**40  # bytes; a larger number before such a mark is chance, and could not be allocated


class Columns:
    """A table without empty cells."""

    def __init__(self, table: pa.Table, names: Sequence[str]) -> None:
        limits.at_most(table.num_rows, limits.MAX_STATES, "rows")
        if missing := [name for name in names if name not in table.column_names]:
            raise ScenarioError(f"the table lacks the column {missing[0]!r}")
        if not table.num_rows:
            raise ScenarioError("the table has no rows")
        self._table = table.select(names)
        self._table.validate(full=True)
        if holed := [name for name in names if self._table[name].null_count]:
            raise ScenarioError(f"the column {holed[0]!r} has empty cells")

    def numbers(self, *names: str) -> Array:
        """(rows, len(names)) float64."""
        return np.column_stack([self._numeric(name) for name in names]).astype(np.float64, copy=False)

    def integers(self, name: str) -> Array:
        """(rows,) int64."""
        values = self._numeric(name)
        if (values != values.astype(np.int64)).any():
            raise ScenarioError(f"the column {name!r} must hold whole numbers")
        return values.astype(np.int64)

    def labels(self, name: str) -> tuple[list[str], Array]:
        """A text column's different values in the order that they appear, and each row's index among them."""
        column = self._table[name].dictionary_encode().combine_chunks()
        used, first, indices = np.unique(column.indices.to_numpy(), return_index=True, return_inverse=True)
        limits.at_most(len(used), limits.MAX_OBJECTS, f"different values of {name!r}")
        order = first.argsort()
        return [str(column.dictionary[int(index)].as_py()) for index in used[order]], order.argsort()[indices]

    def _numeric(self, name: str) -> Array:
        column = self._table[name]
        if not pa.types.is_primitive(column.type):
            raise ScenarioError(f"the column {name!r} must hold numbers, not {column.type}")
        return column.to_numpy()


def read_parquet(content: bytes, numbers: Sequence[str], texts: Sequence[str]) -> Columns:
    """These columns of a Parquet file."""
    with _unpacking(content, _PARQUET, "Parquet"):
        metadata = pyarrow.parquet.read_metadata(pa.BufferReader(content))
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        limits.at_most(sum(abs(group.num_rows) for group in groups), limits.MAX_STATES, "rows")
        _check_unpacked(sum(abs(group.total_byte_size) for group in groups))
        present = metadata.schema.names
        # Read as dictionaries, a text takes its memory once however many rows repeat it.
        as_dictionaries = [name for name in (*numbers, *texts) if name in present]
        file = pyarrow.parquet.ParquetFile(
            pa.BufferReader(content), metadata=metadata, read_dictionary=as_dictionaries
        )
        return Columns(file.read(as_dictionaries, use_threads=False), [*numbers, *texts])


def read_feather(content: bytes, names: Sequence[str]) -> Columns:
    """These columns of a Feather file."""
    with _unpacking(content, _FEATHER, "Feather"):
        # pyarrow does not tell sizes before it unpacks. Each compressed buffer follows its unpacked size.
        words = np.frombuffer(content, "<u8", len(content) // 8)
        sizes = words[:-1][np.isin(words[1:].astype(np.uint32), _FRAME_MARKS)]
        _check_unpacked(int(sizes[sizes < _LARGEST_BUFFER].sum()))
        options = pyarrow.ipc.IpcReadOptions(use_threads=False)
        return Columns(pyarrow.ipc.open_file(content, options=options).read_all(), names)


def _check_unpacked(size: int) -> None:
    limits.at_most(size, limits.MAX_RECORD_BYTES, "bytes in one unpacked table")


@contextlib.contextmanager
def _unpacking(content: bytes, mark: bytes, name: str) -> Iterator[None]:
    if not content.startswith(mark):
        raise unknown_format(content[:HEAD_BYTES], f"a {name} file")
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ScenarioError(
            f"the {name} file is cut short or damaged ({str(error).strip()!r:.200}); download it again"
        ) from error
