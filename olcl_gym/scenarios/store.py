"""The packed store: one file of encoded scenes, read without parsing or deriving anything.

The file is a header, the scenes, and an index: one entry for each scene, then their ids, each between
newlines. The index and every scene have a CRC-32C.
"""

import mmap
import struct
import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import BinaryIO, NamedTuple

import google_crc32c
import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.check import check_scenario
from olcl_gym.scenarios.codec import decode
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers.formats import READER_VERSION, STORE_MAGIC, reading
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import Part

STORE_VERSION = 1
# Magic, store and reader versions, scene count, and the index's offset, size and CRC.
_HEADER = struct.Struct("<8sIIQQQI")
_ENTRY = np.dtype(
    [("offset", "<u8"), ("size", "<u4"), ("crc", "<u4"), ("id_start", "<u4"), ("id_end", "<u4")]
)
_MAX_SCENE_BYTES = 128 * 2**20  # a scene at all the limits at once stays below this
_MAX_INDEX_BYTES = 2**30  # some 20 million scenes


class _Index(NamedTuple):
    entries: Array
    ids: bytes


class Store(Part):
    """The scenes in a packed store. If its header or index is damaged, it is one unreadable item."""

    def __init__(self, file: File) -> None:
        self.file = file

    def __reduce__(self) -> tuple:
        return Store, (self.file,)

    def __len__(self) -> int:
        try:
            return len(self.index.entries)
        except ScenarioError:
            return 1

    @cached_property
    def index(self) -> _Index:
        """Where each scene is."""
        with reading(str(self.file)):
            header = self.file.read(0, _HEADER.size).ljust(_HEADER.size, b"\xff")
            magic, version, reader, count, offset, size, crc = _HEADER.unpack(header)
            if magic != STORE_MAGIC:
                raise ScenarioError("this is no packed store")
            if version != STORE_VERSION:
                raise ScenarioError(
                    f"the store has format {version}, not {STORE_VERSION}; upgrade olcl-gym, or pack it again"
                )
            if (
                offset + size != self.file.size()
                or not 0 < count * _ENTRY.itemsize < size <= _MAX_INDEX_BYTES
            ):
                raise ScenarioError("the store is cut short or damaged; copy or pack it again")
            index = self._checked(offset, size, crc)
            if reader != READER_VERSION:
                # The store may be the user's only copy, so it opens as it was written.
                warnings.warn(
                    f"{self.file} was packed by other readers than this release's, so its scenes may differ "
                    "from their sources as read today. Pack it again to bring it up to date.",
                    stacklevel=2,
                )
            entries = np.frombuffer(index, _ENTRY, count)
            return _Index(entries, index[entries.nbytes :])

    def read(self, index: int) -> Scenario:
        offset, size, crc, _, _ = self.index.entries[index].item()
        with reading(self.locate(index)):
            limits.at_most(size, _MAX_SCENE_BYTES, "bytes in one scene")
            scenario = decode(self.read_id(index), self._checked(offset, size, crc))
            check_scenario(scenario)
        return scenario

    def read_id(self, index: int) -> str:
        *_, start, end = self.index.entries[index].item()
        return self.index.ids[start:end].decode(errors="replace")

    def likely(self, scenario_id: str) -> list[int]:
        try:
            entries, ids = self.index
        except ScenarioError:
            return []
        start = ids.find(f"\n{scenario_id}\n".encode(errors="replace")) + 1
        return np.flatnonzero(entries["id_start"] == start).tolist() if start else []

    def locate(self, index: int) -> str:
        return f"{self.file}, scene {index}"

    def origin(self, index: int) -> tuple[str, int]:
        return self.file.location, index

    def stamp(self) -> str:
        return self.file.stamp()

    def _checked(self, offset: int, size: int, crc: int) -> bytes:
        data = self.file.read(offset, size) if self.file.system else self._mapped(offset, size)
        if google_crc32c.value(data) != crc:
            raise ScenarioError("a checksum is wrong, so the store is damaged; copy or pack it again")
        return data

    def _mapped(self, offset: int, size: int) -> bytes:
        # One scene is mapped at a time. Mapping the whole file would count it against limits on memory.
        lead = offset % mmap.ALLOCATIONGRANULARITY
        with self.file.open() as stream:
            with mmap.mmap(
                stream.fileno(), lead + size, access=mmap.ACCESS_READ, offset=offset - lead
            ) as view:
                return view[lead:]


def write_store(stream: BinaryIO, scenes: Iterable[tuple[str, bytes]]) -> int:
    """Write (id, encoded scene) pairs to an empty file, and return how many there were."""
    stream.write(bytes(_HEADER.size))
    entries, ids = [], bytearray(b"\n")
    for scenario_id, payload in scenes:
        name = scenario_id.encode()
        entries.append(
            (stream.tell(), len(payload), google_crc32c.value(payload), len(ids), len(ids) + len(name))
        )
        ids += name + b"\n"
        stream.write(payload)
    index, offset = np.array(entries, _ENTRY).tobytes() + ids, stream.tell()
    stream.write(index)
    stream.seek(0)
    fields = len(entries), offset, len(index), google_crc32c.value(index)
    stream.write(_HEADER.pack(STORE_MAGIC, STORE_VERSION, READER_VERSION, *fields))
    return len(entries)
