"""From the paths that a user gives to the records of each method."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from olcl_gym.bench2drive.files import Bench2DriveFileError, files_within
from olcl_gym.bench2drive.records import NotResultsError, RouteRecord, read_records
from olcl_gym.errors import SettingsError
from olcl_gym.eval.terminal import listing

DEEPEST = 3  # levels of a folder that are searched for results


@dataclass
class Sources:
    """Records by method, and notes on how they were found."""

    methods: dict[str, list[RouteRecord]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    argument: Path  # The file or folder that the user gave.
    records: list[RouteRecord]


def read_sources(arguments: Iterable[str | Path], repeats: bool = False) -> Sources:
    """Read result files and folders, each given as `PATH` or `NAME=PATH`.

    Paths with the same name are one method. Paths without a name are one method if they complement each
    other, as shards do, and several if they hold different drives of the same routes.

    Args:
        arguments: The paths.
        repeats: Take different drives of the same route as repetitions by one method.
    """
    sources = Sources()
    named: dict[str, list[_File]] = defaultdict(list)
    for argument in arguments:
        name, path = _split(argument)
        named[name] += _read_path(path, sources.notes)
    if not named:
        raise SettingsError("give at least one result file or folder")
    unnamed = named.pop("", [])
    groups = ([unnamed] if repeats else _group(unnamed, sources.notes)) if unnamed else []
    for name, files in [*zip(_names(groups), groups, strict=True), *named.items()]:
        if name in sources.methods:
            raise SettingsError(f"two methods are called {name!r}; give each as NAME=PATH")
        records = [record for file in files for record in file.records]
        sources.methods[name] = _as_repetitions(records) if repeats else records
    return sources


def _split(argument: str | Path) -> tuple[str, Path]:
    name, equals, rest = str(argument).partition("=")
    if equals and rest and not os.path.exists(argument) and not isinstance(argument, Path):
        return name.strip(), Path(rest).expanduser()
    return "", Path(argument).expanduser()


def _read_path(path: Path, notes: list[str]) -> list[_File]:
    """A file, or the result files at the shallowest level of a folder that has any."""
    if not path.is_dir():
        return [_File(path, path, read_records(path))]
    for depth in range(DEEPEST):
        files, skipped = [], []
        candidates = [file for file in files_within(path, depth) if file.suffix.lower() == ".json"]
        # Shards come first: a merged file may be older than they are.
        for file in sorted(candidates, key=lambda file: (file.name.endswith("merged.json"), file)):
            try:
                files.append(_File(file, path, read_records(file)))
            except NotResultsError:
                skipped.append(str(file.relative_to(path)))
        if files:
            if skipped:
                notes.append(f"Not result files, so left out of {path}: {listing(skipped)}.")
            return files
    raise Bench2DriveFileError(f"no result file in {path}. Give the folder of the evaluator's --checkpoint.")


def _group(files: list[_File], notes: list[str]) -> list[list[_File]]:
    """The files of each method."""
    rivals = _rivals(files)
    if not rivals:
        return [files]
    notes += [f"{file.path} has no records yet, and is left out." for file in files if not file.records]
    mixed = {first.argument for first, second in rivals if first.argument == second.argument}
    keys: list[Callable[[_File], Path]] = [
        lambda file: file.path.parent if file.argument in mixed else file.argument,
        lambda file: file.path if file.argument in mixed else file.argument,
        lambda file: file.path.parent,
        lambda file: file.path,
    ]
    for key in keys:
        groups = defaultdict(list)
        for file in files:
            if file.records:
                groups[key(file)].append(file)
        opposed = {frozenset(map(key, pair)) for pair in rivals}
        if all(len(pair) == 2 for pair in opposed) and len(opposed) == len(groups) * (len(groups) - 1) // 2:
            return list(groups.values())
    first, second = rivals[0]
    raise SettingsError(
        f"{first.path} and {second.path} hold different drives of the same routes, and it is unclear which "
        "files belong together. Give each path as NAME=PATH, with one name for each method, "
        "or add --repeats if they are repeated runs of one method."
    )


def _rivals(files: Sequence[_File]) -> list[tuple[_File, _File]]:
    """Pairs of files that mostly hold different drives of the same routes."""
    drives: dict[tuple[str, int], dict[_File, RouteRecord]] = defaultdict(dict)
    for file in files:
        for record in file.records:
            if not record.interrupted:
                drives[record.route_id, record.repetition].setdefault(file, record)
    sizes = Counter(file for holders in drives.values() for file in holders)
    conflicts = Counter(
        (first, second)
        for holders in drives.values()
        for first, second in itertools.combinations(holders, 2)
        if holders[first] != holders[second]
    )
    # Within one folder, a small file that repeats routes is a rerun. Given separately, it is another method.
    return [
        (first, second)
        for (first, second), count in conflicts.items()
        if 2 * count > (max if first.argument == second.argument else min)(sizes[first], sizes[second])
    ]


def _names(groups: Sequence[Sequence[_File]]) -> list[str]:
    """The last part of each group's common path, and as many folders above as tell the groups apart."""
    paths = []
    for files in groups:
        path = Path(os.path.commonpath([os.path.abspath(file.path) for file in files]))
        if not path.is_dir():
            path = path.parent if path.name == "merged.json" else path.with_suffix("")
        paths.append(path.parts)
    for length in range(1, max(map(len, paths), default=0) + 1):
        names = ["/".join(parts[-length:]) for parts in paths]
        if len(set(names)) == len(names):
            return names
    return [str(files[0].path) for files in groups]


def _as_repetitions(records: Iterable[RouteRecord]) -> list[RouteRecord]:
    """Number each route's distinct drives from 0."""
    seen: dict[str, list[RouteRecord]] = defaultdict(list)
    for record in records:
        if record not in seen[record.route_id]:
            seen[record.route_id].append(record)
    return [replace(record, repetition=n) for drives in seen.values() for n, record in enumerate(drives)]
