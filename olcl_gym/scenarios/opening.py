"""From whatever users pass as `scenarios=` to a `ScenarioSource`."""

import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.check import check_scenario
from olcl_gym.scenarios.files import file_parts, log_parts
from olcl_gym.scenarios.id_lists import read_id_list
from olcl_gym.scenarios.readers.formats import reading
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import Part, ScenarioSource
from olcl_gym.scenarios.viewpoint import Viewpoints

_One: TypeAlias = str | os.PathLike | Scenario | ScenarioSource
Scenarios: TypeAlias = _One | Iterable[_One]

BUILTIN_COUNTS = {"test": 200, "train": 2000}
_BUILTIN = re.compile(r"builtin(?::(train|test)(?::([1-9]\d{0,8})(?::(\d{1,18}))?)?)?")
_VIEWPOINTS = re.compile(r"viewpoints(?:@(\d{1,18}))?:(.*)", re.DOTALL)  # with @N, of scene N only
_LOGS = re.compile(r"(nuplan|navsim)(?:@([0-9a-f]{16}))?:(.*)", re.DOTALL)  # with @TOKEN, that scene only


def open_scenarios(scenarios: Scenarios = "builtin") -> ScenarioSource:
    """Open scenes for reading. Files are listed now, and read when a scene is asked for.

    Args:
        scenarios: "builtin" or "builtin:SPLIT[:COUNT[:SEED]]", where the split is test or train; a file,
            folder, glob or fsspec URL; nuPlan's logs after "navsim:", to cut NAVSIM's scenes from them;
            any of those after "viewpoints:"; a `Scenario`; a `ScenarioSource`; or a list of these.

    Raises:
        ScenarioError: if a path does not exist or holds no scenario files.
    """
    if isinstance(scenarios, ScenarioSource):
        return scenarios
    parts = list(_parts(scenarios))
    if not parts:
        raise ScenarioError("the list of scenarios is empty")
    return ScenarioSource(parts)


def viewpoints(scenarios: Scenarios) -> ScenarioSource:
    """A source with each moving vehicle of each scene as the ego, if its log can be followed.

    Each viewpoint has its own route and tags, the id PARENT@TRACK, and its scene's id as `parent`. The scenes
    are read once to count their viewpoints, when the first viewpoint or the length is asked for.
    """
    return ScenarioSource([Viewpoints(open_scenarios(scenarios))])


def choose(
    scenarios: Scenarios, tags: Sequence[str] | None = None, ids_file: str | os.PathLike | None = None
) -> ScenarioSource:
    """Open scenes as a command's `--tag` and `--ids` ask: those with all the tags and an id in the file."""
    source = open_scenarios(scenarios)
    if ids_file is not None:
        ids, cut = read_id_list(ids_file)
        with reading(os.fspath(ids_file)):
            source = source.holding(ids, cut).filter(ids=ids)
    return source.filter(tags=tags or None)


def _parts(scenarios: Scenarios) -> Iterator[Part]:
    if isinstance(scenarios, ScenarioSource):
        yield from scenarios.parts
    elif isinstance(scenarios, Scenario):
        yield _Objects([scenarios])
    elif isinstance(scenarios, str) and scenarios.partition(":")[0] == "builtin":
        yield _Builtin.parse(scenarios)
    elif isinstance(scenarios, str) and (match := _VIEWPOINTS.fullmatch(scenarios)):
        source = open_scenarios(match[2])
        yield Viewpoints(source if match[1] is None else source[int(match[1]) : int(match[1]) + 1])
    elif isinstance(scenarios, str) and (match := _LOGS.fullmatch(scenarios)):
        yield from log_parts(match[3], match[1] == "navsim", match[2])
    elif isinstance(scenarios, str | os.PathLike):
        yield from file_parts(os.fspath(scenarios))
    elif isinstance(scenarios, Iterable) and not isinstance(scenarios, bytes | dict):
        for are_objects, group in itertools.groupby(scenarios, lambda item: isinstance(item, Scenario)):
            items: list = list(group)
            yield from [_Objects(items)] if are_objects else itertools.chain(*map(_parts, items))
    else:
        raise ScenarioError(
            f'scenarios must be "builtin", a path, a Scenario or a list, not {type(scenarios).__name__}'
        )


@dataclasses.dataclass(frozen=True)
class _Builtin(Part):
    """The generated suite. It is imported on first use, so that reading files does not load it."""

    split: str
    count: int
    seed: int

    @classmethod
    def parse(cls, text: str) -> "_Builtin":
        match = _BUILTIN.fullmatch(text)
        if match is None:
            raise ScenarioError(
                f"{text!r} names no built-in scenes; write builtin:test or builtin:train, optionally with a "
                "count and a seed, as in builtin:train:5000:7"
            )
        split = match[1] or "test"
        return cls(split, int(match[2] or BUILTIN_COUNTS[split]), int(match[3] or 0))

    def __len__(self) -> int:
        return self.count

    def read(self, index: int) -> Scenario:
        from olcl_gym.scenarios import suite

        return suite.generate(index, self.split, self.seed)

    def read_id(self, index: int) -> str:
        from olcl_gym.scenarios import suite

        return suite.scenario_id(index, self.split, self.seed)

    def locate(self, index: int) -> str:
        return "{}, scene {}".format(*self.origin(index))

    def origin(self, index: int) -> tuple[str, int]:
        return f"builtin:{self.split}:{self.count}:{self.seed}", index

    def stamp(self) -> str:
        generator = b"".join(map(Path.read_bytes, sorted(Path(__file__).with_name("suite").glob("*.py"))))
        return f"{self} {hashlib.sha256(generator).hexdigest()}"


class _Objects(Part):
    """Scenarios in memory. Their arrays can be edited, so they are checked at every read."""

    def __init__(self, scenarios: Sequence[Scenario]) -> None:
        self.scenarios = scenarios

    def __len__(self) -> int:
        return len(self.scenarios)

    def read(self, index: int) -> Scenario:
        with reading(self.locate(index)):
            check_scenario(self.scenarios[index])
        return self.scenarios[index]

    def read_id(self, index: int) -> str:
        return self.scenarios[index].id

    def locate(self, index: int) -> str:
        return f"scenario {self.scenarios[index].id!r}"

    def stamp(self) -> str:
        digest = hashlib.sha256()
        for value in itertools.chain(*map(_leaves, self.scenarios)):
            digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
        return digest.hexdigest()


def _leaves(value: object) -> Iterator[object]:
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _leaves(getattr(value, field.name))
    else:
        yield value
