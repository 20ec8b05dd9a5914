"""A lazy sequence of scenarios, made of parts: files, shards, stores, built-in scenes and objects."""

import bisect
import hashlib
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, SupportsIndex

import numpy as np

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.readers.formats import READER_VERSION
from olcl_gym.scenarios.scenario import Scenario

_COUNTING_THREADS = 16  # counting a shard's records waits on the disk or the network


class Part(ABC):
    """Scenes that are stored in the same way. Making a part reads nothing, and parts can be pickled."""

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
        """Text that changes when the scenes do."""

    def origin(self, index: int) -> tuple[str, int] | None:
        """What to open, and which item of it to read, to get this scene again."""
        return None

    def read_id(self, index: int) -> str:
        """One scene's id. Parts that can tell it without reading the whole scene do so."""
        return self.read(index).id

    def likely(self, scenario_id: str) -> Sequence[int]:
        """The items that seem to have this id, as far as can be told without reading any."""
        return ()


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
                with ThreadPoolExecutor(_COUNTING_THREADS) as threads:
                    list(threads.map(len, self.parts))
            self._count = self._start(len(self.parts))
        return self._count

    def __getitem__(self, index: SupportsIndex) -> Scenario:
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
        return int(rng.random() * (self._count or len(self)))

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

    def locate(self, index: SupportsIndex) -> str:
        """The file and record of an item, for messages."""
        part, offset = self._place(index)
        return part.locate(offset)

    def origin(self, index: SupportsIndex) -> tuple[str, int] | None:
        """(text, n) such that `open_scenarios(text)[n]` is this scene, or None if it is only in memory."""
        part, offset = self._place(index)
        return part.origin(offset)

    def fingerprint(self) -> str:
        """A hash that changes with the readers' version, and with the files' names, sizes and times."""
        stamps = [str(READER_VERSION), *(part.stamp() for part in self.parts)]
        return hashlib.sha256("\n".join(stamps).encode(errors="surrogatepass")).hexdigest()[:32]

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
