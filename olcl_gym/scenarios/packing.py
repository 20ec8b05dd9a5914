"""Convert any scenarios to a packed store."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.files import locked, writing
from olcl_gym.scenarios.codec import encode
from olcl_gym.scenarios.layout.blocks import to_block
from olcl_gym.scenarios.layout.build import lay_out
from olcl_gym.scenarios.limits import MAX_TEXT
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.opening import Scenarios, open_scenarios
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, Format, format_of
from olcl_gym.scenarios.scanning import scan
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import ScenarioSource
from olcl_gym.scenarios.store import write_store


@dataclass
class PackReport:
    """What `pack_scenarios` did. Each list holds one message for each scene."""

    packed: int = 0
    unreadable: list[str] = field(default_factory=list)  # left out
    repeated: list[str] = field(default_factory=list)  # left out: the same id and content as an earlier scene
    renamed: list[str] = field(default_factory=list)  # packed as ID~2 and so on: only the id is the same


def pack_scenarios(
    scenarios: Scenarios,
    out: str | os.PathLike,
    *,
    workers: int = 1,
    overwrite: bool = False,
    progress: bool = False,
) -> PackReport:
    """Write scenes to one file that holds them ready to drive, and that is quick to read.

    The file appears whole or not at all, and is the same for any number of workers.

    Args:
        scenarios: Anything that `open_scenarios` takes.
        out: The file to write, by convention NAME.olcl.
        workers: Processes that read.
        overwrite: Whether to replace an existing store. No other file is ever replaced.
        progress: Whether to show a progress bar.
    """
    from tqdm import tqdm

    if "://" in os.fspath(out):
        raise SettingsError(f"{out}: a store is written to this machine; pack it here and then upload it")
    source, path, report = open_scenarios(scenarios), Path(out).expanduser().resolve(), PackReport()
    _check_target(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.with_name(f".{path.name}.lock"), path):
        results = tqdm(scan(source, _encoded, workers), total=len(source), unit="scene", disable=not progress)
        with writing(path) as stream:
            report.packed = write_store(stream, _distinct(source, results, report))
            if not report.packed:
                raise ScenarioError(f"no scene could be read, so nothing was written. {report.unreadable[0]}")
            stream.flush()
            os.fsync(stream.fileno())
            _check_target(path, overwrite)  # a file may have appeared there meanwhile
    return report


def _check_target(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise SettingsError(f"{path} is a folder; name the file to write, such as {path / 'scenes.olcl'}")
    if path.exists() and not (
        path.is_file() and format_of(File(str(path)).read(0, HEAD_BYTES)) is Format.STORE
    ):
        raise SettingsError(f"{path} exists and is no packed store; choose another name")
    if path.exists() and not overwrite:
        raise SettingsError(f"{path} exists; choose another name, or replace it with --overwrite")


def _encoded(scenario: Scenario) -> tuple[str, bytes, bytes, bytes]:
    payload = encode(scenario)
    return (
        scenario.id,
        payload,
        to_block(lay_out(scenario)),
        hashlib.sha256(scenario.id.encode() + b"\n" + payload).digest(),
    )


def _distinct(
    source: ScenarioSource,
    results: Iterable[tuple[str, bytes, bytes, bytes] | ScenarioError],
    report: PackReport,
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield each different scene once, renamed if an earlier one has its id, and fill in the report."""
    digests: set[bytes] = set()
    uses: dict[str, int] = {}
    for index, result in enumerate(results):
        if isinstance(result, ScenarioError):
            report.unreadable.append(str(result))
            continue
        original, payload, block, digest = result
        if digest in digests:
            report.repeated.append(f"{source.locate(index)}: {original} is packed already")
            continue
        digests.add(digest)
        name = original
        while name in uses:
            uses[original] += 1
            name = f"{original[: MAX_TEXT - 10]}~{uses[original]}"
        uses[name] = 1
        if name != original:
            report.renamed.append(
                f"{source.locate(index)}: another scene has the id {original}; this is {name}"
            )
        yield name, payload, block
