"""The packed store: one file of encoded scenes, read without parsing or deriving anything.

The file is a header, the scenes, and an index. The index has an entry for each scene, and then their ids,
each between newlines. From version 2 it ends with one line of JSON that lists each different set of tags.
The index and every scene have a CRC-32C.

From version 2, each encoded scene is followed by its block: the same scene, laid out to be driven in place.
Blocks are only a cache. One that is damaged, or of another release's layout, is made anew in memory.
"""

import contextlib
import mmap
import struct
import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import BinaryIO, NamedTuple

import google_crc32c
import numpy as np
import orjson

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.memory import CACHE_LINE
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import mended
from olcl_gym.scenarios.check import check_scenario
from olcl_gym.scenarios.codec import decode, tags_of
from olcl_gym.scenarios.layout.blocks import LAYOUT_KEY
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers.formats import READER_VERSION, READING_AS, STORE_MAGIC, reading
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import Part

STORE_VERSION = 2
# Magic, store and reader versions, scene count, and the index's offset, size and CRC.
_HEADER = struct.Struct("<8sIIQQQI")
_FIELDS = [("offset", "<u8"), ("size", "<u4"), ("crc", "<u4"), ("id_start", "<u4"), ("id_end", "<u4")]
_LATER_FIELDS = [("tag_set", "<u4"), ("layout_key", "<u4"), ("block_offset", "<u8"), ("block_size", "<u8")]
_ENTRIES = {1: np.dtype(_FIELDS), 2: np.dtype(_FIELDS + _LATER_FIELDS)}  # by store version
_MAX_SCENE_BYTES = 256 * 2**20  # a scene at all the limits at once stays below this
_MAX_INDEX_BYTES = 2**30  # some 20 million scenes


class _Index(NamedTuple):
    entries: Array
    ids: bytes
    tag_sets: list[tuple[str, ...]] | None  # None in version 1
    reader_version: int
    file_size: int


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
        """Each scene's place, id and tags. The file is read on first use."""
        with reading(str(self.file)):
            header = self.file.read(0, _HEADER.size).ljust(_HEADER.size, b"\xff")
            magic, version, reader, count, offset, size, crc = _HEADER.unpack(header)
            if magic != STORE_MAGIC:
                raise ScenarioError("this is no packed store")
            if version not in _ENTRIES:
                raise ScenarioError(f"the store has format {version}; upgrade olcl-gym, or pack it again")
            if (
                offset + size != self.file.size()
                or not 0 < count * _ENTRIES[version].itemsize < size <= _MAX_INDEX_BYTES
            ):
                raise ScenarioError("the store is cut short or damaged; copy or pack it again")
            index = self._checked(offset, size, crc)
            if reader > READER_VERSION:
                # The store may be the user's only copy, so it opens as it was written.
                warnings.warn(
                    f"{self.file} was packed by a later release of olcl-gym, so its scenes may differ "
                    "from their sources as this release reads them.",
                    stacklevel=2,
                )
            entries = np.frombuffer(index, _ENTRIES[version], count)
            ids, _, tags = index[entries.nbytes :].rpartition(b"\n")
            tag_sets = None if version == 1 else list(map(tuple, orjson.loads(tags)))
            if tag_sets is not None and entries["tag_set"].max() >= len(tag_sets):
                raise ScenarioError("the store's index is damaged; copy or pack it again")
            return _Index(entries, ids, tag_sets, reader, offset + size)

    def read(self, index: int) -> Scenario:
        offset, size, crc, *_ = self.index.entries[index].item()
        with reading(self.locate(index)):
            limits.at_most(size, _MAX_SCENE_BYTES, "bytes in one scene")
            scenario = decode(self.read_id(index), self._checked(offset, size, crc))
            check_scenario(scenario)
            if self.index.reader_version == 1 and READING_AS.get() > 1:
                return mended(scenario)
        return scenario

    def read_id(self, index: int) -> str:
        start, end = self.index.entries[index].item()[3:5]
        return self.index.ids[start:end].decode(errors="replace")

    def indexes(self, tag: str) -> bool:
        with contextlib.suppress(ScenarioError):  # a damaged index is reported when the store is read
            return self.index.tag_sets is not None
        return False

    def indexed_tags(self, index: int) -> tuple[str, ...]:
        tag_sets = self.index.tag_sets
        return () if tag_sets is None else tag_sets[self.index.entries["tag_set"][index]]

    def read_block(self, index: int) -> Array | None:
        offset, size = self._blocks[index].tolist()
        with reading(self.locate(index)):
            return np.frombuffer(bytearray(self._bytes(offset, size)), np.uint8) if size else None

    def mapped_blocks(self) -> Array:
        blocks = self._blocks
        if self.file.system is not None or not blocks.any() or self._mapped is None:
            return np.zeros_like(blocks)
        return np.where(blocks[:, 1:] > 0, blocks + np.array([self._mapped.ctypes.data, 0]), 0)

    @cached_property
    def _blocks(self) -> Array:
        """(n, 2) the offset and size of each block that this release can use, and otherwise zeros."""
        blocks = np.zeros((len(self), 2), np.int64)
        with contextlib.suppress(ScenarioError):  # a damaged index is reported when the store is read
            entries, end = self.index.entries, self.index.file_size
            if self.index.tag_sets is not None and self.index.reader_version == READER_VERSION:
                offsets, sizes = entries["block_offset"], entries["block_size"]
                usable = (entries["layout_key"] == LAYOUT_KEY) & (offsets < end) & (sizes <= end - offsets)
                blocks[usable] = np.column_stack([offsets, sizes])[usable]
        return blocks

    @cached_property
    def _mapped(self) -> Array | None:
        """The whole file in the page cache, which all processes share. None if it cannot be mapped."""
        with contextlib.suppress(OSError, ValueError), self.file.open() as stream:
            mapped = mmap.mmap(stream.fileno(), self.index.file_size, access=mmap.ACCESS_READ)
            return np.frombuffer(mapped, np.uint8)
        return None

    def likely(self, scenario_id: str) -> list[int]:
        return self._places.get(scenario_id, [])

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        with contextlib.suppress(ScenarioError):  # a damaged index is reported when the store is read
            for index in range(len(self.index.entries)):
                places.setdefault(self.read_id(index), []).append(index)
        return places

    def locate(self, index: int) -> str:
        return f"{self.file}, scene {index}"

    def origin(self, index: int) -> tuple[str, int]:
        return self.file.location, index

    def stamp(self) -> str:
        return self.file.stamp()

    def _bytes(self, offset: int, size: int) -> bytes:
        """Once the file is mapped, it is read there, so that an env outlives the store's replacement."""
        mapped = vars(self).get("_mapped")
        return self.file.read(offset, size) if mapped is None else mapped[offset : offset + size].tobytes()

    def _checked(self, offset: int, size: int, crc: int) -> bytes:
        data = self._bytes(offset, size)
        if google_crc32c.value(data) != crc:
            raise ScenarioError(
                "a checksum is wrong, so the store is damaged, or was replaced after it was opened; "
                "open, copy or pack it again"
            )
        return data


def write_store(stream: BinaryIO, scenes: Iterable[tuple[str, bytes, bytes]]) -> int:
    """Write each id, encoded scene and block to an empty file, and return how many there were."""
    stream.write(bytes(_HEADER.size))
    entries, ids = [], bytearray(b"\n")
    tag_sets: dict[tuple[str, ...], int] = {}
    for scenario_id, payload, block in scenes:
        name = scenario_id.encode()
        tag_set = tag_sets.setdefault(tuple(tags_of(payload)), len(tag_sets))
        place = stream.tell(), len(payload), google_crc32c.value(payload)
        stream.write(payload)
        stream.write(bytes(-stream.tell() % CACHE_LINE))
        entries.append(
            (*place, len(ids), len(ids) + len(name), tag_set, LAYOUT_KEY, stream.tell(), len(block))
        )
        ids += name + b"\n"
        stream.write(block)
    index = np.array(entries, _ENTRIES[STORE_VERSION]).tobytes() + ids + orjson.dumps(list(tag_sets))
    offset = stream.tell()
    stream.write(index)
    stream.seek(0)
    fields = len(entries), offset, len(index), google_crc32c.value(index)
    stream.write(_HEADER.pack(STORE_MAGIC, STORE_VERSION, READER_VERSION, *fields))
    return len(entries)
