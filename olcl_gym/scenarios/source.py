"""A lazy sequence of scenarios, made of parts: files, shards, stores, built-in scenes and objects."""

import bisect
import contextlib
import hashlib
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from functools import cached_property
from typing import Any, Self, SupportsIndex, overload

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.readers.formats import READER_VERSION
from olcl_gym.scenarios.scenario import Scenario

COUNTING_THREADS = 16  # counting a shard's records waits on the disk or the network

Cut = Enum("Cut", "NUPLAN NAVSIM")  # how a benchmark cuts a scene from a log, around the frame that names it


class Part(ABC):
    """Scenes that are stored in the same way. Making a part reads nothing, and parts can be pickled."""

    searched = ""  # what `holding` looked through for ids, if that was more than the items

    @abstractmethod
    def __len__(self) -> int:
        """The number of items, unreadable ones included."""

    @abstractmethod
    def read(self, index: int) -> Scenario:
        """One checked scene, or a `ScenarioError` that starts with its location."""

    @abstractmethod
    def locate(self, index: int) -> str:
        """Where an item is stored."""

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes whenever the scenes change, for the source's fingerprint."""

    def origin(self, index: int) -> tuple[str, int] | None:
        """What to open, and which item of it to read, to get this scene again."""
        return None

    def why_empty(self) -> str:
        """What to tell a user whose source has no items at all."""
        return "there are no scenes here"

    def read_id(self, index: int) -> str:
        """One scene's id. Parts that can tell it without reading the whole scene do so."""
        return self.read(index).id

    def indexes(self, tag: str) -> bool:
        """Whether `indexed_tags` tells which scenes have this tag."""
        return False

    def indexed_tags(self, index: int) -> tuple[str, ...]:
        """Those of a scene's tags that are known without reading it."""
        return ()

    @classmethod
    def holding(cls, parts: Sequence[Any], ids: Collection[str], cut: Cut | None) -> Sequence["Part"]:
        """The parts in which to look for these ids, in place of some of this class.

        A long log lists only some of its scenes, and makes others when they are asked for.
        """
        return parts

    def likely(self, scenario_id: str) -> Sequence[int]:
        """The items that seem to have this id, as far as can be told without reading any."""
        return ()

    def read_block(self, index: int) -> Array | None:
        """A copy of one scene as it is laid out to drive, unchecked, if it is stored so."""
        return None

    def mapped_blocks(self) -> Array:
        """(n, 2) int64: each such block's address and size, or zeros. They hold while the part lives."""
        return np.zeros((len(self), 2), np.int64)


class ScenarioSource:
    """Scenes in a fixed order, each read and checked when it is asked for. Made by `open_scenarios`.

    A file or record that cannot be read is an item too: reading it raises a `ScenarioError` that names it.
    Nothing is cached, so memory stays flat however many scenes there are.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = tuple(parts)
        self._starts = [0]  # the index of each part's first item, as far as parts have been counted
        self._count: int | None = None

    def __len__(self) -> int:
        if self._count is None:
            if len(self.parts) > 1:
                with ThreadPoolExecutor(COUNTING_THREADS) as threads:
                    list(threads.map(len, self.parts))
            if not self._start(len(self.parts)) and not any(part.searched for part in self.parts):
                raise ScenarioError(self.parts[0].why_empty())
            self._count = self._start(len(self.parts))
        return self._count

    @overload
    def __getitem__(self, index: SupportsIndex) -> Scenario: ...

    @overload
    def __getitem__(self, index: slice) -> "ScenarioSource": ...

    def __getitem__(self, index: SupportsIndex | slice) -> "Scenario | ScenarioSource":
        """One scene, or for a slice, a source of those scenes."""
        if isinstance(index, slice):
            if not (indices := range(len(self))[index]):
                raise ScenarioError(f"this slice holds none of the {len(self):,} scenes")
            return ScenarioSource([_Selection(self, indices)])
        part, offset = self._place(index)
        return part.read(offset)

    def __iter__(self) -> Iterator[Scenario]:
        return (part.read(offset) for part in self.parts for offset in range(len(part)))

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # Gymnasium deep-copies an env's arguments, and a source never changes

    def __repr__(self) -> str:
        return f"ScenarioSource({self.locate(0)!r}, ...)"

    def draw(self, rng: np.random.Generator) -> int:
        """The index of a random scene."""
        return int(rng.random() * len(self))

    def find(self, scenario_id: str) -> int:
        """The index of a scene with this id. Where no name or index gives it away, files are searched."""
        for thorough in (False, True):
            for number, part in enumerate(self.parts):
                for offset in range(len(part)) if thorough else part.likely(scenario_id):
                    try:
                        if part.read_id(offset) == scenario_id:
                            return self._start(number) + offset
                    except ScenarioError:
                        if not thorough:
                            raise  # the file is named after the scene, so its fault is the answer
        raise ScenarioError(
            f"no scenario has the id {scenario_id!r} among these {len(self):,}; see `olcl scenarios list`"
        )

    def likely(self, scenario_id: str) -> list[int]:
        """The items that a file name or an index suggests have this id. No scene is read."""
        parts = enumerate(self.parts)
        return [self._start(number) + offset for number, part in parts for offset in part.likely(scenario_id)]

    def filter(
        self, tags: str | Iterable[str] | None = None, ids: str | Iterable[str] | None = None
    ) -> "ScenarioSource":
        """A source of the scenes that have all of `tags` and one of `ids`, in their order here.

        A packed store answers from its index, and other scenes are read once. An unreadable scene stays
        in the choice if it may belong there, so that it is reported and counted.

        Raises:
            ScenarioError: if an id belongs to no scene, or no scene has the tags.
        """
        if tags is None and ids is None:
            return self
        names = None if ids is None else _texts("ids", ids)
        source = self if names is None else self.holding(names)
        indices: Sequence[int] = range(len(source)) if names is None else source._with_ids(names)
        if tags is not None:
            indices = source._with_tags(indices, _texts("tags", tags))
        return ScenarioSource([_Selection(source, indices)])

    def holding(self, ids: Collection[str], cut: Cut | None = None) -> "ScenarioSource":
        """See `Part.holding`."""
        groups = itertools.groupby(self.parts, lambda part: part.__class__)
        parts = tuple(part for kind, group in groups for part in kind.holding(list(group), ids, cut))
        return self if parts == self.parts else ScenarioSource(parts)

    def indexes(self, tag: str) -> bool:
        """Whether the scenes with this tag can be told without reading any."""
        return all(part.indexes(tag) for part in self.parts)

    def read_id(self, index: SupportsIndex) -> str:
        """One scene's id, without reading the scene where that is possible."""
        part, offset = self._place(index)
        return part.read_id(offset)

    def indexed_tags(self, index: SupportsIndex) -> tuple[str, ...]:
        """See `Part.indexed_tags`."""
        part, offset = self._place(index)
        return part.indexed_tags(offset)

    def locate(self, index: SupportsIndex) -> str:
        """The file and record of an item, for messages."""
        part, offset = self._place(index)
        return part.locate(offset)

    def read_block(self, index: SupportsIndex) -> Array | None:
        """See `Part.read_block`."""
        part, offset = self._place(index)
        return part.read_block(offset)

    def mapped_blocks(self) -> Array:
        """See `Part.mapped_blocks`."""
        len(self)  # which counts the parts side by side
        return np.concatenate([part.mapped_blocks() for part in self.parts])

    def origin(self, index: SupportsIndex) -> tuple[str, int] | None:
        """(text, n) such that `open_scenarios(text)[n]` is this scene, or None if it is only in memory."""
        part, offset = self._place(index)
        return part.origin(offset)

    def fingerprint(self) -> str:
        """A hash that changes with the readers' version, and with the files' names, sizes and times."""
        stamps = [str(READER_VERSION), *(part.stamp() for part in self.parts)]
        return hashlib.sha256("\n".join(stamps).encode(errors="surrogatepass")).hexdigest()[:32]

    def _with_ids(self, ids: list[str]) -> list[int]:
        if not ids:
            raise ScenarioError("the list of ids is empty")
        wanted, found = dict.fromkeys(ids), {}
        for name in wanted:
            for index in self.likely(name):
                try:
                    found[index] = self.read_id(index)
                except ScenarioError:
                    found[index] = name  # the file is named after this scene, and reading it will say more
        if not wanted.keys() <= set(found.values()):
            for index in range(len(self)):
                with contextlib.suppress(ScenarioError):
                    found[index] = found.get(index) or self.read_id(index)
        present = set(found.values())
        if missing := [name for name in wanted if name not in present]:
            example = "".join(
                f", whose ids look like {name!r}" for name in itertools.islice(found.values(), 1)
            )
            unreadable = (
                f" {len(self) - len(found):,} scenes are unreadable." if len(found) < len(self) else ""
            )
            searched = [part.searched for part in self.parts if part.searched]
            listed = [f"these {len(self):,} scenes{example}"] * (len(searched) < len(self.parts))
            raise ScenarioError(
                f"{len(missing):,} of the {len(wanted):,} ids, such as {', '.join(map(repr, missing[:3]))}, "
                f"are not among {' or '.join(listed + searched)}.{unreadable} "
                "Add those scenes, or take their ids off the list."
            )
        return sorted(index for index, name in found.items() if name in wanted)

    def _with_tags(self, indices: Sequence[int], tags: list[str]) -> list[int]:
        wanted, chosen = set(tags), []
        seen: set[tuple[str, ...]] = set()
        indexed = {id(part): set(filter(part.indexes, wanted)) for part in self.parts}
        for index in indices:
            part, offset = self._place(index)
            try:
                own = part.indexed_tags(offset) if (quick := indexed[id(part)]) else ()
                if quick != wanted and quick.issubset(own):
                    own = part.read(offset).tags
                seen.add(own)
                if wanted.issubset(own):
                    chosen.append(index)
            except ScenarioError:
                chosen.append(index)
        if seen and not any(map(wanted.issubset, seen)):
            known = ", ".join(sorted(set().union(*seen))[:60]) or "none"
            raise ScenarioError(
                f"none of these {len(indices):,} scenes is tagged {' and '.join(map(repr, tags))}. "
                f"Their tags are: {known}."
            )
        return chosen

    def _start(self, number: int) -> int:
        while (known := len(self._starts)) <= number:
            # Assigning a slice, unlike appending, is harmless when two threads count at once.
            self._starts[known : known + 1] = [self._starts[known - 1] + len(self.parts[known - 1])]
        return self._starts[number]

    def _place(self, index: SupportsIndex) -> tuple[Part, int]:
        place = operator.index(index)
        place += len(self) if place < 0 else 0
        while self._starts[-1] <= place and len(self._starts) <= len(self.parts):
            self._start(len(self._starts))
        if not 0 <= place < self._starts[-1]:
            raise IndexError(f"scenario index {index} is out of range for {len(self):,} scenes")
        number = bisect.bisect_right(self._starts, place) - 1
        return self.parts[number], place - self._starts[number]


class _Selection(Part):
    """Some of the scenes of a source."""

    def __init__(self, source: ScenarioSource, indices: Sequence[int]) -> None:
        self.source, self.indices = source, indices

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, index: int) -> Scenario:
        return self.source[self.indices[index]]

    def read_id(self, index: int) -> str:
        return self.source.read_id(self.indices[index])

    def indexes(self, tag: str) -> bool:
        return self.source.indexes(tag)

    def indexed_tags(self, index: int) -> tuple[str, ...]:
        return self.source.indexed_tags(self.indices[index])

    def read_block(self, index: int) -> Array | None:
        return self.source.read_block(self.indices[index])

    def mapped_blocks(self) -> Array:
        return self.source.mapped_blocks()[self.indices]

    def likely(self, scenario_id: str) -> list[int]:
        return [self._places[index] for index in self.source.likely(scenario_id) if index in self._places]

    @cached_property
    def _places(self) -> dict[int, int]:
        return {index: place for place, index in enumerate(self.indices)}

    def locate(self, index: int) -> str:
        return self.source.locate(self.indices[index])

    def origin(self, index: int) -> tuple[str, int] | None:
        return self.source.origin(self.indices[index])

    def stamp(self) -> str:
        return f"{self.source.fingerprint()} {self.indices}"


def _texts(name: str, texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else list(texts)
    if odd := [text for text in listed if not isinstance(text, str)]:
        raise ScenarioError(f"{name} must be text or a list of texts, not {odd[0]!r}")
    return listed
