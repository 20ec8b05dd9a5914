"""TFRecord shards of WOMD scenes."""

import contextlib
from pathlib import Path

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.files import masked_crc
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.index_cache import WORTH_CACHING, index_path, load_index, save_index
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers.formats import RECORD_HEADER, reading, record_length
from olcl_gym.scenarios.readers.wire import Spans
from olcl_gym.scenarios.readers.womd_example import example_id, read_example
from olcl_gym.scenarios.readers.womd_proto import is_proto, proto_id, read_proto
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import Part

_FOOTER = 4  # bytes: the payload's checksum
_INDEX_VERSION = 1


class Shard(Part):
    """The records of one file. Whatever follows a damaged header or a cut is one last, unreadable item."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._offsets: Array | None = None

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def offsets(self) -> Array:
        """Where each record starts. Finding out takes a seek for each, so the answer is kept on disk."""
        if self._offsets is None:
            cache = index_path("shards", f"{_INDEX_VERSION} {self.file.stamp()}")
            saved = load_index(cache)
            self._offsets = self._scan(cache) if saved is None else saved
        return self._offsets

    def read(self, index: int) -> Scenario:
        with reading(self.locate(index)):
            record = self._record(index)
            return read_proto(record) if is_proto(record) else read_example(record)

    def read_id(self, index: int) -> str:
        with reading(self.locate(index)):
            record = self._record(index)
            return proto_id(record) if is_proto(record) else example_id(record)

    def locate(self, index: int) -> str:
        return f"{self.file}, record {index}"

    def origin(self, index: int) -> tuple[str, int]:
        return self.file.location, index

    def stamp(self) -> str:
        return self.file.stamp()

    def _scan(self, cache: Path) -> Array:
        offsets = [0]
        # After a read error, the record at which it happened becomes the last item.
        with contextlib.suppress(OSError), self.file.open() as stream:
            size = self.file.size()
            while (length := record_length(stream.read(RECORD_HEADER.size))) is not None:
                end = offsets[-1] + RECORD_HEADER.size + length + _FOOTER
                if end >= size:
                    break
                offsets.append(end)
                stream.seek(end)
            if len(offsets) >= WORTH_CACHING:
                save_index(cache, np.array(offsets))
        return np.array(offsets, np.int64)

    def _record(self, index: int) -> Spans:
        with self.file.open() as stream:
            stream.seek(int(self.offsets[index]))
            header = stream.read(RECORD_HEADER.size)
            length = record_length(header)
            if length is None:
                raise ScenarioError(
                    "the record's header is cut or damaged, so the rest is lost; download the file again"
                )
            limits.at_most(length, limits.MAX_RECORD_BYTES, "bytes in one record")
            payload, footer = stream.read(length), stream.read(_FOOTER)
        if len(footer) < _FOOTER:
            raise ScenarioError(
                f"the file is cut short after {len(payload):,} of {length:,} bytes; download it again"
            )
        if masked_crc(payload) != int.from_bytes(footer, "little"):
            raise ScenarioError("the record's checksum is wrong, so it is damaged; download the file again")
        return Spans.whole(payload)
